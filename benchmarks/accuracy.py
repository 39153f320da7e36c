"""Five-fold comparisons of histkt with dkt2 and the classical models, all with default settings.

Finished runs are kept in benchmarks/runs and reused. BKT runs with forgetting, its stronger form.
"""

import numpy as np
from public_logs import RUNS, TIMED, WITH_FOLDS, arguments, print_header, print_row, read

import knowtrace as kt

MODELS = ["histkt", "dkt2", "best-lr", "elo", "irt", "pfa", "bkt"]
SAMPLES = {"30 learners": 30, "100 learners": 100}
SAMPLES_EACH = 10


def compared(log: kt.Log):
    models = MODELS + ["das3h"] * (log.time is not None)
    return kt.compare(log, models, settings={"bkt.forgetting": True}, out=RUNS, keep_models=True)


def with_gap(figures: dict) -> str:
    if not figures["against_baseline"]:
        return f"{figures['auc']:.4f}"
    low, high = figures["against_baseline"]["auc"]["interval"]
    return f"{figures['auc']:.4f} ({low:+.3f} to {high:+.3f})"


def print_comparison(log: kt.Log) -> None:
    print_header(
        "Model", "Mean AUC", "Pooled AUC (gap)", "First tries (gap)", "Log loss", "ECE", "Fit, s", "MB"
    )
    for name, result in compared(log).summary["models"].items():
        figures, first = result["all"], result["first_tries"]
        costs = f"{result['fit_seconds']:.1f}", f"{result['peak_mb']:.0f}"
        print_row(
            f"`{name}`",
            result["mean_auc"],
            with_gap(figures),
            with_gap(first),
            figures["log_loss"],
            figures["ece"],
            *costs,
        )


def print_samples(log: kt.Log, size: int) -> None:
    """Trains on random samples of learners from outside fold 0, and tests each time on all of fold 0."""
    pool, test = log.split_fold(0)
    aucs = {name: [] for name in MODELS}
    for seed in range(SAMPLES_EACH):
        sample = pool.keep_learners(pool.shuffled_ranks(seed) < size)
        for name in MODELS:
            tracer = kt.fit(sample, name, **({"forgetting": True} if name == "bkt" else {}))
            aucs[name].append(tracer.evaluate(test, score_trained=True)["auc"])
    print_header("Model", "Mean AUC", "Lowest", "Highest")
    for name, values in aucs.items():
        print_row(f"`{name}`", float(np.mean(values)), min(values), max(values))


if __name__ == "__main__":
    options = arguments(__doc__, [*WITH_FOLDS, *TIMED, *SAMPLES])
    for title in options.only:
        print(f"\n### {title}")
        if title in SAMPLES:
            print_samples(read(options.data, "assist2009"), SAMPLES[title])
        else:
            print_comparison(read(options.data, title))
