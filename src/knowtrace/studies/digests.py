"""The digests of the data and the code behind a result."""

from __future__ import annotations

import ast
import hashlib
import sys
from functools import cache
from importlib.metadata import version
from importlib.util import resolve_name
from pathlib import Path

from knowtrace.data.digests import digest, log_digest
from knowtrace.data.log import Log


def study_digest(log: Log, seed: int, device: str) -> str:
    """Of what all runs of a study depend on."""
    return digest(log_digest(log), seed, device, version("knowtrace"))


def code_digest(*modules: str) -> str:
    """Of loaded modules' source, and that of all they import from their own packages, at any depth.

    A version number alone would not notice a model that is being edited.
    """
    return digest(sorted(source_digests(*modules).items()))


def source_digests(*modules: str) -> dict[str, str]:
    """By module."""
    roots = {name.partition(".")[0] for name in modules}
    sources: dict[str, str] = {}
    waiting = list(modules)
    while waiting:
        name = waiting.pop()
        if name in sources or name.partition(".")[0] not in roots or not (path := source_file(name)):
            continue
        sources[name] = file_digest(path)
        package = name if path.stem == "__init__" else name.rpartition(".")[0]
        for node in imports_in(path.read_bytes()):
            if isinstance(node, ast.Import):
                waiting += [alias.name for alias in node.names]
            else:
                parent = resolve_name("." * node.level + (node.module or ""), package)
                if parent.partition(".")[0] in roots:
                    children = (f"{parent}.{alias.name}" for alias in node.names)
                    waiting += [child if source_file(child) else parent for child in children]
    return sources


def file_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@cache
def imports_in(source: bytes) -> list[ast.Import | ast.ImportFrom]:
    return [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Import | ast.ImportFrom)]


def source_file(name: str) -> Path | None:
    """Found from the top package, so that it does not matter which modules have been imported yet."""
    top, *parts = name.split(".")
    module = sys.modules[top]
    files = [
        file
        for folder in getattr(module, "__path__", ())
        for file in (Path(folder, *parts, "__init__.py"), Path(f"{Path(folder, *parts)}.py"))
    ]
    if not parts and (own := getattr(module, "__file__", None)):
        files.append(Path(own))
    return next((file for file in files if file.suffix == ".py" and file.is_file()), None)
