"""Each question's concepts, from a table of its own or a Q-matrix."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from knowtrace.data.log import NONE, Ints
from knowtrace.data.reading.cells import Coded, ids, is_blank, scores, stripped
from knowtrace.data.reading.columns import recognise
from knowtrace.data.reading.concepts import Concepts, concepts_of
from knowtrace.data.reading.options import Settings
from knowtrace.data.reading.table import Table, counted, listed, quoted

NEEDED = "--questions needs a column named 'concepts', or else a Q-matrix of 0 and 1"


@dataclass(frozen=True)
class Bank:
    table: Table
    questions: pl.Series
    concepts: Concepts  # one row per question

    @classmethod
    def of(cls, table: Table, options: Settings) -> Bank:
        if table.frame.is_empty():
            raise table.error("the file given as --questions has no rows.")
        id_column = question_column(table, options)
        table.skip_totals(id_column)
        question = ids(table, id_column)
        if table.has("bundle_id", "correct_answer", "tags"):  # EdNet and Riiid, where -1 is no tag
            table.add(
                "tags", stripped(table["tags"]).replace("-1", None).str.replace_all(";", " ").str.split(" ")
            )
        concept_column = table.find(options.concept or "") or recognise(table, "concept", {id_column})
        concepts = concepts_of(table, concept_column, options) if concept_column else matrix(table, id_column)
        named = np.flatnonzero(question.codes != NONE)
        united = concepts.take(named).united(question.codes[named], len(question.values))
        table.skip(question.codes == NONE, "without a question")
        return cls(table, question.values, united)

    def concepts_for(self, log: Table, question: Coded, own: Concepts) -> Concepts:
        """The bank's concepts for the questions that it lists with any, and the log's own for the rest."""
        tagged = np.flatnonzero(self.concepts.sets[self.concepts.codes, 0] != NONE)
        places = question.values.replace_strict(
            self.questions.gather(tagged), pl.Series(tagged), default=NONE, return_dtype=pl.Int64
        ).to_numpy()
        absent = question.values.filter(places == NONE)
        if len(absent) == len(places):
            raise self.table.error(
                f"--questions gives concepts to none of the log's questions. "
                f"It lists {listed(self.questions, 3)}, "
                f"and the log has {listed(question.values, 3) or 'no question ids'}."
            )
        log.notes += [f"In the file of questions: {note}" for note in self.table.all_notes()]
        if len(absent):
            log.notes.append(
                f"--questions gives no concepts for {counted(len(absent), 'question')}: {listed(absent, 3)}."
            )
        per_row = question.spread(places)
        return own.replaced(per_row != NONE, self.concepts.take(per_row[per_row != NONE]))


def question_column(table: Table, options: Settings) -> str:
    given = options.question or options.remembered.question or ""
    # PTADisc's log names a problem by its place in a set.
    named = table.find(given, "problem_set_problem_id") or recognise(table, "question") or table.find("id")
    return named or table.columns[0]


def matrix(table: Table, id_column: str) -> Concepts:
    """A Q-matrix: one column per concept, with 1 where the question needs it."""
    rows: dict[str, Ints] = {}
    for name in sorted(name for name in table.columns if name != id_column and table.headers.get(name)):
        cells = table.frame[name]
        marks = None if cells.dtype.is_nested() else scores(stripped(cells).replace(["x", "X"], "1"))
        if marks is None or not marks.count():
            table.notes.append(f"The column {quoted(name)} holds no 0 or 1, so it is not a concept.")
            continue
        unknown = ~marks.is_in([0.0, 1.0]).fill_null(False) & ~is_blank(cells)
        if unknown.any():
            row = unknown.arg_true()[0]
            raise table.error(f"{NEEDED}, but column {quoted(name)} holds {quoted(cells[row])}.", row)
        rows[name] = (marks == 1).arg_true().to_numpy().astype(np.int64)
    if not rows:
        raise table.error(f"{NEEDED}, but its columns are {listed(table.columns)}.")
    members = np.repeat(np.arange(len(rows)), list(map(len, rows.values())))
    owners = np.concatenate(list(rows.values()))
    return Concepts.of_pairs(pl.Series(list(rows)), owners, members, table.frame.height)
