"""How far lower precision moves a model's gradient, on the CPU with the twins and a simulated log.

TF32 is imitated by rounding the inputs of matrix products. bfloat16 is PyTorch's autocast for the CPU.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

import knowtrace as kt
from knowtrace.data.batches import Batcher
from knowtrace.data.encoding import Examples
from knowtrace.data.log import Log
from knowtrace.data.simulator import simulate
from knowtrace.layers.state import State

MODELS = "histkt", "dkt2", "dkt", "akt", "simplekt", "dkvmn", "mamba4kt", "lpkt"
PRODUCTS = torch.ops.aten.mm, torch.ops.aten.bmm, torch.ops.aten.addmm


class TF32(TorchDispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.overloadpacket in PRODUCTS:
            rounded = (((x.view(torch.int32) + 2**12) & -(2**13)).view(torch.float32) for x in args[-2:])
            args = *args[:-2], *rounded
        return func(*args, **(kwargs or {}))


def gradient(tracer: kt.Tracer, log: Log, precision: AbstractContextManager[Any]) -> Tensor:
    model = tracer.predictor.model.eval()  # without dropout
    examples = Examples.of(log, tracer.predictor.vocabulary, log.answered)
    batcher = Batcher(examples.histories, examples.queries, 3200, model.config.run_length)
    batch = next(batcher.batches(batcher.groups()[0]))
    state = State(len(batch.events.correct), model.device)
    answers = torch.from_numpy(examples.answers[batch.queries]).float()
    # The kernels stand aside for a tracer.
    with patch("torch._C._is_tracing", lambda: True), precision:
        loss = model.loss(batch.events, batch.targets, state, answers)
        parts = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])


def main() -> None:
    log = simulate(learners=60, events=100, questions=100, concepts=10, seed=0).log.last(100)
    print("| Model | TF32 | bfloat16 |\n|---|--:|--:|")
    for name in MODELS:
        tracer = kt.fit(log, name, epochs=3, device="cpu")
        exact = gradient(tracer, log, nullcontext())
        errors = (gradient(tracer, log, lower) - exact for lower in (TF32(), torch.autocast("cpu")))
        print(
            f"| `{name}` | {' | '.join(f'{error.norm() / exact.norm():.2%}' for error in errors)} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
