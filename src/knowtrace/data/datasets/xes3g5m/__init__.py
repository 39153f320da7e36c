"""XES3G5M's release (Liu et al., 2023), read and written."""

from knowtrace.data.datasets.xes3g5m.reading import Release, read_release, recognise
from knowtrace.data.datasets.xes3g5m.writing import write_release

__all__ = ["Release", "read_release", "recognise", "write_release"]
