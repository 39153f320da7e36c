"""The columns of a file of questions beside its concepts: text, routes, images, vectors and so on."""

from __future__ import annotations

import ast
import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from knowtrace.data.content.bank import QUESTION_COLUMNS, TEXTS, Named
from knowtrace.data.content.tree import DEEPEST, ROUTE_SEPARATOR
from knowtrace.data.reading.cells import as_id, stripped
from knowtrace.data.reading.columns import known_keys
from knowtrace.data.reading.options import Settings
from knowtrace.data.reading.sources import expanded, read_bytes, read_source
from knowtrace.data.reading.table import Table, key_of, quoted
from knowtrace.data.writing import CONCEPT_SEPARATOR, unguard_formulas

USUAL_NAMES = {
    "text": "text question_text content question_content stem prompt problem_text problem_body exercise_desc "
    "exercise_text body",
    "solution": "solution worked_solution analysis explanation",
    "type": "type question_type problem_type",
    "answer": "answer answers correct_answer",
    "options": "options choices options.text choices.text options.content choices.content options.value",
    "routes": "routes route kc_routes kc_route concept_routes concept_route concept_path",
    "images": "images image image_path image_paths picture figure",
    "solution_images": "solution_images solution_image",
}
VECTOR_NAMES = {
    "text": "vector embedding text_vector text_embedding emb",
    "solution": "solution_vector solution_embedding",
    "images": "image_vector image_embedding",
}
SENTENCE = r"(?s).{30}|[?\uff1f=]|(\S+\s+){3}\S"  # 30 characters, a question mark, an equals sign or 4 words
QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""


def read_questions(source: Any, options: Settings) -> Table:
    """As `read_source`, and also JSON that is one object with the questions' ids as its keys."""
    if isinstance(source, str | os.PathLike) and expanded(source).suffix.lower() == ".json":
        try:
            content = json.loads(expanded(source).read_bytes(), parse_int=str, parse_float=str)
        except (OSError, ValueError, RecursionError):
            content = None  # the usual reader says what is wrong
        if isinstance(content, dict) and list(content) == ["questions"]:
            content = content["questions"]
        if isinstance(content, dict) and content and all(isinstance(row, dict) for row in content.values()):
            content = [{"question_id": name, **row} for name, row in content.items()]
        elif isinstance(content, dict) and {"id", *known_keys(options)}.isdisjoint(map(key_of, content)):
            content = [{"question_id": name, "concepts": concepts} for name, concepts in content.items()]
        if isinstance(content, list):
            return read_bytes(json.dumps(content).encode(), str(source), options)
    return read_source(source, options)


def question_is_text(table: Table) -> str | None:
    """The id column, where the column named `question` holds the wording."""
    wording, ids = table.find("question"), table.find("question_id", "id")
    if not wording or table[wording].dtype.base_type() not in (pl.String, pl.Categorical):
        return None
    text = stripped(table[wording])
    return ids if text.str.contains(SENTENCE).sum() > text.count() / 2 else None


def content_columns(table: Table, id_column: str) -> dict[str, list[str]]:
    """Use -> its columns. Options and vectors may be spread over several, as in `vector_0`, `vector_1`."""
    free = [column for column in table.columns if column != id_column]
    found = {use: [table.find(*names.split())] for use, names in USUAL_NAMES.items()}
    if found["text"] == [None] and question_is_text(table):
        found["text"] = [table.find("question")]
    found["options"] += [name for name in free if re.fullmatch(r"(?i)(options?|choices?)[ ._]\w", name)]
    for source, names in VECTOR_NAMES.items():
        pattern = re.compile(rf"(?:{'|'.join(map(key_of, names.split()))})(\d+)")
        spread = {int(match[1]): name for name in free if (match := pattern.fullmatch(key_of(name)))}
        found[f"{source} vector"] = [*map(spread.get, sorted(spread))] or [table.find(*names.split())]
    usable = {use: [name for name in names if name and name in free] for use, names in found.items()}
    return {use: names for use, names in usable.items() if names}


def texts(table: Table, column: str) -> pl.Series:
    cells = table.frame[column]
    if cells.dtype == pl.List and not cells.dtype.inner.is_nested():  # type: ignore[attr-defined]
        cells = cells.cast(TEXTS).list.join("\n")
    if cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary):
        raise table.error(f"the column {quoted(column)} must hold text, not {cells.dtype}.")
    return unguard_formulas(stripped(cells)) if table.guarded else stripped(cells)


