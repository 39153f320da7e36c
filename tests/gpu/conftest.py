"""A GPU where there is one, and else a stand-in, which computes on the CPU and is as strict as CUDA.

Its tensors say that they are on the meta device. They refuse to mix with the host's or to become arrays,
and it counts what would make the host wait for a GPU. Its graphs repeat recorded operations on the recorded
tensors, and none of the Python around them.
"""

from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from knowtrace.training.replay import reads_values

FAR, CPU, aten = torch.device("meta"), torch.device("cpu"), torch.ops.aten
COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
INDEXING = aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_


class Far(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        with torch.inference_mode(values.is_inference()):
            self = cls._make_wrapper_subclass(
                cls, values.shape, values.stride(), values.storage_offset(), dtype=values.dtype, device=FAR
            )
        self.held = values
        return self

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise RuntimeError("The stand-in has been left.")

    def __deepcopy__(self, memo):
        copy = self.detach().clone()
        return torch.nn.Parameter(copy, self.requires_grad) if isinstance(self, torch.nn.Parameter) else copy

    def tolist(self):
        return self.cpu().tolist()


class StandIn(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.waits, self.tape = 0, None

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        from_far, goal = any(type(tensor) is Far for tensor in tensors), kwargs.get("device")
        if not from_far and FAR not in (goal, *(part for part in args if isinstance(part, torch.device))):
            return func(*args, **kwargs)
        if func.has_kernel_for_dispatch_key(COMPOSITE):  # Inference mode leaves these whole.
            with self:
                return func._op_dk(COMPOSITE, *args, **kwargs)
        from_host = any(type(tensor) is not Far and tensor.dim() for tensor in tensors)
        waits = from_far and (goal == CPU or reads_values(func, args, kwargs))
        if func.overloadpacket in (aten._to_copy, aten.copy_):
            waits |= from_host and not (kwargs.get("non_blocking") or any(part is True for part in args))
        elif from_host:
            assert func.overloadpacket in INDEXING, f"{func} mixes devices"
            assert type(args[0]) is Far, f"{func} indexes the host from the device"
            waits = True
        self.waits += bool(waits)
        assert self.tape is None or not (waits or from_host), f"{func} cannot be recorded"

        wrappers = {id(tensor.held if type(tensor) is Far else tensor): tensor for tensor in tensors}
        args, kwargs = tree_map_only(Far, lambda tensor: tensor.held, (args, kwargs))
        if goal is not None:
            kwargs["device"] = CPU
        if self.tape is not None:
            for argument, value in zip(func._schema.arguments, args, strict=False):
                if argument.alias_info and argument.alias_info.is_write:
                    self.tape.undo += [(tensor, tensor.clone()) for tensor in tree_leaves(value)]
        result = func(*args, **kwargs)
        if self.tape is not None and not func.is_view:
            self.tape.steps.append((func, args, kwargs, result))
        if goal == CPU:
            return result
        return tree_map_only(torch.Tensor, lambda t: wrappers[id(t)] if id(t) in wrappers else Far(t), result)

    def record(self, work):
        self.tape = tape = SimpleNamespace(steps=[], undo=[])
        draws = torch.get_rng_state()
        results, self.tape = work(), None
        torch.set_rng_state(draws)
        for tensor, before in reversed(tape.undo):
            tensor.copy_(before)

        def replay():
            for func, args, kwargs, result in tape.steps:
                for old, new in zip(tree_leaves(result), tree_leaves(func(*args, **kwargs)), strict=True):
                    if torch.is_tensor(old):
                        old.copy_(new)

        return replay, results


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.delenv("KNOWTRACE_GPU", raising=False)
    mode = StandIn()
    mode.device = FAR
    monkeypatch.setattr("knowtrace.training.replay.Recorder", lambda _: mode.record)
    monkeypatch.setattr("torch.nn.utils.clip_grad._device_has_foreach_support", lambda *_: True)
    with mode:
        yield mode


@pytest.fixture
def gpu(request, monkeypatch):
    monkeypatch.delenv("KNOWTRACE_GPU", raising=False)
    return torch.device("cuda") if torch.cuda.is_available() else request.getfixturevalue("stand_in").device
