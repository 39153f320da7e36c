"""Times every command and its Python call, with peak memory, on simulated logs and on given ones. Linux only.

python benchmarks/everything.py [LOG ...]
python benchmarks/everything.py --sizes 1e8 --jobs convert train --models histkt --converted

Each row is one run in a fresh process, which gives both the whole command's time and the call's within it.
Simulated learners have 100 events on average. A model is trained on one such log and used on a second, of
the same size and with other learners. Of a given log, a fifth of the learners are held out.
A first run has an empty Numba cache; it is made on the smallest size, since compiling does not depend on it.
It exits 1 if a target is missed.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from public_logs import measured_python, print_header, print_row

HERE = Path(__file__).resolve().parent
SMALL, LARGE, HUGE = 10_000, 1_000_000, 100_000_000
USES = ("predict", "evaluate", "mastery", "report", "live")
JOBS = ("inspect", "convert", "train", *USES, "compare", "start-up")
SCALING = ("inspect", "train", "predict", "evaluate", "mastery", "report")
COMPARED = "elo,irt"  # cheap ones, on one fold: `train` has the networks' cost
MOST_GROWTH, MOST_GB, MOST_BESIDE = 11, 6, {"`import typer`": 5, "`import torch`": 1.5}

Run = dict[str, float]
Check = tuple[str, float, float]  # what, its figure, and the limit


@dataclass(frozen=True)
class Case:
    training: Path
    use: Path
    folder: Path
    events: int | None = None  # if simulated


def job(*words: object, **environment: str) -> Run:
    return measured_python(HERE / "everything_job.py", *words, **environment)


def simulated(events: int, folder: Path, with_second: bool) -> Case:
    logs = [folder / name for name in ("training.csv", "other.csv")[: 1 + with_second]]
    for seed, log in enumerate(logs):
        job("simulate", log, events, seed)
    return Case(logs[0], logs[-1], folder, events)


def plan(case: Case, options: argparse.Namespace) -> Iterator[tuple[str, str, tuple[object, ...]]]:
    """Each chosen job with its model and words, in order. It makes what a job needs just before it."""
    training, use, folder, chosen = case.training, case.use, case.folder, options.jobs
    converting = ("command", "convert", training, "--out", folder / "converted")
    if "convert" in chosen:
        yield "convert", "", converting
    elif options.converted:
        job(*converting)
    if options.converted:
        training = use = folder / "converted"
        if case.use != case.training:
            job("command", "convert", case.use, "--out", use := folder / "other")
    if "inspect" in chosen:
        yield "inspect", "", ("command", "inspect", training)

    epochs = 1 if (case.events or 0) >= LARGE else options.epochs
    fitting = (*(("--epochs", epochs) if epochs else ()), *(() if case.events else ("--test", 0.2)))
    for model in options.models:
        saved = folder / model
        train = ("command", "train", training, "--model", model, "--out", saved, *fitting)
        if "train" in chosen:
            yield "train", model, train
        elif set(USES) & set(chosen):
            job(*train, "--last", 10)
        uses = {
            "predict": ("command", "predict", saved, use, "--out", folder / "table.csv"),
            "evaluate": ("command", "evaluate", saved, use),
            "mastery": ("command", "mastery", saved, use, "--out", folder / "table.csv"),
            "report": ("command", "report", saved, use, "--out", folder / "report.html"),
            "live": ("live", saved, use),
        }
        yield from ((name, model, words) for name, words in uses.items() if name in chosen)
    if "compare" in chosen:
        words = ("compare", training, "--models", COMPARED, "--folds", 1, "--out", folder / "runs")
        yield "compare", COMPARED, ("command", *words)


def afresh(case: Case, *words: object, **environment: str) -> Run:
    shutil.rmtree(case.folder / "runs", ignore_errors=True)  # which `compare` would reuse
    return job(*words, **environment)


def remark(case: Case, name: str, run: dict, converted: bool) -> str:
    if name == "convert" or (name == "inspect" and not converted):
        peer = job("polars", case.training, *([case.folder / "peer.arrow"] if name == "convert" else []))
        return "Polars' parse alone: {seconds:.2f} s, call {call:.3f} s, {peak_mb:,.0f} MB".format(**peer)
    if name == "train":
        test = f", test AUC {run['test']['auc']:.4f}" if run["test"] else ""
        return f"Epochs: {len(run['epochs'][1:])}{test}"
    if name == "evaluate":
        return f"{run['events']:,} events scored"
    return f"{run['call'] * 1e6:.0f} µs to observe and predict" if name == "live" else ""


def timed(title: str, case: Case, options: argparse.Namespace) -> dict[tuple[str, str], Run]:
    print(f"\n### {title}")
    print_header("Job", "Model", "First run, s", "Command, s", "Python call, s", "CPU, s", "Peak MB", "")
    runs = {}
    for name, model, words in plan(case, options):
        first = ""
        if case.events == SMALL:
            cold = afresh(case, *words, NUMBA_CACHE_DIR=tempfile.mkdtemp(dir=case.folder))
            first = f"{cold['seconds']:.2f}"
        runs[name, model] = run = afresh(case, *words)
        cells = [first, f"{run['seconds']:.2f}", f"{run['call']:.3f}", f"{run['cpu_seconds']:.1f}"]
        cells = ["", "", f"{run['call']:.6f}", ""] if name == "live" else cells
        print_row(name, model, *cells, f"{run['peak_mb']:,.0f}", remark(case, name, run, options.converted))
    return runs


def start_up() -> Iterator[Check]:
    command = [sys.executable, HERE / "startup.py", "--repeats", "5"]
    table = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    print(f"\n### Start-up\n\n{table}", end="", flush=True)
    for row in table.splitlines():
        if row.startswith("| `"):
            words, *_, beside, _, ratio = row.strip("| ").split(" | ")
            yield f"{words}, times {beside}", float(ratio), MOST_BESIDE[beside]


def growth(runs: dict[int, dict[tuple[str, str], Run]], converted: bool) -> Iterator[Check]:
    for events, by_job in runs.items():
        for (name, model), run in by_job.items():
            label = f"`{name}`{model and ', '}{model}"
            if name in SCALING and events // 10 >= LARGE and (tenth := runs.get(events // 10)):
                ratio = run["seconds"] / tenth[name, model]["seconds"]
                yield f"{label}: time for {events:,} events over a tenth's", ratio, MOST_GROWTH
            if name in ("convert", "train") and events >= HUGE and converted:
                yield f"{label}: peak GB for {events:,} events", run["peak_mb"] * 2**20 / 1e9, MOST_GB


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("logs", nargs="*", type=Path, metavar="LOG", help="real logs, as CSV or TSV files")
    sizes = [SMALL, LARGE, 10 * LARGE]
    parser.add_argument("--sizes", nargs="*", type=lambda text: int(float(text)), default=sizes)
    parser.add_argument("--models", nargs="+", default=["histkt", "dkt2"])
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--epochs", type=int, help="at most; from a million simulated events up it is one")
    parser.add_argument("--converted", action="store_true", help="give the commands converted logs")
    return parser.parse_args()


def main() -> None:
    options, runs = arguments(), {}
    with_second = bool(set(USES) & set(options.jobs))
    if set(options.jobs) != {"start-up"}:
        with tempfile.TemporaryDirectory() as folder:  # fills the caches, so that later runs compile nothing
            brief = argparse.Namespace(**vars(options) | {"epochs": 1})
            for *_, words in plan(simulated(SMALL, Path(folder), with_second), brief):
                job(*words)
        for events in options.sizes:
            with tempfile.TemporaryDirectory() as folder:
                case = simulated(events, Path(folder), with_second)
                runs[events] = timed(f"{events:,} simulated events", case, options)
        for log in options.logs:
            with tempfile.TemporaryDirectory() as folder:
                timed(log.name, Case(log, log, Path(folder)), options)
        print("\nTraining is timed beside pyKT and `xlstm` by `throughput.py` and `finished.py`.")
    checks = [*growth(runs, options.converted), *(start_up() if "start-up" in options.jobs else ())]
    if checks:
        print("\n### Targets")
        print_header("Target", "Measured", "At most", "")
    for what, figure, limit in checks:
        print_row(what, f"{figure:.2f}", f"{limit}", "pass" if figure <= limit else "FAIL")
    sys.exit(any(figure > limit for _, figure, limit in checks))


if __name__ == "__main__":
    main()
