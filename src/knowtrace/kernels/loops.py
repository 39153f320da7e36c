"""Compiling plain loops over NumPy arrays, for bookkeeping that needs no gradient."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numpy.typing import NDArray

from knowtrace.kernels.cache import cached

Array = NDArray[Any]
F = TypeVar("F", bound=Callable[..., Any])


def loop(function: F) -> F:
    compiler = numba.njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    return cast(F, cached(compiler, function))
