import json
import os

import numpy as np
import polars as pl
import pytest

import knowtrace as kt
from knowtrace.data import mapped
from knowtrace.data.digests import log_digest


def table(rows=600, seed=0):
    rng = np.random.default_rng(seed)
    learner, question = rng.integers(30, size=rows), rng.integers(12, size=rows)
    return pl.DataFrame(
        {
            "who": [f"=u{n}" for n in learner],
            "question": [f"q{n}" for n in question],
            "concepts": [f"c{n % 3}~~d{n % 2}" for n in question],
            "score": rng.integers(3, size=rows) / 2,
            "time": 1_700_000_000 + rng.permutation(rows) * 7,
            "bundle": rng.integers(200, size=rows),
            "fold": learner % 3,
            "Class": [f"room {n % 2}" for n in learner],
            "seconds": rng.random(rows),
        }
    )


OPTIONS = {"learner": "who", "pass_mark": 0.5, "before": ["Class"], "after": ["seconds"]}
FLAGS = ["--learner-column", "who", "--pass-mark", 0.5, "--before", "Class", "--after", "seconds"]


@pytest.fixture
def source(tmp_path):
    table().write_csv(tmp_path / "log.csv")
    return tmp_path / "log.csv"


@pytest.fixture
def folder(source, tmp_path):
    kt.convert(source, tmp_path / "mapped", **OPTIONS)
    return tmp_path / "mapped"


def test_a_converted_log_is_the_same_log_and_is_mapped(source, tmp_path):
    names = [f"q{n}" for n in range(12)]
    bank = pl.DataFrame({"question": names, "text": names, "text_vector": np.eye(12).tolist()})
    (tmp_path / "tree.json").write_text('{"c0": "root", "c1": "root"}')
    options = OPTIONS | {"questions": bank, "concept_tree": tmp_path / "tree.json"}
    original = kt.read_log(source, **options)
    kt.convert(source, tmp_path / "mapped", **options)
    log = kt.read_log(tmp_path / "mapped")
    assert log_digest(log) == log_digest(original)
    assert (log.notes, log.reading, log.columns) == (original.notes, original.reading, original.columns)
    assert log.notes
    assert len(log.bank.vectors("text")) == 12
    assert log.bank.tree["c0"] == "root"
    for array in (log.question, log.concept_set, log.correct, log.time, log.bundle):
        assert isinstance(array, np.memmap)
        assert not array.flags.writeable


def test_a_log_in_memory_converts_too(tmp_path):
    log = kt.read_log(table().select("concepts", learner="who", correct=pl.col("score") > 0))
    assert log_digest(kt.convert(log, tmp_path / "mapped")) == log_digest(log)


def test_commands_take_the_folder(command, source):
    assert command("convert", source, "--out", "mapped", *FLAGS, "--json").json["events"] == 600
    assert command("inspect", "mapped", "--json").json == command("inspect", source, *FLAGS, "--json").json
    command("train", source, *FLAGS, "--model", "dkt", "--epochs", 1, "--out", "model")
    for log, out in ((source, "a.csv"), ("mapped", "b.csv")):
        assert "earlier log" not in command("predict", "model", log, "--out", out).err
    assert pl.read_csv("a.csv").equals(pl.read_csv("b.csv"))
    assert "read as part of" in command("predict", "model", "mapped", "--out", "mapped/c.csv", status=2).err


def test_options_that_were_used_may_be_repeated_and_others_are_refused(folder):
    assert len(kt.read_log(folder, correct="SCORE", order="none", **OPTIONS)) == 600
    for options, message in (
        ({"pass_mark": 1}, "--pass-mark can no longer apply"),
        ({"time": "none"}, "--time-column can no longer apply"),
        ({"questions": "bank.csv"}, "--questions can no longer apply"),
        ({"after": ["hints"]}, "'hints', which it did not keep"),
        ({"before": ["seconds"]}, "did not keep as known before the answer"),
    ):
        with pytest.raises(kt.InputError, match=message):
            kt.read_log(folder, **options)
    moved = kt.read_log(folder, after=["class"])
    assert (list(moved.before), list(moved.after), moved.reading["after"]) == ([], ["class"], ["class"])


