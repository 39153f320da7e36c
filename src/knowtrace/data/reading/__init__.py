"""Reads logs from the files and tables that people have."""

from typing import TYPE_CHECKING, Any

from knowtrace.data.reading.options import ReadOptions, flag

if TYPE_CHECKING:
    from knowtrace.data.reading.reader import read_log
else:
    # The command line builds its flags from ReadOptions, and --help should not wait for Polars.
    def __getattr__(name: str) -> Any:
        if name != "read_log":
            raise AttributeError(name)
        from knowtrace.data.reading.reader import read_log

        return read_log


__all__ = ["ReadOptions", "flag", "read_log"]
