"""One network of the ensemble. It learns what the regression on the same features leaves unexplained."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from knowtrace.data.log import Ints
from knowtrace.data.tensors import Events
from knowtrace.data.vocabulary import Sizes
from knowtrace.layers.basic import Dropout, Linear, small_embedding
from knowtrace.layers.lstm import LSTM
from knowtrace.layers.state import State
from knowtrace.models.histkt.config import HistKTConfig

HALF_TRUST = 50  # answers
HALF_FULL = 8.0


@dataclass(frozen=True)
class Lookup:
    """Rows of an embedding table, [..., K], and the weights to sum them with."""

    rows: Tensor
    weights: Tensor


class Trust(nn.Module):
    """Gives the most answered names a vector of their own, scaled down where answers are few.

    A vector that rests on a dozen answers would only memorise them.
    """

    answers: Tensor
    row: Tensor

    def __init__(self, names: int, most_rows: int) -> None:
        super().__init__()
        self.rows = min(names, most_rows)
        self.register_buffer("answers", torch.zeros(names))
        self.register_buffer("row", torch.zeros(names, dtype=torch.int64))

    def count(self, names: Ints) -> None:
        self.answers += torch.from_numpy(np.bincount(names, minlength=len(self.answers)))
        self.answers[0] = 0

    def give_rows(self) -> None:
        """Call it when all is counted, since a row is never taken back."""
        taken = int(self.row.max())
        waiting = torch.argsort(self.answers, descending=True, stable=True)
        waiting = waiting[(self.row[waiting] == 0) & (waiting > 0)][: self.rows - 1 - taken]
        self.row[waiting] = torch.arange(len(waiting)) + taken + 1

    def forward(self, names: Tensor, weights: Tensor) -> Lookup:
        rows, answers = self.row.take(names), self.answers.take(names)
        return Lookup(rows, weights * (rows > 0) * answers / (answers + HALF_TRUST))


@dataclass(frozen=True)
class Inputs:
    """Items as every member reads them."""

    numbers: Tensor  # [..., numbers]: the features, then the question's neighbour vector
    question: Lookup
    concepts: Lookup
    before: Tensor


class Member(nn.Module):
    def __init__(
        self, config: HistKTConfig, sizes: Sizes, numbers: int, questions: int, concepts: int
    ) -> None:
        super().__init__()
        d = config.width
        self.question_dropout = config.question_dropout
        self.numbers = Linear(numbers, d)
        self.question = small_embedding(questions, d, 0.03)
        # Without question ids, concepts alone tell events apart, and start further from each other.
        self.concept = small_embedding(concepts, d, 0.1 if sizes.questions > 1 else 0.5)
        self.before = small_embedding(sizes.before, d, 0.1) if sizes.before else None
        self.after = small_embedding(sizes.after, d, 0.1) if sizes.after else None
        self.dropout = Dropout(config.dropout)
        self.lstm = LSTM(2 * d, d)
        self.lasting = Linear(2 * d, d) if config.long_memory else None
        self.hidden, self.deeper = Linear(3 * d, 2 * d), Linear(2 * d, 2 * d)
        # The head also reads the features and the question directly, not only through their sum.
        self.head_numbers = Linear(numbers, 2 * d)
        self.head_question = small_embedding(questions, 2 * d, 0.01)
        self.output = Linear(2 * d, 1)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def vector(self, inputs: Inputs) -> Tensor:
        weights = inputs.question.weights
        if self.training:
            weights = weights * (torch.rand_like(weights) >= self.question_dropout)
        vector: Tensor = self.numbers(inputs.numbers)
        vector += self.question(inputs.question.rows, weights)
        vector += self.concept(inputs.concepts.rows, inputs.concepts.weights)
        if self.before is not None:
            vector += self.before(inputs.before, (inputs.before > 0).float())
        return vector

    def summarise(self, events: Events, inputs: Inputs, state: State) -> Tensor:
        vector = self.vector(inputs)
        if self.after is not None:
            vector = vector + self.after(events.after, (events.after > 0).float())
        right = vector * events.correct[..., None].float()
        halves = torch.cat([right, vector - right], dim=-1)
        hidden: Tensor = self.lstm(halves, state)
        if self.lasting is None:
            return hidden
        # A plain running sum keeps what the LSTM would forget.
        total: Tensor = state.carried("total", vector.shape[-1])[:, None] + self.lasting(
            halves
        ).tanh().cumsum(1)
        state.keep("total", total[:, -1])
        return hidden + nn.functional.softsign(total / HALF_FULL)

    def read(self, summary: Tensor, inputs: Inputs) -> Tensor:
        target, summary = self.vector(inputs), self.dropout(summary)
        hidden = self.hidden(torch.cat([summary, target, summary * target], dim=-1))
        hidden += self.head_numbers(inputs.numbers)
        hidden += self.head_question(inputs.question.rows, inputs.question.weights)
        hidden = hidden.relu_()
        hidden = hidden + self.deeper(hidden).relu_()
        logit: Tensor = self.output(self.dropout(hidden))
        return logit[:, 0]
