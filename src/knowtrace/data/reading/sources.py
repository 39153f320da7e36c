"""From files and data frames to tables."""

import bz2
import codecs
import glob
import gzip
import io
import lzma
import math
import operator
import os
import re
import zipfile
import zlib
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import reduce
from pathlib import Path
from typing import Any

import polars as pl
import polars.selectors as cs

from knowtrace.data.reading.blocks import BLOCKS_START, read_blocks
from knowtrace.data.reading.cells import categorical, cell_text, encode, equal_to
from knowtrace.data.reading.columnar import read_arrow, read_parquet
from knowtrace.data.reading.delimited import HEAD_BYTES, read_delimited
from knowtrace.data.reading.jsons import JSON_START, read_json
from knowtrace.data.reading.large_csv import read_large_csv
from knowtrace.data.reading.limits import Allowance
from knowtrace.data.reading.options import Settings
from knowtrace.data.reading.table import ROW, Table, listed
from knowtrace.data.reading.workbooks import read_workbook
from knowtrace.errors import InputError

SUFFIXES = {".csv", ".tsv", ".tab", ".txt", ".parquet", ".json", ".jsonl", ".ndjson", ".xlsx", ".xls", ".ods"}
UNITS = r"^\s*(-|\(.*\)|\[.*\])?\s*$"
TEXT_TYPES = {pl.String, pl.Categorical}
UTF_16 = ["utf_16", "utf_16_le", "utf_16_be"]
DAMAGE = (
    OSError,
    EOFError,
    ValueError,
    RuntimeError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
)


def expanded(source: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(source))  # noqa: PTH111  (leaves an unknown ~name as it is)


def find_files(source: str | os.PathLike[str], but: object = None) -> list[Path]:
    """A file, the tables in a folder, or the files that match a pattern; by name, with 2 before 10."""
    if not os.fspath(source):
        raise InputError("The file name is empty.")
    path = expanded(source)
    if path.is_dir():
        found = list(filter(is_table_name, path.iterdir()))
    elif path.exists():
        return [path]
    else:
        found = list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207  (absolute patterns)
    left_out = Path(but).resolve() if isinstance(but, str | os.PathLike) else None
    found = [file for file in found if file.is_file() and file.resolve() != left_out]
    if not found:
        problem = "the folder holds no CSV, Parquet, JSON or Excel file" if path.is_dir() else "no such file"
        raise InputError(f"{source}: {problem}.")
    return sorted(found, key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(20), str(file)))


def is_table_name(file: Path) -> bool:
    return not (SUFFIXES.isdisjoint(map(str.lower, file.suffixes)) or file.name.startswith((".", "~$")))


def would_find(source: str, file: Path) -> bool:
    """Whether `find_files` would give a file once it is written, by its own name or the one it links to."""
    path = Path(os.path.realpath(expanded(source)))
    names = Path(os.path.realpath(file)), Path(os.path.realpath(file.parent), file.name)
    if os.path.isdir(path):  # noqa: PTH112  (never raises)
        return any(name.parent == path and is_table_name(name) for name in names)
    return path in names or (
        not os.path.lexists(path) and any(fits(name.parts, path.parts) for name in names)
    )


def fits(parts: tuple[str, ...], pattern: tuple[str, ...]) -> bool:
    """As `glob` matches, where `**` stands for any number of folders."""
    if not parts or not pattern:
        return parts == pattern
    if pattern[0] == "**":
        return any(fits(parts[skipped:], pattern[1:]) for skipped in range(len(parts) + 1))
    return (parts[0] == pattern[0] or fnmatchcase(parts[0], pattern[0])) and fits(parts[1:], pattern[1:])


def read_source(source: Any, options: Settings) -> Table:
    """One file or data frame, without the rows that are plainly not data."""
    table = read_file(Path(source), options) if isinstance(source, str | os.PathLike) else read_frame(source)
    if missing := options.missing or options.remembered.missing:
        table.settled["missing"] = missing
        text = cs.string()
        table.frame = table.frame.with_columns(pl.when(~text.str.strip_chars().is_in(missing)).then(text))
        for name in cs.expand_selector(table.frame, cs.categorical()):
            table.add(name, without(table.frame[name], missing))
    table.skip(empty_rows(table.frame.drop(ROW)), "with no cells filled")
    if [cell for row in table.frame.tail(1).drop(ROW).rows() for cell in row if cell] == ["```"]:
        table.skip(table.frame[ROW] == table.frame[ROW][-1], "closing a Markdown block")
    kinds = table.frame.drop(ROW).schema
    # Beside a column of numbers, a large file's numbered ids cannot hold a header.
    textual = TEXT_TYPES if set(map(type, kinds.values())) <= TEXT_TYPES else {pl.String}
    texts = [name for name, kind in kinds.items() if type(kind) in textual and table.headers[name]]
    if len(texts) > 2:
        repeats = equal_to(table[texts[1]], texts[1]) & equal_to(table[texts[2]], texts[2])
        table.skip(repeats, "repeating the header")
    first = table.frame.head(1).drop(ROW).rows()
    if len(texts) == len(kinds) > 2 and first and all(re.search(UNITS, cell or "") for cell in first[0]):
        table.skip(table.frame[ROW] == table.frame[ROW][0], "of units")
    return table


