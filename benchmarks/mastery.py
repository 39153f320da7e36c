"""Does mastery move the right way, and does it predict the next first try on the concept?

Real logs use the test learners and the models of benchmarks/accuracy.py, all folds pooled.
"""

from dataclasses import replace

import numpy as np
import polars as pl
from accuracy import compared
from public_logs import TIMED, WITH_FOLDS, arguments, print_header, print_row, read

import knowtrace as kt
from knowtrace.data.encoding import encode
from knowtrace.evaluation.metrics import metrics
from knowtrace.studies.folds import with_folds

MODELS = ["histkt", "dkt2", "bkt"]
AVERAGE_RATES = (0.05, 0.1, 0.2, 0.3, 0.5)
SIMULATED, SIMULATIONS = "simulated", 3
NOISE = 1e-6


def first_tries(tracer: kt.Tracer, log: kt.Log) -> pl.DataFrame:
    """For each concept of each first try: mastery just before the answer and just after, and the answer."""
    histories, queries = encode(log, tracer.predictor.vocabulary)
    first = log.first_tries()
    probes, source = queries.select(first).by_concept()
    position = log.history_lengths()[first][source]

    def mastery(seen: np.ndarray) -> np.ndarray:
        return tracer.predictor.answer(histories, replace(probes, seen=seen), mastery=True)

    return pl.DataFrame(
        {
            "foreseen": mastery(probes.seen),  # the same as `before`, except inside a bundle
            "before": mastery(position),
            "after": mastery(position + 1),
            "correct": log.correct[first][source],
        }
    )


def moving_average(training: kt.Log, test: kt.Log, rate: float) -> pl.DataFrame:
    """Of the learner's first tries on the concept, starting from the concept's rate in training."""
    known, tries = (
        log.to_frame().filter(log.first_tries()).explode("concepts").drop_nulls("concepts")
        for log in (training, test)
    )
    overall = known["correct"].mean()
    starts = known.group_by("concepts").agg(start=(pl.col("correct").sum() + overall) / (pl.len() + 1))
    tries = tries.join(starts, on="concepts", how="left", maintain_order="left")
    earlier = pl.col("correct").shift().fill_null(pl.col("start").fill_null(overall))
    return tries.select(
        "correct", foreseen=earlier.ewm_mean(alpha=rate, adjust=False).over("learner", "concepts")
    )


def print_real(title: str, log: kt.Log) -> None:
    comparison = compared(log)
    log, folds = with_folds(log, None, 0)
    splits = [log.split_fold(fold) for fold in folds]
    for name in MODELS:
        tries = pl.concat(first_tries(comparison.load(name, fold), splits[fold][1]) for fold in folds)
        wrong_way = ((tries["after"] - tries["before"]) * (2 * tries["correct"] - 1) < -NOISE).mean()
        figures = metrics(tries["correct"], tries["foreseen"])
        print_row(title, f"`{name}`", f"{wrong_way:.2%}", figures["auc"], figures["log_loss"], figures["ece"])
    averages = [pl.concat(moving_average(*split, rate) for split in splits) for rate in AVERAGE_RATES]
    best = max(
        (metrics(tries["correct"], tries["foreseen"]) for tries in averages), key=lambda row: row["auc"]
    )
    print_row(title, "moving average", "-", best["auc"], best["log_loss"], best["ece"])


def print_simulated() -> None:
    print_header("Model", "RMSE from true mastery", "Correlation")
    for name in MODELS:
        joined = []
        for seed in range(SIMULATIONS):
            simulation = kt.simulate(learners=1000, seed=seed)
            training, test = simulation.log.split(0.2)
            tracer = kt.fit(training, name, **({"forgetting": True} if name == "bkt" else {}))
            estimate = tracer.mastery(test, at=float(simulation.log.time.max()))
            joined.append(estimate.join(simulation.mastery, on=["learner", "concept"], suffix="_true"))
        estimate, truth = pl.concat(joined).select("mastery", "mastery_true").to_numpy().T
        print_row(
            f"`{name}`",
            float(np.sqrt(np.mean((estimate - truth) ** 2))),
            float(np.corrcoef(estimate, truth)[0, 1]),
        )


if __name__ == "__main__":
    options = arguments(__doc__, [*WITH_FOLDS, *TIMED, SIMULATED])
    print_header("Log", "Mastery from", "Moves the wrong way", "AUC", "Log loss", "ECE")
    for title in options.only:
        print_simulated() if title == SIMULATED else print_real(title, read(options.data, title))
