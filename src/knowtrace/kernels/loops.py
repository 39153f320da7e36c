"""Compiling plain loops over NumPy arrays, for bookkeeping that needs no gradient."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numpy.typing import NDArray

from knowtrace.kernels.cache import cached

Array = NDArray[Any]
F = TypeVar("F", bound=Callable[..., Any])


def loop(function: F) -> F:
    return cast(F, cached(numba.njit(function, nogil=True, error_model="numpy"), function))
