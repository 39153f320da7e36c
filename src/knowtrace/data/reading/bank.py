"""A file of questions: their concepts, from a column or a Q-matrix, and their content."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from knowtrace.data.content.bank import TEXTS, QuestionBank
from knowtrace.data.content.tree import ROUTE_SEPARATOR, Tree, read_tree
from knowtrace.data.log import NONE, Ints
from knowtrace.data.reading import bank_columns
from knowtrace.data.reading.cells import ids, is_blank, scores, stripped
from knowtrace.data.reading.codes import Named
from knowtrace.data.reading.columns import recognise
from knowtrace.data.reading.concepts import Concepts, concepts_of
from knowtrace.data.reading.options import Settings, settings_of
from knowtrace.data.reading.table import Table, counted, key_of, listed, quoted
from knowtrace.errors import InputError

NEEDED = "--questions needs a column named 'concepts', or else a Q-matrix of 0 and 1"
NEARLY_ALL = 0.9
TICKS = ["x", "X"]
TOTALS = ("total", "totals", "grandtotal")  # not 'sum' or 'mean', which are also concepts


@dataclass(frozen=True)
class Bank:
    table: Table
    questions: pl.Series
    concepts: Concepts  # one row per question
    described: pl.DataFrame  # the rows' other columns, as a `QuestionBank` names them
    vectors: dict[str, Mapping[str, Any]]

    @classmethod
    def read(cls, source: Any, options: Settings) -> Bank:
        try:
            return cls.of(bank_columns.read_questions(source, options.for_bank()), options)
        except (pl.exceptions.InvalidOperationError, pl.exceptions.SchemaError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"A column of the questions must hold text or numbers ({cause}).") from error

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
        concept_column = table.find(options.concept or "", "skill_desc") or recognise(
            table, "concept", {id_column}
        )
        columns = bank_columns.content_columns(table, id_column)
        if not concept_column and all(holds_marks(table, name) for use in columns.values() for name in use):
            columns = {}  # a Q-matrix may have a concept named 'text'
        names = question.values.gather(pl.Series(question.codes).replace(NONE, None))
        described = pl.DataFrame({"question": names, **bank_columns.described(table, columns).to_dict()})
        vectors = {
            source: bank_columns.ready_vectors(table, columns[f"{source} vector"], names)
            for source in bank_columns.VECTOR_NAMES
            if f"{source} vector" in columns
        }
        if concept_column:
            concepts = concepts_of(table, concept_column, options)
        elif "routes" in columns:
            leaves = described["routes"].list.eval(pl.element().str.split(ROUTE_SEPARATOR).list.last())
            concepts = concepts_of(table, table.add("concepts", leaves), options)
        else:
            taken = {id_column, *(name for use in columns.values() for name in use)}
            if columns and not has_matrix(table, taken):
                concepts = concepts_of(table, table.add("concepts", table.nothing()), options)
            else:
                concepts = matrix(table, taken)
        named = np.flatnonzero(question.codes != NONE)
        united = concepts.take(named).united(question.codes[named], len(question.values))
        table.skip(question.codes == NONE, "without a question")
        return cls(table, question.values, united, described, vectors)

    def content(self, tree: Tree | None) -> QuestionBank:
        """A question on several rows has its first text, and the items of all its lists."""
        owners, members = self.concepts.pairs()
        pairs = {"question": self.questions.gather(owners), "concepts": self.concepts.names.gather(members)}
        questions = (
            self.described.drop_nulls("question")
            .group_by("question", maintain_order=True)
            .agg(
                pl.col(pl.String).exclude("question").drop_nulls().first(),
                pl.col(TEXTS).explode().drop_nulls().unique(maintain_order=True),
            )
            .join(
                pl.DataFrame(pairs).group_by("question").agg("concepts"),
                on="question",
                how="left",
                maintain_order="left",
            )
        )
        return QuestionBank(questions, self.vectors, tree)

    def concepts_for(self, log: Table, question: Named, own: Concepts) -> Concepts:
        """The bank's concepts for the questions that it lists with any, and the log's own for the rest."""
        log.notes += [f"In the file of questions: {note}" for note in self.table.all_notes()]
        tagged = np.flatnonzero(self.concepts.sets[self.concepts.codes, 0] != NONE)
        has_content = self.described.width > 1 or bool(self.vectors)
        unlisted = question.values.filter(~question.values.is_in(self.questions.implode()))
        if has_content and not len(tagged) and len(unlisted) < len(question.values):
            if len(unlisted):
                count = counted(len(unlisted), "question")
                log.notes.append(f"--questions does not list {count}: {listed(unlisted, 3)}.")
            return own
        places = question.values.replace_strict(
            self.questions.gather(tagged), pl.Series(tagged), default=NONE, return_dtype=pl.Int32
        ).to_numpy()
        absent = question.values.filter(places == NONE)
        if len(absent) == len(places):
            raise self.table.error(
                f"--questions gives concepts to none of the log's questions. "
                f"It lists {listed(self.questions, 3)}, "
                f"and the log has {listed(question.values, 3) or 'no question ids'}."
            )
        if len(absent):
            log.notes.append(
                f"--questions gives no concepts for {counted(len(absent), 'question')}: {listed(absent, 3)}."
            )
        per_row = question.spread(places)
        covered = per_row != NONE
        return own.replaced(covered, self.concepts.take(per_row if covered.all() else per_row[covered]))


def read_bank(source: Any, *, remembered: Mapping[str, Any] | None = None, **options: Any) -> QuestionBank:
    """Reads a file or table of questions without a log. `options` are those of `read_log`."""
    if isinstance(source, QuestionBank):
        return source
    given = settings_of(options, remembered or {})
    tree = read_tree(given.concept_tree) if given.concept_tree else None
    return Bank.read(source, given).content(tree)


def marks_of(cells: pl.Series) -> pl.Series:
    return scores(stripped(cells).replace(TICKS, "1"))


def has_matrix(table: Table, taken: set[str]) -> bool:
    """Beside text, 0 and 1 are more often flags, such as `active` or `points`. Concepts divide the bank."""
    names = [name for name in table.columns if name not in taken and holds_marks(table, name)]
    dividing = []
    for name in names:
        marked = (marks_of(table.frame[name]) == 1).fill_null(False).to_numpy()
        if 0 < marked.mean() <= NEARLY_ALL or stripped(table.frame[name]).is_in(TICKS).any():
            dividing.append(marked)
    found = len(dividing) > 1 and bool(np.any(dividing, axis=0).mean() >= NEARLY_ALL)
    if names:
        verdict = "read as concepts" if found else "not read as concepts: they do not divide the questions"
        table.notes.append(f"The columns of 0 and 1 ({listed(names)}) are {verdict}.")
    return found


def holds_marks(table: Table, column: str) -> bool:
    cells = table.frame[column]
    if cells.dtype.is_nested():
        return False
    marks = marks_of(cells)
    return bool(marks.count() and (marks.is_in([0.0, 1.0]).fill_null(False) | is_blank(cells)).all())


def question_column(table: Table, options: Settings) -> str:
    given = options.question or options.remembered.question or ""
    # PTADisc's log names a problem by its place in a set.
    named = table.find(given, "problem_set_problem_id") or bank_columns.question_is_text(table)
    named = named or recognise(table, "question") or table.find("id")
    return named or table.columns[0]


def matrix(table: Table, taken: set[str]) -> Concepts:
    """A Q-matrix: one column per concept, with 1 where the question needs it."""
    rows: dict[str, Ints] = {}
    for name in sorted(name for name in table.columns if name not in taken and table.headers.get(name)):
        if key_of(name) in TOTALS:
            table.notes.append(f"The column {quoted(name)} is a total, so it is not a concept.")
            continue
        cells = table.frame[name]
        marks = None if cells.dtype.is_nested() else marks_of(cells)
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
