"""Tables with a row per learner or attempt and a column per question."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

import numpy as np
import polars as pl

from knowtrace.data.reading import columns
from knowtrace.data.reading.cells import is_blank, numbers, scores, stripped
from knowtrace.data.reading.options import OFF, Defaults, Settings
from knowtrace.data.reading.table import ROW, Table, key_of, listed, quoted

QUESTION, MARK, ATTEMPT = "(column headers)", "(cells)", "(each row)"
MOODLE_QUESTION = re.compile(r"([^\W\d_]+)(\.?) ?(\d+) ?/ ?(\d+(?:[.,]\d+)?)")  # Q. 1 /1.00
CANVAS_QUESTION = re.compile(r"(\d+):")
UNGRADED = ["requires grading", "not yet graded", "abs", "absent", "ex", "excused", "exempt"]
MAXIMUM_ROW = r"(?i)^(points\s+possible|max(imum)?(\s+(points|marks?|score))?|out\s+of)\W*$"
KEY_ROW = r"(?i)^((answer\s+)?key|correct\s+answers?)\W*$"
QUESTION_SCORE = re.compile(r"(?i)(q|question|item|problem|task)[\W_]*\d+[a-z]?[\W_]*(score|points|marks?)")
YES_OR_NO = ["y", "n", "yes", "no"]
PERSONAL_NAMES = ("name", "fullname", "student", "studentname", "learnername", "pupil", "pupilname")
NOT_A_QUESTION = re.compile(
    r"(?i)(\b|_)(total|sum|average|mean|percent(age)?|id)(\b|_)|^unnamed|(score|grade|points|marks)$"
    r"|^(%|index|attempt|age|year|class|group|section|gender|sex|rank|passed)$"
    r"|^(#|no\.?|nr\.?|number|row|period)$"
)


def moodle(table: Table, options: Settings) -> Defaults | None:
    found = [match for column in table.columns if (match := MOODLE_QUESTION.fullmatch(column))]
    learner = table.find("Email address", "Username", "ID number")
    surname = table.find("Surname", "Last name")
    if not found or not (learner or surname or options.learner):
        return None
    table.skip_totals(surname or table.columns[0])
    learner = learner or columns.full_name(table)
    started, completed = (table.find(*names) for names in (("Started on", "Started"), ("Completed",)))
    if started and completed:
        table.add(completed, table[started].zip_with(is_blank(table[completed]), table[completed]))
    # Every quiz has a "Q. 1", so among several files the name must say which.
    quiz = f"{table.stem}: " if table.files > 1 else ""
    marks = {
        f"{quiz}{match[1].upper()}{match[2]} {match[3]}": shares(table, match[0], match[4])
        for match in sorted(found, key=lambda match: int(match[3]))
    }
    return unpivot(table, marks, [match[0] for match in found]) | {
        "learner": learner,
        "time": completed or started,
        "bundle": ATTEMPT,
        "pass_mark": 1,
    }


def canvas(table: Table, options: Settings) -> Defaults | None:
    pairs = zip(table.columns, table.columns[1:], strict=False)
    found = [(match[1], text, points) for text, points in pairs if (match := CANVAS_QUESTION.match(text))]
    if not found or not table.has("id", "submitted"):
        return None
    marks = {}
    for question, text, points in found:
        share = shares(table, points, table.headers[points])
        marks[question] = share.set(
            (stripped(table[text]).is_null() & (share == "0.0")).fill_null(False), None
        )
    defaults = {"learner": "id", "time": "submitted", "bundle": ATTEMPT, "pass_mark": 1}
    return unpivot(table, marks, [column for _, *pair in found for column in pair]) | defaults


def any_gradebook(table: Table, options: Settings) -> Defaults | None:
    named = options.question or options.concept or options.correct
    usual = any(columns.candidates(table, role) for role in ("question", "concept"))
    if (named or usual or table.find("correct", "is_correct")) and not options.question_columns:
        return None
    learner = table.find(options.learner) if options.learner else columns.recognise(table, "learner")
    learner = learner or (None if options.learner else table.find("id") or unheaded_names(table))
    if not learner:
        return None
    questions = named_questions(table, options) or likely_questions(table, options, learner)
    if not questions:
        return None
    if not options.question_columns:
        check_marked(table, learner)
    table.skip_totals(learner)
    is_maximum = stripped(table[learner]).str.contains(MAXIMUM_ROW).fill_null(False)
    maxima = table.frame.filter(is_maximum)
    table.skip(is_maximum, "of maximum marks")
    if not options.learner:
        check_namesakes(table, learner)
    marks = {name: shares(table, name, maxima[name][0] if len(maxima) else 1) for name in questions}
    table.notes.append(f"The questions, from left to right, are {listed(questions)} (--question-columns).")
    return unpivot(table, marks, questions) | {"learner": learner, "pass_mark": 1 if len(maxima) else None}


def unheaded_names(table: Table) -> str | None:
    """The first column, if it has no header and holds names rather than row numbers."""
    first = next(iter(table.columns), None)
    if first is None or table.headers.get(first) or table.frame[first].dtype != pl.String:
        return None
    return first if table.frame[first].count() and not numbers(table.frame[first]).count() else None


def check_marked(table: Table, learner: str) -> None:
    """What learners chose can look like marks: True, No or 1."""
    score = table.find("Score")
    if (
        stripped(table[learner]).str.contains(KEY_ROW).any()
        or table.has("Response 1", "Time taken")  # Moodle's responses report
        or table.has("Response 1", "Duration")
        or (score and table.has("Timestamp") and stripped(table[score]).str.contains(" / ").any())  # Google
    ):
        raise table.error(
            "it seems to hold what each learner answered, and not the marks. Export the marks for each "
            "question, or name the columns that hold them with --question-columns."
        )


def check_namesakes(table: Table, learner: str) -> None:
    names = stripped(table[learner])
    repeated = names.is_duplicated() & names.is_not_null()
    if not repeated.any() or not (key_of(learner) in PERSONAL_NAMES or " + " in learner):
        return
    name, ids = quoted(names.filter(repeated)[0]), table.find("id")
    if ids and not columns.interchangeable(table.frame.filter(repeated)[[ids, learner]], "learner"):
        raise table.error(
            f"{name} has several rows, so {listed([ids, learner])} could each be the learner column. "
            "Choose with --learner-column."
        )
    table.notes.append(f"Rows with the same name, such as {name}, are read as one learner's attempts.")


def named_questions(table: Table, options: Settings) -> list[str]:
    def matching(pattern: str) -> list[str]:
        return [
            name for name in table.columns if name == pattern or fnmatchcase(name.lower(), pattern.lower())
        ]

    for pattern in options.question_columns:
        if not matching(pattern):
            raise table.error(
                f"--question-columns names {quoted(pattern)}, but it has {listed(table.columns, 40)}."
            )
    patterns = options.question_columns or options.remembered.question_columns
    chosen = {name for pattern in patterns for name in matching(pattern)}
    return [name for name in table.columns if name in chosen]


def likely_questions(table: Table, options: Settings, learner: str) -> list[str]:
    """The columns of marks. There are none if learners have many rows, as in an ordinary log."""
    if table[learner].n_unique() <= table[learner].count() / 2:
        return []
    if len(scored := list(filter(QUESTION_SCORE.fullmatch, table.columns))) > 1:
        return scored
    other_uses = columns.known_keys(options) | {key_of(learner)}
    found, marked = [], []
    for name, header in table.headers.items():
        if header and key_of(name) not in other_uses and not NOT_A_QUESTION.search(name):
            filled = table.frame[name].filter(~is_blank(table.frame[name]))
            if scores(filled).count() > len(filled) / 2:
                found.append(name)
                if not stripped(filled).str.to_lowercase().is_in(YES_OR_NO).all():
                    marked.append(name)
    if len(marked) > 1:  # beside marks, yes and no say something about the learner
        return marked
    return found if len(found) > 1 else []


def shares(table: Table, column: str, maximum: object) -> pl.Series:
    """Marks as shares of their maximum, in text so that a cell which is no mark can be reported as it is."""
    cells = stripped(table.frame[column])
    cells = cells.set(is_blank(cells) | cells.str.to_lowercase().is_in(UNGRADED), None)
    most = numbers(pl.Series([str(maximum)]))[0]
    if most is None:
        raise table.error(f"the maximum mark of column {quoted(column)} is {quoted(maximum)}, not a number.")
    if most <= 0:
        return table.nothing()
    return pl.Series(numbers(cells).to_numpy() / most).fill_nan(None).cast(pl.String).fill_null(cells)


def unpivot(table: Table, marks: Mapping[str, pl.Series], used: list[str]) -> Defaults:
    """One row per cell, each keeping its row's other columns."""
    rows, questions = np.divmod(np.arange(table.frame.height * len(marks)), len(marks))
    cells = pl.concat(list(marks.values())).gather(questions * table.frame.height + rows)
    table.frame = table.frame.drop(used)[rows]
    table.add(QUESTION, pl.Series(list(marks)).gather(questions))
    table.add(MARK, cells)
    table.add(ATTEMPT, f"{table.name}:" + table.frame[ROW].cast(pl.String))
    table.skip(cells.is_null(), "with no mark, which is not a wrong answer", "cell")
    return {"question": QUESTION, "correct": MARK, "concept": OFF, "event_id": OFF}
