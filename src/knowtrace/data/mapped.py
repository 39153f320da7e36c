"""A converted log: `knowtrace-log.json` and the folder of arrays that it names, which are memory-mapped.

A write puts its arrays in a new folder and then replaces the manifest, so at any moment there is one whole
log, and a process that has the earlier one open keeps it.
"""

import json
import os
import re
import shutil
import zlib
from pathlib import Path
from typing import Annotated, Any
from uuid import uuid4

import numpy as np
import polars as pl
from pydantic import BaseModel, Field

from knowtrace.data.content.bank import EMBEDDED, QuestionBank, matrix_of
from knowtrace.data.log import NONE, Log
from knowtrace.data.reading.arrays import on_all_cores
from knowtrace.data.writing import check_folder, new_folder, replacing
from knowtrace.errors import InputError

FORMAT = 1
MANIFEST = "knowtrace-log.json"
ARRAYS = "arrays-[0-9a-f]{32}"
OWN_NAME = re.compile(rf"{re.escape(MANIFEST)}|{ARRAYS}|\.[0-9a-f]{{32}}\.partial")
NAMES = ("learner_names", "question_names", "concept_names")
PER_EVENT = {"question": "<i4", "concept_set": "<i4", "correct": "i1", "time": "<f8", "bundle": "<i4"}
TYPES = PER_EVENT | {"offsets": "<i8", "concept_sets": "<i4", "fold": "<i8"}
OPTIONAL = ("time", "bundle", "fold")


class Manifest(BaseModel, frozen=True):
    knowtrace_log_format: int
    arrays: Annotated[str, Field(pattern=f"^{ARRAYS}$")]
    crc32: dict[Annotated[str, Field(pattern=r"^\w+\.(npy|arrow)$")], int]  # by file
    clock_has_seconds: bool
    reading: dict[str, Any]
    columns: dict[str, str]
    notes: tuple[str, ...]
    tree: dict[str, str] | None