def test_remembered_options_are_followed_or_noted(folder):
    earlier = {"pass_mark": 1, "before": ["class", "school"], "time": "none", "learner": "who"}
    log = kt.read_log(folder, remembered=earlier)
    assert list(log.before) == ["class"]
    assert [note for note in log.notes if "earlier log" in note] == [
        "The earlier log had the extras 'school', and this one lacks them.",
        "The earlier log was read with --time-column none, and this one was not.",
        "The earlier log was read with --pass-mark 1.0, and this one was not.",
    ]


def test_only_a_converted_log_is_replaced(folder, source, tmp_path):
    earlier = kt.read_log(folder)
    assert len(kt.convert(table(50), folder, **OPTIONS)) == 50
    assert len(list(folder.iterdir())) == 2
    assert earlier.to_frame().height == 600
    for start, out, message in ((folder, folder, "also the input"), (source, source, "also the input")):
        with pytest.raises(kt.InputError, match=message):
            kt.convert(start, out)
    for out, message in ((tmp_path, "it holds 'log.csv'"), (source / "below", "is a file")):
        with pytest.raises(kt.InputError, match=message):
            kt.convert(table(), out, **OPTIONS)


def test_a_full_disk_leaves_the_earlier_log_whole(folder, monkeypatch):
    before, sync = sorted(folder.rglob("*")), os.fsync
    for allowed in (3, len(before) - 2):  # among the arrays, and at the manifest
        calls = iter(range(allowed, -1, -1))

        def filling(descriptor, calls=calls):
            if not next(calls):
                raise OSError(28, "No space left on device")
            sync(descriptor)

        monkeypatch.setattr(os, "fsync", filling)
        with pytest.raises(kt.InputError, match="No space left"):
            kt.convert(table(50), folder, **OPTIONS)
        assert len(kt.read_log(folder)) == 600
        assert sorted(folder.rglob("*")) == before


def edit_manifest(folder, change):
    fields = json.loads((folder / mapped.MANIFEST).read_text())
    change(fields)
    (folder / mapped.MANIFEST).write_text(json.dumps(fields))


def test_damage_to_any_file_is_refused_by_name(folder):
    for file in [*folder.glob("*/*"), folder / mapped.MANIFEST]:
        whole = file.read_bytes()
        for damaged in (whole[: len(whole) // 2], whole[:-1] + bytes([whole[-1] ^ 1]), b""):
            file.write_bytes(damaged)
            with pytest.raises(kt.InputError, match=f"{folder} is damaged"):
                kt.read_log(folder)
        file.write_bytes(whole)
    next(folder.glob("*/time.npy")).unlink()
    with pytest.raises(kt.InputError, match=r"is damaged.*time\.npy"):
        kt.read_log(folder)
    edit_manifest(folder, lambda fields: fields.update(knowtrace_log_format=mapped.FORMAT + 1))
    with pytest.raises(kt.InputError, match="has format 2"):
        kt.read_log(folder)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("question", lambda array: array + 1),
        ("question", lambda array: array.astype(np.int16)),
        ("question", lambda array: array[1:]),
        ("question", lambda array: array.astype(object)),
        ("concept_set", lambda array: array - 1),
        ("concept_sets", lambda array: array + 1),
        ("concept_sets", lambda array: array[:, 0]),
        ("correct", lambda array: array * 2),
        ("time", lambda array: array * np.nan),
        ("offsets", lambda array: array + 1),
        ("offsets", lambda array: np.append(0, np.append(array[-2:0:-1], array[-1]))),
        ("fold", lambda array: array[1:]),
    ],
)
def test_arrays_that_do_not_fit_are_refused_despite_their_checksum(folder, name, change):
    file = next(folder.glob(f"*/{name}.npy"))
    np.save(file, change(np.load(file)))
    edit_manifest(folder, lambda fields: fields["crc32"].update({file.name: mapped.checksum(file)}))
    with pytest.raises(kt.InputError, match="is damaged"):
        kt.read_log(folder)
