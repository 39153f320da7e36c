"""The processes that train one model together: those that `torchrun` started, or this one alone.

The first process, the lead, does all that is done once. The others only take steps, on their own learners.
"""

from __future__ import annotations

import atexit
import os
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, distributed, nn
from torch.distributed.rendezvous import rendezvous

from knowtrace.errors import InputError

T = TypeVar("T")

LONGEST_WAIT = timedelta(hours=6)  # for the lead's work on a large log. A death is noticed at once.
LEAVING_SECONDS = 0.5


def launched_together() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def leave() -> None:
    # Gloo's threads need Python's lock to free the last exchange's tensors. One that asks for it while
    # Python shuts down aborts the process, and PyTorch offers no way to wait for them.
    time.sleep(LEAVING_SECONDS)
    distributed.destroy_process_group()


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1

    @classmethod
    def joined(cls) -> Team:
        if not distributed.is_initialized():
            if not launched_together():
                raise InputError("Distributed training needs its processes to be started by torchrun.")
            # A restart finds the earlier attempt's addresses still in torchrun's store.
            store, rank, size = next(rendezvous("env://", timeout=LONGEST_WAIT))
            attempt = distributed.PrefixStore(os.environ["TORCHELASTIC_RESTART_COUNT"], store)  # type: ignore[attr-defined]
            backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
            distributed.init_process_group(
                backend, store=attempt, rank=rank, world_size=size, timeout=LONGEST_WAIT
            )
            atexit.register(leave)
        return cls(distributed.get_rank(), distributed.get_world_size())

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def own_device(self, name: str) -> str:
        """Each process on a machine takes a GPU of its own."""
        if self.size > 1 and name in ("auto", "cuda") and torch.cuda.is_available():
            return f"cuda:{os.environ.get('LOCAL_RANK', torch.cuda.current_device())}"
        return name

    def once(self, work: Callable[[], T]) -> T:
        """The lead does the work, and every process gets its result, or the user's mistake that it found."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None]
        if self.leads:
            try:
                outcome = [work()]
            except InputError as error:
                outcome = [error]
        distributed.broadcast_object_list(outcome, device=torch.device("cpu"))
        if isinstance(outcome[0], InputError):
            raise outcome[0]
        return cast("T", outcome[0])

    @contextmanager
    def sharing_mistakes(self) -> Iterator[None]:
        """Work of every process. A mistake that one of them finds, such as a missing file, stops them all."""
        if self.size == 1:
            yield
            return
        own, found = None, [None] * self.size
        try:
            yield
        except InputError as error:
            own = str(error)
        distributed.all_gather_object(found, own)
        for rank, mistake in enumerate(found):
            if mistake is not None:
                raise InputError(mistake if all(found) else f"In process {rank}: {mistake}")

    def follow(self, tensors: Iterable[Tensor]) -> None:
        """Gives each process's tensors the values of the lead's."""
        for tensor in tensors if self.size > 1 else ():
            tensor.copy_(self.once(tensor.cpu))

    def largest(self, number: int) -> int:
        value = torch.tensor(number)
        if self.size > 1:
            distributed.all_reduce(value, distributed.ReduceOp.MAX)
        return int(value)

    def agrees(self, value: object) -> bool:
        """Whether every process holds the lead's value."""
        return not self.largest(int(value != self.once(lambda: value)))

    def averaging(self, objective: nn.Module) -> nn.Module:
        """The module, with gradients that are the mean of all processes'."""
        if self.size == 1:
            return objective
        # Older PyTorch has only this name, and the strides that differ are those of axes of length one.
        warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated|Grad strides do not match")
        # All start from the lead's model, and no step changes a buffer.
        return nn.parallel.DistributedDataParallel(
            objective, init_sync=False, broadcast_buffers=False, find_unused_parameters=True
        )


ALONE = Team()
