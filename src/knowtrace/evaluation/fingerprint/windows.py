"""Chooses the windows that stand for a training log, and finds which of them are telling."""

from __future__ import annotations

import numpy as np
import polars as pl

from knowtrace.data.log import Floats, Ints, Mask, spans
from knowtrace.evaluation.fingerprint.answers import NARROW, WIDEST, Answers, Tokens, keys
from knowtrace.evaluation.fingerprint.index import Index
from knowtrace.evaluation.fingerprint.surprise import surprise

STRIDE = 64
TELLING_BITS = 30  # of surprise, beyond what the size of the training log makes likely


def windows_of(tokens: Tokens) -> pl.DataFrame:
    """One row per kept window, which ends after `seen` answers of its `owner`, with `left` more to come."""
    widest = min(WIDEST, int(tokens.lengths.max()))
    table = _candidates(tokens, widest)
    own_second = _has_own_second(table, tokens)
    unique = _is_unique(table, tokens, widest)
    table = table.with_columns(
        improbable=pl.col("improbable") & pl.Series(unique), own_second=pl.Series(own_second & unique)
    )
    return table.filter(pl.col("improbable") | pl.col("own_second") | (pl.col("left") == 0))


def _candidates(tokens: Tokens, widest: int) -> pl.DataFrame:
    bits, tables, start = surprise(tokens), [], 0
    for part in tokens.parts():
        at, width = _chosen(part, widest)
        seen, left = part.place(at)
        sums: Floats = np.zeros(len(part) + 1)
        np.cumsum(bits[start : start + len(part)], dtype=np.float64, out=sums[1:])
        start += len(part)
        columns = {
            "owner": part.learner[at],
            "seen": seen.astype(np.int32),
            "left": left.astype(np.int32),
            "width": width.astype(np.uint8),
            "digest": part.digests(at, width),
            "moment": part.moment[at],
            "improbable": sums[at + 1] - sums[at + 1 - width] > TELLING_BITS + np.log2(len(bits)),
        }
        tables.append(pl.DataFrame(columns))
    del bits
    return pl.concat(tables, rechunk=True)


def _chosen(part: Answers, widest: int) -> tuple[Ints, Ints]:
    """Each history's first and last windows, one every `STRIDE` answers, and the whole of a short one."""
    lengths, learners = part.lengths, np.arange(len(part.lengths))
    strides = np.repeat(learners, lengths // STRIDE), STRIDE * spans(np.ones_like(lengths), lengths // STRIDE)
    choices: list[tuple[Ints, Ints | int, Ints | int]]  # learners, their answers so far, and the width
    choices = [(learners, lengths, np.minimum(lengths, widest)), (*strides, widest)]
    for size in (*NARROW, widest):
        able = learners[lengths >= size]
        choices += [(able, size, size), (able, lengths[able], size)]
    chosen = [np.broadcast_arrays(*choice) for choice in choices]
    learner, seen, width = (np.concatenate(column) for column in zip(*chosen, strict=True))
    codes = np.sort(((part.offsets[learner] + seen - 1) * (WIDEST + 1) + width)[seen > 0])
    return np.divmod(codes[np.diff(codes, prepend=-1) > 0], WIDEST + 1)


def _has_own_second(table: pl.DataFrame, tokens: Tokens) -> Mask:
    """Marks the windows in whose last second no other learner answered."""
    if not tokens.log.clock_has_seconds:
        return np.zeros(len(table), bool)
    index, owner = Index(table["moment"].to_numpy()), table["owner"].to_numpy()
    shared = np.zeros(len(table), bool)
    for part in tokens.parts():
        at, rows = index.find(part.moment)
        shared[rows[owner[rows] != part.learner[at]]] = True
    own: Mask = ~shared[index.rows]
    return own


def _is_unique(table: pl.DataFrame, tokens: Tokens, widest: int) -> Mask:
    """Marks the windows that occur once in the log."""
    digest, moment, widths = (table[name].to_numpy() for name in ("digest", "moment", "width"))
    index, counts = Index(keys(digest, moment, widths, timed=True)), np.zeros(len(table), np.int32)
    every_width = table["width"].unique().to_list()
    for part in tokens.parts():
        for width in every_width:
            np.add.at(counts, part.find(index, width, widest, timed=True)[1], np.int32(1))
    unique: Mask = counts[index.rows] == 1
    return unique
