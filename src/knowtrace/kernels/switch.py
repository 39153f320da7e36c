"""The switch for the GPU's fast paths. None has passed on a real GPU yet, so each is off unless named."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from functools import cache, partial
from typing import Any, Literal, TypeVar, cast, get_args

import torch

from knowtrace.errors import InputError

SWITCH = "KNOWTRACE_GPU"
FastPath = Literal["kernels", "graphs", "tf32"]
F = TypeVar("F", bound=Callable[..., Any])


def switched_on(path: FastPath, device: torch.device) -> bool:
    return device.type != "cpu" and path in named_paths(os.environ.get(SWITCH, ""))


@cache
def named_paths(setting: str) -> frozenset[str]:
    names, known = frozenset(setting.replace(",", " ").split()), get_args(FastPath)
    if unknown := names - {"all", *known}:
        raise InputError(f"{SWITCH} has no {min(unknown)!r}. Give all, or any of: {', '.join(known)}.")
    return frozenset(known) if "all" in names else names


@cache
def triton_kernel(twin: Callable[..., Any]) -> Any:
    """A twin's Triton kernel is the `Scan` in the module of the same name under `gpu`."""
    try:
        return importlib.import_module(twin.__module__.replace(".kernels.", ".kernels.gpu.")).Scan
    except ModuleNotFoundError as error:
        if error.name != "triton":
            raise
        raise InputError(f"{SWITCH} asks for kernels, which need Triton: pip install triton") from None


def gpu_or(twin: F) -> F:
    """The twin, or its Triton kernel where that is switched on and takes the arguments."""
    return cast("F", partial(_run, twin))


def _run(twin: Callable[..., Any], *arguments: Any) -> Any:
    if switched_on("kernels", arguments[0].device):
        tensors = [argument for argument in arguments if torch.is_tensor(argument)]
        usual = all(part.numel() and part.dtype in (torch.float32, torch.int64) for part in tensors)
        if usual and triton_kernel(twin).fits(*arguments):
            return triton_kernel(twin).run(*arguments)
    return twin(*arguments)
