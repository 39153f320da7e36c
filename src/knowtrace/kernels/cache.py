"""Keeping compiled code between runs, in the folder that Numba chooses.

Numba's own cache sets up the whole compiler, SciPy included, before it reads anything. It also misses an edit
to an imported file, and shares one index among a function's signatures, which two processes can garble.
Here each signature has one file, which is replaced whole and says what it was compiled from.
"""

# mypy: allow-untyped-calls
from __future__ import annotations

import contextlib
import functools
import hashlib
import pickle
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any
from uuid import uuid4

import llvmlite
import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.runtime.nrt import rtsys
from numba.core.serialize import dumps

_VERSIONS = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
_IMPORT = re.compile(r"^from knowtrace\.kernels(?:\.(\w+)| import (\([^)]*|.*))", re.MULTILINE)


@functools.cache
def _source(file: Path) -> bytes:
    """A digest of a file, and of those beside it that it imports."""
    text = file.read_text(encoding="utf-8")
    names = [name for one, several in _IMPORT.findall(text) for name in re.findall(r"\w+", one or several)]
    imported = filter(Path.exists, (file.with_name(f"{name}.py") for name in names))
    return hashlib.sha256(b"".join([text.encode(), *map(_source, imported)])).digest()


class _Cache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self.name = f"{function.__module__}.{function.__name__}"
        self.source = _source(Path(function.__code__.co_filename))

    def file(self, signature: Any, codegen: Any) -> Path:
        kind = hashlib.sha256(repr((signature, codegen.magic_tuple(), _VERSIONS)).encode()).hexdigest()
        return Path(self.cache_path, f"{self.name}-{kind[:16]}.nbc")

    def seal(self, code: bytes) -> bytes:
        """What a file starts with. It differs if the source has changed, or if the file is damaged."""
        return hashlib.sha256(self.source + code).digest()

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            content = self.file(sig, target_context.codegen()).read_bytes()
        except OSError:
            return None
        seal, code = content[:32], content[32:]
        if seal != self.seal(code):
            return None
        rtsys.initialize(target_context)
        return self._impl.rebuild(target_context, pickle.loads(code))

    def save_overload(self, sig: Any, data: Any) -> None:
        if not self._impl.check_cachable(data):
            return
        file, code = self.file(sig, data.codegen), dumps(self._impl.reduce(data))
        draft = file.with_suffix(f".{uuid4().hex}.partial")
        with contextlib.suppress(OSError):  # A full disk costs the next run its time, and this one nothing.
            try:
                draft.write_bytes(self.seal(code) + code)
                draft.replace(file)
            finally:
                draft.unlink(missing_ok=True)


def cached(compiler: Any, function: Callable[..., Any]) -> Any:
    """Gives a cache to Numba's compiler of a function. Call it on import, while the source is what runs."""
    with contextlib.suppress(RuntimeError, OSError):  # No folder can be written to, or there is no source.
        compiler._cache = _Cache(function)
    return compiler
