"""The peer's side of finished.py: the xlstm package's DKT2, trained under the paper's settings."""

import copy
import json
import sys

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.metrics import roc_auc_score
from throughput_peer import DKT2
from throughput_workload import peak_megabytes
from torch import Tensor

BATCH, RATE, PATIENCE, MOST_EPOCHS, CLIP_NORM = 512, 1e-3, 10, 300, 2.0


def scored(model: DKT2, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Logits and answers from each learner's second event on. `rows` is [learners, 4, steps]."""
    question, concept, correct, real = rows.unbind(1)
    later = real.bool() & (torch.arange(real.shape[1]) > 0)
    return model.logits(question, concept, correct)[later], correct[later].float()


@torch.no_grad()
def auc(model: DKT2, rows: Tensor) -> float:
    logits, answers = scored(model.eval(), rows)
    return float(roc_auc_score(answers, logits))


def finish(training: Tensor, validation: Tensor, test: Tensor) -> dict:
    torch.manual_seed(0)
    model = DKT2()
    optimiser = torch.optim.Adam(model.parameters(), RATE, fused=True)
    best_auc, best_epoch, best_weights = 0.0, 0, model.state_dict()
    for epoch in range(1, MOST_EPOCHS + 1):
        for rows in training[torch.randperm(len(training))].split(BATCH):
            optimiser.zero_grad()
            F.binary_cross_entropy_with_logits(*scored(model.train(), rows)).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP_NORM)
            optimiser.step()
        if (now := auc(model, validation)) > best_auc:
            best_auc, best_epoch, best_weights = now, epoch, copy.deepcopy(model.state_dict())
        print(f"Peer's epoch {epoch}: validation AUC {now:.4f}", file=sys.stderr)
        if epoch - best_epoch == PATIENCE:
            break
    model.load_state_dict(best_weights)
    return {"auc": auc(model, test), "epochs": epoch, "peak_mb": peak_megabytes()}


if __name__ == "__main__":
    with np.load(sys.argv[1]) as parts:
        print(json.dumps(finish(**{name: torch.from_numpy(parts[name]) for name in parts})))
