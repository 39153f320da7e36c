"""Limits on what is read, and output that survives a failure."""

import csv
import gzip
import subprocess
import sys
import tracemalloc
import zipfile

import polars as pl
import pytest

from knowtrace.data.reading import read_log
from knowtrace.data.writing import write_table
from knowtrace.errors import InputError

HEAD = "learner,question,concept,correct\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{HEAD}{'a' * 10_001},q,c,1\n", "row 2.*limit of 10,000 characters"),
        (f"{HEAD}{'a' * 2_000_000},q,c,1\n", "limit"),
        (f"{HEAD}a,q,{'~~'.join(map(str, range(101)))},1\n", "101 concepts.*limit is 100"),
        (HEAD + "".join(f"a,q,{concept},1\n" for concept in range(101)), "101 concepts.*limit is 100"),
        ('{"a":' * 40 + "1" + "}" * 40, "deeper than the limit of 32"),
        ("[" * 1_000_000, "deeper than the limit of 32"),
        ("a," * 30_000 + "\n", "limit of 20,000 columns"),
    ],
    ids=["field", "huge field", "cell of concepts", "rows of concepts", "objects", "arrays", "columns"],
)
def test_limits(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_file_that_unpacks_to_gigabytes_is_refused_in_little_memory(save):
    path = save(gzip.compress(b"0" * 2**24) * 250, "log.csv.gz")
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="unpacks to more than"):
            read_log(path)
        assert tracemalloc.get_traced_memory()[1] < 2**28
    finally:
        tracemalloc.stop()


def test_a_workbook_that_unpacks_too_far_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "log.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=3) as book:
        book.writestr("[Content_Types].xml", bytes(130 * 2**20))
    with pytest.raises(InputError, match="unpacks to more than"):
        read_log(tmp_path / "log.xlsx")


def test_no_written_cell_starts_a_formula(tmp_path):
    ids = ["=1+1", "+1", "-1", "@SUM(A1)", "'=x", "'plain"]
    frame = pl.DataFrame({"learner": ids, "concepts": [[name] for name in ids], "correct": 1, "=p": -0.5})
    write_table(frame, tmp_path / "out.csv")
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert not any(cell[0] in "=+-@" for cell in header + [cell for row in rows for cell in row[:2]])
    assert rows[0][3] == "-0.5"
    assert read_log(tmp_path / "out.csv").learner_names.to_list() == sorted(ids)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
@pytest.mark.parametrize(
    ("name", "on_limit"),
    [("out.csv", "IGN"), ("out.csv.gz", "IGN"), ("out.parquet", "IGN"), ("out.csv", "DFL")],
)
def test_a_full_disk_or_a_kill_leaves_the_earlier_file(save, name, on_limit):
    path = save("earlier", name)
    code = f"""
import resource, signal, sys, numpy as np, polars as pl
from knowtrace.data.writing import write_table
from knowtrace.errors import InputError
signal.signal(signal.SIGXFSZ, signal.SIG_{on_limit})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
try:
    write_table(pl.DataFrame({{"p": np.random.default_rng(0).random(50_000)}}), sys.argv[1])
except InputError as error:
    print(error)
"""
    result = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True, check=False)
    assert path.read_text() == "earlier"
    if on_limit == "DFL":
        assert result.returncode < 0
    else:
        assert f"Cannot write {path}" in result.stdout
        assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("name", ["out.docx", "file/out.csv", "folder.csv"])
def test_paths_that_cannot_be_written(tmp_path, name):
    (tmp_path / "file").touch()
    (tmp_path / "folder.csv").mkdir()
    with pytest.raises(InputError, match="Cannot write"):
        write_table(pl.DataFrame({"p": [0.5]}), tmp_path / name)
