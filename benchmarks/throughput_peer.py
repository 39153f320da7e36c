"""The peers' side of throughput.py. Runs in their environment, on batches made beforehand."""

import sys
from collections.abc import Callable, Iterator
from itertools import cycle

import torch
import torch.nn.functional as F
from throughput_workload import CONCEPTS, QUESTIONS, STEPS, WIDTH, answers, report
from torch import Tensor, nn

Loss = Callable[[Tensor, Tensor, Tensor], Tensor]  # From questions, concepts and answers, each [rows, STEPS].

# Each process imports one peer only, so that the other does not count towards its memory.
if sys.argv[1] == "dkt2":
    from peer_xlstm import stack
else:
    from pykt.models.dkt import DKT
    from pykt.models.train_model import model_forward


class DKT2(nn.Module):
    """The xlstm package's stack between our DKT2's embedding and head, which forms one output per event."""

    def __init__(self) -> None:
        super().__init__()
        self.concept, self.concept_direction = nn.Embedding(CONCEPTS, WIDTH), nn.Embedding(CONCEPTS, WIDTH)
        self.response, self.response_direction = nn.Embedding(2, WIDTH), nn.Embedding(2, WIDTH)
        self.difficulty = nn.Embedding(QUESTIONS, 1)
        self.stack = stack(WIDTH, ["slstm", "mlstm"], heads=2, steps=STEPS, dropout=0.05)
        self.hidden = nn.Linear(4 * WIDTH, 2 * WIDTH)
        self.output, self.output_bias = nn.Embedding(CONCEPTS, 2 * WIDTH), nn.Embedding(CONCEPTS, 1)
        nn.init.zeros_(self.difficulty.weight)
        for table in self.output, self.output_bias:
            nn.init.normal_(table.weight, std=0.05)

    def forward(self, question: Tensor, concept: Tensor, correct: Tensor) -> Tensor:
        difficulty, embedded = self.difficulty(question), self.concept(concept)
        interaction = embedded + self.response(correct) + difficulty * self.response_direction(correct)
        knowledge = self.stack(interaction[:, :-1]) - difficulty[:, :-1]
        familiar = knowledge * correct[:, :-1, None]
        known = F.pad(torch.cat([knowledge, familiar, knowledge - familiar], -1), (0, 0, 1, 0))
        hidden = self.hidden(torch.cat([embedded + difficulty * self.concept_direction(concept), known], -1))
        logit = (hidden.relu() * self.output(concept)).sum(-1) + self.output_bias(concept)[..., 0]
        return F.binary_cross_entropy_with_logits(logit, correct.float())


def pykt_dkt() -> tuple[nn.Module, Loss]:
    """pyKT's DKT under pyKT's own loss function."""
    model = DKT(CONCEPTS, WIDTH, dropout=0.2)

    def loss(question: Tensor, concept: Tensor, correct: Tensor) -> Tensor:
        batch = dict.fromkeys(["masks", "smasks"], torch.ones_like(correct[:, 1:], dtype=torch.bool))
        for name, column in ("q", question), ("c", concept), ("r", correct.float()), ("t", question):
            batch |= {f"{name}seqs": column[:, :-1], f"shft_{name}seqs": column[:, 1:]}
        value: Tensor = model_forward(model, batch)
        return value

    return model, loss


def training(name: str, rows: int) -> Iterator[int]:
    model, loss = (dkt2 := DKT2(), dkt2) if name == "dkt2" else pykt_dkt()
    optimiser = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
    for batch in cycle(zip(*(torch.from_numpy(column).split(rows) for column in answers()), strict=True)):
        optimiser.zero_grad()
        loss(*batch).backward()
        optimiser.step()
        yield batch[0].numel()


if __name__ == "__main__":
    report(training)
