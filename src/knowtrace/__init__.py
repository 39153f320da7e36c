"""Knowledge tracing: from a log of answers to next-answer predictions and mastery of every concept."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from knowtrace.api.fitting import fit
    from knowtrace.api.tracer import Tracer, load
    from knowtrace.data.log import Log
    from knowtrace.data.reading import read_log
    from knowtrace.data.reading.reader import convert
    from knowtrace.data.simulator import simulate
    from knowtrace.errors import InputError
    from knowtrace.export.writing import export_onnx
    from knowtrace.live.learner import Learner
    from knowtrace.report.analysis import Report
    from knowtrace.studies.comparison import compare
    from knowtrace.studies.tuning import tune
    from knowtrace.testing.auditing import audit

__all__ = [
    "InputError",
    "Learner",
    "Log",
    "Report",
    "Tracer",
    "audit",
    "compare",
    "convert",
    "export_onnx",
    "fit",
    "load",
    "read_log",
    "simulate",
    "tune",
]

# Imported on first use, so that `knowtrace --help` and reading a log do not wait for PyTorch.
_HOMES = {
    "InputError": "errors",
    "Learner": "live.learner",
    "Log": "data.log",
    "Report": "report.analysis",
    "Tracer": "api.tracer",
    "audit": "testing.auditing",
    "compare": "studies.comparison",
    "convert": "data.reading.reader",
    "export_onnx": "export.writing",
    "fit": "api.fitting",
    "load": "api.tracer",
    "read_log": "data.reading",
    "simulate": "data.simulator",
    "tune": "studies.tuning",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'knowtrace' has no attribute {name!r}")
        return getattr(import_module(f"knowtrace.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
