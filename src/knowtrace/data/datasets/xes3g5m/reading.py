"""The release's answers, questions and embeddings."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

import polars as pl

from knowtrace.data.content.bank import QUESTION_COLUMNS, QuestionBank, matrix_of
from knowtrace.data.content.tree import ROUTE_SEPARATOR, Tree, nodes_on
from knowtrace.data.datasets import pykt
from knowtrace.data.datasets.published import Published, distinct_names, read_object
from knowtrace.data.datasets.pykt import Level
from knowtrace.data.log import Floats, Log
from knowtrace.data.reading.options import Settings
from knowtrace.data.reading.table import Table
from knowtrace.errors import InputError

Embedded = Literal["text", "solution", "concept"]
EMBEDDINGS: dict[Embedded, str] = {
    "text": "metadata/embeddings/qid2content_emb.json",
    "solution": "metadata/embeddings/qid2analysis_emb.json",
    "concept": "metadata/embeddings/cid2content_emb.json",
}
QUESTIONS, NODES, IMAGES = "metadata/questions.json", "metadata/kc_routes_map.json", "metadata/images"
IMAGE_KINDS = {"images": "question", "solution_images": "analysis"}
TYPES = {"0": "fill-in", "填空": "fill-in", "1": "multiple-choice", "单选": "multiple-choice"}


@dataclass(frozen=True)
class Metadata:
    """A release's questions and embeddings, which are read on use."""

    folder: Path

    def bank(self, tree: Tree | None) -> QuestionBank:
        questions = partial(getattr, self, "questions") if (self.folder / QUESTIONS).exists() else None
        return QuestionBank(questions, {of: partial(self.embeddings, of) for of in EMBEDDINGS}, tree)

    @cached_property
    def questions(self) -> pl.DataFrame:
        """One row per question, with QUESTION_COLUMNS."""
        spelled = nodes_of(self.folder)
        names = node_names(spelled)
        by_spelling = {spelled[number]: name for number, name in reversed(names.items())}
        images = images_of(self.folder)

        def route_of(route: str) -> list[str]:
            pairs = zip(nodes_on(route), route.split(ROUTE_SEPARATOR), strict=True)
            return [by_spelling.get(path) or by_spelling.get(node) or node.strip() for path, node in pairs]

        def row_of(number: str, fields: dict[str, Any]) -> dict[str, Any]:
            routes = [route_of(route) for route in texts_of(fields.get("kc_routes"))]
            kind = fields.get("type")
            return {
                "question": number,
                "text": fields.get("content"),
                "solution": fields.get("analysis"),
                "type": None if kind is None else TYPES.get(str(kind), str(kind)),
                "answer": texts_of(fields.get("answer")),
                "options": texts_of(fields.get("options")),
                "concepts": list(dict.fromkeys(route[-1] for route in routes)),
                "routes": [ROUTE_SEPARATOR.join(route) for route in routes],
                **{column: images.get((prefix, number), []) for column, prefix in IMAGE_KINDS.items()},
            }

        questions = read_object(self.folder / QUESTIONS)
        if not all(isinstance(fields, dict) for fields in questions.values()):
            raise InputError(f"{self.folder / QUESTIONS}: each question must be a JSON object.")
        return pl.DataFrame([row_of(*item) for item in questions.items()], QUESTION_COLUMNS, strict=False)

    def embeddings(self, of: Embedded) -> dict[str, Floats]:
        """The ready vectors by question, or by concept and inner node. Empty if the folder has none."""
        path = self.folder / EMBEDDINGS[of]
        vectors = read_object(path) if path.exists() else {}
        names = node_names(nodes_of(self.folder)) if of == "concept" else {}
        try:
            matrix = matrix_of(vectors)
        except InputError:
            raise InputError(f"{path}: every vector must be a list of equally many numbers.") from None
        return {names.get(number, number): vector for number, vector in zip(vectors, matrix, strict=True)}


@dataclass(frozen=True)
class Release(Metadata):
    """The log has one event per question, and test learners have the fold -1."""

    log: Log


def read_release(folder: str | os.PathLike[str], level: Level | None = None, **options: Any) -> Release:
    """Reads the files of one level: by default the question level, if it is there. Both give the same log.

    `options` are those of `read_log`. As in any log, answers with tied times are a bundle.
    """
    from knowtrace.data.reading.reader import read_log

    if level not in (None, *pykt.SUFFIXES):
        raise InputError(f"The level must be 'question' or 'kc', not {level!r}.")
    root = root_of(Path(folder).expanduser())
    if root is None or (published := recognise(root, level)) is None:
        wanted = f"{level}_level" if level else "question_level or kc_level"
        raise InputError(f"{folder}: it is not XES3G5M's release, which has {wanted} with training files.")
    return Release(root, read_log(published, **options))


def root_of(folder: Path) -> Path | None:
    """The release, given itself, the folder that it was unpacked in, or one of its levels."""
    levels = [f"{level}_level" for level in pykt.SUFFIXES]
    if folder.name in levels:
        return folder.parent
    roots = (folder, folder / "XES3G5M")
    return next((root for root in roots if any((root / level).is_dir() for level in levels)), None)


def recognise(folder: Path, level: Level | None = None) -> Published | None:
    if (root := root_of(folder)) is None:
        return None
    levels = [each for each in pykt.SUFFIXES if level in (None, each)]
    levels = [each for each in levels if folder.name == f"{each}_level"] or levels
    files = next(filter(None, (pykt.files_of(root / f"{each}_level", each) for each in levels)), [])

    def answers(options: Settings) -> Table:
        table = pykt.read_files(files, options)
        table.names["concepts"] = node_names(nodes_of(root))
        table.notes.append("In XES3G5M's release, the test learners have the fold -1.")
        return table

    return (
        Published([*files, root / NODES, root / QUESTIONS], answers, bank=Metadata(root).bank)
        if files
        else None
    )


def nodes_of(root: Path) -> dict[str, str]:
    """Number -> a node's name or whole route, exactly as spelled."""
    nodes = read_object(root / NODES) if (root / NODES).exists() else {}
    return {number: str(name) for number, name in nodes.items()}


def node_names(nodes: Mapping[str, str]) -> dict[str, str]:
    return distinct_names({number: name.rpartition(ROUTE_SEPARATOR)[2] for number, name in nodes.items()})


def images_of(root: Path) -> dict[tuple[str, str], list[str]]:
    found = (re.match(r"(\w+)_(\d+)-image_(\d+)", file.name) for file in (root / IMAGES).glob("*"))
    images: dict[tuple[str, str], list[str]] = {}
    for match in sorted(filter(None, found), key=lambda match: int(match[3])):
        images.setdefault((match[1], match[2]), []).append(str((root / IMAGES / match.string).absolute()))
    return images


def texts_of(value: Any) -> list[str]:
    if isinstance(value, dict):
        return [f"{label}: {text}" for label, text in value.items()]
    return [str(item) for item in (value if isinstance(value, list) else [value]) if item is not None]
