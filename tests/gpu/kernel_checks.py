"""Checks of the Triton kernels. A script, since Triton chooses between its two modes when it is imported.

kernel_checks.py cuda                       against the twins, on a GPU
TRITON_INTERPRET=1 kernel_checks.py cpu     against the twins, in Triton's interpreter
kernel_checks.py 90 [WIDTH ...]             compiles for sm_90, which needs no GPU
"""

import os
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from knowtrace.kernels import (
    dimkt,
    gru,
    hops,
    lstm,
    memory,
    retention,
    running_mean,
    selective,
    slstm,
    switch,
)

TOLERANCE = 2e-5  # of the largest value
INTERPRETED = (2, 4, 5), (1, 2, 16)  # rows, steps and width
ON_A_GPU = *INTERPRETED, (67, 130, 32), (300, 50, 64), (5, 33, 50), (3, 20, 128)
MOST_SHARED_BYTES = 48 * 1024  # what every GPU has


def learned(*shape, scale=1.0):
    """Not contiguous, as slices of states and transposed weights are not."""
    return (scale * torch.randn(*shape[:-1], 2 * shape[-1]))[..., ::2].requires_grad_()


def cases(rows, steps, w):
    """A name, the function that models call, the twin, and arguments with a carried state."""
    run, small, slots, heads, count = (rows, steps), w**-0.5, min(w + 2, 32), 3, 37
    place = torch.randint(rows * (steps + 1), (2 * rows * steps,)).sort().values
    targets = place // (steps + 1), place % (steps + 1)
    kept = (torch.rand(*run, w) < 0.8) / 0.8

    pairs = [learned(*run, 2 * heads * w, scale=3) for _ in range(2)]
    mass = torch.randn(rows, heads * w)
    mass[-1] = slstm.NO_MASS
    state = torch.randn(rows, 2 * heads * w), mass
    yield "slstm", slstm.slstm, slstm.plain_slstm, (*pairs, learned(2, heads, w, 2 * w, scale=small), *state)

    gates = learned(*run, 4 * w), learned(w, 4 * w, scale=small)
    yield "lstm", lstm.lstm, lstm.plain_lstm, (*gates, torch.randn(rows, 2 * w))
    parents = (torch.rand(run) * (2 + torch.arange(steps))).long()
    yield "hops", hops.hops, hops.plain_hops, (*gates, learned(rows, 2, 2 * w), parents)

    gates = learned(*run, 3 * w), learned(w + 1, 3 * w, scale=small)
    yield "gru", gru.gru, gru.plain_gru, (*gates, torch.randn(rows, w))

    gates = learned(*run, 3 * w), learned(*run, 2 * w), *(learned(w, n * w, scale=small) for n in (3, 2))
    yield "dimkt", dimkt.dimkt, dimkt.plain_dimkt, (*gates, kept if rows > 1 else None, learned(rows, w))

    arguments = learned(*run, w), torch.rand(run).requires_grad_(), torch.randn(rows, w)
    yield "running_mean", running_mean.running_mean, running_mean.plain_running_mean, arguments

    rates = (0.1 + 4 * torch.rand(slots, w)).requires_grad_()
    inputs = learned(*run, w), learned(*run, w, scale=4), learned(*run, 2 * slots)
    arguments = *inputs, rates, torch.randn(rows, slots, w)
    yield "selective", selective.selective, selective.plain_selective, arguments

    address, asked = (torch.randn(*shape, slots).softmax(-1).requires_grad_() for shape in (run, place.shape))
    arguments = learned(rows, slots, w), address, learned(*run, 2 * w), asked, *targets
    yield "memory", memory.memory, memory.plain_memory, arguments
    echo = learned(*run, w), learned(w, 3 * w, scale=small / 2)
    yield "memory with feedback", memory.memory, memory.plain_memory, (*arguments, *echo)

    w = min(w, 64)
    weights = learned(rows, count, w), learned(*run, 3 * w), learned(w, 4 * w, scale=small / 2)
    concepts = (torch.randint(-1, count - 1, (*shape, 2)) for shape in (run, place.shape))
    arguments = *weights, kept[..., :w], 0.03, *concepts, *targets
    yield "retention", retention.retention, retention.plain_retention, arguments