def is_mapped(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()


def check_destination(folder: Path) -> None:
    """Refuses a place that holds anything but a converted log. Call it before reading, to fail early."""
    check_folder(folder, "write", "a converted log", os.W_OK | os.R_OK)
    if other := min(
        (path.name for path in folder.glob("*") if not OWN_NAME.fullmatch(path.name)), default=""
    ):
        raise InputError(f"Cannot write {folder}: it holds {other!r}. Choose a new folder.")


def write_mapped(log: Log, folder: Path) -> None:
    check_destination(folder)
    arrays = folder / f"arrays-{uuid4().hex}"
    with new_folder(arrays) as draft:
        for name, content in contents_of(log).items():
            is_table = isinstance(content, pl.DataFrame)
            with (draft / f"{name}.{'arrow' if is_table else 'npy'}").open("xb") as file:
                if is_table:
                    content.write_ipc(file, compression="uncompressed")
                else:
                    np.save(file, np.asarray(content, TYPES.get(name)), allow_pickle=False)
                file.flush()
                os.fsync(file.fileno())
        checksums = {file.name: checksum(file) for file in sorted(draft.iterdir())}
    manifest = Manifest(
        knowtrace_log_format=FORMAT,
        arrays=arrays.name,
        crc32=checksums,
        clock_has_seconds=log.clock_has_seconds,
        reading=dict(log.reading),
        columns=dict(log.columns),
        notes=log.notes,
        tree=None if log.bank is None or log.bank.given_tree is None else dict(log.bank.given_tree),
    )
    try:
        with replacing(folder / MANIFEST) as text:
            text.write(manifest.model_dump_json(indent=1).encode())
    except InputError:
        shutil.rmtree(arrays, ignore_errors=True)
        raise
    for earlier in folder.iterdir():
        if earlier != arrays and OWN_NAME.fullmatch(earlier.name) and earlier.is_dir():
            shutil.rmtree(earlier, ignore_errors=True)


def contents_of(log: Log) -> dict[str, Any]:
    """Arrays and tables, by the names of their files."""
    contents = {name: array for name in TYPES if (array := getattr(log, name)) is not None}
    contents |= {name: getattr(log, name).to_frame("name") for name in NAMES}
    contents |= {name: pl.DataFrame(dict(of)) for name in ("before", "after") if (of := getattr(log, name))}
    if log.bank is not None:
        contents["bank"] = log.bank.questions
        for source in EMBEDDED:
            if vectors := log.bank.vectors(source):
                contents[f"{source}_vectors"] = matrix_of(vectors)
                contents[f"{source}_vector_names"] = pl.DataFrame({"name": list(vectors)})
    return contents


def checksum(path: Path) -> int:
    total, block = 0, memoryview(bytearray(2**20))
    with path.open("rb", buffering=0) as file:
        while size := file.readinto(block):
            total = zlib.crc32(block[:size], total)
    return total


def read_mapped(folder: Path) -> Log:
    try:
        fields = json.loads((folder / MANIFEST).read_bytes())
        if (version := fields["knowtrace_log_format"]) > FORMAT:
            raise InputError(
                f"The converted log in {folder} has format {version}, and this release reads up to {FORMAT}. "
                "Upgrade knowtrace."
            )
        manifest = Manifest.model_validate(fields)
        files = [folder / manifest.arrays / name for name in manifest.crc32]
        for file, found in zip(files, on_all_cores(checksum, files), strict=True):
            if found != manifest.crc32[file.name]:
                raise ValueError(f"{file.name} does not match its checksum")
        check(unpack(manifest, files))
        return unpack(manifest, files)  # fresh maps, without the pages that the check has touched
    except InputError:
        raise
    except (
        OSError,
        ValueError,
        LookupError,
        TypeError,
        EOFError,
        RuntimeError,
        pl.exceptions.PolarsError,
    ) as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(
            f"The converted log in {folder} is damaged ({cause}). Restore it or convert the original again."
        ) from None


def unpack(manifest: Manifest, files: list[Path]) -> Log:
    found: dict[str, Any] = dict.fromkeys(OPTIONAL) | {
        file.stem: np.load(file, "r", allow_pickle=False) if file.suffix == ".npy" else mapped_table(file)
        for file in files
    }
    vectors = {
        source: dict(zip(found[f"{source}_vector_names"]["name"], np.asarray(rows), strict=True))
        for source in EMBEDDED
        if (rows := found.get(f"{source}_vectors")) is not None
    }
    found |= {name: np.array(found[name]) for name in TYPES.keys() - PER_EVENT if found[name] is not None}
    return Log(
        **{name: found[name] for name in TYPES},
        **{name: found[name]["name"].alias("") for name in NAMES},
        **{name: found[name].to_dict() for name in ("before", "after") if name in found},
        clock_has_seconds=manifest.clock_has_seconds,
        reading=manifest.reading,
        columns=manifest.columns,
        notes=manifest.notes,
        bank=QuestionBank(found["bank"], vectors, manifest.tree) if "bank" in found else None,
    )


def mapped_table(path: Path) -> pl.DataFrame:
    import pyarrow as pa

    table = pa.ipc.open_file(pa.memory_map(str(path))).read_all()
    table.validate(full=True)  # Polars trusts what it is handed
    return pl.DataFrame(table)


def check(log: Log) -> None:
    """A checksum shows only that the files are as they were written, and kernels do not check an index."""

    def require(sound: object, name: str) -> None:
        if not sound:
            raise ValueError(f"its {name} does not fit the rest")

    shapes = dict.fromkeys(PER_EVENT, (len(log),)) | {
        "offsets": (len(log.learner_names) + 1,),
        "fold": (len(log.learner_names),),
        "concept_sets": (len(log.concept_sets), max(1, log.concept_sets.shape[-1])),
    }
    bounds = {
        "question": (NONE, len(log.question_names) - 1),
        "concept_set": (0, len(log.concept_sets) - 1),
        "concept_sets": (NONE, len(log.concept_names) - 1),
        "correct": (NONE, 1),
        "time": (-1e12, 1e12),
        "bundle": (NONE, np.inf),
    }
    for name, kind in TYPES.items():
        if (array := getattr(log, name)) is not None:
            low, high = bounds.get(name, (-np.inf, np.inf))
            require(array.dtype == kind and array.shape == shapes[name], name)
            require(low <= array.min() and array.max() <= high, name)
    require(log.offsets[0] == 0 and log.offsets[-1] == len(log) and (log.lengths > 0).all(), "offsets")
    for name in NAMES:
        require(getattr(log, name).dtype == pl.String and not getattr(log, name).has_nulls(), name)
    for name, values in (*log.before.items(), *log.after.items()):
        require(len(values) == len(log), f"extra {name!r}")
