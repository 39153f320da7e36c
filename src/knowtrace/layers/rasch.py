"""The Rasch embedding: a question is its concept, moved along a direction by its difficulty."""

from torch import Tensor, nn

from knowtrace.data.tensors import Items
from knowtrace.data.vocabulary import Sizes
from knowtrace.layers.basic import Embedding


class Rasch(nn.Module):
    def __init__(self, sizes: Sizes, width: int) -> None:
        super().__init__()
        self.concept = Embedding(sizes.concepts, width)  # e_c
        self.concept_direction = Embedding(sizes.concepts, width)  # mu_c
        self.response = Embedding(2, width)  # e_r
        self.response_direction = Embedding(2, width)  # g_r
        self.difficulties = Embedding(sizes.questions, 1)  # delta_q
        nn.init.zeros_(self.difficulties.weight)

    def difficulty(self, items: Items) -> Tensor:
        """delta_q, [..., 1]."""
        delta: Tensor = self.difficulties(items.question)
        return delta

    def question(self, items: Items, difficulty: Tensor) -> Tensor:
        """Q = e_c + delta_q mu_c."""
        concept: Tensor = self.concept(items.concepts, items.weights)
        return concept.addcmul(difficulty, self.concept_direction(items.concepts, items.weights))

    def interaction(self, items: Items, difficulty: Tensor, correct: Tensor) -> Tensor:
        """S = e_c + e_r + delta_q g_r."""
        plain: Tensor = self.concept(items.concepts, items.weights) + self.response(correct)
        return plain.addcmul(difficulty, self.response_direction(correct))
