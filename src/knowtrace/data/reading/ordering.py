"""Puts rows in order: by learner, and then by time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knowtrace.data.log import Ints, Mask, offsets_of
from knowtrace.data.reading.arrays import (
    BLOCK,
    block_learners,
    blocks_of,
    in_blocks,
    learner_blocks,
    on_all_cores,
)
from knowtrace.data.reading.codes import Named


def ordered(rows: Ints, offsets: Ints, keys: list[NDArray[Any]]) -> list[NDArray[Any]]:
    """Sorts each learner's rows by the keys, in place, and returns the keys in that order. Ties stay."""
    results = [np.empty(len(rows), key.dtype) for key in keys]

    def put_in_order(bounds: Ints) -> None:
        part, *values = (each[bounds[0] : bounds[-1]] for each in (rows, *results))
        for key, target in zip(keys, values, strict=True):
            key.take(part, out=target, mode="wrap")
        if is_sorted(bounds, values):
            return
        order = nearly_sorting(bounds, values[0])
        if not is_sorted(bounds, moved := [each.take(order, mode="wrap") for each in values]):
            order = np.lexsort([*reversed(values), block_learners(bounds)])
            moved = [each.take(order) for each in values]
        for target, result in zip((part, *values), (part.take(order, mode="wrap"), *moved), strict=True):
            target[:] = result

    if keys:
        on_all_cores(put_in_order, learner_blocks(offsets))
    return results


def is_sorted(bounds: Ints, keys: Sequence[NDArray[Any]]) -> bool:
    """Whether the keys of each learner within these offsets are in order."""
    falls = keys[-1][1:] < keys[-1][:-1]
    for key in reversed(keys[:-1]):
        falls = (key[1:] < key[:-1]) | (falls & (key[1:] == key[:-1]))
    falls[bounds[1:-1] - bounds[0] - 1] = False
    return not falls.any()


def nearly_sorting(bounds: Ints, key: NDArray[Any]) -> Ints:
    """A stable order by learner and key, but for keys too close to tell apart in the bits that are left."""
    row_bits, learner_shift = len(key).bit_length(), 63 - len(bounds).bit_length()
    lowest, highest = float(key.min()), float(key.max())
    above = key - lowest
    above /= highest - lowest or 1
    above *= 2.0 ** (learner_shift - row_bits - 1)
    packed: Ints = above.astype(np.int64)
    packed <<= row_bits
    packed |= np.repeat(np.arange(len(bounds) - 1) << learner_shift, np.diff(bounds))
    packed |= np.arange(len(key))
    packed.sort()
    packed &= 2**row_bits - 1
    return packed


def grouped(learner: Named) -> tuple[Ints, Ints]:
    """Row numbers by learner, and where each learner's start."""
    cells, firsts = learner.cells.codes, np.arange(len(learner.values) + 1)

    def changes(block: slice) -> Mask:
        part = cells[block.start : block.stop + 1]
        return np.asarray(part[1:] != part[:-1])

    sampled = [changes(slice(start, start + 1024)) for start in range(0, len(cells), BLOCK)]
    if sum(map(np.count_nonzero, sampled)) < sum(map(len, sampled)) / 16:
        # Long runs of one learner move as wholes.
        found = in_blocks(lambda block: np.flatnonzero(changes(block)) + block.start + 1, len(cells))
        starts = np.concatenate([[0], *found])
        owners = learner.places[cells[starts]]
        order = np.argsort(owners, kind="stable")
        ends = offsets_of(lengths := np.diff(starts, append=len(cells))[order])
        rows = np.repeat((starts[order] - ends[:-1]).astype(np.uint32), lengths)
        in_blocks(lambda block: np.add(rows[block], counting(block), out=rows[block]), len(rows))
        return rows, ends[np.searchsorted(owners[order], firsts)]
    # Sorting one number that holds the learner and the row is three times faster than a stable argsort.
    packed, shifted = np.empty(len(cells), np.int64), learner.places.astype(np.int64) << 32
    in_blocks(
        lambda block: np.bitwise_or(
            shifted.take(cells[block], mode="wrap"), counting(block), out=packed[block]
        ),
        len(cells),
    )
    packed.partition(middle := len(packed) // 2)

    def sort_and_count(half: Ints) -> Ints:
        half.sort()
        return np.searchsorted(half, firsts << 32)

    offsets = np.add(*on_all_cores(sort_and_count, [packed[:middle], packed[middle:]]))
    return narrowed(packed), offsets


def counting(block: slice) -> Any:
    return np.arange(block.start, block.stop, dtype=np.uint32)


def narrowed(packed: NDArray[np.int64]) -> Any:
    """The low halves, in the first half of the same memory. The rest is handed back."""
    count = len(packed)
    for block in blocks_of(count):
        packed.view(np.uint32)[block] = packed[block].astype(np.uint32)
    packed.resize((count + 1) // 2, refcheck=False)  # no view of it is in use
    return packed.view(np.uint32)[:count]
