"""Times whole training steps of our models and their peers, each side at its best batch size.

The table goes to standard output, progress to standard error.
"""

import argparse
import os
import statistics
import sys

from peers import peers_python, result_of
from pykt_pairs import pairs

from knowtrace.models.config import GradientConfig
from knowtrace.models.registry import all_models

Figures = dict[str, float]


def compare(model: str, options: argparse.Namespace) -> list[Figures]:
    """Ours, then any peer's. The best batch size is timed afresh, since the best of a search was lucky."""
    sides = [(sys.executable, "throughput_ours.py")]
    if (model == "dkt2" or model in pairs()) and not options.ours_only:
        sides.append((str(peers_python()), "throughput_peer.py"))
    clock = "process_time" if options.cpu_time else "perf_counter"
    found = [result_of(*side, model, clock, options.seconds / 2, *options.batches) for side in sides]
    # The sides take turns, so that a busy spell of the machine falls on both.
    rounds = [
        [
            result_of(*side, model, clock, options.seconds, best["rows"])
            for side, best in zip(sides, found, strict=True)
        ]
        for _ in range(options.repeats)
    ]
    return [
        {key: statistics.median(run[key] for run in runs) for key in runs[0]}
        for runs in zip(*(rounds or [found]), strict=True)
    ]


def use_device(device: str) -> None:
    """For the processes that this one starts. pyKT takes any GPU that it can see."""
    os.environ["THROUGHPUT_DEVICE"] = device
    if device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def main() -> None:
    by_gradient = [
        name for name, kind in all_models().items() if issubclass(kind.config_type, GradientConfig)
    ]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=by_gradient, default=by_gradient)
    parser.add_argument(
        "--batches", nargs="+", type=int, default=[4, 8, 16, 32, 64, 128, 256, 512], help="learners per step"
    )
    parser.add_argument("--seconds", type=float, default=1.5, help="per measurement")
    parser.add_argument("--repeats", type=int, default=3, help="measurements at the best batch size")
    parser.add_argument("--ours-only", action="store_true")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_args()
    use_device(options.device)
    print("| Model | Events a second | Batch | Peak MB | The peer's | Batch | Peak MB | Times the peer |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    ratios = {}
    for model in options.models:
        sides = compare(model, options)
        cells = [f"{side[key]:,.0f}" for side in sides for key in ("events_per_second", "rows", "peak_mb")]
        if len(sides) == 2:
            ratios[model] = sides[0]["events_per_second"] / sides[1]["events_per_second"]
            cells.append(f"{ratios[model]:.1f}")
        print(f"| `{model}` | {' | '.join(cells + [''] * (7 - len(cells)))} |", flush=True)
    if against_pykt := [ratio for model, ratio in ratios.items() if model in pairs()]:
        print(f"\nGeometric mean against pyKT: {statistics.geometric_mean(against_pykt):.1f}")


if __name__ == "__main__":
    main()
