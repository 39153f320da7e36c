"""Vectors that are alike for questions which learners meet one after another, as in one problem set.

They let a question with few answers borrow from its neighbours.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from knowtrace.data.encoding import Examples

NEIGHBOUR_WIDTH = 17  # with the features, a multiple of the SIMD width
HOPS = 3
SCALE = 0.3


def place_questions(vectors: Tensor, training: Examples) -> None:
    """Fills the rows that are still zero, by spreading random vectors along the graph of what follows what.

    A question that one learner alone has met stays at zero like a cold one, and so teaches that case.
    """
    from scipy.sparse import coo_array

    question, count = training.histories.items.question, len(vectors)
    follows = question[1:] != question[:-1]
    starts = training.histories.offsets[1:-1]
    follows[starts[(starts > 0) & (starts < len(question))] - 1] = False
    pairs = (question[:-1][follows], question[1:][follows])
    graph = coo_array((np.ones(len(pairs[0]), np.float32), pairs), shape=(count, count)).tocsr()

    placed = vectors.numpy()
    free = np.asarray(~placed.any(axis=1))
    free[0] = False
    steps = (graph + graph.T).tocsr()[free]
    placed[free] = SCALE * torch.randn(int(free.sum()), vectors.shape[1]).numpy()
    for _ in range(HOPS):
        spread = steps @ placed
        placed[free] = spread * (SCALE / np.maximum(spread.std(axis=1, keepdims=True), 1e-6))
    learners = np.bincount(training.queries.items.question[training.first_try], minlength=count)
    placed[free & (learners < 2)] = 0
