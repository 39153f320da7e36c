"""The data and the stopwatch that both sides of throughput.py share."""

import json
import resource
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

WIDTH, STEPS, CONCEPTS, QUESTIONS, LEARNERS = 64, 100, 411, 3162, 1024
WARM_UP_STEPS, FEWEST_STEPS = 2, 3

Ids = NDArray[np.int64]


def answers() -> tuple[Ids, Ids, Ids]:
    """Questions, concepts and answers, each [LEARNERS, STEPS]."""
    rng = np.random.default_rng(0)
    question = rng.integers(QUESTIONS, size=(LEARNERS, STEPS))
    return question, question % CONCEPTS, rng.integers(2, size=question.shape)


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e6 / 1024
    )


def report(training: Callable[[str, int], Iterator[int]]) -> None:
    """Times `training(model, rows)`, which yields each step's events. Arguments: MODEL ROWS SECONDS."""
    model, rows, seconds = sys.argv[1], int(sys.argv[2]), float(sys.argv[3])
    steps = training(model, rows)
    for _ in range(WARM_UP_STEPS):
        next(steps)
    counts: list[int] = []
    start = time.perf_counter()
    while len(counts) < FEWEST_STEPS or time.perf_counter() - start < seconds:
        counts.append(next(steps))
    speed = sum(counts) / (time.perf_counter() - start)
    print(json.dumps({"rows": rows, "events_per_second": speed, "peak_mb": peak_megabytes()}))
