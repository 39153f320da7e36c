"""Dense and block-diagonal linear maps."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor


def plain_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """x [..., G * in] through one block [out, in], or G blocks [G, out, in], to [..., G * out]."""
    if weight.dim() == 2:
        return F.linear(x, weight, bias)
    y = torch.einsum("...gi,goi->...go", x.unflatten(-1, (len(weight), -1)), weight).flatten(-2)
    return y if bias is None else y + bias


linear = plain_linear
