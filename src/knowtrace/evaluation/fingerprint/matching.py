"""Finds a fingerprint's windows in a log, and decides whose they are."""

from __future__ import annotations

import numpy as np
import polars as pl

from knowtrace.data.log import Ints, offsets_of, spans
from knowtrace.evaluation.fingerprint.answers import NARROW, WIDEST, Answers, Tokens, keys
from knowtrace.evaluation.fingerprint.index import Index

NEARLY_ALL = 0.98


def trained_lengths(table: pl.DataFrame, tokens: Tokens, timed: bool) -> Ints:
    """For each learner, how many of their first answers training saw."""
    trained = np.zeros(len(tokens.lengths), np.int64)
    if table.is_empty():
        return trained
    windows = _Windows(table, timed)
    claimed, doubtful = np.zeros(len(windows.owner_offsets) - 1, bool), []
    for part in tokens.parts():
        hits = windows.hits(part)
        sure = _confirmed(windows, hits, part)
        trained[sure["learner"]] = (sure["end"] + sure["left"].clip(upper_bound=sure["new"])).to_numpy()
        claimed[sure["owner"]] = True
        doubtful.append(_possible_endings(windows, hits.filter(trained[hits["learner"]] == 0)))

    owner = table["owner"].to_numpy()
    unclaimed = windows.table.filter((table["left"] == 0) & pl.Series(~claimed[owner]))
    presumed, unclaimed = _share_out(
        pl.concat(doubtful), unclaimed, trained.copy(), windows.widths, int(tokens.lengths.max())
    )
    overlaps = (
        claimed.sum() > np.count_nonzero(np.bincount(owner[windows.telling])) / 2
        or trained.sum() > tokens.lengths.sum() / 4
        or unclaimed["owner"].n_unique()
        <= (1 - NEARLY_ALL) * np.count_nonzero(np.diff(windows.owner_offsets))
    )
    return presumed if overlaps else trained


class _Windows:
    """A fingerprint's table, arranged so that the work on a part does not grow with the table."""

    def __init__(self, table: pl.DataFrame, timed: bool) -> None:
        digest, moment, width = (table[name].to_numpy() for name in ("digest", "moment", "width"))
        self.timed, self.index = timed, Index(keys(digest, moment, width, timed))
        key = self.index.rows  # numbers the distinct keys
        self.table = table.with_columns(pl.col("own_second") & timed, key=pl.Series(key))
        self.widths: list[int] = table["width"].unique().sort(descending=True).to_list()
        self.owner_offsets = offsets_of(np.bincount(table["owner"].to_numpy()))
        telling = np.flatnonzero((self.table["improbable"] | self.table["own_second"]).to_numpy())
        self.telling = telling[np.argsort(key[telling], kind="stable")]
        self.telling_offsets = offsets_of(np.bincount(key[telling], minlength=len(key)))
        self.is_ending = np.zeros(len(key), bool)  # by key
        self.is_ending[key[table["left"].to_numpy() == 0]] = True

    def hits(self, part: Answers) -> pl.DataFrame:
        """The part's windows that the table has; each ends after `end` answers, with `new` to come."""
        found = [part.find(self.index, width, self.widths[0], self.timed) for width in self.widths]
        at, key = (np.concatenate(column) for column in zip(*found, strict=True))
        width = np.repeat(np.array(self.widths, np.uint8), [len(ends) for ends, _ in found])
        end, new = part.place(at)
        columns = {"at": at, "key": key, "width": width, "learner": part.learner[at], "end": end, "new": new}
        return pl.DataFrame(columns)

    def beside(self, left: pl.DataFrame, rows: Ints, counts: Ints) -> pl.DataFrame:
        """Each row of `left`, once for each of its `counts` rows of the table."""
        repeated = left[np.repeat(np.arange(len(left)), counts)]
        return repeated.hstack(self.table.drop("key", "moment", "improbable")[rows])


