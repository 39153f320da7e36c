"""Levels of ease: an item's share of right answers among training learners, in equal bands."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn

from knowtrace.data.encoding import Examples
from knowtrace.data.log import Ints
from knowtrace.data.tensors import FOLDS, Items
from knowtrace.data.vocabulary import Sizes
from knowtrace.layers.ease import memberships

PRIOR = 5.0  # answers' worth of pull: a question's towards its concepts, a concept's towards all answers


class AnswerCounts(nn.Module):
    """Wrong and right answers by id. A training learner reads them without their own fold's."""

    answers: Tensor  # [ids, 2]
    by_fold: Tensor  # [1 + FOLDS, ids, 2]

    def __init__(self, ids: int) -> None:
        super().__init__()
        self.register_buffer("answers", torch.zeros(ids, 2, dtype=torch.int64))
        self.register_buffer("by_fold", torch.zeros(1 + FOLDS, ids, 2, dtype=torch.int64), persistent=False)

    def add(self, ids: Ints, folds: Ints, answers: Ints) -> None:
        by_fold = self.by_fold.zero_().numpy()
        np.add.at(by_fold, (folds, ids, answers), ids > 0)
        self.answers += self.by_fold.sum(0)
        by_fold[0] = 0

    def rate(self, ids: Tensor, folds: Tensor, prior: Tensor | float) -> Tensor:
        counts = (self.answers[ids] - self.by_fold[folds.long(), ids]).double()
        return (counts[..., 1] + PRIOR * prior) / (counts.sum(-1) + PRIOR)


class Levels(nn.Module):
    def __init__(self, sizes: Sizes, levels: int) -> None:
        super().__init__()
        self.levels = levels
        self.questions, self.concepts = AnswerCounts(sizes.questions), AnswerCounts(sizes.concepts)

    def fit(self, training: Examples) -> None:
        """Adds the answers to those of any earlier training."""
        items, answers = training.queries.items, training.answers
        folds = np.zeros(len(answers), np.int64) if items.fold is None else items.fold
        self.questions.add(items.question, folds, answers)
        item, concept, _ = memberships(items)
        self.concepts.add(concept, folds[item], answers[item])

    def forward(self, items: Items) -> tuple[Tensor, Tensor]:
        """The level of each question [...] and of its concepts [..., K], from 0 for the hardest."""
        overall = self.concepts.answers.sum(0).double() + 1
        concepts = self.concepts.rate(items.concepts, items.fold[..., None], overall[1] / overall.sum())
        question = self.questions.rate(items.question, items.fold, (concepts * items.weights).sum(-1))
        return self.level(question), self.level(concepts)

    def level(self, rate: Tensor) -> Tensor:
        return (rate * self.levels).long().clamp(max=self.levels - 1)
