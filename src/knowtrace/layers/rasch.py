"""The Rasch embedding: a question is its concept, moved along a direction by its difficulty."""

from typing import Literal

from torch import Tensor, nn

from knowtrace.data.tensors import Items
from knowtrace.data.vocabulary import Sizes
from knowtrace.layers.basic import Embedding

RaschForm = Literal["dkt2", "akt", "simplekt"]


class Rasch(nn.Module):
    """The forms differ in the interaction, and in simpleKT's a difficulty is a vector."""

    def __init__(self, sizes: Sizes, width: int, form: RaschForm = "dkt2", scale: float = 1.0) -> None:
        super().__init__()
        self.form = form
        self.concept = Embedding(sizes.concepts, width, scale)  # e_c
        self.concept_direction = Embedding(sizes.concepts, width, scale)  # mu_c
        self.response = Embedding(2, width, scale)  # e_r
        if form != "simplekt":
            self.response_direction = Embedding(2, width, scale)  # g_r
        self.difficulties = Embedding(sizes.questions, width if form == "simplekt" else 1, 0)  # delta_q

    def difficulty(self, items: Items) -> Tensor:
        """delta_q, [..., 1], or [..., width] in simpleKT's form."""
        delta: Tensor = self.difficulties(items.question)
        return delta

    def question(self, items: Items, difficulty: Tensor) -> Tensor:
        """Q = e_c + delta_q mu_c."""
        concept: Tensor = self.concept(items.concepts, items.weights)
        return concept.addcmul(difficulty, self.concept_direction(items.concepts, items.weights))

    def answer(self, items: Items, correct: Tensor) -> Tensor:
        """e_c + e_r, which is the whole of simpleKT's interaction."""
        plain: Tensor = self.concept(items.concepts, items.weights) + self.response(correct)
        return plain

    def interaction(self, items: Items, difficulty: Tensor, correct: Tensor) -> Tensor:
        """S = e_c + e_r + delta_q g_r, and in AKT's form + delta_q mu_c."""
        plain = self.answer(items, correct)
        if self.form == "simplekt":
            return plain
        direction = self.response_direction(correct)
        if self.form == "akt":
            direction = direction + self.concept_direction(items.concepts, items.weights)
        return plain.addcmul(difficulty, direction)
