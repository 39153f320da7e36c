"""A job with all that it needs on a machine that shares no files with this one."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from knowtrace.data.log import Log
from knowtrace.data.writing import replacing
from knowtrace.errors import InputError
from knowtrace.studies.digests import file_digest, source_digests, source_file
from knowtrace.studies.isolation import private_folder
from knowtrace.studies.jobs import Job, importable

Files = Mapping[str, bytes]  # by path within a folder


@dataclass(frozen=True)
class Parcel:
    job: bytes  # pickled, since it cannot be opened before the plug-ins are in place
    plugins: Files
    files: Files  # the job's folder
    sources: Mapping[str, str]  # the digests of the modules behind it, which its result is stored under

    def run(self, log: Log) -> Receipt:
        plugins, folder = private_folder() / "plugins", private_folder() / "job"
        write_files(self.plugins, plugins)
        write_files(self.files, folder)
        sys.path.insert(0, str(plugins))
        try:
            job = pickle.loads(self.job)
        except ImportError as error:
            raise InputError(f"A machine of the cluster lacks a package: {error}.") from None
        for name, sent in self.sources.items():
            if not (path := source_file(name)) or file_digest(path) != sent:
                raise InputError(
                    f"A machine of the cluster has other code than this one, in {name}. Install the same "
                    "version on all of them."
                )
        logs = [log]
        del log  # so that the job can free it
        try:
            result = replace(job, folder=folder).run(logs.pop())
        except InputError as error:
            result = error
        now = read_files(folder)
        written = {name: content for name, content in now.items() if self.files.get(name) != content}
        return Receipt(result, written, self.files.keys() - now.keys())


@dataclass(frozen=True)
class Receipt:
    result: Any  # or the InputError that ended the job, which may have finished some of its files
    written: Files
    removed: set[str]

    def deliver(self, folder: Path | None) -> Any:
        if folder is not None:
            write_files(self.written, folder)
            for name in self.removed:
                (folder / name).unlink(missing_ok=True)
        if isinstance(self.result, InputError):
            raise self.result
        return self.result


def packed(job: Job[Any], dumps: Callable[[Any], bytes]) -> bytes:
    """A pickled parcel. `dumps` pickles the job, whose model may have no module."""
    sources = source_digests(type(job).__module__, *([job.kind.__module__] if importable(job.kind) else []))
    files = read_files(job.folder) if job.folder else {}
    return pickle.dumps(Parcel(dumps(replace(job, folder=None)), plugin_files(job.kind), files, sources))


def plugin_files(kind: type) -> Files:
    """The lone files that define a model and its bases. A package has to be installed on every machine."""
    names = {base.__module__ for base in kind.__mro__} - {"__main__", *sys.stdlib_module_names}
    paths = {name: source_file(name) for name in names if "." not in name and name in sys.modules}
    return {
        f"{name}.py": path.read_bytes() for name, path in paths.items() if path and path.stem != "__init__"
    }


def read_files(folder: Path) -> Files:
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def write_files(files: Files, folder: Path) -> None:
    """JSON comes last, since a model's manifest and a run's record mark the rest as complete."""
    for name in sorted(files, key=lambda name: (name.endswith(".json"), name)):
        with replacing(folder / name) as file:
            file.write(files[name])
