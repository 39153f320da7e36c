"""What to teach again, and who is stuck."""

from __future__ import annotations

import polars as pl

from knowtrace.report.answers import Answers, wilson

WEAK = 0.5  # mastery
THIN = 3  # fewer answers than this are thin evidence
MANY_TRIES, MANY_RETRIES = 8, 3  # on a concept; on a question, where there are no concepts
STILL_FAILING = 0.4  # share right
CLEAR_GAIN, WORTHWHILE_GAIN = 1.645, 0.2  # standard errors; share right


def reteach(cells: pl.DataFrame, by_question: bool, *by: str) -> pl.DataFrame:
    """Concepts by the share of learners who are `weak` on them, as far as the number of learners proves it.

    A single question needs no estimate: there, those whose last answer was wrong are the weak ones.
    """
    table = cells.group_by(*by, "concept").agg(
        learners=pl.len(),
        weak=(pl.col("last") == 0 if by_question else pl.col("mastery") < WEAK).sum(),
        mastery=pl.col("mastery").mean(),
        right=pl.col("right").sum() / pl.col("attempts").sum(),
    )
    surely, _ = wilson(pl.col("weak") / pl.col("learners"), pl.col("learners"))
    return table.sort(*by, -surely.round(9), "mastery", "concept")


def fewest_tries(answers: Answers) -> int:
    return MANY_RETRIES if answers.by_question else MANY_TRIES


def stuck(answers: Answers) -> pl.DataFrame:
    """Learners with many tries on a concept whose `later` half is mostly wrong, and not clearly better.

    They are ranked by `excess`: how many more right answers it would take to reach `STILL_FAILING`, or else
    what is usual on the same questions, if that is less.
    """
    attempts, right, late = pl.col("attempts"), pl.col("right"), pl.col("late")
    table = answers.tallies.filter(attempts >= fewest_tries(answers)).with_columns(
        earlier=(right - late) / (attempts // 2),
        later=late / (attempts - attempts // 2),
        excess=(pl.min_horizontal("usual", STILL_FAILING * attempts) - right).round(2),
    )
    noise = 2 * (right / attempts * (1 - right / attempts) / attempts).sqrt()  # of the halves' difference
    # Over many tries a step from 5% to 18% is clear, and yet the learner still only guesses.
    no_gain = pl.col("later") - pl.col("earlier") <= pl.max_horizontal(CLEAR_GAIN * noise, WORTHWHILE_GAIN)
    return (
        table.filter(pl.col("later") < STILL_FAILING, no_gain, pl.col("usual") - right >= 1)
        .sort(-pl.col("excess"), "concept", "row")
        .select("row", "concept", "attempts", "earlier", "later", "excess")
    )
