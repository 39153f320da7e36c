"""Writes tables so that a failure loses nothing and a spreadsheet runs nothing."""

import gzip
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import chain
from pathlib import Path
from typing import IO, cast
from uuid import uuid4

import polars as pl
import polars.selectors as cs

from knowtrace.errors import InputError

CONCEPT_SEPARATOR = "~~"  # DataShop's. Real concept names contain commas, semicolons and bars.
# Text that a spreadsheet would run gets an apostrophe. So does text that already looks guarded,
# which lets reading take exactly one off.
FORMULA = r"('*[=+\-@\t\r])"
TABLE_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet")
SEPARATORS = {".csv": ",", ".tsv": "\t"}


def write_table(frame: pl.DataFrame, path: str | os.PathLike[str]) -> None:
    """Writes CSV or TSV (also gzipped) or Parquet, as the name ends."""
    write_parts([frame], path)


def write_parts(frames: Iterable[pl.DataFrame], path: str | os.PathLike[str]) -> int:
    """Writes one or more frames as one table, holding one at a time, and gives the number of rows."""
    path = Path(path)
    suffix = checked_suffix(path, TABLE_SUFFIXES).removesuffix(".gz")
    rest = iter(frames)
    first = next(rest)  # before any folder is made, since making it may show the user's mistake
    with replacing(path) as file:
        if suffix == ".parquet":
            return write_row_groups(first, rest, file)
        rows = 0
        packed = path.suffix.lower() == ".gz"
        with gzip.GzipFile("", "wb", 6, file, mtime=0) if packed else nullcontext(file) as stream:
            for place, frame in enumerate(chain([first], rest)):
                as_text(frame).write_csv(
                    cast(IO[bytes], stream), separator=SEPARATORS[suffix], include_header=not place
                )
                rows += len(frame)
        return rows


def write_row_groups(first: pl.DataFrame, rest: Iterator[pl.DataFrame], file: IO[bytes]) -> int:
    from pyarrow.parquet import ParquetWriter

    rows = 0
    with ParquetWriter(file, first.head(0).to_arrow().schema, compression="zstd") as writer:
        for frame in chain([first], rest):
            writer.write_table(frame.to_arrow())
            rows += len(frame)
    return rows


def checked_suffix(path: Path, suffixes: Sequence[str]) -> str:
    """How the name of a file ends. Call it before long work, to refuse early one that cannot be written."""
    suffix = next(filter(path.name.lower().endswith, suffixes), None)
    if suffix is None:
        choices = " or ".join(filter(None, (", ".join(suffixes[:-1]), suffixes[-1])))
        raise InputError(f"Cannot write {path}: the name must end in {choices}.")
    try:
        if path.is_dir():
            raise InputError(f"Cannot write {path}: it is a folder. Give the name of a file.")
        folder = next(filter(Path.exists, Path(os.path.realpath(path)).parents))
    except OSError as error:
        raise unwritable(path, error) from error
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"Cannot write {path}: {folder} is not a writable folder.")
    return suffix


def check_folder(folder: Path, action: str, content: str, access: int = os.W_OK) -> None:
    """Refuses a folder that can be neither made nor written in."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"Cannot {action} {folder}: {existing} is a file, and {content} is a folder.")
    if not os.access(existing, access):
        raise InputError(f"Cannot {action} {folder}: {existing} is not writable.")


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is complete and on disk."""
    target = path.resolve()
    draft = target.with_name(f".{uuid4().hex}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.is_file():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    # Polars reports a failed write to Parquet as a ComputeError.
    except (OSError, pl.exceptions.ComputeError) as error:
        raise unwritable(path, error) from error


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A folder that appears at `path` only once it is complete. It never replaces anything."""
    target = path.resolve()
    draft = target.with_name(f".{uuid4().hex}.partial")
    try:
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise InputError(f"Cannot write {path}: it exists already. Choose a new folder.")
        draft.mkdir(parents=True)
        try:
            yield draft
            if target.exists():
                target.rmdir()
            draft.rename(target)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    except (OSError, pl.exceptions.ComputeError) as error:
        raise unwritable(path, error) from error


def unwritable(path: Path, error: Exception) -> InputError:
    return InputError(f"Cannot write {path}: {getattr(error, 'strerror', None) or error}.")


def as_text(frame: pl.DataFrame) -> pl.DataFrame:
    frame = frame.with_columns(
        cs.list().cast(pl.List(pl.String)).list.join(CONCEPT_SEPARATOR).replace("", None),
        (cs.categorical() | cs.enum()).cast(pl.String),
    )
    frame = frame.with_columns(guard_formulas(frame[name]) for name in frame.select(cs.string()).columns)
    frame.columns = guard_formulas(pl.Series(frame.columns, dtype=pl.String)).to_list()
    return frame


def guard_formulas(text: pl.Series) -> pl.Series:
    return text.str.replace(f"^{FORMULA}", "'${1}")


def unguard_formulas(text: pl.Series) -> pl.Series:
    return text.str.replace(f"^'{FORMULA}", "${1}")
