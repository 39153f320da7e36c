"""From files and data frames to tables."""

import bz2
import glob
import gzip
import io
import lzma
import os
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

import polars as pl

from knowtrace.data.reading.delimited import read_delimited
from knowtrace.data.reading.limits import UNPACKED_RATIO, unpacked_limit
from knowtrace.data.reading.options import ReadOptions
from knowtrace.data.reading.table import Table, listed
from knowtrace.errors import InputError

SUFFIXES = {".csv", ".tsv", ".tab", ".txt", ".parquet", ".json", ".jsonl", ".ndjson", ".xlsx", ".xls", ".ods"}


def find_files(source: str | os.PathLike[str]) -> list[Path]:
    """A file, the tables in a folder, or the files that match a pattern; by name, with 2 before 10."""
    if not os.fspath(source):
        raise InputError("The file name is empty.")
    path = Path(source).expanduser()
    if path.is_dir():
        found = [file for file in path.iterdir() if SUFFIXES & {suffix.lower() for suffix in file.suffixes}]
        found = [file for file in found if not file.name.startswith((".", "~$"))]
    elif path.exists():
        return [path]
    else:
        found = list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207  (absolute patterns)
    found = [file for file in found if file.is_file()]
    if not found:
        problem = "the folder holds no CSV, Parquet, JSON or Excel file" if path.is_dir() else "no such file"
        raise InputError(f"{source}: {problem}.")
    return sorted(found, key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(20), str(file)))


def read_file(path: Path, options: ReadOptions) -> Table:
    name = str(path)
    try:
        data = unpacked(path.read_bytes(), name)
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise InputError(f"{name}: cannot read it: {getattr(error, 'strerror', None) or error}.") from error
    if data.startswith(b"PAR1"):
        return Table.of(pl.read_parquet(data), name)
    text, encoding = as_utf8(data, name, options.encoding)
    if not text or text.isspace():
        raise InputError(f"{name}: the file is empty.")
    table = read_delimited(text, name, options)
    if not options.encoding and not encoding.startswith(("utf", "ascii")):
        table.notes.append(f"Read the text as {encoding}. If names look wrong, give --encoding.")
    return table


def unpacked(data: bytes, name: str) -> bytes:
    limit = unpacked_limit(len(data))
    too_large = InputError(
        f"{name}: it unpacks to more than the limit of {limit // 2**20:,} MB "
        f"({UNPACKED_RATIO} times its size, or 128 MB). If you trust it, unpack it first."
    )
    stream: Any = io.BytesIO(data)
    if data.startswith(b"\x1f\x8b"):
        stream = gzip.GzipFile(fileobj=stream)
    elif data.startswith(b"BZh") and data[4:10] == b"1AY&SY":
        stream = bz2.BZ2File(stream)
    elif data.startswith(b"\xfd7zXZ"):
        stream = lzma.LZMAFile(stream)  # noqa: SIM115
    elif data.startswith(b"\x28\xb5\x2f\xfd"):
        import pyarrow as pa

        stream = pa.CompressedInputStream(stream, "zstd")
    elif data.startswith(b"PK\x03\x04"):
        archive = zipfile.ZipFile(stream)
        if sum(member.file_size for member in archive.infolist()) > limit:
            raise too_large
        members = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
        if {"[Content_Types].xml", "mimetype"} & set(members):
            return data  # a workbook
        if len(members) != 1:
            raise InputError(f"{name}: the archive holds {listed(members) or 'nothing'}. Unpack it first.")
        stream = archive.open(members[0])
    else:
        return data
    contents = io.BytesIO()
    while block := stream.read(2**22):
        if contents.write(block) and contents.tell() > limit:
            raise too_large
    return contents.getvalue()


def as_utf8(data: bytes, name: str, encoding: str | None) -> tuple[bytes, str]:
    from charset_normalizer import from_bytes

    match = from_bytes(data, cp_isolation=[encoding] if encoding else None).best()
    if match is None:
        raise InputError(f"{name}: it is not a table in a known format and encoding. Try --encoding.")
    return match.output().removeprefix(b"\xef\xbb\xbf"), match.encoding


def read_frame(source: Any) -> Table:
    """A Polars, pandas or Arrow table."""
    if isinstance(source, pl.LazyFrame):
        source = source.collect()
    if hasattr(source, "reset_index") and hasattr(source, "columns"):
        return read_pandas(source)
    if not hasattr(source, "__arrow_c_stream__"):
        raise InputError(
            f"Cannot read a {type(source).__name__}. Give a file, or a pandas, Polars or Arrow table."
        )
    return Table.of(pl.DataFrame(source), "The table")


def read_pandas(source: Any) -> Table:
    if any(name is not None and name not in source.columns for name in source.index.names):
        source = source.reset_index()
    columns = {}
    for place, (_, values) in enumerate(source.items()):
        try:
            columns[str(place)] = pl.from_pandas(values)
        except (TypeError, ValueError, OverflowError):  # objects of mixed types
            columns[str(place)] = pl.from_pandas(values.astype("string"))
    return Table.of(pl.DataFrame(columns), "The table", [str(name) for name in source.columns])
