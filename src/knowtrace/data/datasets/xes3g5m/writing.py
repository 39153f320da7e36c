"""Any log and bank, in the release's layout."""

import json
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from knowtrace.data.content.tree import ROUTE_SEPARATOR
from knowtrace.data.datasets import pykt
from knowtrace.data.datasets.xes3g5m.reading import (
    EMBEDDINGS,
    IMAGE_KINDS,
    IMAGES,
    NODES,
    QUESTIONS,
    TYPES,
    Embedded,
    texts_of,
)
from knowtrace.data.log import Floats, Log
from knowtrace.data.writing import new_folder
from knowtrace.errors import InputError


def write_release(
    log: Log,
    questions: pl.DataFrame | None,
    folder: str | os.PathLike[str],
    embeddings: Mapping[Embedded, Mapping[str, Floats]] | None = None,
    seed: int = 0,
) -> None:
    """Makes a new folder in the release's layout, without its files of windows.

    `questions` has `question` and any other QUESTION_COLUMNS. Question ids are kept if all are numbers, and
    are numbered otherwise; learners always are. Unless the log has a fold -1, its learners are split anew.
    """
    if not log.has_questions:
        raise InputError("XES3G5M's layout needs question ids, and the log has none.")
    numbered = pykt.Numbered.of(log, seed)
    rows: dict[str, dict[str, Any]]
    rows = {row["question"]: row for row in ([] if questions is None else questions.iter_rows(named=True))}
    rows = {name: {} for name in numbered.numbers["questions"]} | {str(key): row for key, row in rows.items()}
    keep = all(re.fullmatch(r"0|[1-9][0-9]{0,8}", name) for name in rows)
    question_numbers = {name: int(name) if keep else place for place, name in enumerate(rows)}
    renumbered = pl.Series("questions", list(question_numbers.values())).gather(numbered.events["questions"])
    numbered = pykt.Numbered(numbered.events.with_columns(renumbered), numbered.numbers)
    routes = {name: row.get("routes") or row.get("concepts") or [] for name, row in rows.items()}
    inner = (node for each in routes.values() for route in each for node in route.split(ROUTE_SEPARATOR))
    nodes = list(dict.fromkeys([*numbered.numbers["concepts"], *inner]))
    types = {name: spelled for spelled, name in TYPES.items()}
    content: dict[str, Any] = {QUESTIONS: {}, NODES: dict(enumerate(nodes))}
    for name, row in rows.items():
        content[QUESTIONS][question_numbers[name]] = {
            "content": row.get("text") or "",
            "kc_routes": routes[name],
            "answer": texts_of(row.get("answer")),
            "analysis": row.get("solution") or "",
            "type": types.get(row.get("type") or "fill-in", row.get("type")),
            "options": options_by_label(row.get("options") or []),
        }
    for of, vectors in (embeddings or {}).items():
        numbers = {node: place for place, node in enumerate(nodes)} if of == "concept" else question_numbers
        content[EMBEDDINGS[of]] = {
            number: np.asarray(vectors[name]).tolist() for name, number in numbers.items() if name in vectors
        }
    with new_folder(Path(folder)) as draft:
        for level, suffix in pykt.SUFFIXES.items():
            files = draft / f"{level}_level"
            numbered.write(files / f"train_valid_sequences{suffix}.csv", level, test=False, chunked=True)
            numbered.write(files / f"test{suffix}.csv", level, test=True, chunked=False)
        (draft / IMAGES).mkdir(parents=True)
        for name, value in content.items():
            (draft / name).parent.mkdir(exist_ok=True)
            (draft / name).write_text(json.dumps(value, ensure_ascii=False), encoding="utf-8")
        for name, row in rows.items():
            for column, prefix in IMAGE_KINDS.items():
                for place, image in enumerate(row.get(column) or []):
                    copy = f"{prefix}_{question_numbers[name]}-image_{place}{Path(image).suffix}"
                    shutil.copyfile(image, draft / IMAGES / copy)


def options_by_label(options: list[str]) -> dict[str, str]:
    labelled = [re.fullmatch(r"(?s)(\w): (.*)", option) for option in options]
    if all(labelled):
        return {match[1]: match[2] for match in labelled if match}
    return {chr(ord("A") + place): option for place, option in enumerate(options)}
