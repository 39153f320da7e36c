"""Time to a finished model on assist2017's last 100 events: default `train` beside the xlstm package's DKT2.

python benchmarks/finished.py DATA
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from peers import peers_python, result_of
from public_logs import WITH_FOLDS, arguments, measured, print_header, print_row, read

import knowtrace as kt
from knowtrace.api.recipe import validation_learners

TITLE = "assist2017, last 100"
TIMES_SOONER = 15


def padded(log: kt.Log, steps: int) -> np.ndarray:
    """[learners, 4, steps]: question, concept, answer, and whether the step is real."""
    rows = np.zeros((4, log.learner_count, steps), np.int64)
    concept = log.concept_sets[log.concept_set, 0]
    rows[:, np.arange(steps) < log.lengths[:, None]] = log.question, concept, log.correct, log.answered
    return rows.swapaxes(0, 1)


def main() -> None:
    options = arguments(__doc__, [TITLE], with_fold=True)
    file, last = WITH_FOLDS[TITLE]
    rest, test = read(options.data, TITLE).split_fold(options.fold)
    held = validation_learners(rest, rest.answered, seed=0)
    parts = {"training": rest.keep_learners(~held), "validation": rest.keep_learners(held), "test": test}
    python = peers_python()
    with tempfile.TemporaryDirectory() as folder:
        arrays = Path(folder, "parts.npz")
        np.savez(arrays, **{name: padded(part, last) for name, part in parts.items()})
        words = "train", options.data / file, "--last", last, "--test-fold", options.fold

        def ours() -> list[dict]:
            """A first run, with no compiled kernels, and a later one."""
            cache = tempfile.mkdtemp(dir=folder)
            return [measured(*words, "--out", Path(folder, "model"), NUMBA_CACHE_DIR=cache) for _ in range(2)]

        pairs = [ours()]
        started = time.perf_counter()
        peer = result_of(python, "finished_peer.py", arrays)
        seconds = time.perf_counter() - started
        pairs += [ours(), ours()]

    first, usual = (sorted(runs, key=lambda run: run["seconds"])[1] for runs in zip(*pairs, strict=True))
    print_header("Side", "Test AUC", "Epochs", "Seconds", "Peak MB", "Times sooner")
    print_row("`xlstm`", peer["auc"], peer["epochs"], f"{seconds:.1f}", round(peer["peak_mb"]), "")
    for name, run in {"knowtrace": usual, "knowtrace, first run": first}.items():
        cells = f"{run['seconds']:.1f}", round(run["peak_mb"]), f"{seconds / run['seconds']:.1f}"
        print_row(name, run["test"]["auc"], len(run["epochs"]) - 1, *cells)
    if (
        seconds < TIMES_SOONER * max(first["seconds"], usual["seconds"])
        or usual["test"]["auc"] <= peer["auc"]
    ):
        sys.exit(f"Missed: {TIMES_SOONER} times sooner, and more accurate.")


if __name__ == "__main__":
    main()
