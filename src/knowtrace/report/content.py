"""How questions and concepts behave. These figures come from the answers alone, not from the model."""

from __future__ import annotations

from statistics import NormalDist

import numpy as np
import polars as pl

from knowtrace.data.log import NONE
from knowtrace.report.answers import Answers, wilson

FEWEST_LEARNERS = 20  # for a correlation
BELOW_USUAL, BELOW_ZERO = 3.0, 1.0  # standard errors, by which a suspect's discrimination must lie below both
SOUND, GUESSING = 0.8, 0.2  # shares of strong learners right: above suspicion; worse than guessing
CURVE_LENGTH, CURVE_LEARNERS = 20, 5
LINKED_CONCEPTS, LINKED_LEARNERS = 200, 20_000
FEWEST_PAIRS = 5
FALSE_ALARM = 0.01  # the chance of any link among unrelated concepts


def first_tries(events: pl.DataFrame) -> pl.DataFrame:
    """With each one's `surprise`: the answer, less what is usual on its question."""
    return events.filter("first").with_columns(surprise=pl.col("correct") - pl.col("usual").cast(pl.Float64))


def questions(answers: Answers) -> pl.DataFrame:
    """At first tries: `difficulty` is the share wrong, and `discrimination` the correlation with strength.

    A learner's strength is their surprise on all other questions. `strong` and `weak` are the shares right
    in the top and bottom third. A question is `suspect` if the strong do worse than the weak, or worse than
    guessing. Those come first, by how clearly their discrimination is negative.
    """
    surprise, correct, strength = pl.col("surprise"), pl.col("correct"), pl.col("strength")
    on_others = (surprise.sum().over("row") - surprise) / (pl.len().over("row") + 4)
    tries = pl.concat(
        first_tries(part)
        .filter(pl.col("question") != NONE)
        .select("question", "set", "correct", strength=on_others)
        for part in answers.parts()
    )
    tries = tries.with_columns(place=((strength.rank() - 0.5) / pl.len()).over("question"))
    table = tries.group_by("question").agg(
        pl.col("set").min(),
        learners=pl.len(),
        difficulty=1 - correct.mean(),
        discrimination=pl.corr(correct, strength).fill_nan(None),
        strong=correct.filter(pl.col("place") > 2 / 3).mean(),
        weak=correct.filter(pl.col("place") < 1 / 3).mean(),
    )
    learners, discrimination = pl.col("learners"), pl.col("discrimination")
    table = table.with_columns(
        pl.when(learners >= FEWEST_LEARNERS).then(pl.col("discrimination", "strong", "weak"))
    )
    unusual = (discrimination - discrimination.median()) * learners.sqrt() < -BELOW_USUAL
    strong = pl.col("strong")
    inverted = (
        unusual
        & (discrimination * learners.sqrt() < -BELOW_ZERO)
        & (strong < pl.min_horizontal("weak", SOUND))
    )
    hopeless = wilson(strong, learners / 3)[1] < GUESSING
    names = answers.named(answers.members).group_by("set", maintain_order=True).agg(concepts="concept")
    return (
        table.with_columns(suspect=(inverted | hopeless).fill_null(False))
        .join(names, on="set", how="left")
        .sort(
            pl.when("suspect").then(discrimination.fill_null(0) * learners.sqrt()),
            -wilson(pl.col("difficulty"), learners)[0],
            "question",
            nulls_last=True,
        )
        .select("question", pl.col("concepts").fill_null([]), pl.exclude("question", "concepts", "set"))
    )


