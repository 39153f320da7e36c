"""`train` in one process beside two under torchrun, on loopback. Every process has one thread.

python benchmarks/processes.py DATA
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time

from public_logs import WITH_FOLDS, arguments, print_header, print_row

MOST_GAP = 0.003


def trained(words: list[str], processes: int) -> tuple[float, float]:
    """The test AUC, and the seconds of the whole command."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        place = "--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"
    launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={processes}", *place] * (processes > 1)
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, *launcher, "-m", "knowtrace", "train", *words, "--out", folder, "--json"]
        started = time.perf_counter()
        output = subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "1"})
    return json.loads(output)["test"]["auc"], time.perf_counter() - started


if __name__ == "__main__":
    options = arguments(__doc__, list(WITH_FOLDS), with_fold=True, models=["histkt", "dkt2"])
    print_header("Log", "Model", "AUC, one process", "Two", "Seconds, one process", "Two")
    gaps = []
    for title in options.only:
        file, last = WITH_FOLDS[title]
        for model in options.models:
            words = [options.data / file, "--model", model, "--test-fold", options.fold]
            words += ["--last", last] if last else []
            aucs, seconds = zip(*(trained(list(map(str, words)), count) for count in (1, 2)), strict=True)
            print_row(title, f"`{model}`", *aucs, *map(round, seconds))
            gaps.append(abs(aucs[0] - aucs[1]))
    if max(gaps) > MOST_GAP:
        sys.exit(f"Missed: an AUC differs by more than {MOST_GAP}.")
