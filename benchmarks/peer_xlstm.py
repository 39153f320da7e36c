"""The xlstm package's stack with DKT2's choices. Runs in the peers' environment.

As a script it is that side of xlstm_parity.py: it saves weights, an input, the output and all gradients.
"""

import json
import os
import sys
from pathlib import Path

import torch
import xlstm
from torch import nn


def stack(
    width: int, blocks: list[str], heads: int, steps: int, dropout: float = 0.0, own_kernel: bool = False
) -> nn.Module:
    """The package's own kernel works in bfloat16. Its first use builds it, with nvcc and ninja."""
    if own_kernel:
        os.environ["PATH"] += os.pathsep + str(Path(sys.executable).parent)
    backend, dtype = ("cuda", "bfloat16") if own_kernel else ("vanilla", "float32")
    slstm = xlstm.sLSTMBlockConfig(
        slstm=xlstm.sLSTMLayerConfig(backend=backend, num_heads=heads, dtype=dtype),
        feedforward=xlstm.FeedForwardConfig(proj_factor=1.3, act_fn="relu"),
    )
    mlstm = xlstm.mLSTMBlockConfig(mlstm=xlstm.mLSTMLayerConfig(num_heads=heads, proj_factor=1.3))
    config = xlstm.xLSTMBlockStackConfig(
        slstm_block=slstm if "slstm" in blocks else None,
        mlstm_block=mlstm if "mlstm" in blocks else None,
        slstm_at=[place for place, kind in enumerate(blocks) if kind == "slstm"],
        num_blocks=len(blocks),
        embedding_dim=width,
        context_length=steps,
        dropout=dropout,
        bias=True,
    )
    built: nn.Module = xlstm.xLSTMBlockStack(config)
    return built


def record(path: str, width: int, blocks: list[str], heads: int, steps: int) -> None:
    torch.manual_seed(0)
    model = stack(width, blocks, heads, steps)
    with torch.no_grad():
        # Fresh recurrent weights, gate weights, gains and biases are zero, which would hide a mistake.
        for weight in model.parameters():
            weight.add_(0.1 * torch.randn_like(weight))
    x, dy = torch.randn(5, steps, width, requires_grad=True), torch.randn(5, steps, width)
    y = model(x)
    y.backward(dy)
    weights = {name: weight.detach() for name, weight in model.named_parameters()}
    gradients = {name: weight.grad for name, weight in model.named_parameters()}
    torch.save(
        {
            "x": x.detach(),
            "y": y.detach(),
            "dy": dy,
            "dx": x.grad,
            "weights": weights,
            "gradients": gradients,
        },
        path,
    )


if __name__ == "__main__":
    record(sys.argv[1], **json.loads(sys.argv[2]))
    print(json.dumps(xlstm.__version__))
