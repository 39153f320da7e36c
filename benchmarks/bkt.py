"""`bkt` against pyBKT's compiled build: AUC on the same test events, and the time to fit.

    python benchmarks/bkt.py assist2009.csv.gz

Both sides are given the same training events. pyBKT takes a row for each concept of an event, and an event's
prediction is the mean of its rows'. Neither side's compilation or reading is timed. Ours is the whole of
`fit`, with its vocabulary, calibration and fingerprint.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import timeit
import venv
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from peers import ENVIRONMENT, result_of

import knowtrace as kt
from knowtrace.evaluation.breakdown import scored_events
from knowtrace.evaluation.metrics import auc

# Installed beside current releases, pyBKT falls back on plain Python and then fails to import.
PYBKT_ENVIRONMENT = ENVIRONMENT / "pybkt"
PYBKT_NEEDS = ("numpy<2", "scikit-learn<1.6", "pandas<3", "requests", "setuptools", "wheel")
PYBKT = ("--no-build-isolation", "--no-cache-dir", "--no-binary", "pyBKT", "pyBKT==1.4.3")


def pybkt_python() -> Path:
    """An interpreter with pyBKT built from its C++ sources, which takes a compiler with OpenMP."""
    python = PYBKT_ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    done = PYBKT_ENVIRONMENT / "installed.txt"
    if not done.exists():
        print(f"Building pyBKT in {PYBKT_ENVIRONMENT}", file=sys.stderr)
        venv.create(PYBKT_ENVIRONMENT, clear=True, with_pip=True, symlinks=os.name != "nt")
        for arguments in PYBKT_NEEDS, PYBKT:
            subprocess.run(
                [python, "-m", "pip", "install", "--quiet", *arguments], check=True, stdout=sys.stderr
            )
        done.write_text(PYBKT[-1])
    return python


def write_rows(log: kt.Log, path: Path) -> None:
    """pyBKT reads a skill's name as a pattern, so concepts go by number."""
    concepts = log.concept_sets[log.concept_set]
    event, place = np.nonzero(concepts >= 0)
    pl.DataFrame(
        {
            "order_id": event,
            "user_id": log.learner_of_event()[event],
            "skill_name": [f"c{number:06}" for number in concepts[event, place]],
            "correct": log.correct[event],
        }
    ).write_csv(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", help="a log with a fold column, whose events all have concepts and answers")
    parser.add_argument("--fold", type=int, default=0)
    parser.add_argument("--forgetting", action="store_true")
    parser.add_argument(
        "--starts", nargs="+", type=int, default=[5, 1], help="pyBKT's num_fits; 5 is its default"
    )
    parser.add_argument("--repeats", type=int, default=3, help="the fastest fit of each side counts")
    options = parser.parse_args()
    training, test = kt.read_log(options.log).split_fold(options.fold)
    scored = scored_events(test)
    python = pybkt_python()

    kt.fit(kt.simulate(learners=20).log, "bkt")
    fit = partial(kt.fit, training, "bkt", forgetting=options.forgetting)
    ours = min(timeit.repeat(fit, number=1, repeat=options.repeats))
    rows = [("knowtrace", fit().chances(test)[0], ours)]
    with tempfile.TemporaryDirectory() as folder:
        write_rows(training, Path(folder, "training.csv"))
        write_rows(test, Path(folder, "test.csv"))
        for starts in options.starts:
            peer = result_of(python, "bkt_peer.py", folder, starts, int(options.forgetting), options.repeats)
            rows.append((f"pyBKT, compiled, num_fits={starts}", np.array(peer["p"]), peer["seconds"]))

    print(f"{len(training):,} training events, {scored.sum():,} scored events\n")
    print("| Side | AUC | Fit, seconds | Times ours |\n|---|--:|--:|--:|")
    for side, p, seconds in rows:
        print(
            f"| {side} | {auc(test.correct[scored], p[scored]):.4f} | {seconds:.2f} | {seconds / ours:.1f} |"
        )


if __name__ == "__main__":
    main()