def learning_curves(answers: Answers) -> pl.DataFrame:
    """The share `right` on learners' first, second, ... new question of a concept, or try of a question."""

    def counted(events: pl.DataFrame) -> pl.DataFrame:
        tries = answers.by_concept(events if answers.by_question else events.filter("first"))
        early = tries.filter(pl.col("attempt") <= CURVE_LENGTH)
        return early.group_by("concept", "attempt").agg(learners=pl.len(), right=pl.col("correct").sum())

    low, high = wilson(pl.col("right"), pl.col("learners"))
    return (
        pl.concat(map(counted, answers.parts()))
        .group_by("concept", "attempt")
        .agg(pl.col("learners").sum(), pl.col("right").sum() / pl.col("learners").sum())
        .filter(pl.col("learners") >= min(CURVE_LEARNERS, answers.log.learner_count))
        .with_columns(low=low, high=high)
        .sort("concept", "attempt")
    )


def links(answers: Answers) -> pl.DataFrame:
    """Where doing well on a `concept` foretells doing well on the one that it `helps`, which most meet later.

    `correlation` is between learners' mean surprises on the two, given their strength on all other concepts.
    Questions on several concepts are left out, since they would tie their concepts together.
    """
    alone = answers.members.filter(pl.len().over("set") == 1)
    drawn = np.flatnonzero(answers.log.shuffled_ranks(0) < LINKED_LEARNERS)
    tries = first_tries(answers.events.filter(pl.col("row").is_in(drawn.tolist()))).join(alone, on="set")
    cells = tries.group_by("row", "concept").agg(
        score=pl.col("surprise").sum() / (pl.len() + 2), start=pl.col("event").min()
    )
    common = cells.group_by("concept").len().filter(pl.col("len") >= FEWEST_LEARNERS)
    concepts = np.sort(common.sort("len", "concept").tail(LINKED_CONCEPTS)["concept"].to_numpy())
    cells = cells.with_columns(total=pl.col("score").sum().over("row"), count=pl.len().over("row"))
    cells = cells.filter(pl.col("concept").is_in(concepts.tolist()), pl.col("count") > 2)
    at = (
        np.searchsorted(drawn, cells["row"].to_numpy()),
        np.searchsorted(concepts, cells["concept"].to_numpy()),
    )
    score, start = np.zeros((2, len(drawn), len(concepts)))
    met, total, count = np.zeros(score.shape, bool), np.zeros(len(drawn)), np.zeros(len(drawn))
    score[at], start[at], met[at] = cells["score"].to_numpy(), cells["start"].to_numpy(), True
    total[at[0]], count[at[0]] = cells["total"].to_numpy(), cells["count"].to_numpy()

    rows = []
    for first in range(len(concepts)):
        own = met[:, first]
        both, size = met[own], met[own].sum(0)
        pair = np.broadcast_arrays(score[own, first, None], score[own])
        rest = (total[own, None] - pair[0] - pair[1]) / count[own, None]
        with np.errstate(invalid="ignore", divide="ignore"):
            a, b, c = ((values - (values * both).sum(0) / size) * both for values in (*pair, rest))
            a, b = (values - c * (values * c).sum(0) / (c * c).sum(0) for values in (a, b))
            correlation = (a * b).sum(0) / np.sqrt((a * a).sum(0) * (b * b).sum(0))
        later = (both & (start[own] > start[own, first, None])).sum(0) > size / 2
        for second in np.flatnonzero(later & (size >= FEWEST_LEARNERS)):
            rows.append((concepts[first], concepts[second], size[second], correlation[second]))
    schema = {
        "concept": pl.UInt32(),
        "helps": pl.UInt32(),
        "learners": pl.Int64(),
        "correlation": pl.Float64(),
    }
    table = pl.DataFrame(rows, schema, orient="row").drop_nans()
    # Strength is measured with error, which leaves every pair a little correlated.
    common_part = pl.col("correlation").median().clip(0) if len(table) >= FEWEST_PAIRS else pl.lit(0.0)
    deviations = (pl.col("correlation").arctanh() - common_part.arctanh()) * (pl.col("learners") - 4).sqrt()
    least = -NormalDist().inv_cdf(FALSE_ALARM / max(len(table), 1))
    return table.filter(deviations > least).sort(-deviations)
