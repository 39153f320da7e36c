"""Content as arrays for a model to look up. Questions and concepts go by key, so cold ones are found too."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knowtrace.data.content.known import Content
from knowtrace.data.content.tree import ROUTE_SEPARATOR, nodes_on
from knowtrace.data.log import Ints

Key = Callable[[str], int]


@dataclass(frozen=True, eq=False)
class ContentTables:
    """Row 0 of every array stands for nothing. Only `sources` and the counts shape a model's weights."""

    sources: tuple[str, ...]
    types: int
    nodes: int
    arrays: dict[str, NDArray[Any]]

    @classmethod
    def of(cls, content: Content, question_key: Key, concept_key: Key) -> ContentTables:
        listed, spaces = content.questions["question"].to_list(), content.spaces
        routes_of, concept_route = content.routes.of_question, content.routes.of_concept
        embedded = [name for source, space in spaces.items() if source != "concept" for name in space.names]
        questions = sorted({*listed, *embedded}, key=question_key)
        concepts = sorted(
            {*concept_route, *(spaces["concept"].names if "concept" in spaces else ())}, key=concept_key
        )
        arrays: dict[str, NDArray[Any]] = {
            "question_keys": np.array([0, *map(question_key, questions)], np.int64),
            "concept_keys": np.array([0, *map(concept_key, concepts)], np.int64),
            **{
                source: space.table(concepts if source == "concept" else questions)
                for source, space in spaces.items()
            },
        }
        if "type" in content.sources:
            type_of = dict(zip(listed, content.questions["type"], strict=True))
            arrays["type"] = numbered(content.types, ([type_of.get(name)] for name in questions))[:, 0]
        if "route" in content.sources:
            routes = content.routes.every
            nodes = sorted({node for route in routes for node in nodes_on(route)})
            arrays |= {
                "question_routes": numbered(routes, (routes_of.get(name, []) for name in questions)),
                "concept_route": numbered(routes, ([concept_route.get(name)] for name in concepts))[:, 0],
                "route_nodes": numbered(nodes, map(nodes_on, routes)),
                "node_row": numbered(content.nodes, ([node] for node in nodes))[:, 0],
            }
            if "concept" in spaces:
                arrays["node_text"] = spaces["concept"].table(
                    [node.rpartition(ROUTE_SEPARATOR)[2] for node in nodes]
                )
        return cls(content.sources, len(content.types) + 1, len(content.nodes) + 1, arrays)


def numbered(names: Sequence[str], rows: Iterable[Sequence[str | None]]) -> Ints:
    """[1 + rows, widest]: each name's place from 1 on, and 0 for padding or for a name that is not there."""
    numbers: dict[str | None, int] = {name: number for number, name in enumerate(names, 1)}
    lists = [[], *([numbers.get(name, 0) for name in row] for row in rows)]
    width = max(1, *map(len, lists))
    return np.array([[*row, *[0] * (width - len(row))] for row in lists], np.int64)
