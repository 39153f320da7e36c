"""xAPI statements, flattened into columns such as `result.success`."""

import polars as pl

from knowtrace.data.reading.cells import numbers, stripped
from knowtrace.data.reading.options import OFF, Defaults, Settings
from knowtrace.data.reading.table import Table

ANSWERED = "http://adlnet.gov/expapi/verbs/answered"
VOIDED = "http://adlnet.gov/expapi/verbs/voided"
ACTOR_IDS = ("actor.account.name", "actor.mbox", "actor.mbox_sha1sum", "actor.openid")


def recognise(table: Table, options: Settings) -> Defaults | None:
    if not table.has("verb.id", "object.id"):
        return None

    def first(*names: str) -> pl.Series:
        found = [stripped(table[name]) for name in names if table.has(name)]
        return pl.select(pl.coalesce(*found, table.nothing())).to_series()

    withdrawn = first("object.id").filter(first("verb.id") == VOIDED)
    table.skip(first("verb.id").ne_missing(ANSWERED), "whose verb is not 'answered'", "statement")
    table.skip(first("id").is_in(withdrawn.implode()), "that a later one voids", "statement")
    scaled, raw, low, high = (
        numbers(first(f"result.score.{part}")) for part in ("scaled", "raw", "min", "max")
    )
    raw = raw.set((high <= low.fill_null(0)).fill_null(False), None)  # 0 out of 0 says nothing
    share = scaled.fill_null((raw - low.fill_null(0)) / (high - low.fill_null(0)))
    result = first("result.success").fill_null(share.cast(pl.String))
    # A raw score above zero cannot be judged without its maximum.
    unscaled = result.is_null() & (raw != 0)
    mark = options.remembered.pass_mark if options.pass_mark is None else options.pass_mark
    if unscaled.any() and mark is None:
        raise table.error("the score has no maximum. Give --pass-mark.", unscaled.arg_true()[0])
    if mark is not None and mark > 1:  # in points, which say nothing about a share
        if (partial := first("result.success").is_null() & (share > 0) & (share < 1)).any():
            problem = f"a pass mark of {mark:g} cannot judge a scaled score. Give --pass-mark from 0 to 1."
            raise table.error(problem, partial.arg_true()[0])
        result = first("result.success").fill_null((share >= 1).fill_null(raw >= mark).cast(pl.String))
    return {
        "learner": table.add("actor", told_apart(table, first(*ACTOR_IDS), first("actor.account.homePage"))),
        "question": "object.id",
        "correct": table.add("result", result.fill_null(raw.cast(pl.String))),
        "pass_mark": 1,
        "time": table.add("timestamp", first("timestamp", "stored")),
        "event_id": table.find("id") or OFF,
    }


def told_apart(table: Table, actors: pl.Series, sites: pl.Series) -> pl.Series:
    """An account's name is unique only on its own site."""
    frame = pl.DataFrame({"actor": actors, "site": sites.str.strip_suffix("/")})
    shared = frame.select(pl.col("site").drop_nulls().n_unique().over("actor") > 1).to_series()
    if shared.any():
        table.notes.append("An account name that several sites use is named after its homePage too.")
    return (frame["site"] + " " + actors).zip_with(shared, actors).fill_null(actors)
