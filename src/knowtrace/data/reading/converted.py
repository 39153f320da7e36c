"""Reading options, given for a log that was read once and for all when it was converted."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import polars as pl

from knowtrace.data.log import Log
from knowtrace.data.mapped import read_mapped
from knowtrace.data.reading.options import OFF, ROLES, Settings, flag
from knowtrace.data.reading.table import key_of, listed, quoted
from knowtrace.data.reading.text import as_text
from knowtrace.errors import InputError

EXTRAS = ("before", "after")
LACKS_EXTRAS = "The earlier log had the extras {}, and this one lacks them."


def read_converted(folder: Path, given: Settings, files: list[str], extras_as_text: bool) -> Log:
    """`files` are the options that name further files to read."""
    log = read_mapped(folder)
    changed = [name for name, value in given.given().items() if not was_read_with(log, name, value)]
    if refused := [*files, *changed]:
        raise InputError(
            f"{folder} is a converted log, so {flag(refused[0])} can no longer apply. "
            "Leave it out, or give it to knowtrace convert with the original."
        )
    after = chosen(folder, {**log.before, **log.after}, given.after, "after") or log.after
    before = chosen(folder, log.before, given.before, "before") or log.before
    moved = set(map(key_of, given.after))
    extras = {
        "before": {name: of for name, of in before.items() if key_of(name) not in moved},
        "after": after,
    }
    if extras_as_text:
        extras = {kind: {name: as_text(of) for name, of in each.items()} for kind, each in extras.items()}
    reading = {name: value for name, value in log.reading.items() if name not in EXTRAS}
    reading |= {kind: list(each) for kind, each in extras.items() if each}
    log = replace(log, before=extras["before"], after=extras["after"], reading=reading)
    return like_earlier(log, given)


def was_read_with(log: Log, option: str, value: object) -> bool:
    if option in ROLES:
        return key_of(str(value)) == key_of(log.columns.get(option, OFF)) or log.reading.get(option) == value
    return option in EXTRAS or log.reading.get(option) == value


def chosen(
    folder: Path, kept: Mapping[str, pl.Series], names: list[str], option: str
) -> dict[str, pl.Series]:
    by_key = {key_of(name): values for name, values in kept.items()}
    for name in names:
        if key_of(name) not in by_key:
            raise InputError(
                f"{folder} is a converted log, and {flag(option)} names {quoted(name)}, which it did not keep"
                f"{' as known before the answer' * (option == 'before')}. "
                "Convert the original again with that column as an extra."
            )
    return {name: kept.get(name, by_key[key_of(name)]).alias(name) for name in names}


def like_earlier(log: Log, given: Settings) -> Log:
    """Gives extras an earlier log's spelling, and says where the two were read differently."""
    notes, extras = list(log.notes), {}
    for kind in EXTRAS:
        earlier = getattr(given.remembered, kind)
        spelling = {key_of(name): name for name in earlier if name not in getattr(log, kind)}
        extras[kind] = {spelling.get(key_of(name), name): of for name, of in getattr(log, kind).items()}
        if absent := [name for name in earlier if name not in extras[kind]]:
            notes.append(LACKS_EXTRAS.format(listed(absent)))
    for name, value in given.remembered.given().items():
        matters = name in ROLES or name == "missing" or (name in log.reading and name != "questions")
        matters |= name == "time_unit" and value != "s" and given.was_relative and log.time is not None
        if matters and name not in given.given() and not was_read_with(log, name, value):
            notes.append(f"The earlier log was read with {flag(name)} {value}, and this one was not.")
    return replace(log, before=extras["before"], after=extras["after"], notes=tuple(dict.fromkeys(notes)))
