"""Codes who answered what, how and when. Rows that do not say who or what are skipped."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from knowtrace.data.log import NONE, Mask
from knowtrace.data.reading import cells
from knowtrace.data.reading.arrays import gathered
from knowtrace.data.reading.bank import Bank
from knowtrace.data.reading.clock import times_of
from knowtrace.data.reading.codes import Named
from knowtrace.data.reading.concepts import Concepts, concepts_of
from knowtrace.data.reading.options import Settings
from knowtrace.data.reading.table import Table
from knowtrace.errors import InputError

Outcomes = dict[str, NDArray[Any]]  # answers and times, by role


class CodedRows(NamedTuple):
    learner: Named
    question: Named
    concepts: Concepts
    outcomes: Outcomes


class Unusable(NamedTuple):
    rows: Mask
    reason: str


def coded_rows(table: Table, options: Settings, bank: Bank | None) -> CodedRows:
    earlier_notes, settled = list(table.notes), dict(table.settled)
    while not table.frame.is_empty():
        if isinstance(result := attempt(table, options, bank), CodedRows):
            return result
        table.notes, table.settled = list(earlier_notes), dict(settled)
        table.skip(*result)
    raise table.error(" ".join(["the log is empty: it has no rows of answers.", *table.skips()]))


def attempt(table: Table, options: Settings, bank: Bank | None) -> CodedRows | Unusable:
    learner, outcomes, question, concepts = table.in_parallel(
        lambda view: cells.named(view, "learner"),
        lambda view: outcomes_of(view, options),
        lambda view: cells.named(view, "question"),
        lambda view: concepts_of(view, "concept", options),
    )
    if bank:
        concepts = bank.concepts_for(table, question, concepts)
    if (nameless := learner.nameless()) is not None and nameless.any():
        return Unusable(nameless, "without a learner")
    if (aimless := question.nameless()) is not None:
        aimless &= gathered(concepts.codes, concepts.sets[:, 0] == NONE)
        if aimless.any():
            return Unusable(aimless, "with neither a question nor a concept")
    if isinstance(outcomes, InputError):
        raise outcomes
    return CodedRows(learner, question, concepts, outcomes)


def outcomes_of(table: Table, options: Settings) -> Outcomes | InputError:
    try:
        correct = cells.answers(table, options)
        time = times_of(table, options, correct) if table.has("time") else None
    except InputError as error:  # it may be about a row that will be skipped
        return error.with_traceback(None)  # whose frames would keep the columns alive
    return {"correct": correct} | ({} if time is None else {"time": time})
