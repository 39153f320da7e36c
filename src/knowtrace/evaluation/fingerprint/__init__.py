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

A log is read part by part, and neither the fingerprint nor the marks depend on where it is cut.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knowtrace.data.log import Log, Mask, part_bounds
from knowtrace.evaluation.fingerprint.answers import Tokens
from knowtrace.evaluation.fingerprint.matching import trained_lengths
from knowtrace.evaluation.fingerprint.packing import Packed, pack, same, unpack, upgraded
from knowtrace.evaluation.fingerprint.windows import windows_of


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """One table of windows for each log that the model was trained on, unpacked only to be matched."""

    tables: tuple[Packed, ...] = ()

    @classmethod
    def of(cls, log: Log) -> Fingerprint:
        return cls((pack(windows_of(Tokens(log))),) if log.answered.any() else ())

    def merged(self, other: Fingerprint) -> Fingerprint:
        new = (table for table in other.tables if not any(same(table, own) for own in self.tables))
        return Fingerprint((*self.tables, *new))

    def trained_events(self, log: Log) -> Mask:
        """Marks each learner's events up to the last one that training saw."""
        trained = np.zeros(log.learner_count, np.int64)
        if log.answered.any():
            tokens = Tokens(log)
            for table in map(unpack, self.tables):
                timed = bool(table["moment"].max()) and any(part.moment.any() for part in tokens.parts())
                found = trained_lengths(table, tokens, timed)
                if timed and not found.any():  # the times may have been shifted or rounded
                    found = trained_lengths(table.filter("improbable"), tokens, False)
                trained = np.maximum(trained, found)
        marks = [
            part.history_lengths() < np.repeat(trained[first:last], part.lengths)
            for part, (first, last) in zip(log.parts(), part_bounds(log.lengths), strict=True)
        ]
        return np.concatenate(marks)

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {
            f"{index}.{name}": values
            for index, table in enumerate(self.tables)
            for name, values in table.items()
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Fingerprint:
        tables: dict[int, Packed] = {}
        for key, values in arrays.items():
            index, name = key.split(".")
            tables.setdefault(int(index), {})[name] = values
        return cls(tuple(upgraded(tables[index]) for index in sorted(tables)))
