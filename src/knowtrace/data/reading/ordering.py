"""Puts rows in order: by learner, and then by time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knowtrace.data.log import Ints, Mask, offsets_of
from knowtrace.data.reading.arrays import (
    BLOCK,
    block_learners,
    gathered,
    in_blocks,
    learner_blocks,
    on_all_cores,
)
from knowtrace.data.reading.codes import Named


def ordered(rows: Ints, offsets: Ints, keys: list[NDArray[Any]]) -> None:
    """Sorts each learner's rows by the keys, in place, and leaves the keys in the same order. Ties stay."""
    is_rising = len(keys) == 1 and rises(keys[0], slice(0, BLOCK))
    is_rising = is_rising and all(in_blocks(lambda block: rises(keys[0], block), len(rows)))
    for place in range(len(keys)):
        keys[place] = gathered(rows, keys[place])

    def put_in_order(bounds: Ints) -> None:
        learner = block_learners(bounds)
        part, *values = (each[bounds[0] : bounds[-1]] for each in (rows, *keys))
        if is_sorted(learner, values):
            return
        order = nearly_sorting(learner, values[0])
        if not is_sorted(learner, moved := [each.take(order) for each in values]):
            order = np.lexsort([*reversed(values), learner])
            moved = [each.take(order) for each in values]
        for target, result in zip((part, *values), (part.take(order), *moved), strict=True):
            target[:] = result

    if keys and not is_rising:
        on_all_cores(put_in_order, learner_blocks(offsets))


def rises(values: NDArray[Any], block: slice) -> bool:
    part = values[block.start : block.stop + 1]
    return bool((part[1:] >= part[:-1]).all())


def is_sorted(learner: Ints, keys: Sequence[NDArray[Any]]) -> bool:
    undecided = learner[1:] == learner[:-1]
    for key in keys:
        if (undecided & (key[1:] < key[:-1])).any():
            return False
        undecided &= key[1:] == key[:-1]
    return True


def nearly_sorting(learner: Ints, key: NDArray[Any]) -> Ints:
    """A stable order by learner and key, but for keys too close to tell apart in the bits that are left."""
    row_bits = len(key).bit_length()
    key_bits = 62 - row_bits - int(learner[-1]).bit_length()
    above = key.astype(np.float64) - key.min()
    packed = (above / (above.max() or 1) * 2.0 ** (key_bits - 1)).astype(np.int64)
    packed |= learner << key_bits
    packed <<= row_bits
    packed |= np.arange(len(key))
    packed.sort()
    return np.asarray(packed & (2**row_bits - 1))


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
    for start in range(0, count, BLOCK):
        lows = packed[start : start + BLOCK].astype(np.uint32)
        packed.view(np.uint32)[start : start + len(lows)] = lows
    packed.resize((count + 1) // 2, refcheck=False)  # no view of it is in use
    return packed.view(np.uint32)[:count]
