"""Checks that with the same weights our xLSTM blocks give the xlstm package's outputs and gradients.

An error is a tensor's largest difference, over its largest entry where that exceeds 1.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from peers import peers_python, result_of
from torch import Tensor

from knowtrace.layers.state import State
from knowtrace.layers.xlstm import XLSTM

TOLERANCE = 1e-4
CASES: list[dict[str, Any]] = [
    {"width": 64, "blocks": ["slstm", "mlstm"], "heads": 2, "steps": 100},  # DKT2
    {"width": 64, "blocks": ["slstm"], "heads": 4, "steps": 37},
    {"width": 128, "blocks": ["mlstm"], "heads": 4, "steps": 128},
    {
        "width": 24,
        "blocks": ["mlstm", "slstm"],
        "heads": 8,
        "steps": 50,
    },  # Heads this narrow run on the twins.
]

Weights = dict[str, Tensor]


def slstm_weights(theirs: Weights) -> Weights:
    heads, size, _ = theirs["xlstm.igate.weight"].shape
    # The package feeds the input gate from the map that it names fgate, and the reverse.
    i, f, z, o = (theirs[f"xlstm.{name}gate.weight"].mT for name in "fizo")
    bias = theirs["xlstm.slstm_cell._bias_"].view(2, 2, heads, size).transpose(1, 2).flatten(1)
    recurrent = theirs["xlstm.slstm_cell._recurrent_kernel_"].view(heads, 2, 2 * size, size)
    up_gate, up = theirs["ffn.proj_up.weight"].T.chunk(2, 1)
    return {
        "input_forget.weight": torch.cat([i, f], -1),
        "input_forget.bias": bias[0],
        "value_output.weight": torch.cat([z, o], -1),
        "value_output.bias": bias[1],
        "recurrent": recurrent.permute(1, 0, 3, 2),
        "head_norm.gain": theirs["xlstm.group_norm.weight"],
        "feed_norm.gain": theirs["ffn_norm.weight"],
        "up_gate.weight": up_gate,
        "up.weight": up,
        "down.weight": theirs["ffn.proj_down.weight"].T,
    }


def mlstm_weights(theirs: Weights) -> Weights:
    ours = {
        "skip": theirs["xlstm.learnable_skip"],
        "head_norm.gain": theirs["xlstm.mlstm_cell.outnorm.weight"],
    }
    for part in "weight", "bias":
        maps = {name: theirs[f"xlstm.{name[0]}_proj.{part}"] for name in ("query", "key", "value")}
        maps["up"], maps["up_gate"] = theirs[f"xlstm.proj_up.{part}"].chunk(2)
        maps["gates"] = torch.cat([theirs[f"xlstm.mlstm_cell.{name}gate.{part}"] for name in "if"])
        maps["down"] = theirs[f"xlstm.proj_down.{part}"]
        ours |= {f"{name}.{part}": value.mT if part == "weight" else value for name, value in maps.items()}
    return ours


def translated(theirs: Weights, blocks: list[str]) -> Weights:
    """Weights or their gradients, in our names and layouts."""
    ours = {"norm.gain": theirs["post_blocks_norm.weight"]}
    for place, kind in enumerate(blocks):
        prefix = f"blocks.{place}."
        block = {
            name.removeprefix(prefix): value for name, value in theirs.items() if name.startswith(prefix)
        }
        renamed = (slstm_weights if kind == "slstm" else mlstm_weights)(block) | {
            "norm.gain": block["xlstm_norm.weight"],
            "conv.weight": block["xlstm.conv1d.conv.weight"][:, 0].T,
            "conv.bias": block["xlstm.conv1d.conv.bias"],
        }
        ours |= {prefix + name: value for name, value in renamed.items()}
    assert sum(map(torch.numel, ours.values())) == sum(map(torch.numel, theirs.values()))
    return ours


def error(ours: Tensor | None, theirs: Tensor) -> float:
    assert ours is not None
    return ((ours - theirs).abs().max() / theirs.abs().max().clamp(min=1)).nan_to_num(torch.inf).item()


def errors(case: dict[str, Any]) -> tuple[float, float]:
    """Of the output, and the worst of all gradients."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "peer.pt"
        result_of(peers_python(), "peer_xlstm.py", path, json.dumps(case))
        peer = torch.load(path)
    model = XLSTM(case["width"], case["blocks"], case["heads"])
    model.load_state_dict(translated(peer["weights"], case["blocks"]))
    x = peer["x"].requires_grad_()
    y = model(x, State(len(x), x.device))
    y.backward(peer["dy"])
    gradients = translated(peer["gradients"], case["blocks"])
    of_weights = [error(weight.grad, gradients[name]) for name, weight in model.named_parameters()]
    return error(y, peer["y"]), max(error(x.grad, peer["dx"]), *of_weights)


def main() -> int:
    print(
        "| Blocks | Width | Heads | Steps | Output error | Worst gradient error |\n|---|--:|--:|--:|--:|--:|"
    )
    worst = 0.0
    for case in CASES:
        output, gradient = errors(case)
        worst = max(worst, output, gradient)
        shape = f"{', '.join(case['blocks'])} | {case['width']} | {case['heads']} | {case['steps']}"
        print(f"| {shape} | {output:.1e} | {gradient:.1e} |", flush=True)
    if worst > TOLERANCE:
        print(f"An error exceeds {TOLERANCE:g}.", file=sys.stderr)
    return int(worst > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
