"""How improbable each answer is, given the two before it, by the counts of all the log's other answers.

Those counts are too many to hold at once. But all that an answer needs, apart from its token's own, are of
answers that follow the same token as it does. So the answers are dealt into shares by the token before them.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from knowtrace.data.log import Floats, Ints, part_bounds
from knowtrace.evaluation.fingerprint.answers import BASE, Tokens
from knowtrace.evaluation.fingerprint.index import Hashes, Index

MOST_BITS = 8  # per answer, since sparse counts overstate surprise
MOST_SHARES = 256


def surprise(tokens: Tokens) -> Floats:
    """The bits of each answer of the log."""
    total, shares = int(tokens.lengths.sum()), min(len(part_bounds(tokens.lengths)), MOST_SHARES)
    sequence = np.empty(total, np.min_scalar_type(-len(tokens.hashes)))  # negative where a history opens
    share_of, share_after = np.empty(total, np.uint8), (tokens.hashes % shares).astype(np.uint8)
    counts, sizes, start = np.zeros(len(tokens.hashes)), np.zeros(shares, np.int64), 0
    for part in tokens.parts():
        here, openings = slice(start, start + len(part)), start + part.offsets[:-1][part.lengths > 0]
        sequence[here], share_of[here] = part.token, np.roll(share_after[part.token], 1)
        sequence[openings] *= -1
        share_of[openings] = 0
        np.add.at(counts, part.token, 1.0)
        sizes += np.bincount(share_of[here], minlength=shares)
        start += len(part)

    bits = np.empty(total, np.float32)
    for share in np.flatnonzero(sizes).tolist():
        # A popular token makes its share large, which is then read in pieces.
        pieces = max(1, round(sizes[share] * shares / total))
        tallies = [_distinct(_triples(sequence, at), tokens) for at in _members(share_of, share, pieces)]
        triples, weights = (np.concatenate(side, axis=-1) for side in zip(*tallies, strict=True))
        _, before, token = triples
        pairs, contexts, index = (Index(_key(some, tokens)) for some in (triples[1:], triples[:2], triples))
        chance = (pairs.totals(weights) - 1 + counts[token] / total) / np.bincount(before, weights)[before]
        chance = (index.totals(weights) - 1 + chance) / contexts.totals(weights)
        values = np.minimum(-np.log2(chance), MOST_BITS)
        for at in _members(share_of, share, pieces):
            found, rows = index.find(_key(_triples(sequence, at), tokens))
            bits[at[found]] = values[rows]
    return bits


def _members(share_of: NDArray[np.uint8], share: int, pieces: int) -> Iterator[Ints]:
    step = -(-len(share_of) // pieces)
    for start in range(0, len(share_of), step):
        yield start + np.flatnonzero(share_of[start : start + step] == share)


def _triples(sequence: Ints, at: Ints) -> Ints:
    """[3, answers]: the two tokens before each answer, or 0 where its history has none, and its own."""
    earlier, before, token = (sequence.take(at - back, mode="wrap") for back in (2, 1, 0))
    before *= token > 0
    earlier *= before > 0
    triples: Ints = np.abs(np.stack([earlier, before, token]))
    return triples


def _distinct(triples: Ints, tokens: Tokens) -> tuple[Ints, Ints]:
    """Each triple once, and how often it came."""
    counts = np.bincount(Index(_key(triples, tokens)).rows)
    kept = np.flatnonzero(counts > 0)
    return triples.take(kept, axis=1), counts[kept]


def _key(runs: Ints, tokens: Tokens) -> Hashes:
    key: Hashes = tokens.hashes.take(runs[0])
    for token in runs[1:]:
        key *= np.uint64(BASE)
        key += tokens.hashes.take(token)
    return key
