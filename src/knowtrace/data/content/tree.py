"""A tree of concepts, as a mapping from each concept to its parent."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path

import polars as pl

from knowtrace.data.reading.cells import as_id
from knowtrace.data.reading.options import Settings
from knowtrace.data.reading.sources import read_source
from knowtrace.errors import InputError

Tree = Mapping[str, str]
DEEPEST = 50
PATH_SEPARATOR = ":"  # in the name of a node
ROUTE_SEPARATOR = "----"  # between the nodes of a route
NO_CONCEPT_NAMED = "The tree names none of the log's concepts. Check how both spell them."


def read_tree(path: str | PathLike[str]) -> dict[str, str]:
    """Reads a table of `concept` and `parent`, or JSON that gives each name its parent or its children."""
    tree: dict[str, str] = {}
    try:
        pairs = json_pairs(Path(path)) if Path(path).suffix.lower() == ".json" else table_pairs(Path(path))
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror or error}.") from None
    for concept, parent in (map(as_id, pair) for pair in pairs):
        if concept and parent and tree.setdefault(concept, parent) != parent:
            raise InputError(f"{path}: {concept!r} has two parents, {tree[concept]!r} and {parent!r}.")
    return tree


def json_pairs(path: Path) -> list[tuple[object, object]]:
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: it is not JSON ({error}).") from None
    pairs: list[tuple[object, object]] = []
    entries: dict[object, object] = content if isinstance(content, dict) else {None: {}}
    for name, other in entries.items():
        pairs += [(child, name) for child in other] if isinstance(other, list) else [(name, other)]
    if any(isinstance(name, dict | list) for pair in pairs for name in pair):
        raise InputError(
            f"{path}: a tree in JSON gives each name its parent, or else the list of its children."
        )
    return pairs


def table_pairs(path: Path) -> list[tuple[object, object]]:
    table = read_source(path, Settings())
    parent = table.find("parent", "parent concept")
    if parent is None or len(table.columns) != 2:
        raise table.error("a tree needs two columns: the concept, and one named 'parent'.")
    (concept,) = set(table.columns) - {parent}
    return list(zip(table[concept], table[parent], strict=True))


def tree_of(questions: pl.DataFrame) -> dict[str, str]:
    """The tree that questions' routes make. Its nodes are paths, since one name may hang in several places.

    A concept that is on no route at all goes below the end of its questions' first routes.
    """
    routed = questions.filter(pl.col("routes").list.len() > 0).select("routes", "concepts").rows()
    paths = dict.fromkeys(tuple(route.split(ROUTE_SEPARATOR)) for own, _ in routed for route in own)
    on_routes = {name for path in paths for name in path}
    for own, concepts in routed:
        paths |= {(*own[0].split(ROUTE_SEPARATOR), name): None for name in concepts if name not in on_routes}
    return {
        PATH_SEPARATOR.join(path[: depth + 1]): PATH_SEPARATOR.join(path[:depth])
        for path in paths
        for depth in range(1, len(path))
    }


def nodes_on(route: str) -> list[str]:
    """Each node of a route, named by the route down to it."""
    names = route.split(ROUTE_SEPARATOR)
    return [ROUTE_SEPARATOR.join(names[: depth + 1]) for depth in range(len(names))]


def label_of(tree: Tree, node: str) -> str:
    """A node's own name, where nodes are paths as in `numbers:fractions`."""
    own = node.removeprefix(tree[node] + PATH_SEPARATOR) if node in tree else node
    return as_id(own) or node


def nodes_by_concept(tree: Tree) -> dict[str, list[str]]:
    """A concept stands for the node of its name, or else for all the paths that end in it."""
    nodes = dict.fromkeys([*tree, *tree.values()])
    endings: dict[str, list[str]] = {}
    for node in nodes:
        label = label_of(tree, node)
        endings.setdefault(node.rpartition(PATH_SEPARATOR)[2] if label == node else label, []).append(node)
    return endings | {node: [node] for node in nodes}


def way_up(tree: Tree, start: str) -> list[str]:
    route = [start]
    while route[-1] in tree:
        route.append(tree[route[-1]])
        if len(route) > DEEPEST + 1:
            raise InputError(f"Above {start!r}, the tree has a loop or more than {DEEPEST} levels.")
    return route


def concept_routes(tree: Tree) -> dict[str, list[str]]:
    """Each concept's routes, written as in a bank."""
    labels = {node: label_of(tree, node) for node in (*tree, *tree.values())}
    written = {
        node: ROUTE_SEPARATOR.join(labels[step] for step in way_up(tree, node)[::-1]) for node in labels
    }
    return {concept: [written[node] for node in nodes] for concept, nodes in nodes_by_concept(tree).items()}


def routes(tree: Tree, concepts: Iterable[str]) -> pl.DataFrame:
    """Each `concept` of the tree with every `node` from itself up to a root, and that node's `parent`."""
    nodes = nodes_by_concept(tree)
    rows = [
        (concept, node, tree.get(node))
        for concept in concepts
        for start in nodes.get(concept, [])
        for node in way_up(tree, start)
    ]
    if not rows:
        raise InputError(NO_CONCEPT_NAMED)
    return pl.DataFrame(rows, dict.fromkeys(("concept", "node", "parent"), pl.String), orient="row").unique()


def roll_up(mastery: pl.DataFrame, tree: Tree) -> pl.DataFrame:
    """A table like `Tracer.mastery`'s for the tree's nodes, with each one's `parent`.

    A node's mastery is the mean over the table's `concepts` at or below it, and its attempts are their sum.
    """
    return (
        mastery.join(routes(tree, mastery["concept"].unique().sort()), on="concept")
        .group_by("learner", pl.col("node").alias("concept"), "parent")
        .agg(pl.col("mastery").mean(), pl.col("attempts").sum(), concepts=pl.len())
        .sort("learner", "concept")
    )
