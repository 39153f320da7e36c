"""Compiling kernels on first use, and running them on PyTorch's own threads.

Numba's `prange` would start a second pool of threads that spins against PyTorch's, and takes a second per
loop to compile. Here a kernel is a C function of one part of the work, and threads claim parts until none
is left. The parts depend on the shapes alone, so results do not depend on the number of threads.
"""

# mypy: allow-untyped-calls
from __future__ import annotations

import contextlib
import ctypes
import functools
import threading
from array import array
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar, cast

import numba
import torch
from llvmlite import binding, ir
from numba.core import types
from numba.core.ccallback import CFunc
from torch import Tensor, nn

from knowtrace.kernels.cache import cached
from knowtrace.kernels.simd import GRID, I64, INT, NOTHING, Builder, Function, Value, primitive

# Multiply-adds, or the like, below which one more part costs more than it saves.
_PART_WORK = 2_000_000
_MOST_PARTS = 16
_MOST_WORDS = 48

F = TypeVar("F", bound=Function)
_numba: Any = numba
_compiling = threading.RLock()


class Job(NamedTuple):
    """A kernel's first argument. `worker` numbers the thread, for scratch space."""

    part: int
    parts: int
    worker: int


_JOB = types.NamedUniTuple(INT, 3, Job)
_TYPES = {"Job": _JOB, "Grid": GRID, "int": INT, "bool": types.boolean}


@primitive(types.UniTuple(INT, 2), _JOB, INT)
def share(builder: Builder, job: Value, count: Value) -> Value:
    """The start and the end of this job's part of range(count)."""
    part, parts = builder.extract_value(job, 0), builder.extract_value(job, 1)
    span = ir.ArrayType(I64, 2)(None)
    for side in range(2):
        span = builder.insert_value(
            span, builder.sdiv(builder.mul(builder.add(part, I64(side)), count), parts), side
        )
    return span


