"""Times whole training steps of our models and their peers, each side at its best batch size.

Every measurement has a process of its own. The table goes to standard output, progress to standard error.
"""

import argparse
import statistics
import sys
from pathlib import Path

from peers import peers_python, result_of

PEERS = {"dkt2": "xlstm stack", "dkt": "pyKT"}

Figures = dict[str, float]


def measure(python: Path | str, script: str, model: str, rows: int, seconds: float) -> Figures:
    figures: Figures = result_of(python, script, model, rows, seconds)
    speed, peak = figures["events_per_second"], figures["peak_mb"]
    print(f"{script} {model}, {rows} rows: {speed:,.0f} events a second, {peak:,.0f} MB", file=sys.stderr)
    return figures


def compare(model: str, batches: list[int], seconds: float, repeats: int) -> list[Figures]:
    """Ours, then the peer's. The best batch size is timed afresh, since the best of a search was lucky."""
    sides: list[tuple[Path | str, str]] = [
        (sys.executable, "throughput_ours.py"),
        (peers_python(), "throughput_peer.py"),
    ]
    searches = [[measure(*side, model, rows, seconds) for rows in sorted(batches)] for side in sides]
    best = [int(max(search, key=lambda run: run["events_per_second"])["rows"]) for search in searches]
    # The sides take turns, so that a busy spell of the machine falls on both.
    rounds = [
        [measure(*side, model, rows, seconds) for side, rows in zip(sides, best, strict=True)]
        for _ in range(repeats)
    ]
    return [
        {key: statistics.median(run[key] for run in runs) for key in runs[0]}
        | {"largest_mb": search[-1]["peak_mb"]}
        for runs, search in zip(zip(*rounds, strict=True), searches, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument(
        "--batches", nargs="+", type=int, default=[8, 16, 32, 64, 128, 256, 512], help="learners per step"
    )
    parser.add_argument("--seconds", type=float, default=2.0, help="per measurement")
    parser.add_argument("--repeats", type=int, default=3, help="measurements at the best batch size")
    options = parser.parse_args()
    lines = [
        "| Model | Side | Best batch | Events a second | Times the peer | Peak MB | "
        f"Peak MB at batch {max(options.batches)} |",
        "|---|---|--:|--:|--:|--:|--:|",
    ]
    for model in options.models:
        ours, peer = compare(model, options.batches, options.seconds, options.repeats)
        for side, figures in ("knowtrace", ours), (PEERS[model], peer):
            speed, peak, largest = figures["events_per_second"], figures["peak_mb"], figures["largest_mb"]
            ratio = speed / peer["events_per_second"]
            timing = f"{figures['rows']:.0f} | {speed:,.0f} | {ratio:.1f}"
            lines.append(f"| `{model}` | {side} | {timing} | {peak:,.0f} | {largest:,.0f} |")
    print("\n".join(lines))


if __name__ == "__main__":
    main()
