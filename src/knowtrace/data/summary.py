"""What `knowtrace inspect` says about a log."""

from collections.abc import Callable, Iterator
from time import time as now
from typing import Any

import numpy as np
import polars as pl

from knowtrace.data.log import NONE, Ints, Log, Mask
from knowtrace.data.reading.assembly import DURATIONS
from knowtrace.data.reading.events import ONE_ROW_PER_CONCEPT
from knowtrace.data.reading.table import counted, listed, quoted
from knowtrace.data.times import DAY, REAL_DATES

FEW_ANSWERS, FEW_LEARNERS, SHORT_HISTORY = 1_000, 20, 3
TYPOGRAPHY = {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"', "\u2013": "-", "\u2014": "-"}


def summarise(log: Log) -> dict[str, Any]:
    """Counts, how the log was read, and what could spoil results; ready for JSON."""
    answers, right = np.count_nonzero(log.answered), np.count_nonzero(log.correct == 1)
    concepts = log.concept_sets[occurring(log, lambda part: part.concept_set)]
    return {
        "events": len(log),
        "learners": log.learner_count,
        "questions": len(occurring(log, lambda part: part.question[part.question != NONE])),
        "concepts": len(np.unique(concepts[concepts != NONE])),
        "correct_rate": float(right / answers) if answers else None,
        "warnings": [
            *about_size(log, int(answers), int(right)),
            *about_names(log),
            *about_rows(log),
            *about_times(log),
            *about_bundles(log),
        ],
        "columns": dict(log.columns),
        "notes": list(log.notes),
    }


def occurring(log: Log, values_of: Callable[[Log], Ints]) -> Ints:
    """The distinct values, each NONE or a position in a table."""
    distinct = [np.flatnonzero(np.bincount(values_of(part) - np.int64(NONE))) + NONE for part in log.parts()]
    return np.unique(np.concatenate(distinct))


def some_events(log: Log, marked: Mask) -> str:
    learner = log.learner_names[int(np.searchsorted(log.offsets, marked.argmax(), "right")) - 1]
    return f"{counted(int(np.count_nonzero(marked)), 'event')} (first: learner {quoted(learner)})"


def same_as_before(log: Log, *columns: Any) -> Mask:
    """Marks the events that agree with their learner's previous event in every column."""
    same = np.ones(len(log), bool)
    same[log.offsets[:-1]] = False
    for values in columns:
        same[1:] &= values[1:] == values[:-1]
    return same


def about_size(log: Log, answers: int, right: int) -> Iterator[str]:
    if not answers:
        yield "The log has no answers: it can be predicted, but not trained on or scored."
        return
    if right in (0, answers):
        yield f"All answers are {'right' if right else 'wrong'}. Check the column (--correct-column)."
    if log.learner_count == 1:
        yield "The log has one learner, and training needs several. Check the column (--learner-column)."
    if answers < FEW_ANSWERS or log.learner_count < FEW_LEARNERS:
        yield (
            f"Too little data for reliable results: {counted(answers, 'answer')} from "
            f"{counted(log.learner_count, 'learner')}. Aim for at least {FEW_ANSWERS:,} from {FEW_LEARNERS}."
        )
    if np.median(log.lengths) < SHORT_HISTORY:
        yield f"Most learners have fewer than {SHORT_HISTORY} events, so there is little history to trace."


def about_names(log: Log) -> Iterator[str]:
    tables = {"learners": log.learner_names, "questions": log.question_names, "concepts": log.concept_names}
    for kind, names in tables.items():
        keys = names.str.normalize("NFKC").str.to_lowercase().str.replace_many(TYPOGRAPHY)
        keys = keys.str.replace_all(r"\s+", " ").str.replace(r"\.0?$", "")
        if (alike := keys.is_duplicated()).any():
            example = listed(names.filter(keys == keys.filter(alike)[0]), 3)
            yield f"Some {kind} are spelled almost alike, such as {example}. They count as different {kind}."


def about_rows(log: Log) -> Iterator[str]:
    yield from (note for note in log.notes if note.startswith((ONE_ROW_PER_CONCEPT, DURATIONS)))
    empty = log.concept_sets[:, 0] == NONE
    untagged = log.each_event(lambda part: empty[part.concept_set])
    if untagged.all():
        yield "The questions have no concepts. Give them some with --concept-column or --questions."
    elif untagged.any():
        questions = counted(
            len(occurring(log, lambda part: part.question[empty[part.concept_set]])), "question"
        )
        yield f"No concept for {questions}, in {some_events(log, untagged)}. Add them with --questions."
    if not log.has_questions and log.time is not None and log.clock_has_seconds:
        split = same_as_before(log, log.time, log.correct) & ~same_as_before(log, log.concept_set)
        if split.any():
            yield (
                f"The time and answer before come again under another concept in {some_events(log, split)}. "
                "If that is one row per concept, add a question id or an event id so that the rows merge."
            )


def repeated_rows(log: Log) -> Mask:
    """Marks the events that repeat, in every column, an earlier one of the same learner and time."""
    tied = same_as_before(log, log.time)
    at_once = tied | np.roll(tied, -1)
    columns = [np.cumsum(~tied), log.question, log.concept_set, log.correct, log.bundle]
    keys = pl.DataFrame([values[at_once] for values in columns if values is not None], orient="col")
    repeats = np.zeros(len(log), bool)
    repeats[at_once] = ~keys.select(pl.struct(pl.all()).is_first_distinct()).to_series().to_numpy()
    return repeats


def about_times(log: Log) -> Iterator[str]:
    if log.time is None:
        return
    if len(log) > 1 and log.time.min() == log.time.max():
        yield "All times are tied, so events keep the file's order. Check the column (--time-column)."
        return
    tied = same_as_before(log, log.time)
    if tied.any():
        repeats = log.each_event(repeated_rows)
        if repeats.any():
            yield (
                f"Possible duplicates: the same question, answer and time come again "
                f"in {some_events(log, repeats)}. "
                "They count as retries. Remove them, or name an event id with --event-id-column."
            )
    if log.bundle is not None:
        tied &= ~same_as_before(log, log.bundle) | (log.bundle == NONE)
    if tied.any():
        yield f"Tied times in {some_events(log, tied)}. " + (
            "Each tie is a bundle, whose events do not see each other's answers."
            if log.clock_has_seconds
            else "They keep the file's order. If they were submitted together, give --bundle-column."
        )
    future = log.time > now() + DAY
    # A clock that starts near zero is relative, and only its negative times are wrong.
    dated = 2 * np.count_nonzero(log.time > REAL_DATES) >= len(log)
    early = log.time < (REAL_DATES if dated else 0)
    for marked, when in ((future, "in the future"), (early, "long before the rest")):
        if marked.any():
            yield f"Impossible times, {when}, in {some_events(log, marked)}. Check --time-unit."


def returning_bundles(log: Log) -> Mask:
    """Marks the events that take up a bundle again, after others."""
    bundle = np.asarray(log.bundle)
    opens = ~same_as_before(log, bundle) & (bundle != NONE)
    keys = pl.Series(log.learner_of_event()[opens].astype(np.int64) << 32 | bundle[opens])
    returns = np.zeros(len(log), bool)
    returns[opens] = ~keys.is_first_distinct().to_numpy()
    return returns


def about_bundles(log: Log) -> Iterator[str]:
    if log.bundle is None:
        return
    returns = log.each_event(returning_bundles)
    if returns.any():
        yield (
            f"A bundle id comes back after other events, at {some_events(log, returns)}. Its later events "
            "see nothing since the bundle began. Give each attempt an id of its own (--bundle-column)."
        )
