"""Reads logs from the files and tables that people have."""

from knowtrace.data.reading.options import ReadOptions, flag
from knowtrace.data.reading.reader import read_log

__all__ = ["ReadOptions", "flag", "read_log"]
