"""Layer and group normalisation with a gain and no bias."""

from __future__ import annotations

import torch.nn.functional as F
from torch import Tensor

EPSILON = 1e-5


def plain_norm(x: Tensor, gain: Tensor, groups: int) -> Tensor:
    """Standardise each group of the last axis, then scale by 1 + gain."""
    grouped = x.unflatten(-1, (groups, -1))
    return F.layer_norm(grouped, grouped.shape[-1:], eps=EPSILON).flatten(-2) * (1 + gain)


norm = plain_norm
