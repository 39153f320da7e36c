"""`--help` beside importing Typer, and a small `predict` beside importing PyTorch, with warm caches.

Each figure is the median wall time of a whole process. The commands take turns.
A first run is a single one, with no compiled kernels.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time

from public_logs import print_header, print_row

import knowtrace as kt
from knowtrace.data.writing import write_table

MODELS = ("histkt", "dkt2")


def seconds(arguments: list[str], folder: str, **variables: str) -> float:
    command, started = [sys.executable, *arguments], time.perf_counter()
    subprocess.run(command, cwd=folder, env=os.environ | variables, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    beside = {"--help": "typer", "train --help": "typer"}
    beside |= {f"predict {model} small.csv --out p.csv": "torch" for model in MODELS}
    commands = {library: ["-c", f"import {library}"] for library in beside.values()}
    commands |= {words: ["-m", "knowtrace", *words.split()] for words in beside}
    with tempfile.TemporaryDirectory() as folder:
        log = kt.simulate(learners=100, seed=0).log
        write_table(log.to_frame(), f"{folder}/small.csv")
        for model in MODELS:
            seconds(f"-m knowtrace train small.csv --model {model} --epochs 1 --out {model}".split(), folder)
        _, *rounds = (
            {name: seconds(arguments, folder) for name, arguments in commands.items()}
            for _ in range(1 + options.repeats)
        )
        first = {
            words: seconds(commands[words], folder, NUMBA_CACHE_DIR=tempfile.mkdtemp(dir=folder))
            for words in beside
        }
    median = {name: statistics.median(times[name] for times in rounds) for name in commands}
    print(f"small.csv holds {len(log):,} simulated events.")
    print_header("Command", "First run, seconds", "Later runs", "Beside", "Seconds", "Ratio")
    for words, library in beside.items():
        ours, theirs = median[words], median[library]
        cells = f"{first[words]:.2f}", f"{ours:.2f}", f"`import {library}`", f"{theirs:.2f}"
        print_row(f"`{words}`", *cells, f"{ours / theirs:.2f}")
