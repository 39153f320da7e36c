"""HistKT, our own model: history statistics and difficulties, read by a small ensemble of LSTMs."""

from knowtrace.models.histkt.config import HistKTConfig
from knowtrace.models.histkt.model import HistKT

__all__ = ["HistKT", "HistKTConfig"]
