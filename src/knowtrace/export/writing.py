"""Tracing a model, checking the result and writing it."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import Any

from knowtrace.api.tracer import Tracer
from knowtrace.data.writing import checked_suffix, replacing
from knowtrace.errors import InputError, install_advice
from knowtrace.export.step import Step

TOLERANCE = 1e-4
MOST_BYTES = 2**31  # of one ONNX file


def export_onnx(tracer: Tracer, path: str | PathLike[str]) -> dict[str, Any]:
    """Writes the model's live step, once it has been seen to agree with the model.

    Gives `out`, `model`, the file's `bytes`, and the largest `difference` in a probability that was seen.
    """
    path = Path(path)
    checked_suffix(path, [".onnx"])  # a saved model has no such file, so none of its own is overwritten
    step = Step(tracer.predictor)
    if sum(value.nbytes for value in (*step.parameters(), *step.buffers())) >= MOST_BYTES:
        raise step.refusal("it is larger than the 2 GB that an ONNX file holds", "train a narrower one")
    try:
        from knowtrace.export.check import largest_difference
        from knowtrace.export.graph import traced
    except ModuleNotFoundError as error:
        raise InputError(f"Exporting needs {error.name}. {install_advice('export')}") from None
    try:
        graph = traced(step).SerializeToString()
        difference = largest_difference(step, graph)
    except Exception as error:  # a plug-in can use any operation, and these libraries have no common error
        cause = " ".join(str(error).split())[:300]
        raise step.refusal(f"its step does not run as ONNX ({cause})") from error
    if not difference <= TOLERANCE:
        raise step.refusal(f"as ONNX, its probabilities are off by up to {difference:.2g}")
    with replacing(path) as file:
        file.write(graph)
    return {"out": str(path), "model": tracer.name, "bytes": len(graph), "difference": difference}
