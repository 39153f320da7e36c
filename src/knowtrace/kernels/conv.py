"""A causal, depthwise convolution followed by SiLU."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor


def plain_conv_silu(x: Tensor, weight: Tensor, bias: Tensor, past: Tensor) -> tuple[Tensor, Tensor]:
    """The output for x [B, T, W], and the new past [B, K - 1, W]. `weight` [K, W] has the oldest tap first."""
    steps = x.shape[1]
    joined = torch.cat([past, x], 1)
    mixed = sum((tap * joined[:, start : start + steps] for start, tap in enumerate(weight)), bias)
    return F.silu(mixed), joined[:, steps:]


conv_silu = plain_conv_silu
