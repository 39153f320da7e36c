"""Work on many millions of rows, in blocks that fit in the processor's cache and on all cores.

`take` is fastest with `mode="wrap"`, under which NONE still picks the last entry.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from knowtrace.data.log import Ints, Mask

BLOCK = 2**16  # rows that fit in the processor's cache
MANY_ROWS = 1_000_000  # from here on, a table is kept compact

Item = TypeVar("Item")
Result = TypeVar("Result")


def on_all_cores(job: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """NumPy and Polars work without Python's lock, so threads are enough."""
    items = list(items)
    if len(items) < 2:
        return list(map(job, items))
    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        return list(pool.map(job, items))


def streamed(job: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """As `on_all_cores`, with only a few items and results in memory at a time."""
    workers = min(pl.thread_pool_size(), 8)
    running: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for item in items:
            running.append(pool.submit(job, item))
            if len(running) > workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def blocks_of(count: int) -> list[slice]:
    return [slice(start, min(start + BLOCK, count)) for start in range(0, count, BLOCK)]


def in_blocks(job: Callable[[slice], Result], count: int) -> list[Result]:
    """Runs a job on each block of `count` rows."""
    blocks = blocks_of(count)
    batches = (blocks[start : start + 8] for start in range(0, len(blocks), 8))
    return [
        result for batch in on_all_cores(lambda batch: list(map(job, batch)), batches) for result in batch
    ]


def learner_blocks(offsets: Ints) -> list[Ints]:
    """Cuts the offsets into blocks of whole learners. Each block ends with the next one's start."""
    cuts = np.unique(np.searchsorted(offsets, [*range(0, offsets[-1], BLOCK), offsets[-1]]))
    return [offsets[first : last + 1] for first, last in pairwise(cuts)]


def block_learners(bounds: Ints) -> Ints:
    """Each event's learner, counted from the first that these offsets bound."""
    return np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))


def gathered(rows: Ints, values: NDArray[Any]) -> NDArray[Any]:
    """`values[rows]`, for which NumPy would first copy the whole index into wider numbers."""
    chosen = np.empty(len(rows), values.dtype)
    in_blocks(lambda block: values.take(rows[block], out=chosen[block], mode="wrap"), len(rows))
    return chosen


def occurring(codes: Ints, count: int) -> Mask:
    """Which of `count` codes some row has. NONE is ignored."""
    found = np.zeros(count + 1, bool)
    for block in blocks_of(len(codes)):
        found[codes[block].astype(np.intp)] = True
        if block.start.bit_count() < 2 and found[:count].all():
            break
    return found[:count]
