"""Whole commands on one fold, start-up included: time, peak memory and test AUC. Linux only.

A first run starts with an empty Numba cache, so it also compiles.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from public_logs import WITH_FOLDS, arguments, print_header, print_row


def timed(cache: Path, *words: object) -> tuple[str, str, dict]:
    started = time.perf_counter()
    command = [sys.executable, "-m", "knowtrace", *map(str, words), "--json"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment
    ) as process:
        output = process.stdout.read()
        _, _, usage = os.wait4(process.pid, 0)
    return f"{time.perf_counter() - started:.1f}", f"{usage.ru_maxrss / 1024:.0f}", json.loads(output)


if __name__ == "__main__":
    options = arguments(__doc__, list(WITH_FOLDS), with_fold=True)
    print_header("Log", "Command", "Seconds", "Peak MB", "Test AUC")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for title in options.only:
            name, last = WITH_FOLDS[title]
            log = (options.data / name, *(("--last", last) if last else ()))
            for model in ("dkt2", "histkt") if last else ("histkt",):
                cache = folder / f"cache-{model}"
                for label in [""] if cache.exists() else [", first run", ""] if last else [", first run"]:
                    *costs, result = timed(
                        cache,
                        "train",
                        *log,
                        "--model",
                        model,
                        "--test-fold",
                        options.fold,
                        "--out",
                        folder / "m",
                    )
                    print_row(title, f"`train`, {model}{label}", *costs, result["test"]["auc"])
                for command in ("predict", "mastery"):
                    *costs, _ = timed(cache, command, folder / "m", *log, "--out", folder / "table.csv")
                    print_row(title, f"`{command}`, {model}", *costs, "")
