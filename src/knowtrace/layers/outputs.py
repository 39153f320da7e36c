"""Last layers: one output per concept, one per question, or one for all."""

from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from knowtrace.data.tensors import Items
from knowtrace.layers.basic import Embedding


class ConceptOutput(nn.Module):
    """Forms only the outputs of an item's own concepts, and averages their logits."""

    def __init__(self, width: int, concepts: int) -> None:
        super().__init__()
        self.weight = Embedding(concepts, width)
        self.bias = Embedding(concepts, 1)
        for table in (self.weight, self.bias):
            nn.init.uniform_(table.weight, -(width**-0.5), width**-0.5)

    def forward(self, x: Tensor, items: Items) -> Tensor:
        weight: Tensor = self.weight(items.concepts, items.weights)
        bias: Tensor = self.bias(items.concepts, items.weights)
        return (x * weight).sum(-1) + bias[..., 0]


class QuestionOutput(nn.Module):
    """Forms only the output of an item's own question.

    A question's row is one that all share plus its own part, which starts at zero: most have few answers.
    """

    def __init__(self, width: int, questions: int) -> None:
        super().__init__()
        self.shared = nn.Linear(width, 1)
        self.weight, self.bias = Embedding(questions, width, 0), Embedding(questions, 1, 0)

    def forward(self, x: Tensor, items: Items) -> Tensor:
        weight: Tensor = self.weight(items.question) + self.shared.weight[0]
        bias: Tensor = self.bias(items.question)[..., 0] + self.shared.bias
        return (x * weight).sum(-1) + bias

    def of_all(self, x: Tensor) -> Tensor:
        """[questions, n]: every question's logit, for each of x [n, width]."""
        shared: Tensor = self.shared(x)
        return self.bias.weight.addmm(self.weight.weight, x.T) + shared.T


class SingleOutput(nn.Linear):
    """The last layer of a model whose body has seen the target.

    It is called like `ConceptOutput`, which takes its place in the DKT2 paper's conversion.
    """

    def __init__(self, width: int) -> None:
        super().__init__(width, 1)

    def forward(self, x: Tensor, items: Items) -> Tensor:  # type: ignore[override]
        return (x * self.weight[0]).sum(-1) + self.bias


def logit_of_mean(logits: Tensor, weights: Tensor) -> Tensor:
    """The logit of the weighted mean of probabilities over the last axis. It never saturates."""
    shares = weights.log()
    return (shares + logsigmoid(logits)).logsumexp(-1) - (shares + logsigmoid(-logits)).logsumexp(-1)
