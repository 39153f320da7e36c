"""The content that a model knows: made from a bank, saved with the model, and open to new questions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePath

import polars as pl

from knowtrace.data.content.bank import EMBEDDED, QuestionBank
from knowtrace.data.content.settings import QUESTION_CONTENT, SOURCES, ContentSettings
from knowtrace.data.content.spaces import Inputs, Space, embedded
from knowtrace.data.content.tree import ROUTE_SEPARATOR, concept_routes, nodes_on
from knowtrace.errors import InputError

MOST_ROUTES = 8  # of one question: the longest


@dataclass(frozen=True)
class Routes:
    of_question: dict[str, list[str]]  # its own, or else all that lead to its concepts
    of_concept: dict[str, str]  # the longest

    @property
    def every(self) -> list[str]:
        return sorted(
            {*(route for own in self.of_question.values() for route in own), *self.of_concept.values()}
        )


@dataclass(frozen=True, eq=False)
class Content:
    """It comes from the bank alone, and holds nothing of any answer."""

    sources: tuple[str, ...]
    questions: pl.DataFrame  # QUESTION_COLUMNS; of images, only the files' names
    spaces: Mapping[str, Space]
    concept_routes: Mapping[str, list[str]]
    types: tuple[str, ...] = ()  # those with a learned vector, in the order of their rows
    nodes: tuple[str, ...] = ()  # likewise, each named by the route down to it
    bank_digest: str = ""  # of the last bank taken in

    @classmethod
    def fit(cls, bank: QuestionBank, concepts: Iterable[str], settings: ContentSettings) -> Content | None:
        """None if there is nothing to use. `concepts` are the training log's."""
        inputs = inputs_of(bank, concepts)
        if not (sources := chosen_sources(settings.content, bank, inputs)):
            return None
        spaces = {}
        for source in filter(EMBEDDED.__contains__, sources):
            model = settings.image_model if source == "images" else settings.text_model
            ready = bank.vectors(source)
            vectors = ready or embedded(source, inputs[source], model)
            spaces[source] = Space.fit(vectors, None if ready else model, settings.content_dimensions)
        routes = concept_routes(bank.tree) if "route" in sources else {}
        return cls(sources, kept_of(bank), spaces, routes, bank_digest=bank.digest).trainable()

    def updated(self, bank: QuestionBank) -> Content:
        """With a further bank's questions. For one that is known, each filled cell replaces the old one."""
        if bank.digest == self.bank_digest:
            return self
        given, inputs = kept_of(bank), inputs_of(bank, ())
        lists = pl.col(pl.List(pl.String))
        filled = given.with_columns(pl.when(lists.list.len() > 0).then(lists))
        merged = self.questions.update(filled, on="question", how="full", maintain_order="left_right")
        spaces = {}
        for source, space in self.spaces.items():
            same = set(space.names)
            if source != "concept":
                both = given.join(self.questions, on="question")
                same -= set(both.filter(pl.col(source).ne_missing(pl.col(f"{source}_right")))["question"])
            new = {name: parts for name, parts in inputs[source].items() if name not in same}
            ready = bank.vectors(source)
            if space.model:
                check_alike(source, ready.keys() - inputs[source].keys() - same, space.model, "itself")
                spaces[source] = space.updated(embedded(source, new, space.model))
            else:
                unknown = new.keys() - set(self.questions["question"])
                if source != "concept" and not ready:
                    check_alike(source, unknown, "ready vectors", "as a ready vector")
                spaces[source] = space.updated(ready)
        questions = merged.with_columns(lists.fill_null([]))
        # A known concept keeps its routes, so that new questions move no prediction of the others.
        routes = {**concept_routes(bank.tree), **self.concept_routes} if "route" in self.sources else {}
        return replace(
            self, questions=questions, spaces=spaces, concept_routes=routes, bank_digest=bank.digest
        )

    def trainable(self) -> Content:
        """With a row to learn for every type and node. Rows once given never move."""
        types = self.questions["type"].drop_nulls().to_list() if "type" in self.sources else []
        nodes = (node for route in self.routes.every for node in nodes_on(route))
        return replace(
            self,
            types=tuple(dict.fromkeys([*self.types, *sorted(set(types))])),
            nodes=tuple(dict.fromkeys([*self.nodes, *nodes])),
        )

    @cached_property
    def routes(self) -> Routes:
        if "route" not in self.sources:
            return Routes({}, {})
        by_concept = self.concept_routes

        def longest(routes: Iterable[str]) -> list[str]:
            ranked = sorted(dict.fromkeys(routes), key=lambda route: -route.count(ROUTE_SEPARATOR))
            return ranked[:MOST_ROUTES]

        of_questions = {
            question: longest(own or (route for name in concepts for route in by_concept.get(name, ())))
            for question, own, concepts in self.questions.select("question", "routes", "concepts").iter_rows()
        }
        return Routes(of_questions, {name: longest(routes)[0] for name, routes in by_concept.items()})

    @cached_property
    def concepts_of(self) -> dict[str, list[str]]:
        pairs = self.questions.select("question", "concepts").iter_rows()
        return {question: sorted(set(concepts)) for question, concepts in pairs if concepts}

    @property
    def described(self) -> set[str]:
        """The questions with concepts or vectors. A bare id may be a note below the table."""
        spaces = (space for source, space in self.spaces.items() if source != "concept")
        return set(self.concepts_of).union(*(space.names for space in spaces))


