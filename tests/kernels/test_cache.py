"""Compiled code is reused exactly while it is right. Each run is a process, on a copy of the cache's code."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from knowtrace import kernels

SCALED = """
from knowtrace.kernels.loops import loop
from knowtrace.kernels.middle import (
    FACTOR,
)

@loop
def scaled(x):
    return FACTOR * x
"""
RUN = """
import sys
from knowtrace.kernels.scaled import scaled
print(scaled(eval(sys.argv[1])), "read" if scaled.stats.cache_hits else "compiled")
"""


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "knowtrace" / "kernels"
    folder.mkdir(parents=True)
    (folder.parent / "__init__.py").touch()
    for name in ("cache.py", "loops.py"):
        shutil.copy(Path(kernels.__file__).with_name(name), folder)
    (folder / "scaled.py").write_text(SCALED)
    (folder / "middle.py").write_text("from knowtrace.kernels import factor\nFACTOR = factor.FACTOR")
    (folder / "factor.py").write_text("FACTOR = 2")
    return folder


def run(folder, *numbers, **variables):
    """One process for each number, all at once."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    processes = [
        subprocess.Popen(
            [sys.executable, "-B", "-c", RUN, repr(number)],
            cwd=folder.parents[1],
            env=environment | variables,
            stdout=subprocess.PIPE,
            text=True,
        )
        for number in numbers
    ]
    return [process.communicate()[0].strip() for process in processes]


def test_code_is_read_back_until_something_that_it_depends_on_changes(folder):
    assert run(folder, 3, 0.25) == ["6 compiled", "0.5 compiled"]
    assert run(folder, 3, 0.25) == ["6 read", "0.5 read"]

    (folder / "factor.py").write_text("FACTOR = 5")
    assert run(folder, 3) == ["15 compiled"]
    files = list(folder.glob("__pycache__/*"))
    assert len(files) == 2

    assert run(folder, 3, NUMBA_CPU_NAME="generic") == ["15 compiled"]

    for file in files:
        file.write_bytes(file.read_bytes()[:-100])
    assert run(folder, 3) == ["15 compiled"]


def test_kernels_run_where_no_folder_can_be_written(folder):
    (folder / "__pycache__").touch()
    blocked = str(folder / "__pycache__")
    assert run(folder, 3, HOME=blocked, XDG_CACHE_HOME=blocked) == ["6 compiled"]
