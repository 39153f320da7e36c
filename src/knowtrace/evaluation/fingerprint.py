"""Recognises the events that a model was trained on, without learners' ids.

The fingerprint holds hashes of windows of each training learner's answers (question, or else concepts, and
outcome): the first and last few, and some between. Where a window recurs in a learner's history, everything
up to the end of that training history is marked. Where both logs have times they must agree too,
unless they agree nowhere: then improbable windows are sought without them.

A window is *telling* if it occurs once in training and a stranger would hardly repeat it: its answers are
improbable, or no other learner answered in its last second. A telling match counts unless half of that
training learner's windows contradict it. Other matches, such as three right answers on a popular concept,
count once per training learner, and only in a log that evidently overlaps the training log: telling matches
find half of the training learners that they could, or make up a quarter of the log's answers, or nearly
every training learner has a match. Of learners with identical histories, any may be the one marked.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from knowtrace.data.log import Floats, Ints, Log, Mask

Hashes = NDArray[np.uint64]

WIDEST = 32
NARROW = (4, 8, 16)  # these find histories that were cut shorter than WIDEST
STRIDE = 64
TELLING_BITS = 30  # of surprise, beyond what the size of the training log makes likely
MOST_BITS = 8  # per answer, since sparse counts overstate surprise
NEARLY_ALL = 0.98
BASE = 0x9E3779B97F4A7C15  # odd, so that it has an inverse modulo 2**64


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """One table of windows for each log that the model was trained on."""

    tables: tuple[pl.DataFrame, ...] = ()

    @classmethod
    def of(cls, log: Log) -> Fingerprint:
        return cls((_windows(_Answers(log)),) if log.answered.any() else ())

    def merged(self, other: Fingerprint) -> Fingerprint:
        new = (table for table in other.tables if not any(map(table.equals, self.tables)))
        return Fingerprint((*self.tables, *new))

    def trained_events(self, log: Log) -> Mask:
        """Marks each learner's events up to the last one that training saw."""
        trained = np.zeros(log.learner_count, np.int64)
        if log.answered.any():
            answers = _Answers(log)
            for table in self.tables:
                timed = bool(table["moment"].to_numpy().any() and answers.moment.any())
                found = _trained_lengths(table, answers, timed)
                if timed and not found.any():  # the times may have been shifted or rounded
                    found = _trained_lengths(table.filter("improbable"), answers, False)
                trained = np.maximum(trained, found)
        return log.history_lengths() < np.repeat(trained, log.lengths)

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {
            f"{index}.{column.name}": column.to_numpy(writable=True)
            for index, table in enumerate(self.tables)
            for column in table
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Fingerprint:
        tables: dict[int, dict[str, NDArray[Any]]] = {}
        for key in sorted(arrays):
            index, name = key.split(".")
            tables.setdefault(int(index), {})[name] = arrays[key]
        return cls(tuple(pl.DataFrame(tables[index]) for index in sorted(tables)))


def _mixed(x: Hashes) -> Hashes:
    """SplitMix64's finaliser."""
    x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return x ^ x >> np.uint64(31)


def _name_hashes(names: pl.Series) -> Hashes:
    """One per name, and a last one of zero for NONE to pick."""
    digests = b"".join(hashlib.blake2b(name.encode(), digest_size=8).digest() for name in names.to_list())
    return np.frombuffer(digests + bytes(8), "<u8").astype(np.uint64)


class _Answers:
    """A log's answered events, hashed so that any window's digest takes constant time."""

    def __init__(self, log: Log) -> None:
        kept = log.answered
        self.learner, self.seen = log.learner_of_event()[kept], log.history_lengths()[kept] + 1
        self.lengths = np.bincount(self.learner, minlength=log.learner_count)
        self.left = self.lengths[self.learner] - self.seen
        question = _name_hashes(log.question_names)[log.question[kept]]
        concepts = _name_hashes(log.concept_names)[log.concept_sets].sum(axis=1)[log.concept_set[kept]]
        self.token = _mixed(np.where(question != 0, question, concepts) + log.correct[kept].astype(np.uint64))
        self.clock_has_seconds = log.clock_has_seconds
        self.moment = np.zeros(len(self.token), np.uint32)  # zero without times
        if log.time is not None:
            self.moment = _mixed(np.floor(log.time[kept]).astype(np.int64).view(np.uint64)).astype(np.uint32)
        powers, self._inverses = (
            np.cumprod(np.full(len(self.token), base, np.uint64)) for base in (BASE, pow(BASE, -1, 2**64))
        )
        self._sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(self.token * powers)])
        self._openings = np.flatnonzero(self.seen == 1)

    def ends(self, width: int, anywhere: bool) -> Ints:
        """The last answer of each window of a width, or only of those that open a history."""
        if anywhere:
            return np.flatnonzero(self.seen >= width)
        return self._openings[self.left[self._openings] >= width - 1] + width - 1

    def digests(self, ends: Ints, width: Ints | int) -> Hashes:
        starts = ends + 1 - width
        digests: Hashes = (self._sums[ends + 1] - self._sums[starts]) * self._inverses[starts]
        return digests

    def surprise(self) -> Floats:
        """Each answer's bits of surprise, given the two before it, by the counts of all the others."""
        chance, context = _counts(self.token) / len(self.token), np.zeros_like(self.token)
        for back in (1, 2):
            context = _mixed(context + np.roll(self.token, back) * (self.seen > back))
            chance = (_counts(context + self.token) - 1 + chance) / _counts(context)
        bits: Floats = np.minimum(-np.log2(chance), MOST_BITS)
        return bits

    def has_own_second(self) -> Mask:
        """Marks the answers in whose second no other learner answered."""
        if not self.clock_has_seconds:
            return np.zeros(len(self.token), bool)
        own: Mask = _counts(self.moment) == _counts(self.learner << 32 | self.moment)
        return own


