"""The Triton kernels against their twins: on a GPU where there is one, and else in Triton's interpreter."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

pytest.importorskip("triton")


def kernel_checks(*arguments, **environment):
    script = Path(__file__).with_name("kernel_checks.py")
    done = subprocess.run(
        [sys.executable, script, *arguments], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_outputs_and_gradients_equal_the_twins():
    on_gpu = torch.cuda.is_available()
    assert "retention" in kernel_checks("cuda" if on_gpu else "cpu", TRITON_INTERPRET=str(int(not on_gpu)))


def test_they_compile_within_a_gpus_limits():
    assert "retention_backward" in kernel_checks("90", TRITON_INTERPRET="0")
