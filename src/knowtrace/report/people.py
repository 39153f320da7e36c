"""Who a report is about: learners' groups, their aliases, and those who get a page of their own."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl

from knowtrace.api.tracer import Source
from knowtrace.data.log import Ints, Log
from knowtrace.data.reading import read_log
from knowtrace.data.reading.cells import as_id
from knowtrace.data.reading.table import key_of
from knowtrace.data.reading.text import as_text
from knowtrace.errors import InputError
from knowtrace.report.answers import Answers

Grouping = str | Mapping[str, str] | None

MOST_GROUPS = 500
# What the followed learners may come to together.
MOST_LEARNERS, MOST_ANSWERS = 5_000, 1_500_000
MOST_CONCEPT_READS, MOST_QUESTION_SCANS = 2_000_000, 50_000_000
MOST_STUCK = 1_000


def groups_in_file(source: Source, log: Log, column: str) -> dict[str, str]:
    """Each learner's group, from a column of the source that `log` was read from."""
    for role in ("learner", "question", "concept", "correct", "time"):
        if role in log.columns and key_of(log.columns[role]) == key_of(column):
            raise InputError(f"--group names {column!r}, which is the log's {role} column. Choose another.")
    chosen = {
        name: value for name, value in log.reading.items() if name not in ("before", "after", "questions")
    }
    try:
        # As numbers, the classes 7.1 and 7.10 would be one, and 1E1 would be 10.
        return groups_in_log(read_log(source, remembered=chosen, after=[column], extras_as_text=True), column)
    except InputError as error:
        raise InputError(str(error).replace("--after", "--group")) from None


def groups_in_log(log: Log, column: str) -> dict[str, str]:
    """Each learner's latest value of an extra."""
    values = {**log.before, **log.after}.get(column)
    if values is None:
        raise InputError(f"The log has no extra {column!r} to group by. Read it with after=[{column!r}].")
    table = pl.DataFrame(
        {"learner": log.learner_names.gather(log.learner_of_event()), "group": as_text(values)}
    )
    return dict(table.drop_nulls().unique("learner", keep="last").rows())


def groups_of(log: Log, source: Source, group: Grouping) -> pl.Series | None:
    """The group of each row, or null."""
    if group is None:
        return None
    if isinstance(group, str):
        group = groups_in_log(log, group) if isinstance(source, Log) else groups_in_file(source, log, group)
    by_id = {as_id(learner): as_id(name) for learner, name in group.items()}
    groups = pl.Series("group", list(map(by_id.get, log.learner_names)), pl.String)
    if (count := groups.drop_nulls().n_unique()) > MOST_GROUPS:
        raise InputError(f"--group gives {count:,} groups, and a report takes {MOST_GROUPS}.")
    if not count:
        raise InputError("--group gives none of the log's learners a group.")
    return groups


def aliases(log: Log, groups: pl.Series | None) -> pl.Series:
    """Numbers in a fresh random order: with a seeded one, a class list would be enough to undo them."""
    if groups is not None and groups.drop_nulls().is_unique().sum() * 2 > groups.count():
        raise InputError(
            "Most groups have one learner, so --group would undo --anonymise. Leave one of them out."
        )
    numbers = pl.Series(np.random.default_rng().permutation(log.learner_count) + 1)
    return "Learner " + numbers.cast(pl.String).str.zfill(len(str(log.learner_count)))


def rows_of(names: pl.Series, learners: Iterable[str]) -> Ints:
    rows = []
    for learner in learners:
        if (row := names.index_of(as_id(learner))) is None:
            raise InputError(f"The log has no answers by a learner {learner!r}.")
        rows.append(row)
    return np.array(list(dict.fromkeys(rows)), np.int64)


def affordable(answers: Answers, stuck: pl.DataFrame) -> Ints:
    """As many rows as a page can follow: the most stuck first, and then a seeded sample."""
    vocabulary, log = answers.predictor.vocabulary, answers.log
    most = min(
        MOST_LEARNERS,
        MOST_CONCEPT_READS // (len(vocabulary.concepts) + 1),
        MOST_QUESTION_SCANS // (len(vocabulary.offered.keys) + 1),
    )
    first = stuck["row"].unique(maintain_order=True).head(MOST_STUCK).to_numpy().astype(np.int64)
    rows = (
        pl.Series(np.concatenate([first, np.argsort(log.shuffled_ranks(0))]))
        .unique(maintain_order=True)
        .to_numpy()
    )
    row, attempts = (answers.cells[name].to_numpy() for name in ("row", "attempts"))
    sizes = np.maximum(np.bincount(row, attempts, len(rows)), log.lengths)
    return rows[: max(1, min(most, int((np.cumsum(sizes[rows]) <= MOST_ANSWERS).sum())))]