def _counts(values: NDArray[Any]) -> Ints:
    return pl.DataFrame({"value": values}).select(pl.len().over("value")).to_series().to_numpy()


def _windows(answers: _Answers) -> pl.DataFrame:
    """One row per kept window, which ends after `seen` answers of its `owner`, with `left` more to come."""
    seen, left, own_second = answers.seen, answers.left, answers.has_own_second()
    bits = np.concatenate([[0], np.cumsum(answers.surprise())])
    widest = min(WIDEST, int(seen.max()))
    parts = []
    for width in range(1, widest + 1):
        anywhere = width in (*NARROW, widest)
        at = answers.ends(width, anywhere)
        digest = answers.digests(at, width)
        every_key = np.sort(digest + answers.moment[at])
        on_the_way = (seen[at] == width) | ((seen[at] % STRIDE == 0) & (width == widest))
        wanted = (left[at] == 0) | (anywhere & on_the_way)
        at, digest = at[wanted], digest[wanted]
        key = digest + answers.moment[at]
        unique = np.searchsorted(every_key, key, "right") - np.searchsorted(every_key, key) == 1
        columns = {
            "digest": digest,
            "improbable": unique & (bits[at + 1] - bits[at + 1 - width] > TELLING_BITS + np.log2(len(seen))),
            "left": left[at].astype(np.int32),
            "moment": answers.moment[at],
            "own_second": unique & own_second[at],
            "owner": answers.learner[at].astype(np.int32),
            "seen": seen[at].astype(np.int32),
            "width": np.full(len(at), width, np.uint8),
        }
        parts.append(pl.DataFrame(dict(sorted(columns.items()))))  # the order that `from_arrays` gives
    return pl.concat(parts).filter(pl.col("improbable") | pl.col("own_second") | (pl.col("left") == 0))


def _trained_lengths(table: pl.DataFrame, answers: _Answers, timed: bool) -> Ints:
    """For each learner, how many of their first answers training saw."""
    if table.is_empty():
        return np.zeros(len(answers.lengths), np.int64)
    table = table.with_columns(
        pl.col("own_second") & timed, key=pl.col("digest") + pl.col("moment") * int(timed)
    )
    widths = table["width"].unique().sort(descending=True).to_list()
    hits = {}  # windows of the log that the table has; each ends after `end` answers, with `new` to come
    for width in widths:
        at = answers.ends(width, anywhere=width in (*NARROW, widths[0]))
        key = pl.Series(answers.digests(at, width) + answers.moment[at] * timed)
        known = key.is_in(table.filter(width=width)["key"].implode())
        at = at[known.to_numpy()]
        hits[width] = pl.DataFrame({"at": at, "key": key.filter(known)}).with_columns(
            learner=answers.learner[at], end=answers.seen[at], new=answers.left[at]
        )

    telling = table.filter(pl.col("improbable") | pl.col("own_second"))
    sure = _confirmed(pl.concat(hits.values()).join(telling, on="key"), table, answers)
    trained = np.zeros(len(answers.lengths), np.int64)
    trained[sure["learner"]] = (sure["end"] + sure["left"].clip(upper_bound=sure["new"])).to_numpy()
    unclaimed = table.filter(left=0).join(sure, on="owner", how="anti")
    presumed, unclaimed = _share_out(hits, unclaimed, trained.copy(), int(answers.lengths.max()))
    overlaps = (
        sure["owner"].n_unique() > telling["owner"].n_unique() / 2
        or trained.sum() > answers.lengths.sum() / 4
        or unclaimed["owner"].n_unique() <= (1 - NEARLY_ALL) * table["owner"].n_unique()
    )
    return presumed if overlaps else trained


def _confirmed(matches: pl.DataFrame, table: pl.DataFrame, answers: _Answers) -> pl.DataFrame:
    """Each learner's best telling match, among those that most of the owner's other windows bear out."""
    # A long history has many narrow windows, so one found in an arbitrary place proves little.
    in_place = (pl.col("end") == pl.col("seen")) | (pl.col("new") + pl.col("left") == 0)
    matches = matches.filter(in_place | pl.col("own_second") | (pl.col("width") == WIDEST))
    matches = matches.sort("left", "new", "owner").unique(
        ["learner", "owner"], keep="first", maintain_order=True
    )
    aligned = matches.select("learner", "owner", "at", "end", "new", anchor="seen").join(table, on="owner")
    step = pl.col("seen") - pl.col("anchor")  # from the matched window to another of the owner's
    checks = aligned.filter(pl.col("end") + step >= pl.col("width"), step <= pl.col("new"))
    at = checks.select(pl.col("at") + step).to_series().to_numpy()
    agrees = checks["digest"] == answers.digests(at, checks["width"].to_numpy())
    votes = checks.with_columns(agrees=agrees).group_by("learner", "owner").agg(pl.col("agrees").mean())
    matches = matches.join(votes.filter(pl.col("agrees") > 0.5), on=["learner", "owner"])
    return matches.sort(-pl.col("agrees"), "left", "new", "owner").unique("learner", keep="first")


def _share_out(
    hits: Mapping[int, pl.DataFrame], unclaimed: pl.DataFrame, trained: Ints, longest: int
) -> tuple[Ints, pl.DataFrame]:
    """Pairs unmatched learners with training learners, one to one by last window, the best fits first."""
    widest, rank = max(hits), pl.int_range(pl.len())
    for key, grown in ((["key", "end"], False), (["key"], False), (["key"], True)):
        for width, windows in hits.items():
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
