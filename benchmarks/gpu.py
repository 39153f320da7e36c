"""Every check that needs a GPU. It prints a table of verdicts, and exits with 1 if any is a miss.

With `--device cpu` it rehearses on two models, which says nothing about a GPU.
"""

import argparse
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

import torch
from peers import HERE
from pykt_pairs import pairs
from throughput import compare, use_device

from knowtrace.kernels.switch import SWITCH
from knowtrace.models.registry import all_models

TIMES_PYKT, TIMES_XLSTM = 4, 2
VERDICTS = {True: "pass", False: "FAIL", None: ""}

Row = tuple[str, str, bool | None]  # a check, what it measured, and whether it passed, if it has a target


def passes(*arguments: str, **environment: str) -> bool:
    command, environment = [sys.executable, *arguments], os.environ | environment
    return not subprocess.run(command, cwd=HERE.parent, env=environment, stdout=sys.stderr).returncode


def correctness(options: argparse.Namespace) -> Iterator[Row]:
    interpreted = str(int(options.device == "cpu"))
    kernels = passes("tests/gpu/kernel_checks.py", options.device, TRITON_INTERPRET=interpreted)
    yield "Triton kernels equal their twins", "", kernels
    pytest = "-m", "pytest", "-q"
    yield "Predictions equal the CPU's; graphs train alike", "", passes(*pytest, "tests/gpu/test_models.py")
    suites = [f"tests/test_contract.py::Test{all_models()[name].__name__}" for name in options.models]
    for path, setting in ("default", ""), ("fast", "all"):
        passed = passes(*pytest, *suites, **{SWITCH: setting})
        yield f"Contract suite, {path} path", f"{len(suites)} models", passed


def speed(options: argparse.Namespace) -> Iterator[Row]:
    os.environ[SWITCH] = "all"
    against_pykt: list[float] = []
    for model in options.models:
        if model != "dkt2" and model not in pairs():
            continue
        peer = "xlstm" if model == "dkt2" else "pyKT"
        check = f"`{model}` against {peer}"
        try:
            ours, theirs = (side["events_per_second"] for side in compare(model, options))
        except subprocess.CalledProcessError as error:
            yield check, f"{Path(error.cmd[1]).name} failed", False
            continue
        measured = f"{ours:,.0f} / {theirs:,.0f} events a second = {ours / theirs:.1f}"
        if peer == "xlstm":
            yield f"{check}, at least {TIMES_XLSTM}", measured, ours / theirs >= TIMES_XLSTM
        else:
            against_pykt.append(ours / theirs)
            yield check, measured, None
    if against_pykt:
        mean = statistics.geometric_mean(against_pykt)
        measured = f"{mean:.1f} over {len(against_pykt)} models"
        yield f"Geometric mean against pyKT, at least {TIMES_PYKT}", measured, mean >= TIMES_PYKT


def main() -> None:
    checks = {"correctness": correctness, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--models", nargs="+", choices=list(all_models()), metavar="NAME")
    parser.add_argument("--only", choices=checks)
    options = parser.parse_args()
    if options.device == "cpu":
        hardware, models = "A rehearsal on the CPU, which says nothing about a GPU", ["dkt2", "dkvmn"]
        vars(options).update(batches=[32], seconds=1.0, repeats=0, cpu_time=True, ours_only=False)
    elif torch.cuda.is_available():
        hardware, models = f"{torch.cuda.get_device_name()}, Triton {version('triton')}", list(all_models())
        vars(options).update(batches=[32, 128, 512], seconds=2.0, repeats=1, cpu_time=False, ours_only=False)
    else:
        parser.error("PyTorch sees no GPU. To rehearse, give --device cpu.")
    options.models = options.models or models
    use_device(options.device)
    print(
        f"{hardware}, PyTorch {torch.__version__}\n\n| Check | Measured | Verdict |\n|---|--:|---|",
        flush=True,
    )
    verdicts = []
    for name in [options.only] if options.only else checks:
        for check, measured, passed in checks[name](options):
            print(f"| {check} | {measured} | {VERDICTS[passed]} |", flush=True)
            verdicts += [passed] * (passed is not None)
    sys.exit(0 if verdicts and all(verdicts) else 1)


if __name__ == "__main__":
    main()
