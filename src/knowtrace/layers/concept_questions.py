"""Mastery for models that predict questions only: the mean chance over a concept's questions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from knowtrace.data.encoding import Examples
from knowtrace.data.tensors import Items
from knowtrace.data.vocabulary import Sizes
from knowtrace.layers.ease import memberships
from knowtrace.layers.outputs import logit_of_mean


class ConceptQuestions(nn.Module):
    """Up to `most` questions for each concept. A concept without any has the unknown question."""

    questions: Tensor  # [concepts, most], padded with 0

    def __init__(self, sizes: Sizes, most: int = 16) -> None:
        super().__init__()
        self.register_buffer("questions", torch.zeros(sizes.concepts, most, dtype=torch.int64))

    def fit(self, training: Examples) -> None:
        """A concept with too many questions keeps some that are evenly spaced from hardest to easiest.

        One that these answers show fewer questions of than it holds already keeps what it has.
        """
        items, table = training.histories.items, self.questions.numpy()
        answers = np.bincount(items.question)
        rate = (np.bincount(items.question, training.histories.correct) + 1) / (answers + 2)
        item, concept, _ = memberships(items)
        pairs = np.unique(concept * len(answers) + items.question[item])
        concept, question = np.divmod(pairs[pairs % len(answers) > 0], len(answers))
        ranked = question[np.lexsort((rate[question], concept))]

        counts = np.bincount(concept, minlength=len(table))
        kept = np.minimum(counts, table.shape[1])
        renewed = kept >= np.count_nonzero(table, axis=1)
        row, place = np.nonzero(renewed[:, None] & (np.arange(table.shape[1]) < kept[:, None]))
        rank = (2 * place + 1) * counts[row] // (2 * kept[row])
        table[row, place] = ranked[(counts.cumsum() - counts)[row] + rank]

    def mean(self, read: Callable[[Items], Tensor], probes: Items) -> Tensor:
        """The logit of mastery, where `read` gives one logit for each probe, with a question filled in."""
        questions = self.questions[probes.concepts[:, 0]]
        # One place at a time, so that memory stays that of a single read.
        logits = [
            read(replace(probes, question=each, question_key=each)) for each in questions.T.contiguous()
        ]
        counted = (questions > 0) | (questions[:, :1] == 0)
        return logit_of_mean(torch.stack(logits, -1), counted.float())
