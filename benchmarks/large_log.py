"""Converts a large simulated log and trains one epoch on it: each step's time and peak memory.

python benchmarks/large_log.py [--events 100000000] [--model NAME] [--work DIR] [--convert-only]

100 million events take 3.1 GB of disk as CSV, and 1.7 GB converted.
"""

import argparse
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

from public_logs import measured, print_header, print_row
from simulated_logs import write_simulated


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--events", type=int, default=100_000_000)
    parser.add_argument("--model", help="the model to train, if not the default")
    parser.add_argument("--work", type=Path, help="a folder that keeps the CSV file for the next run")
    parser.add_argument("--convert-only", action="store_true")
    arguments = parser.parse_args()
    with nullcontext(arguments.work) if arguments.work else tempfile.TemporaryDirectory() as name:
        work = Path(name)
        work.mkdir(parents=True, exist_ok=True)
        source, converted = work / f"simulated-{arguments.events}.csv", work / f"converted-{arguments.events}"
        if not source.exists():
            started, draft = time.perf_counter(), source.with_suffix(".partial")
            write_simulated(draft, arguments.events)
            draft.rename(source)
            print(f"Simulated in {time.perf_counter() - started:.0f} s.")
        print(f"{arguments.events:,} simulated events, {source.stat().st_size / 2**20:,.0f} MB as CSV")
        steps = {"convert": ["convert", source, "--out", converted]}
        if not arguments.convert_only:
            model = ["--model", arguments.model] if arguments.model else []
            steps["train, one epoch"] = ["train", converted, *model, "--epochs", 1, "--out", work / "model"]
        print_header("Step", "Seconds", "CPU seconds", "Peak MB")
        for step, words in steps.items():
            result = measured(*words)
            print_row(step, *(f"{result[figure]:,.0f}" for figure in ("seconds", "cpu_seconds", "peak_mb")))


if __name__ == "__main__":
    main()