def check_alike(source: str, names: set[str], origin: str, form: str) -> None:
    if names:
        raise InputError(
            f"This model's vectors of {source} come from {origin}, and others cannot be compared with them. "
            f"Give the {source} of {min(names)!r} {form}."
        )


def kept_of(bank: QuestionBank) -> pl.DataFrame:
    """The bank's questions, without the folders of this machine."""
    return bank.questions.with_columns(
        pl.Series(column, [[PurePath(path).name for path in paths] for paths in cells], pl.List(pl.String))
        for column in ("images", "solution_images")
        for cells in [bank.questions[column].to_list()]
    )


def inputs_of(bank: QuestionBank, concepts: Iterable[str]) -> dict[str, Inputs]:
    """What could be embedded, by source."""
    frame, names = bank.questions, bank.questions["question"].to_list()
    routes = [
        route for own in (*frame["routes"].to_list(), *concept_routes(bank.tree).values()) for route in own
    ]
    labels = {*concepts, *frame["concepts"].explode().drop_nulls()}
    labels.update(label for route in routes for label in route.split(ROUTE_SEPARATOR))
    return {
        **{
            source: {name: [text] for name, text in zip(names, frame[source], strict=True) if text}
            for source in ("text", "solution")
        },
        "images": {
            name: paths for name, paths in zip(names, frame["images"].to_list(), strict=True) if paths
        },
        "concept": {label: [label] for label in sorted(labels)},
    }


def chosen_sources(asked: str, bank: QuestionBank, inputs: Mapping[str, Inputs]) -> tuple[str, ...]:
    has = {source: bool(bank.vectors(source) or inputs[source]) for source in EMBEDDED}
    has |= {"type": bool(bank.questions["type"].count()), "route": bool(bank.tree)}
    if asked == "all":
        # Only a bank that gives its text as text calls for a text model.
        embeds = bool(inputs["text"] or inputs["solution"]) and not bank.vectors("text")
        for source in ("solution", "concept"):
            has[source] = bool(bank.vectors(source)) or (has[source] and embeds)
        has["type"] = bank.questions["type"].drop_nulls().n_unique() > 1
        return tuple(filter(has.get, SOURCES))
    chosen: set[str] = set()
    for name in asked.split(","):
        found = set(filter(has.get, QUESTION_CONTENT if name == "question" else [name]))
        if not found:
            present = ", ".join(filter(has.get, SOURCES)) or "none"
            raise InputError(
                f"The setting content names {name}, but the sources in --questions are: {present}."
            )
        chosen |= found
    return tuple(source for source in SOURCES if source in chosen)