def split(count: int, work: int) -> int:
    """Into how many parts to cut `count` items that each take `work`: a power of two, for even shares."""
    return 1 << max(min(count, count * work // _PART_WORK, _MOST_PARTS), 1).bit_length() - 1


def workers(parts: int) -> int:
    """The most threads that work on a call."""
    return 1 if parts == 1 else min(parts, torch.get_num_threads())


def helper(function: F) -> F:
    """A function that kernels call, compiled into each of them."""
    options = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast("F", _numba.njit(**options)(function))


def _parameters(function: Function) -> list[Any]:
    return [_TYPES[kind] for name, kind in function.__annotations__.items() if name != "return"]


class _Compiled:
    """A C function, compiled or read from the cache when its address is first wanted."""

    def __init__(self, function: Function) -> None:
        compiler = CFunc(function, (tuple(_parameters(function)), NOTHING), {}, {"error_model": "numpy"})
        self.compiler = cached(compiler, function)

    @functools.cached_property
    def address(self) -> int:
        self.compiler.compile()
        return int(self.compiler.address)


_routines: dict[str, _Compiled] = {}


def routine(function: F) -> F:
    """A large function that kernels call: it is compiled once, and linked by name."""
    name = f"knowtrace_{function.__name__}"
    _routines[name] = _Compiled(function)

    @primitive(NOTHING, *_parameters(function))
    def call(builder: Builder, *arguments: Value) -> None:
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(builder.module.globals.get(name) or ir.Function(builder.module, kind, name), arguments)

    return cast("F", call)


@primitive(INT, INT, INT)
def _advance(builder: Builder, call: Value, word: Value) -> Value:
    counter = builder.gep(builder.inttoptr(call, I64.as_pointer()), [word])
    return builder.atomic_rmw("add", counter, I64(1), "monotonic")


@primitive(types.boolean, INT, INT, INT)
def _run_part(builder: Builder, call: Value, part: Value, worker: Value) -> Value:
    """Call the kernel unless the parts have run out. A C function ignores words past its parameters."""
    words = builder.inttoptr(call, I64.as_pointer())
    code, parts, *rest = (builder.load(builder.gep(words, [I64(word)])) for word in range(2, _MOST_WORDS))
    arguments = [part, parts, worker, *rest]
    wanted = builder.icmp_signed("<", part, parts)
    with builder.if_then(wanted):
        kind = ir.FunctionType(ir.VoidType(), [I64] * len(arguments))
        builder.call(builder.inttoptr(code, kind.as_pointer()), arguments)
    return wanted


@_Compiled
def _work(call: int) -> None:
    """`call` is the address of: the next part, the next worker, the kernel, the parts, the arguments."""
    worker = _advance(call, 1)
    while _run_part(call, _advance(call, 0), worker):
        pass


@functools.cache
def _team() -> Callable[[int, int, object], None]:
    """A function that runs a call on some threads, given the owners of the memory that the call uses."""
    work = ctypes.CFUNCTYPE(None, ctypes.c_int64)(_work.address)
    parallel = None
    with contextlib.suppress(OSError, AttributeError):
        parallel = ctypes.CDLL(torch._C.__file__).GOMP_parallel
        parallel.argtypes, parallel.restype = [ctypes.c_void_p] * 2 + [ctypes.c_uint] * 2, None
    pool = ThreadPoolExecutor()  # For builds of PyTorch whose OpenMP is out of reach.

    def run(call: int, threads: int, owners: object) -> None:
        if threads == 1:
            work(call)
        elif parallel is not None:
            parallel(_work.address, call, threads, 0)
        else:
            # Each task holds the owners, since Ctrl-C can end this wait while it still runs.
            list(pool.map(lambda _: work(call), [owners] * threads))

    return run


class Kernel:
    """Decorates `f(job: Job, ...)`, whose other parameters are annotated `Grid` or `int`.

    `f(parts, ...)` then runs it. A tensor arrives as a Grid of its last axis by all the others, so one that
    is written to must be contiguous. Nothing checks bounds: the caller answers for the shapes.
    """

    def __init__(self, function: Function) -> None:
        if 1 + sum({_JOB: 3, GRID: 2}.get(kind, 1) for kind in _parameters(function)) > _MOST_WORDS:
            raise TypeError(f"{function.__name__} has more parameters than a call can hold")
        self.compiled = _Compiled(function)

    @functools.cached_property
    def code(self) -> int:
        with _compiling:
            for name, compiled in _routines.items():
                binding.add_symbol(name, compiled.address)
            _team()
            return self.compiled.address

    def __call__(self, parts: int, *arguments: Tensor | int | None) -> None:
        words, alive = [0, 0, self.code, parts], []
        for argument in arguments:
            if isinstance(argument, int):
                words.append(argument)
            elif argument is None:
                words += 0, -1
            else:
                alive.append(tensor := argument.contiguous())
                words += tensor.data_ptr(), tensor.shape[-1]
        call = array("q", words + [0] * (_MOST_WORDS - len(words)))
        _team()(call.buffer_info()[0], workers(parts), (call, alive))


def fusable(*tensors: Tensor | None, shapes: Sequence[Sequence[int]] = ()) -> bool:
    """Whether these are float32 data on the CPU, of the shapes given, and not being exported."""
    if _numba.config.DISABLE_JIT or torch.compiler.is_compiling() or torch._C._is_tracing():
        return False
    for tensor, shape in zip(tensors, shapes, strict=False):
        if tensor is not None and tensor.shape != shape:
            return False
    for tensor in tensors:
        if tensor is not None and not (
            type(tensor) in (Tensor, nn.Parameter)
            and tensor.dtype is torch.float32
            and tensor.is_cpu
            and tensor.numel()
        ):
            return False
    return True


class _Forgetful:
    """Stands in for autograd's context where no gradient is wanted."""

    def save_for_backward(self, *tensors: Tensor | None) -> None: ...
    def mark_non_differentiable(self, *tensors: Tensor) -> None: ...


class Fused(torch.autograd.Function):
    """A forward and a backward kernel. Gradients of gradients need the plain twin."""

    def __init_subclass__(cls) -> None:
        cls.backward = staticmethod(torch.autograd.function.once_differentiable(cls.backward))  # type: ignore[assignment]

    @classmethod
    def run(cls, *arguments: Any) -> Any:
        """`apply`, without its overhead when gradients are off."""
        if torch.is_grad_enabled():
            return cls.apply(*arguments)
        return cls.forward(_Forgetful(), *arguments)
