"""`read_log`: sources become tables, tables become one plain table, and that becomes a Log."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from knowtrace.data.content.bank import QuestionBank
from knowtrace.data.content.tree import read_tree
from knowtrace.data.datasets import folders
from knowtrace.data.datasets.catalogue import named_by
from knowtrace.data.datasets.published import Published
from knowtrace.data.log import Log
from knowtrace.data.mapped import check_destination, is_mapped, read_mapped, write_mapped
from knowtrace.data.reading.assembly import assemble, extra_column
from knowtrace.data.reading.bank import Bank
from knowtrace.data.reading.clock import check_not_a_duration, with_day
from knowtrace.data.reading.columns import assign_roles, is_off, named_column
from knowtrace.data.reading.concepts import unlisted
from knowtrace.data.reading.converted import LACKS_EXTRAS, read_converted
from knowtrace.data.reading.exports import unfold_export
from knowtrace.data.reading.joining import Plain, joined
from knowtrace.data.reading.options import ROLES, Settings, settings_of
from knowtrace.data.reading.sources import expanded, find_files, read_source, would_find
from knowtrace.data.reading.table import FILE, ROW, Table, listed, quoted
from knowtrace.errors import InputError


def read_log(
    source: Any,
    *,
    remembered: Mapping[str, Any] | None = None,
    require_answers: bool = True,
    extras_as_text: bool = False,
    **options: Any,
) -> Log:
    """Reads a file, a folder or glob, a public data set by name, or a pandas, Polars or Arrow table.

    `options` are the fields of `ReadOptions`; `questions` may also be a table. `remembered` is an earlier
    log's `reading`: its options apply where they fit this source and no option says otherwise. Without
    `require_answers`, the answer column may be absent. With `extras_as_text`, no extra is taken for numbers.
    A Log is returned as it is, and a folder that `convert` wrote is memory-mapped.
    """
    if isinstance(source, Log):
        return source
    questions, tree_file = options.pop("questions", None), options.pop("concept_tree", None)
    given = settings_of(options, remembered or {})
    try:
        if isinstance(source, str | os.PathLike) and os.fspath(source) and is_mapped(expanded(source)):
            files = ["questions"] * (questions is not None) + ["concept_tree"] * (tree_file is not None)
            return read_converted(expanded(source), given, files, extras_as_text)
        bank = None if questions is None else Bank.read(questions, given)
        tree = None if tree_file is None else read_tree(tree_file)
        content = bank.content(tree) if bank else None
        named = named_by(source)
        published = publication_of(named.download() if named else source)
        if published and published.questions and not bank and not given.concept:
            bank = Bank.of(published.questions(), Settings())
        if content is None and published and published.bank:
            content = published.bank(tree)
        elif content is None and tree:
            content = QuestionBank(tree=tree)
        tables = [published.answers(given)] if published else tables_of(source, given, questions)
        whole = joined((plain(table, given, bank, require_answers) for table in tables), str(source))
        log = assemble(whole.table, whole.options, bank, extras_as_text)
    except OSError as error:
        raise InputError(f"{error.filename or source}: cannot read it: {error.strerror or error}.") from error
    except (pl.exceptions.InvalidOperationError, pl.exceptions.SchemaError) as error:
        cause = str(error).partition("\n")[0]
        name = source if isinstance(source, str | os.PathLike) else "The table"
        raise InputError(f"{name}: a column must hold text or numbers, and does not ({cause}).") from error
    reading = whole.table.settled | given.given()
    if isinstance(questions, str | os.PathLike):
        reading["questions"] = Path(questions).name
    return replace(log, reading=reading, columns=whole.roles, notes=whole.table.all_notes(), bank=content)


def convert(source: Any, out: str | os.PathLike[str], **options: Any) -> Log:
    """Reads a log as `read_log` does, writes it to the folder `out`, and returns it mapped from there."""
    folder = expanded(out)
    if isinstance(source, str | os.PathLike) and expanded(source).resolve() == folder.resolve():
        raise InputError(f"--out {out} is also the input, and would be overwritten. Choose another name.")
    check_destination(folder)
    write_mapped(read_log(source, **options), folder)
    return read_mapped(folder)


def publication_of(source: Any) -> Published | None:
    if isinstance(source, str | os.PathLike) and os.fspath(source):
        return folders.recognise(expanded(source))
    return source if isinstance(source, Published) else None


def tables_of(source: Any, given: Settings, questions: Any) -> Iterator[Table]:
    sources = find_files(source, but=questions) if isinstance(source, str | os.PathLike) else [source]
    for each in sources:
        table = read_source(each, given)
        table.files = len(sources)
        yield table


def input_files(source: str) -> list[Path]:
    """The files that reading `source` would open. Nothing is downloaded."""
    if named := named_by(source):
        return list(named.folder.glob("*")) if named.checksums else []
    published = publication_of(source)
    return [file for file in published.files if file.exists()] if published else find_files(source)


def check_not_an_input(out: Path, *inputs: str | None) -> None:
    """Refuses an output that would replace an input, or be read as part of one next time."""
    target = Path(os.path.realpath(out))
    for name in filter(None, inputs):
        source = Path(os.path.realpath(expanded(name)))
        if source == target or would_find(name, out) or (source == target.parent and is_mapped(source)):
            raise InputError(f"{out} would be overwritten or read as part of {name}. Choose another name.")
        if out.exists() and any(out.samefile(file) for file in input_files(name)):
            raise InputError(f"{out} is also an input, and would be overwritten. Choose another name.")


def plain(table: Table, given: Settings, bank: Bank | None, require_answers: bool) -> Plain:
    fitting = fitting_columns(table, given)
    table.settled |= fitting
    options = unfold_export(table, given.over(fitting), bank)
    roles = assign_roles(table, options, require_answers)
    if "time" in roles:
        if not options.time:
            check_not_a_duration(table, roles["time"])
        roles["time"] = with_day(table, roles["time"])
    sources = dict(roles)
    for option in ("before", "after"):
        sources |= {
            extra_column(name): named_column(table, name, option) for name in getattr(options, option)
        }
    for name in options.before:
        if table.find(name) in (roles.get("correct"), *map(table.find, options.after)):
            raise table.error(f"--before names {quoted(name)}, which is known only after the answer.")
    columns = {use: table.frame[column] for use, column in sources.items()}
    if "concept" in columns:
        columns["concept"] = unlisted(columns["concept"])
    for values in columns.values():
        if values.dtype.is_nested() or values.dtype in (pl.Object, pl.Binary):
            raise table.error(
                f"the column {quoted(values.name)} must hold text or numbers, not {values.dtype}."
            )
    made = [name for name in sources.values() if name not in table.headers]  # such as 'date + time'
    used = {*sources.values(), *(part for name in made for part in re.split(" [+/] ", name))}
    unused = [name for name in table.columns if table.headers.get(name) and name not in used]
    if unused:
        table.notes.append(f"Columns not used: {listed(unused)}.")
    always = dict.fromkeys(("question", "concept", "correct"), table.nothing())
    places = {name: table.frame[name] for name in (ROW, FILE) if name in table.frame}
    table.frame = pl.DataFrame({**places, **always, **columns})
    table.names = {use: table.names[column] for use, column in sources.items() if column in table.names}
    return Plain(table, roles, options)


def fitting_columns(table: Table, given: Settings) -> dict[str, Any]:
    """The remembered choices of columns that this table can follow."""
    remembered = {
        name: value for name, value in given.remembered.given().items() if name not in given.given()
    }
    fitting = {
        role: name
        for role in ROLES
        if (name := remembered.get(role)) and (table.has(name) or is_off(table, name))
    }
    for option in remembered.keys() & {"before", "after"}:
        fitting[option] = [name for name in remembered[option] if table.has(name)]
        if absent := [name for name in remembered[option] if not table.has(name)]:
            table.notes.append(LACKS_EXTRAS.format(listed(absent)))
    return fitting