def without(cells: pl.Series, missing: list[str]) -> pl.Series:
    """Categories, with the empty text in place of those that stand for an empty cell."""
    column = encode(cells)
    absent = column.values.str.strip_chars().is_in(missing).fill_null(False)
    if not absent.any():
        return cells
    names = categorical(column.values.set(absent, "").fill_null("").append(pl.Series([""])))
    numbers = names.to_physical().to_numpy()
    return pl.Series(column.spread(numbers[:-1], numbers[-1])).cat.to(names.dtype)


def empty_rows(cells: pl.DataFrame) -> pl.Series:
    numbered = cells.select(cs.categorical())
    others = cells.drop(numbered.columns)
    if not cells.width or not all(column.has_nulls() for column in others):
        return pl.Series(dtype=pl.Boolean)
    blanks = (equal_to(column, "").fill_null(True) for column in numbered)
    return reduce(operator.and_, [*(column.is_null() for column in others), *blanks])


def read_file(path: Path, options: Settings) -> Table:
    name = str(path)
    try:
        table = read_large_csv(path, options) or read_bytes(path.read_bytes(), name, options)
    except InputError:
        raise
    except DAMAGE as error:
        raise unreadable(path, error) from error
    table.stem = re.sub(r"(\.[A-Za-z][A-Za-z0-9]{1,6}){1,2}$", "", path.name)
    return table


def unreadable(path: object, error: BaseException) -> InputError:
    cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
    return InputError(f"{path}: cannot read it: {cause}.")


def read_bytes(data: bytes, name: str, options: Settings) -> Table:
    allowance = Allowance(name, len(data))
    data = unpacked(data, name)
    if data.startswith(b"PAR1"):
        return read_parquet(data, allowance, options)
    if data.startswith(b"ARROW1"):
        return read_arrow(data, allowance, options)
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return read_workbook(data, allowance, options)
    text, encoding = as_utf8(data, name, options)
    if not text or text.isspace():
        raise InputError(f"{name}: the file is empty.")
    if has_many_nuls(text):
        raise InputError(
            f"{name}: it is not CSV, Parquet, JSON or a workbook. If it is text, give --encoding."
        )
    if (
        b"\r" in (head := text[:HEAD_BYTES])
        and b"\r\n" not in head
        and b"\n" not in b"".join(head.split(b'"')[::2])
    ):
        text = text.replace(b"\r", b"\n")  # Excel for Mac, which has a line feed only within a cell
    if BLOCKS_START.match(text):
        return read_blocks(text.decode(), name)
    is_json = JSON_START.match(text) or re.search(r"(?i)\.(nd)?jsonl?$", name)
    table = read_json(text.decode(), allowance) if is_json else read_delimited(text, allowance, options)
    if not options.encoding and not encoding.startswith("utf"):
        table.notes.append(f"Read the text as {encoding}. If names look wrong, give --encoding.")
    return table


def unpacked(data: bytes, name: str) -> bytes:
    def check(size: int, packed: int) -> None:
        Allowance(name, packed).check(size, "If you trust it, unpack it first.")

    file = io.BytesIO(data)
    stream: Any
    if data.startswith(b"\x1f\x8b"):
        stream = gzip.GzipFile(fileobj=file)
    elif data.startswith(b"BZh") and data[4:10] == b"1AY&SY":
        stream = bz2.BZ2File(file)
    elif data.startswith(b"\xfd7zXZ"):
        stream = lzma.LZMAFile(file)  # noqa: SIM115
    elif data.startswith(b"\x28\xb5\x2f\xfd"):
        import pyarrow as pa

        stream = pa.CompressedInputStream(file, "zstd")
    elif data.startswith(b"PK\x03\x04"):
        archive = zipfile.ZipFile(file)
        check(sum(member.file_size for member in archive.infolist()), len(data))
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
        contents.write(block)
        check(contents.tell(), file.tell())
    return contents.getvalue()


def has_many_nuls(data: bytes) -> bool:
    return data[:400].count(b"\0") > 8


def as_utf8(data: bytes, name: str, options: Settings) -> tuple[bytes, str]:
    """The text in UTF-8, and the encoding that it had."""
    # A log has too few words to tell encodings apart by its language, so its bytes decide.
    wide = has_many_nuls(data) or data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if not wide and not options.encoding:
        with suppress(UnicodeDecodeError):
            if data.isascii() or data.decode():
                return data.removeprefix(codecs.BOM_UTF8), "utf_8"
    from charset_normalizer import from_bytes

    guesses = UTF_16 if wide else [options.remembered.encoding or "cp1252"]
    tried = [options.encoding] if options.encoding else guesses
    match = from_bytes(data, cp_isolation=tried, threshold=math.inf, preemptive_behaviour=False).best()
    if match is None:
        raise InputError(
            f"{name}: it is not text in {' or '.join(['utf_8'] * (not options.encoding) + tried)}. "
            "Name its encoding with --encoding."
        )
    return str(match).removeprefix("\ufeff").encode(), match.encoding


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
            columns[str(place)] = pl.from_pandas(values.map(cell_text, na_action="ignore").astype("string"))
    return Table.of(pl.DataFrame(columns), "The table", [str(name) for name in source.columns])
