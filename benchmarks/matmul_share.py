"""Each hot model's share of this machine's float32 matrix-multiply limit, in training.

Useful work is the matrix products of one forward and backward pass, counted on the plain twins at two FLOPs
a multiply-add. A product over pairs of a learner's events counts only the pairs of an event and an earlier
one, since the twins mask the rest. Element-wise work and the optimiser count for nothing, but take time: the
speed is that of whole steps, as in throughput.py. The limit is the best rate of a large square product.
"""

import argparse
import math
from collections.abc import Callable, Iterator
from time import perf_counter as clock
from unittest.mock import patch

import numpy as np
import torch
from public_logs import print_header, print_row
from throughput_ours import prepared, training
from throughput_workload import STEPS, timed
from torch.utils.flop_counter import FlopCounterMode

from knowtrace.training.soap import Soap

MODELS = ("histkt", "dkt2", "dkt", "akt", "simplekt", "sakt", "saint", "dkvmn", "mamba4kt")
BATCHES = (32, 64, 128, 256)
SQUARES = (1024, 2048)
COUNTED_ROWS = 8
HISTORY = range(STEPS - 1, 128)  # An axis of events and a few probes. No layer has such a width.


def unmasked_flops(a: torch.Size, b: torch.Size, **_: object) -> int:
    """Of a batch of products."""
    count, *axes = *a, b[-1]
    others = [axis for axis in axes if axis not in HISTORY]
    return 2 * count * (others[0] * math.comb(STEPS, 2) if len(others) == 1 else math.prod(axes))


def flops_per_event(model: str) -> float:
    prepared(model)
    with (
        patch("numba.config.DISABLE_JIT", True),
        patch.object(Soap, "step"),  # The one optimiser with products of its own.
        FlopCounterMode(display=False, custom_mapping={torch.ops.aten.bmm: unmasked_flops}) as counter,
    ):
        events = next(training(model, COUNTED_ROWS))
    return counter.get_total_flops() / events


def products(multiply: Callable[..., object], convert: Callable[..., object], size: int) -> Iterator[int]:
    a, b, out = map(convert, torch.randn(3, size, size))
    while True:
        multiply(a, b, out=out)
        yield 2 * size**3


def limits() -> dict[str, float]:
    """FLOPs a second. PyTorch and NumPy bring different BLAS libraries, and either may be the faster."""
    ways = {"`torch.mm`": (torch.mm, torch.as_tensor), "`numpy.matmul`": (np.matmul, torch.Tensor.numpy)}
    return {
        name: max(timed(products(*way, size), 0.3, clock) for size in SQUARES * 3)
        for name, way in ways.items()
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--models", nargs="+", default=MODELS, metavar="NAME")
    parser.add_argument("--seconds", type=float, default=1.5, help="per measurement")
    options = parser.parse_args()

    rates = limits()
    print(f"GFLOPS with {torch.get_num_threads()} threads:", end=" ")
    print(", ".join(f"{rate / 1e9:.0f} for {name}" for name, rate in rates.items()))
    print_header("Model", "MFLOP an event", "Events a second", "Batch", "GFLOPS", "Share of the limit")
    for model in options.models:
        flops = flops_per_event(model)
        rows = max(BATCHES, key=lambda rows: timed(training(model, rows), options.seconds / 3, clock))
        speed = timed(training(model, rows), options.seconds, clock)  # Afresh: a search's best was lucky.
        share = flops * speed / max(rates.values())
        figures = f"{flops / 1e6:.2f}", f"{speed:,.0f}", rows, f"{flops * speed / 1e9:.0f}", f"{share:.0%}"
        print_row(f"`{model}`", *figures)