def printed_list(cell: str) -> list[Any] | None:
    """A list of texts, or of lists of them, as JSON, Python or NumPy prints it."""
    if not re.fullmatch(r"""(?s)\[[\s\[]*(["'].*)?\]""", cell):
        return None
    with suppress(ValueError, RecursionError):
        return list(json.loads(cell))
    # NumPy leaves out the commas, and Python would then join the texts.
    separated = re.sub(rf"({QUOTED})(\s+(?=[\"']))?", lambda text: text[1] + "," * bool(text[2]), cell)
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return list(ast.literal_eval(separated))
    return None


def lists(table: Table, column: str) -> list[list[str]]:
    """A list, a list printed as JSON, or items with the usual separator between them."""

    def items(cell: Any) -> list[Any]:
        if not isinstance(cell, str):
            return cell or []
        printed = printed_list(cell)
        return cell.split(CONCEPT_SEPARATOR) if printed is None else printed

    cells = table.frame[column]
    rows = (cells if cells.dtype == pl.List else texts(table, column)).to_list()
    return [[item for item in items(cell) if item is not None and item != ""] for cell in rows]


def routes_of(table: Table, column: str) -> list[list[str]]:
    def nodes(route: Any) -> list[Any]:
        if isinstance(route, list):
            return route
        return str(route).split(ROUTE_SEPARATOR if ROUTE_SEPARATOR in str(route) else ">")

    def apart(route: Any) -> list[Any]:
        """As in `a > b; a > c`: a mark ends a route where the same root starts again."""
        if isinstance(route, list) or len(first := nodes(route)) < 2:
            return [route]
        return re.split(rf"[;|,\n](?= ?{re.escape(first[0].strip())} ?(?:>|{ROUTE_SEPARATOR}))", str(route))

    result = []
    for row, cell in enumerate(lists(table, column)):
        routes = [nodes(route) for item in cell for route in apart(item)]
        if not key_of(column).endswith("s") and all(len(route) == 1 for route in routes):
            routes = [cell]  # one route, as a list of its nodes
        if any(len(route) > DEEPEST for route in routes):
            raise table.error(f"a route has more than {DEEPEST} levels.", row)
        joined = (ROUTE_SEPARATOR.join(filter(None, map(as_id, route))) for route in routes)
        result.append(list(filter(None, joined)))
    return result


def described(table: Table, columns: dict[str, list[str]]) -> pl.DataFrame:
    """The table's rows under the names of `QUESTION_COLUMNS`."""
    folder = Path(table.name).absolute().parent  # the working folder, for a data frame
    result = {}
    for use in filter(columns.__contains__, QUESTION_COLUMNS):
        first = columns[use][0]
        if QUESTION_COLUMNS[use] != TEXTS:
            result[use] = texts(table, first).str.normalize("NFC")
            continue
        rows = routes_of(table, first) if use == "routes" else lists(table, first)
        if use == "options" and len(columns[use]) > 1:
            labels, cells = [name[-1] for name in columns[use]], [texts(table, name) for name in columns[use]]
            rows = [
                [f"{label}: {text}" for label, text in zip(labels, row, strict=True) if text]
                for row in zip(*cells, strict=True)
            ]
        if use.endswith("images"):
            rows = [[str(folder / expanded(str(path).strip())) for path in row] for row in rows]
        result[use] = pl.Series([list(map(str, row)) for row in rows], dtype=TEXTS)
    return pl.DataFrame(result)


def ready_vectors(table: Table, columns: list[str], questions: pl.Series) -> Named:
    """`questions` names each row's. A vector is a list, numbers in one cell, or a number in each column."""
    cells = table.frame[columns[0]]
    if len(columns) > 1:
        spread = pl.concat_list(pl.col(columns).cast(pl.String).str.strip_chars().replace("", None))
        cells = table.frame.select(spread).to_series()
    elif not cells.dtype.is_nested():
        cells = texts(table, columns[0])
        # Where something else separates the numbers, a comma is a decimal one.
        other_marks = cells.str.contains(r"\d[\s;~]+[-+]?\d").any()
        cells = cells.str.extract_all(r"[^\s;~\[\]]+" if other_marks else r"[^\s,;~\[\]]+")
    cells = cells.cast(TEXTS).list.eval(pl.element().str.replace(",", ".").str.replace("\N{MINUS SIGN}", "-"))
    rows = np.flatnonzero((cells.list.drop_nulls().list.len().fill_null(0) > 0) & questions.is_not_null())
    if not len(rows):
        return {}
    numbers = cells.gather(rows).cast(pl.List(pl.Float32), strict=False)
    width = len(numbers[0])
    finite = numbers.list.eval(pl.element().is_finite().fill_null(False)).list.all()
    if (bad := ~finite | (numbers.list.len() != width)).any():
        problem = f"the vector in {quoted(columns[0])} must hold {width:,} numbers, and nothing else."
        raise table.error(problem, rows[bad.arg_true()[0]])
    return dict(zip(questions.gather(rows), numbers.list.to_array(width).to_numpy(), strict=True))
