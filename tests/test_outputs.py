"""Every command refuses a bad output by the same rules, before any work."""

from pathlib import Path

import pytest

from knowtrace.data.reading.sources import find_files, would_find

COMMANDS = {
    "predict absent log.csv --out": ".csv",
    "mastery absent log.csv --out": ".parquet",
    "parameters absent --out": ".tsv",
    "report absent log.csv --out": ".html",
    "report absent log.csv --out r.html --anonymise --key": ".csv",
    "tune log.csv --model elo --out": ".json",
    "compare log.csv --models elo --plot": ".svg",
}


@pytest.mark.parametrize(("words", "suffix"), COMMANDS.items())
def test_a_file_that_cannot_be_written_is_refused_first(command, words, suffix):
    """Neither the model nor the log exists, so any work would end in another message."""
    Path(f"folder{suffix}").mkdir()
    Path("file").touch()
    for out, message in (
        ("out.gif", "must end in"),
        (f"folder{suffix}", "is a folder"),
        (f"file/out{suffix}", "not a writable folder"),
        ("x" * 300 + suffix, "too long"),
    ):
        assert message in command(*words.split(), out, status=2).err


@pytest.mark.parametrize(
    "source",
    [
        "logs",
        "link",
        "logs/*.csv",
        "link/*",
        "logs/**",
        "logs/**/*.csv",
        "**/a.*",
        "l*/[ab].csv",
        "logs/a.csv",
    ],
)
def test_an_output_is_foreseen_among_the_inputs_exactly_if_it_would_be_read(tmp_path, monkeypatch, source):
    (tmp_path / "[1]" / "logs" / "deep" / "er").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "[1]")
    Path("link").symlink_to("logs")
    Path("logs/a.csv").touch()
    for name in ("b.csv", "a.html", "logs/b.csv", "link/b.csv", "logs/r.html", "logs/deep/er/a.csv"):
        foreseen = would_find(source, out := Path(name))
        out.touch()
        assert foreseen == any(map(out.samefile, find_files(source))), name
        out.unlink()
