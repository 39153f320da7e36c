"""A command imports only what it needs. benchmarks/startup.py gives the times."""

import gc
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

SAVED = Path(__file__).parent / "saved_models" / "format-1"
LOG = SAVED / "simulated-answers.csv"
NUMBAS_COMPILER = {"numba.np.linalg", "numba.np.arraymath", "scipy.linalg"}
OTHER_COMMANDS = {"altair", "fastapi", "pooch", "sklearn", "torch._dynamo", "knowtrace.training"}


def imported(*arguments):
    """The modules that a fresh `knowtrace ARGUMENTS` ends with."""
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import knowtrace.__main__"
    run = subprocess.run([sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    modules = set(run.stdout.splitlines()[-1].split())
    assert "knowtrace.cli" in modules
    return modules


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"]])
def test_help_imports_no_large_library(arguments):
    assert not imported(*arguments) & {"numpy", "polars", "pyarrow", "rich", "torch", *OTHER_COMMANDS}


def test_inspect_imports_nothing_of_the_models():
    assert not imported("inspect", LOG) & {"torch", "numba", "scipy", *OTHER_COMMANDS}


@pytest.mark.parametrize("model", ["histkt", "dkt2"])
def test_a_warm_predict_sets_up_no_compiler_and_gives_the_same_bits(model, command, tmp_path):
    first, second = tmp_path / "first.csv", tmp_path / "second.csv"
    command("predict", SAVED / model, LOG, "--device", "cpu", "--out", first)
    modules = imported("predict", SAVED / model, LOG, "--device", "cpu", "--out", second)
    needless = {"rich", "charset_normalizer", "scipy.sparse", "scipy.special", "knowtrace.models.akt"}
    assert not modules & {*needless, *NUMBAS_COMPILER, *OTHER_COMMANDS}
    assert second.read_bytes() == first.read_bytes()


def test_a_caller_keeps_its_garbage_collector_as_it_was(command):
    before = list(gc.callbacks), gc.get_freeze_count()
    command("inspect", LOG)
    assert (gc.callbacks, gc.get_freeze_count()) == before


def test_the_command_exempts_its_imports_and_still_collects_later_garbage():
    script = """
import gc, weakref
from knowtrace.cli.collector import exempt_imports
exempt_imports()
import numpy
gc.collect(0)
assert gc.get_freeze_count() > 10_000

class Knot: ...
knot = Knot()
knot.itself, watch = knot, weakref.ref(knot)
gc.collect()
del knot
ballast = [[] for _ in range(500_000)]
assert watch() is None
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")
def test_a_command_that_imported_triton_ends_quietly():
    script = "from knowtrace.cli.collector import exempt_imports; exempt_imports(); import triton"
    assert not subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stderr
