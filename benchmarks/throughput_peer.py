"""The peers' side of throughput.py. Runs in their environment, on batches made beforehand."""

from collections.abc import Iterator
from itertools import cycle, islice

import torch
import torch.nn.functional as F
from pykt_pairs import Answers, Pair, Shape, pairs
from throughput_workload import CONCEPTS, DEVICE, ON_GPU, QUESTIONS, STEPS, WIDTH, answers, report
from torch import Tensor, nn
from torch.utils._pytree import tree_map

MOST_BATCHES = 16


class DKT2(nn.Module):
    """The xlstm package's stack between our DKT2's embedding and head, which forms one output per event."""

    def __init__(self) -> None:
        from peer_xlstm import stack  # only here, so that it does not count towards pyKT's memory

        super().__init__()
        self.concept, self.concept_direction = nn.Embedding(CONCEPTS, WIDTH), nn.Embedding(CONCEPTS, WIDTH)
        self.response, self.response_direction = nn.Embedding(2, WIDTH), nn.Embedding(2, WIDTH)
        self.difficulty = nn.Embedding(QUESTIONS, 1)
        self.stack = stack(WIDTH, ["slstm", "mlstm"], heads=2, steps=STEPS, dropout=0.05, own_kernel=ON_GPU)
        self.hidden = nn.Linear(4 * WIDTH, 2 * WIDTH)
        self.output, self.output_bias = nn.Embedding(CONCEPTS, 2 * WIDTH), nn.Embedding(CONCEPTS, 1)
        nn.init.zeros_(self.difficulty.weight)
        for table in self.output, self.output_bias:
            nn.init.normal_(table.weight, std=0.05)

    def logits(self, question: Tensor, concept: Tensor, correct: Tensor) -> Tensor:
        difficulty, embedded = self.difficulty(question), self.concept(concept)
        interaction = embedded + self.response(correct) + difficulty * self.response_direction(correct)
        knowledge = self.stack(interaction[:, :-1]) - difficulty[:, :-1]
        familiar = knowledge * correct[:, :-1, None]
        known = F.pad(torch.cat([knowledge, familiar, knowledge - familiar], -1), (0, 0, 1, 0))
        hidden = self.hidden(torch.cat([embedded + difficulty * self.concept_direction(concept), known], -1))
        return (hidden.relu() * self.output(concept)).sum(-1) + self.output_bias(concept)[..., 0]

    def forward(self, question: Tensor, concept: Tensor, correct: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(self.logits(question, concept, correct), correct.float())


def training(name: str, rows: int) -> Iterator[int]:
    parts = zip(*(torch.from_numpy(column).split(rows) for column in answers()), strict=True)
    pair = pairs().get(name) or Pair(
        {},
        lambda _: DKT2(),
        lambda given: (given.question, given.concept, given.correct),
        lambda model, batch: model(*batch),
    )
    batches = [pair.batch(Answers(*part)) for part in islice(parts, MOST_BATCHES)]
    batches = tree_map(lambda tensor: tensor.to(DEVICE), batches)
    with DEVICE:  # for tensors that pyKT holds outside its parameters
        model = pair.build(Shape(QUESTIONS, CONCEPTS, STEPS)).to(DEVICE).train()
    optimiser = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
    for batch in cycle(batches):
        optimiser.zero_grad()
        pair.loss(model, batch).backward()
        optimiser.step()
        yield rows * STEPS


if __name__ == "__main__":
    torch.backends.cuda.matmul.allow_tf32 = True  # as in our fast path
    report(training)
