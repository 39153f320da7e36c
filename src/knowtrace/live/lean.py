"""A twin of a model that shares its weights and its code, with less Python between the operations.

On one event, the time goes to calling modules, finding their attributes and choosing kernels, and hardly
any to arithmetic. The twin settles those once. It is for the CPU, without gradients.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from operator import attrgetter
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from knowtrace.kernels.dense import bound_linear
from knowtrace.kernels.norm import bound_norm
from knowtrace.layers.basic import Dropout, Embedding, Linear, Norm, Projection
from knowtrace.layers.lstm import LSTM

M = TypeVar("M", bound=nn.Module)
Call = Callable[..., Tensor]
CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)


def lean(model: M) -> M:
    twins: dict[int, Any] = {}

    def twin_of(value: Any) -> Any:
        if type(value) is list and value and isinstance(value[0], nn.Module):
            return list(map(twin_of, value))
        if not isinstance(value, nn.Module) or value._forward_hooks or value._forward_pre_hooks:
            return value
        kind: type = type(value)
        if kind.__module__.startswith("torch.") and kind not in CONTAINERS:
            return value
        if id(value) not in twins:
            shortcut = SHORTCUTS[kind](value) if kind in SHORTCUTS else None
            twin: Any = object.__new__(direct(kind))
            twins[id(value)] = twin
            children = {name: twin_of(child) for name, child in value._modules.items()}
            own = {name: twin_of(part) for name, part in vars(value).items()}
            vars(twin).update(own | value._parameters | value._buffers | children)
            vars(twin).update(_modules=children, training=False, _call=shortcut or twin.forward)
        return twins[id(value)]

    result: M = twin_of(model)
    return result


@cache
def direct(kind: type) -> type:
    """A subclass whose call goes straight to the work, and whose attributes are plain ones."""
    call = property(attrgetter("_call"))
    return type(kind.__name__, (kind,), {"__call__": call, "__setattr__": object.__setattr__})


def embedding(layer: Embedding) -> Call:
    table = layer.weight.detach()

    def look_up(ids: Tensor, weights: Tensor | None = None) -> Tensor:
        if weights is None:
            return torch.embedding(table, ids)
        if ids.shape[-1] == 1 and weights.shape == ids.shape:
            return torch.embedding(table, ids.squeeze(-1)).mul_(weights)
        return layer.forward(ids, weights)

    return look_up


def linear(layer: Linear) -> Call:
    return partial(nn.functional.linear, weight=layer.weight, bias=layer.bias)


def recurrence(layer: LSTM) -> Call:
    project = bound_linear(layer.weight, layer.bias)
    return lambda x, state: layer.recur(project(x), state)


SHORTCUTS: dict[type, Callable[[Any], Call]] = {
    Embedding: embedding,
    Linear: linear,
    Dropout: lambda _: lambda x: x,
    Projection: lambda layer: bound_linear(layer.weight, layer.bias),
    LSTM: recurrence,
    Norm: lambda layer: bound_norm(layer.gain, layer.groups, layer.bias),
}
