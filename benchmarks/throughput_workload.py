"""The data and the stopwatch that both sides of throughput.py share."""

import json
import os
import resource
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np
import torch
from numpy.typing import NDArray

WIDTH, STEPS, CONCEPTS, QUESTIONS, LEARNERS = 64, 100, 411, 3162, 1024
FEWEST_STEPS = 2
HOPELESS = 0.75  # of the best speed so far: a larger batch is not tried
MOST_MEGABYTES = 6000  # nor past this
DEVICE = torch.device(os.environ.get("THROUGHPUT_DEVICE", "cpu"))  # throughput.py sets it for both sides
ON_GPU = DEVICE.type == "cuda"
WARM_UP_STEPS = 12 if ON_GPU else 1  # kernels compile, and graphs are recorded

Ids = NDArray[np.int64]


def answers(
    rows: int = LEARNERS, questions: int = QUESTIONS, concepts: int = CONCEPTS, steps: int = STEPS
) -> tuple[Ids, Ids, Ids, Ids]:
    """Questions, concepts, answers and times in seconds, each [rows, steps]."""
    rng = np.random.default_rng(0)
    question = rng.integers(questions, size=(rows, steps))
    correct = rng.integers(2, size=question.shape)
    return question, question % concepts, correct, (2 ** rng.integers(3, 19, question.shape)).cumsum(1)


def peak_megabytes() -> float:
    if ON_GPU:
        return torch.cuda.max_memory_allocated() / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e6 / 1024
    )


def timed(steps: Iterator[int], seconds: float, clock: Callable[[], float]) -> float:
    """Events a second, after warming up. The clock waits for the work that a GPU has queued."""
    finish = torch.cuda.synchronize if ON_GPU else lambda: None
    for _ in range(WARM_UP_STEPS):
        next(steps)
    finish()
    counts: list[int] = []
    start = clock()
    while len(counts) < FEWEST_STEPS or clock() - start < seconds:
        counts.append(next(steps))
    finish()
    return sum(counts) / (clock() - start)


def report(training: Callable[[str, int], Iterator[int]]) -> None:
    """Times `training(model, rows)`, which yields each step's events, and prints the best batch's figures.

    Arguments: MODEL CLOCK SECONDS ROWS...
    """
    model, clock, seconds = sys.argv[1], getattr(time, sys.argv[2]), float(sys.argv[3])
    speeds: dict[int, float] = {}
    for rows in sorted(map(int, sys.argv[4:])):
        try:
            speeds[rows] = timed(training(model, rows), seconds, clock)
        except torch.cuda.OutOfMemoryError:
            break
        if speeds[rows] < HOPELESS * max(speeds.values()) or (
            not ON_GPU and peak_megabytes() > MOST_MEGABYTES
        ):
            break
    print(model, {rows: round(speed) for rows, speed in speeds.items()}, file=sys.stderr)
    best = max(speeds, key=speeds.__getitem__)
    print(json.dumps({"rows": best, "events_per_second": speeds[best], "peak_mb": peak_megabytes()}))
