"""How easy an item is for a typical learner, as the classical models have it."""

from __future__ import annotations

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn

from knowtrace.data.encoding import ItemTable
from knowtrace.data.log import Floats, Ints
from knowtrace.data.tensors import Items
from knowtrace.data.vocabulary import Sizes, Vocabulary
from knowtrace.kernels.regression import WIDE, Effects


def memberships(items: ItemTable) -> tuple[Ints, Ints, Floats]:
    """For each concept of each item: the item, the concept, and its share of the item."""
    concepts = items.sets[items.concept_set]
    item, place = np.nonzero(concepts)
    return item, concepts[item, place], 1 / np.bincount(item)[item]


class Ease(nn.Module):
    """A logit: that of all items, plus the mean of its concepts' parts, plus the question's own part.

    The parts in row 0 stay 0, so a cold question is a typical one of its concepts.
    """

    overall: Tensor
    concept: Tensor
    question: Tensor

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        for name, count in ("overall", 1), ("concept", sizes.concepts), ("question", sizes.questions):
            self.register_buffer(name, torch.zeros(count, dtype=torch.float64))

    def forward(self, items: Items) -> Tensor:
        concepts = (self.concept[items.concepts] * items.weights).sum(-1)
        return self.overall + concepts + self.question[items.question]

    def effects(self, items: ItemTable, concept_spread: float, question_spread: float) -> list[Effects]:
        """The parts, for a regression on training items to fill. A spread of 0 leaves a part out."""
        every, ones = np.arange(len(items.question)), np.ones((len(items.question), 1))
        item, concept, share = memberships(items)
        named = (items.question > 0)[:, None]
        parts = (
            Effects(self.overall.numpy()[:, None], WIDE, every, np.zeros_like(every), ones),
            Effects(self.concept.numpy()[:, None], concept_spread, item, concept, share[:, None]),
            Effects(self.question.numpy()[:, None], question_spread, every, items.question, named),
        )
        return [part for part in parts if part.spread]

    def tables(self, vocabulary: Vocabulary) -> dict[str, pl.DataFrame]:
        """Difficulties: the logit of a wrong answer by a typical learner with no history."""
        overall, concept, question = (part.numpy() for part in (self.overall, self.concept, self.question))
        usual = vocabulary.catalogue
        question = question + concept[usual].sum(1) / np.maximum(np.count_nonzero(usual, axis=1), 1)
        return {
            f"{kind}s": pl.DataFrame({kind: names.known, "difficulty": -(overall + ease[1:])})
            for kind, names, ease in (
                ("concept", vocabulary.concepts, concept),
                ("question", vocabulary.questions, question),
            )
            if len(names)
        }
