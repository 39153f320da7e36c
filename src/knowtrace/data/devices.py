"""Moving tensors to a GPU, and reading them on the host, without waiting for the GPU's queue to empty."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

CPU = torch.device("cpu")


def sent(tensor: Tensor, device: torch.device) -> Tensor:
    """The tensor on a device. Neither copy may be written to afterwards."""
    if device.type == "cpu" or not tensor.is_cpu:
        return tensor
    # A copy from pageable memory would wait.
    staged = tensor.pin_memory() if device.type == "cuda" else tensor
    return with_host_copy(staged.to(device, non_blocking=True), lambda: tensor)


def with_host_copy(tensor: Tensor, make: Callable[[], Tensor]) -> Tensor:
    vars(tensor)["host_copy"] = make
    return tensor


def on_host(tensor: Tensor) -> Tensor:
    """`tensor.cpu()`, which for a batch's own tensors does not ask the GPU."""
    if tensor.is_cpu:
        return tensor
    copy: Tensor = getattr(tensor, "host_copy", tensor.cpu)()
    return copy


def mirrored(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """`function(*tensors)`, which `on_host` works out again on the host."""
    result = function(*tensors)
    return (
        result if result.is_cpu else with_host_copy(result, cache(lambda: function(*map(on_host, tensors))))
    )
