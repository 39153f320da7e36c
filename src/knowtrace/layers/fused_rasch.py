"""The Rasch embedding with content added to it, gated into it early, or set beside it for a late gate."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from knowtrace.data.content.settings import ContentSettings
from knowtrace.data.tensors import Items
from knowtrace.data.vocabulary import Sizes
from knowtrace.layers.basic import Dropout, Linear
from knowtrace.layers.content import Fusion
from knowtrace.layers.rasch import Rasch, RaschForm
from knowtrace.layers.windows import Body, View


def rasch(
    settings: ContentSettings, sizes: Sizes, width: int, form: RaschForm = "dkt2", scale: float = 1.0
) -> Rasch:
    if sizes.content is None:
        return Rasch(sizes, width, form, scale)
    return FusedRasch(settings, sizes, width, form, scale)


class FusedRasch(Rasch):
    """In an attention model's late fusion, vectors are [..., sources * width], to be read by `passes`."""

    def __init__(
        self, settings: ContentSettings, sizes: Sizes, width: int, form: RaschForm, scale: float
    ) -> None:
        super().__init__(sizes, width, form, scale)
        self.content = Fusion(settings, sizes, width, ids=True)
        self.kind = settings.content_fusion
        self.side_by_side = self.kind == "late" and form != "dkt2"
        if self.kind == "add":
            last = Linear(width, self.difficulties.weight.shape[1])
            self.to_difficulty = nn.Sequential(Dropout(settings.content_dropout), nn.ReLU(), last)
            self.to_direction = Linear(width, width)

    def difficulty(self, items: Items) -> Tensor:
        delta = super().difficulty(items)
        if self.kind == "add" and (
            sources := self.content.question_sources(items, self.content.rows(items)[0])
        ):
            delta = delta + self.to_difficulty(self.content.merged(sources))
        return delta

    def concept_and_direction(self, items: Items) -> tuple[Tensor, Tensor]:
        """e_c and mu_c."""
        concept = self.concept(items.concepts, items.weights)
        direction = self.concept_direction(items.concepts, items.weights)
        if self.kind == "add" and (sources := self.content.concept_sources(items, *self.content.rows(items))):
            added = self.content.merged(sources)
            return concept + added, direction + self.to_direction(added)
        return concept, direction

    def question(self, items: Items, difficulty: Tensor) -> Tensor:
        concept, direction = self.concept_and_direction(items)
        x = concept.addcmul(difficulty, direction)
        if self.kind == "add" and self.form == "dkt2":  # which is slow to learn through its difficulty alone
            return sum(self.content.question_sources(items, self.content.rows(items)[0]), x)
        if self.kind == "add":
            return x
        question, concepts = self.content.sources(items)
        vectors = [x, *question, *concepts]
        return torch.cat(vectors, dim=-1) if self.side_by_side else self.content.merged(vectors)

    def answer(self, items: Items, correct: Tensor) -> Tensor:
        return self.interaction(items, super().difficulty(items), correct)

    def interaction(self, items: Items, difficulty: Tensor, correct: Tensor) -> Tensor:
        base, direction = self.concept_and_direction(items)
        if self.kind == "early" or self.side_by_side:
            base = self.question(items, difficulty)
        response: Tensor = self.response(correct)
        if self.form != "simplekt":
            moved = self.response_direction(correct)
            response = response.addcmul(difficulty, moved + direction if self.form == "akt" else moved)
        return base + response.tile(base.shape[-1] // response.shape[-1])


def passes(embedding: Rasch, body: Body, x: Tensor, y: Tensor, view: View) -> Tensor:
    """One pass of a body that gives [h; x]. In late fusion one per source, then the gate on h and x."""
    if not (isinstance(embedding, FusedRasch) and embedding.side_by_side):
        return body(x, y, view)
    width = embedding.content.width
    results = [
        body(one_x.contiguous(), one_y.contiguous(), view.scope(f"source.{number}")).unflatten(1, (2, width))  # type: ignore[no-untyped-call]
        for number, (one_x, one_y) in enumerate(zip(x.split(width, 1), y.split(width, 1), strict=True))  # type: ignore[no-untyped-call]
    ]
    return embedding.content.merged(results).flatten(1)
