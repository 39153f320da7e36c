"""Puts rows in order and finds those that are one event."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from knowtrace.data.log import NONE, Ints, Mask, offsets_of
from knowtrace.data.reading.arrays import BLOCK, gathered, in_blocks, learner_blocks, on_all_cores
from knowtrace.data.reading.cells import Named
from knowtrace.data.reading.concepts import Concepts


def ordered(rows: Ints, offsets: Ints, keys: list[NDArray[Any]]) -> None:
    """Sorts each learner's rows by the keys, in place, and leaves the keys in the same order. Ties stay."""
    is_rising = len(keys) == 1 and rises(keys[0], slice(0, BLOCK))
    is_rising = is_rising and all(in_blocks(lambda block: rises(keys[0], block), len(rows)))
    for place in range(len(keys)):
        keys[place] = gathered(rows, keys[place])

    def put_in_order(bounds: Ints) -> None:
        learner = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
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

    if sum(in_blocks(lambda block: np.count_nonzero(changes(block)), len(cells))) < len(cells) / 16:
        # Long runs of one learner move as wholes.
        found = in_blocks(lambda block: np.flatnonzero(changes(block)) + block.start + 1, len(cells))
        starts = np.concatenate([[0], *found])
        owners = learner.places[cells[starts]]
        order = np.argsort(owners, kind="stable")
        ends = offsets_of(lengths := np.diff(starts, append=len(cells))[order])
        rows = np.repeat((starts[order] - ends[:-1]).astype(np.uint32), lengths)
        in_blocks(lambda block: np.add(rows[block], counting(block), out=rows[block]), len(rows))
        return rows, ends[np.searchsorted(owners[order], firsts)]  # type: ignore[return-value]
    # Sorting one number that holds the learner and the row is three times faster than a stable argsort.
    packed, shifted = np.empty(len(cells), np.int64), learner.places.astype(np.int64) << 32
    in_blocks(
        lambda block: np.bitwise_or(shifted.take(cells[block]), counting(block), out=packed[block]),
        len(cells),
    )
    packed.partition(middle := len(packed) // 2)
    on_all_cores(np.ndarray.sort, [packed[:middle], packed[middle:]])
    offsets = np.searchsorted(packed, firsts << 32)
    return narrowed(packed), offsets


def counting(block: slice) -> Any:
    return np.arange(block.start, block.stop, dtype=np.uint32)


def narrowed(packed: NDArray[np.int64]) -> Any:
    """The low halves, in the first half of the same memory. The rest is handed back."""
    count = len(packed)
    for start in range(0, count, BLOCK):
        packed.view(np.uint32)[start : min(start + BLOCK, count)] = packed[start : start + BLOCK].astype(
            np.uint32
        )
    packed.resize((count + 1) // 2, refcheck=False)
    return packed.view(np.uint32)[:count]


def first_with_same_id(learner: Ints, event_id: Ints) -> Ints:
    """For each row, its learner's first row with that event id; itself if it has none."""
    rows = np.arange(len(learner))
    same_learner = learner[1:] == learner[:-1]
    if (
        (event_id[1:] >= event_id[:-1]) | ~same_learner
    ).all():  # serial numbers, whose repeats are neighbours
        rows[1:][same_learner & (event_id[1:] == event_id[:-1]) & (event_id[1:] != NONE)] = 0
        return np.maximum.accumulate(rows)
    frame = pl.DataFrame({"key": learner.astype(np.int64) << 32 | event_id, "row": rows})
    first = frame.select(pl.col("row").first().over("key")).to_series().to_numpy()
    return np.where(event_id == NONE, rows, first)


def continuations(question: Ints, alike: Sequence[NDArray[Any]], concepts: Concepts) -> tuple[Ints, Ints]:
    """The rows that only add concepts to the event before them, and the first row of each one's event.

    Such a row has the question and the `alike` values of the row before, and none of the event's concepts.
    """
    filled = concepts.sets[:, 0] != NONE

    def candidates(block: slice) -> Ints:
        part = question[block.start : block.stop + 1]
        rows: Ints = np.flatnonzero(part[1:] == part[:-1]) + block.start + 1
        rows = rows[(question[rows] != NONE) & (concepts.codes[rows] != concepts.codes[rows - 1])]
        if len(rows):
            for values in alike:
                rows = rows[values[rows] == values[rows - 1]]
            rows = rows[filled[concepts.codes[rows]] & filled[concepts.codes[rows - 1]]]
        return np.asarray(rows)

    rows: Ints = np.concatenate(in_blocks(candidates, len(question)))
    if not len(rows):
        return rows, rows
    opening = np.flatnonzero(np.diff(rows, prepend=-1) != 1)
    runs = np.insert(rows, opening, rows[opening] - 1)
    starts = event_starts(np.insert(np.zeros(len(rows), bool), opening, True), concepts.take(runs))
    return runs[~starts], np.maximum.accumulate(runs * starts)[~starts]


def event_starts(run_starts: Mask, concepts: Concepts) -> Mask:
    """Cuts runs of rows wherever a concept comes back: A B A B is two events."""
    count = len(run_starts)
    rows, members = concepts.pairs()
    by_concept = np.argsort(members, kind="stable")
    rows, members = rows[by_concept], members[by_concept]
    again = members[1:] == members[:-1]
    # An event that starts at a row ends at the first repeat of any concept from there on, or with its run.
    end = np.append(np.where(np.roll(run_starts, -1), np.arange(1, count + 1), count), count)
    np.minimum.at(end, rows[:-1][again], rows[1:][again])
    jump = np.minimum.accumulate(end[::-1])[::-1]
    # Follow the jumps from every run's start, doubling their length, so a long run takes few passes.
    starts = np.append(run_starts, True)
    while not starts[reached := jump[starts]].all():
        starts[reached] = True
        jump = jump[jump]
    return starts[:-1]