def results(name, function, arguments, device, dtype):
    """The outputs, and the gradients of a random sum of those that are not a state."""
    arguments = [
        part.detach()
        .to(device, dtype if part.is_floating_point() else None)
        .requires_grad_(part.requires_grad)
        if torch.is_tensor(part)
        else part
        for part in arguments
    ]
    tensors = list(filter(torch.is_tensor, arguments))
    before, outputs = [part.clone() for part in tensors], function(*arguments)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    draws = torch.Generator().manual_seed(1)
    learned_from = outputs[: 2 if name.startswith("memory") else 1]
    loss = sum((y * torch.randn(y.shape, generator=draws).to(y)).sum() for y in learned_from)
    gradients = torch.autograd.grad(loss, [part for part in tensors if part.requires_grad])
    assert all(map(torch.equal, before, tensors)), f"{name} wrote into an input"
    return [part.detach().cpu().double() for part in (*outputs, *gradients) if part.numel()]


def by_kernel(name, function, arguments, device):
    with patch("knowtrace.kernels.switch.triton_kernel", wraps=switch.triton_kernel) as used:
        values = results(name, function, arguments, device, torch.float32)
    assert used.call_count == 2, f"{name} ran on its twin"
    return values


def compare(device):
    for shape in ON_A_GPU if device == "cuda" else INTERPRETED:
        for name, function, twin, arguments in cases(*shape):
            ours = by_kernel(name, function, arguments, device)
            pairs = zip(ours, results(name, twin, arguments, "cpu", torch.float64), strict=True)
            gap = np.max([(a - b).abs().max() / b.abs().max().clamp(min=1) for a, b in pairs])
            print(f"{name} {shape}: {gap:.1e}", flush=True)
            assert gap <= TOLERANCE, f"{name} differs from its twin"


def compile_for(capability, widths):
    """Goes through Triton's own launch, with its specialising of arguments, up to the machine code."""
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: GPUTarget("cuda", capability, 32),
            get_current_device=lambda: 0,
            get_current_stream=lambda _: 0,
        )
    )

    def only_compile(function, grid):
        def launch(*arguments, **options):
            compiled = function.warmup(*arguments, grid=grid, **options)
            with tempfile.NamedTemporaryFile() as file:
                file.write(compiled.asm["cubin"])
                file.flush()
                usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name])
            registers, spilled = map(int, re.search(rb"REG:(\d+) STACK:(\d+)", usage).groups())
            shared = compiled.metadata.shared
            print(f"{name}{function.__name__} {width}: {registers=} {spilled=} {shared=}", flush=True)
            assert shared <= MOST_SHARED_BYTES
            assert registers * 32 * options["num_warps"] <= 2**16
            assert not re.search(r"\.tf32|ld\.global\.nc", compiled.asm["ptx"])

        return launch

    with patch.object(triton.runtime.JITFunction, "__getitem__", only_compile):
        for width in widths:
            for name, function, _, arguments in cases(2, 1, width):
                by_kernel(name, function, arguments, "cpu")


if __name__ == "__main__":
    torch.manual_seed(0)
    os.environ[switch.SWITCH] = "kernels"
    if sys.argv[1] != "cuda":
        switch.switched_on = lambda *_: True
        torch._C._is_tracing = lambda: True  # which keeps the CPU's own kernels out
        torch._C._set_deterministic_algorithms(True)  # which fills new tensors with NaN
    if sys.argv[1].isdigit():
        compile_for(int(sys.argv[1]), list(map(int, sys.argv[2:])) or [64])
    else:
        compare(sys.argv[1])
