"""The public logs that the benchmarks use, and how results are printed."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import knowtrace as kt

RUNS = Path(__file__).resolve().parent / "runs"

# Title: file, and how many of each learner's last events to keep.
WITH_FOLDS = {
    "assist2017, last 100": ("assist2017.csv.gz", 100),
    "assist2017": ("assist2017.csv.gz", None),
    "assist2009": ("assist2009.csv.gz", None),
    "assist2015": ("assist2015.csv.gz", None),
}
TIMED = {
    "assist2017, timed part": ("assist2017-timed-part.tsv.gz", None),
    "algebra2005, part": ("algebra2005-part.tsv.gz", None),
}


def arguments(
    description: str, titles: list[str], with_fold: bool = False, models: list[str] | None = None
) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that holds the public logs")
    parser.add_argument(
        "--only", nargs="+", choices=titles, default=titles, metavar="TITLE", help=str(titles)
    )
    if with_fold:
        parser.add_argument("--fold", type=int, default=0, help="the test fold")
    if models:
        parser.add_argument("--models", nargs="+", choices=models, default=models, metavar="NAME")
    return parser.parse_args()


def read(data: Path, title: str) -> "kt.Log":
    name, last = (WITH_FOLDS | TIMED)[title]
    log = kt.read_log(data / name)
    return log.last(last) if last else log


def measured(*words: object, **environment: str) -> dict:
    """A knowtrace command's JSON, with the time and peak memory of its whole process. Linux only."""
    return measured_python("-m", "knowtrace", *words, "--json", **environment)


def measured_python(*words: object, **environment: str) -> dict:
    """The same for any Python process that prints JSON. Its peak is never less than the caller's."""
    command, started = [sys.executable, *map(str, words)], time.perf_counter()
    with tempfile.TemporaryFile() as errors:
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=errors, env=os.environ | environment
        ) as process:
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            errors.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{errors.read().decode()[-2000:]}")
    return json.loads(output) | {
        "seconds": time.perf_counter() - started,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "peak_mb": usage.ru_maxrss / 1024,
    }


def print_row(*cells: object) -> None:
    print(
        "|",
        " | ".join(f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in cells),
        "|",
        flush=True,
    )


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print("|" + "---|" * len(names))
