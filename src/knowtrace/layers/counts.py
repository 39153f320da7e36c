"""A learner's numbers of right and wrong answers, by any key."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from knowtrace.data.tensors import Events, Targets
from knowtrace.kernels.counts import LATEST, RIGHT, WRONG, count, count_recent, write_journal
from knowtrace.layers.ledger import Ledger
from knowtrace.layers.state import State


class Counts:
    """Moves a state's counts past a run whose events have `keys` [rows, steps, K], with 0 for none.

    With `windows`, in ascending seconds, the state also keeps a journal of every answer's time.
    """

    def __init__(self, state: State, events: Events, keys: Tensor, windows: Sequence[float] = ()) -> None:
        self.windows = np.array(windows, np.float64)
        self.ledger = ledger = Ledger(state, events, keys.numpy(), 3 if windows else 2, torch.float64)
        run = ledger.records, ledger.slots, ledger.before, events.correct.numpy()
        count(*run)
        if windows:
            journal = state.carried("journal", 1, 3, dtype=torch.float64)
            written = state.carried("written", dtype=torch.int64)
            needed = int(written.max()) + keys[0].numel() + 1
            if needed > journal.shape[1]:
                journal = pad(journal, (0, 0, 0, needed))
                state.keep("journal", journal)
                state.keep("written", written)
            self.journal = journal.numpy()
            write_journal(*run, events.items.time.numpy(), self.journal, written.numpy())

    def at(self, targets: Targets, keys: Tensor) -> tuple[Tensor, Tensor]:
        """Right and wrong answers that each target may see, [targets, K, windows + 1]. The last is ever."""
        records = self.ledger.at(targets, keys.numpy())
        counts = records[:, :, None, :LATEST].astype(np.float32)
        if len(self.windows):
            latest, now = np.ascontiguousarray(records[..., LATEST]), targets.items.time.numpy()
            recent = count_recent(self.journal, targets.row.numpy(), latest, now, self.windows)
            counts = np.concatenate([recent, counts], axis=2)
        return torch.from_numpy(counts[..., RIGHT]), torch.from_numpy(counts[..., WRONG])
