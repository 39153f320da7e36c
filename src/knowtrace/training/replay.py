"""CUDA graphs: work that comes again in the same shapes is recorded once, and then launched in one call."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import torch
from torch import Tag, Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

Named = dict[str, Tensor]

MOST_GRAPHS = 16  # each holds its own inputs and results
WATCHED_CALL = 3  # Rarer shapes would not repay a recording, and the first calls compile kernels.


class HostWatch(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Notices what a recording would leave out: tensors on the host, and shapes that depend on values."""

    noticed = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        tensors = [leaf for leaf in tree_leaves((args, kwargs, result)) if isinstance(leaf, Tensor)]
        self.noticed |= reads_values(func, args, kwargs or {}) or any(tensor.is_cpu for tensor in tensors)
        self.noticed |= func is torch.ops.aten.lift_fresh.default  # `torch.tensor` has copied from the host
        return result


def reads_values(func: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether the host must wait for the GPU before it can finish an operation."""
    if func.overloadpacket.__name__.rstrip("_") in ("index", "index_put", "_index_put_impl"):
        return any(index is not None and index.dtype is torch.bool for index in args[1])
    shaped = Tag.dynamic_output_shape in func.tags and kwargs.get("output_size") is None
    return shaped or Tag.data_dependent_output in func.tags


@cache
def recording_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all graphs, since cuBLAS keeps a workspace for each stream."""
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]


class Recorder:
    """Its graphs share their memory, so one's results must be copied before another runs."""

    def __init__(self, device: torch.device) -> None:
        self.stream, self.pool = recording_stream(device), torch.cuda.graph_pool_handle()

    def __call__(self, work: Callable[[], Named]) -> tuple[Callable[[], None], Named]:
        """A function that does the work, and where it leaves the results. Recording does none of it."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(self.stream.device), torch.cuda.graph(graph, self.pool, self.stream):
            return graph.replay, work()


def copied(tensors: Named, into: Named | None = None) -> Named:
    into = into or {name: torch.empty_like(tensor) for name, tensor in tensors.items()}
    for kind in {(tensor.dtype, tensor.device) for tensor in tensors.values()}:  # Each is one launch.
        names = [name for name, tensor in tensors.items() if (tensor.dtype, tensor.device) == kind]
        torch._foreach_copy_([into[name] for name in names], [tensors[name] for name in names])
    return into


class Replays:
    """Calls `work(inputs)`, by a graph where it can.

    Given the `key` and the inputs' shapes, the work must always launch the same operations, and any other
    tensor that it uses must stay in its place. Work that is once seen to need the host is never recorded.
    """

    def __init__(self, device: torch.device) -> None:
        self.record, self.needs_host = Recorder(device), False
        self.calls: Counter[Hashable] = Counter()
        self.graphs: dict[Hashable, tuple[Named, Callable[[], None], Named]] = {}

    def __call__(self, work: Callable[[Named], Named], inputs: Named, key: Hashable = None) -> Named:
        if self.needs_host:
            return work(inputs)
        key = key, *((name, tensor.shape, tensor.dtype) for name, tensor in inputs.items())
        if key not in self.graphs:
            if len(self.graphs) == MOST_GRAPHS:
                return work(inputs)
            self.calls[key] += 1
            if self.calls[key] < WATCHED_CALL:
                return work(inputs)
            fixed = copied(inputs)  # which have no host copies that the work could read unnoticed
            if self.calls[key] == WATCHED_CALL:
                with HostWatch() as watch:  # type: ignore[no-untyped-call]
                    results = work(fixed)
                self.needs_host = watch.noticed
                return results
            self.graphs[key] = fixed, *self.record(lambda: work(fixed))
        fixed, replay, results = self.graphs[key]
        copied(inputs, fixed)
        replay()
        return copied(results)
