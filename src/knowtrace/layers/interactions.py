"""Tables with a row for each concept c and answer r: row 2c + r."""

import torch
from torch import Tensor

from knowtrace.data.tensors import Items
from knowtrace.layers.basic import Embedding


def interactions(items: Items, correct: Tensor) -> tuple[Tensor, Tensor]:
    """The rows of answered items and the weights to sum them with, both [..., K]."""
    return 2 * items.concepts + correct[..., None], items.weights


def interaction_table(concepts: int, width: int) -> Embedding:
    """Rows of one answer start alike, so that rare and unknown concepts learn from the rest."""
    table = Embedding(2 * concepts, width)
    with torch.no_grad():
        table.weight.mul_(0.1).add_(torch.randn(2, width).repeat(concepts, 1))
    return table
