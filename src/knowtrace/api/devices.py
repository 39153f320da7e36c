"""Choosing where a model runs."""

import torch

from knowtrace.errors import InputError


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    present = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if ("cuda:0" if name == "cuda" else name) not in present:
        raise InputError(f"--device {name} is not available here. Choose from: auto, {', '.join(present)}.")
    return torch.device(name)