def _runs(offsets: Ints, chosen: pl.Series) -> tuple[Ints, Ints]:
    """The positions within the chosen runs, and the runs' lengths."""
    starts = offsets[chosen.to_numpy()]
    lengths = offsets[chosen.to_numpy() + 1] - starts
    return spans(starts, lengths), lengths


def _confirmed(windows: _Windows, hits: pl.DataFrame, part: Answers) -> pl.DataFrame:
    """Each learner's best telling match, among those that most of the owner's other windows bear out."""
    telling, counts = _runs(windows.telling_offsets, hits["key"])
    matches = windows.beside(hits.drop("width"), windows.telling[telling], counts)
    # A long history has many narrow windows, so one found in an arbitrary place proves little.
    in_place = (pl.col("end") == pl.col("seen")) | (pl.col("new") + pl.col("left") == 0)
    matches = matches.filter(in_place | pl.col("own_second") | (pl.col("width") == WIDEST))
    matches = matches.sort("left", "new", "owner").unique(
        ["learner", "owner"], keep="first", maintain_order=True
    )
    anchors = matches.select("learner", "at", "end", "new", anchor="seen")
    aligned = windows.beside(anchors, *_runs(windows.owner_offsets, matches["owner"]))
    step = pl.col("seen") - pl.col("anchor")  # from the matched window to another of the owner's
    checks = aligned.filter(pl.col("end") + step >= pl.col("width"), step <= pl.col("new"))
    at = checks.select(pl.col("at") + step).to_series().to_numpy()
    agrees = checks["digest"] == part.digests(at, checks["width"].to_numpy())
    votes = checks.with_columns(agrees=agrees).group_by("learner", "owner").agg(pl.col("agrees").mean())
    matches = matches.join(votes.filter(pl.col("agrees") > 0.5), on=["learner", "owner"])
    return matches.sort(-pl.col("agrees"), "left", "new", "owner").unique("learner", keep="first")


def _possible_endings(windows: _Windows, hits: pl.DataFrame) -> pl.DataFrame:
    """The few hits that `_share_out` can use. They alone are kept from part to part."""
    hits = hits.filter(windows.is_ending[hits["key"]]).drop("at")
    widest = pl.col("width") == windows.widths[0]
    narrower = hits.filter(~widest, (pl.col("end") == pl.col("width")) | (pl.col("new") == 0))
    return pl.concat([narrower, hits.filter(widest).sort("new").unique(["learner", "key"], keep="first")])


def _share_out(
    hits: pl.DataFrame, unclaimed: pl.DataFrame, trained: Ints, widths: list[int], longest: int
) -> tuple[Ints, pl.DataFrame]:
    """Pairs unmatched learners with training learners, one to one by last window, the best fits first."""
    widest, rank = widths[0], pl.int_range(pl.len())
    hits_by_width = sorted(hits.partition_by("width", as_dict=True).items(), reverse=True)
    for key, grown in ((["key", "end"], False), (["key"], False), (["key"], True)):
        for (width,), windows in hits_by_width:
            owners = unclaimed.filter(width=width).with_columns(end=pl.col("seen").cast(pl.Int64))
            windows = windows.filter(
                (trained[windows["learner"]] == 0) & (grown | (windows["new"] == 0).to_numpy())
            )
            if width < widest:  # then it must be a whole history, or all that a log cut short can show of one
                cut = width in NARROW and longest < min(2 * width, widest)
                owners = owners.filter((pl.col("seen") == width) | (cut & (pl.col("seen") > longest)))
                windows = windows.filter((pl.col("end") == width) | (cut & (pl.col("end") == longest)))
            if owners.is_empty() or windows.is_empty():
                continue
            windows = windows.join(owners, on=key, how="semi").sort("new", "learner")
            windows = windows.unique("learner", keep="first", maintain_order=True)
            windows, owners = (
                side.with_columns(rank=rank.over(key)) for side in (windows, owners.sort("owner"))
            )
            pairs = windows.join(owners, on=[*key, "rank"])
            trained[pairs["learner"]] = pairs["end"].to_numpy()
            unclaimed = unclaimed.join(pairs, on="owner", how="anti")
    return trained, unclaimed
