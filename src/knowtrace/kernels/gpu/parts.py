"""What the Triton kernels share. In a kernel `j` is a range, padded to a power of two, over W numbers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import torch
import triton
import triton.language as tl
from torch import Tensor

Tile: TypeAlias = tl.tensor  # a kernel's pointer, number or block of numbers
F = TypeVar("F", bound=Callable[..., Any])

WIDEST = 128  # a square tile of weights must fit the registers
MOST_NUMBERS = 8192  # in a state that is a matrix


def helper(function: F) -> F:
    return cast("F", triton.jit(function))


def kernel(function: Callable[..., None]) -> Any:
    """Compiled once for runs of any length."""
    return triton.jit(function, do_not_specialize=["steps", "known", "count"])


def padded(width: int) -> int:
    """`tl.dot` takes no side under 16."""
    return max(16, 1 << (width - 1).bit_length())


def launch(function: Any, programs: int, numbers: int, *arguments: Any) -> None:
    """`numbers` is the size of the kernel's largest tile. Tensors are made dense, so results must be so."""
    dense = [part.contiguous() if isinstance(part, Tensor) else part for part in arguments]
    warps = min(max(numbers // 512, 1), 16)
    with torch.cuda.device_of(dense[0]):  # type: ignore[no-untyped-call]
        # One stage, so that no load is moved ahead of an earlier step's store.
        function[(programs,)](*dense, num_warps=warps, num_stages=1, enable_fp_fusion=True)


def launch_rows(function: Any, programs: int, width: int, *arguments: Any) -> None:
    """For a kernel with square weights, whose last parameters are W and its padding."""
    launch(function, programs, padded(width) ** 2, *arguments, width, padded(width))


def launch_matrices(function: Any, programs: int, lines: int, width: int, *arguments: Any) -> None:
    """For a kernel whose state is a matrix [N, W], and whose last parameters are those and their paddings."""
    sides = padded(lines), padded(width)
    launch(function, programs, sides[0] * sides[1], *arguments, lines, width, *sides)


def squares(weight: Tensor) -> Tensor:
    """[..., W, G * W] as G blocks [..., G, out, in] for `times`. Their `mT` serves the backward pass."""
    return torch.unflatten(weight.mT, -2, (-1, weight.shape[-2]))


def weight_gradient(x: Tensor, dy: Tensor) -> Tensor:
    return x.flatten(0, -2).T @ dy.flatten(0, -2)


@helper
def program() -> Tile:
    """In 64 bits, as are all offsets that are worked out from it."""
    return tl.program_id(0).to(tl.int64)


@helper
def get(pointer: Tile, line: Tile, j: Tile, W: tl.constexpr) -> Tile:
    """A line of an array [lines, W]. Padding reads as 0."""
    return tl.load(pointer + line * W + j, j < W, 0.0)


@helper
def put(pointer: Tile, line: Tile, value: Tile, j: Tile, W: tl.constexpr) -> None:
    tl.store(pointer + line * W + j, value, j < W)


@helper
def get_matrix(pointer: Tile, index: Tile, i: Tile, N: Tile, j: Tile, W: tl.constexpr) -> Tile:
    """The lines `i` of a matrix in an array [matrices, N, W]."""
    inside = (i[:, None] < N) & (j[None, :] < W)
    return tl.load(pointer + index * N * W + (i[:, None] * W + j[None, :]), inside, 0.0)


@helper
def put_matrix(pointer: Tile, index: Tile, value: Tile, i: Tile, N: Tile, j: Tile, W: tl.constexpr) -> None:
    inside = (i[:, None] < N) & (j[None, :] < W)
    tl.store(pointer + index * N * W + (i[:, None] * W + j[None, :]), value, inside)


@helper
def times(x: Tile, weights: Tile, block: Tile, j: Tile, W: tl.constexpr) -> Tile:
    """A vector through one of the `squares`. Padding adds nothing, as long as it is finite."""
    return tl.sum(get_matrix(weights, block, j, W, j, W) * x[None, :], 1)


@helper
def tanh(x: Tile) -> Tile:
    return 2 * tl.sigmoid(2 * x) - 1


@helper
def softplus(x: Tile) -> Tile:
    small = tl.exp(-tl.abs(x))
    rounded = 1 + small
    return tl.maximum(x, 0.0) + (tl.log(rounded) + (small - (rounded - 1)) / rounded)  # as log1p would
