"""A last layer with one output per concept."""

from torch import Tensor, nn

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
