"""A saved model: `model.json` and the one safetensors file that it names by checksum.

A save writes its arrays under a new name and then replaces `model.json`, so at any moment the folder
holds one whole model.
"""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import safetensors
import safetensors.numpy
import torch
from pydantic import BaseModel, Field

from knowtrace.data.content.saving import content_arrays, content_from
from knowtrace.data.extras import Extra
from knowtrace.data.vocabulary import Names, Vocabulary
from knowtrace.data.writing import check_folder, replacing
from knowtrace.errors import InputError
from knowtrace.evaluation.calibration import Calibration
from knowtrace.evaluation.fingerprint import Fingerprint
from knowtrace.models.predictor import Predictor
from knowtrace.models.registry import model_type

FORMAT = 1
MANIFEST = "model.json"


@dataclass(frozen=True, eq=False)
class Provenance:
    """What a model remembers of its training. It holds no learner's id."""

    fingerprint: Fingerprint
    reading: dict[str, Any]
    training: dict[str, Any]


class Manifest(BaseModel, frozen=True):
    knowtrace_format: int
    model: str
    settings: dict[str, Any]
    arrays_sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    calibration: Calibration
    mastery_calibration: Calibration
    reading: dict[str, Any]
    training: dict[str, Any]
    timed: bool
    clock_has_seconds: bool | None
    questions_are_concepts: bool
    before: tuple[Extra, ...]
    after: tuple[Extra, ...]
    concepts: tuple[str, ...]
    questions: tuple[str, ...]
    tree: dict[str, str] = {}

    @property
    def arrays_name(self) -> str:
        return f"arrays-{self.arrays_sha256[:16]}.safetensors"


def check_destination(folder: Path) -> None:
    """Refuses a place where a model cannot go. Call it before training, to fail early."""
    check_folder(folder, "save a model in", "a model")
    manifest = folder / MANIFEST
    if manifest.exists() and not (manifest.is_file() and b"knowtrace_format" in manifest.read_bytes()):
        raise InputError(
            f"{manifest} is not a knowtrace model and would be overwritten. Choose another folder."
        )


def write_model(folder: Path, predictor: Predictor, provenance: Provenance) -> None:
    check_destination(folder)
    vocabulary = predictor.vocabulary
    weights = predictor.model.state_dict()
    arrays = safetensors.numpy.save(
        {
            "catalogue": vocabulary.catalogue,
            **{f"weights.{name}": value.cpu().contiguous().numpy() for name, value in weights.items()},
            **{f"content.{name}": value for name, value in content_arrays(vocabulary.content).items()},
            **{f"fingerprint.{name}": value for name, value in provenance.fingerprint.arrays().items()},
        }
    )
    manifest = Manifest(
        knowtrace_format=FORMAT,
        model=predictor.model.name,
        settings=predictor.model.config.model_dump(mode="json"),
        arrays_sha256=hashlib.sha256(arrays).hexdigest(),
        calibration=predictor.calibration,
        mastery_calibration=predictor.mastery_calibration,
        reading=provenance.reading,
        training=provenance.training,
        timed=vocabulary.timed,
        clock_has_seconds=vocabulary.clock_has_seconds,
        questions_are_concepts=vocabulary.questions_are_concepts,
        before=vocabulary.before,
        after=vocabulary.after,
        concepts=vocabulary.concepts.known,
        questions=vocabulary.questions.known,
        tree=dict(vocabulary.tree),
    )
    for name, content in (
        (manifest.arrays_name, arrays),
        (MANIFEST, manifest.model_dump_json(indent=1).encode()),
    ):
        with replacing(folder / name) as file:
            file.write(content)
    for earlier in folder.glob(f"arrays-{'[0-9a-f]' * 16}.safetensors"):
        if earlier.name != manifest.arrays_name:
            earlier.unlink()


def read_model(folder: Path) -> tuple[Predictor, Provenance]:
    if not (folder / MANIFEST).is_file():
        raise InputError(
            f"There is no model in {folder}: it has no {MANIFEST}. Make one with knowtrace train."
        )
    try:
        return unpack(folder)
    except InputError as error:
        raise InputError(f"Cannot load the model in {folder}. {error}") from None
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, safetensors.SafetensorError) as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(
            f"The model in {folder} is damaged ({cause}). Restore it or train it again."
        ) from None


def unpack(folder: Path) -> tuple[Predictor, Provenance]:
    fields = json.loads((folder / MANIFEST).read_bytes())
    if (version := fields["knowtrace_format"]) > FORMAT:
        raise InputError(
            f"It has format {version}, and this release reads up to {FORMAT}. Upgrade knowtrace."
        )
    manifest = Manifest.model_validate(fields)
    content = (folder / manifest.arrays_name).read_bytes()
    if hashlib.sha256(content).hexdigest() != manifest.arrays_sha256:
        raise ValueError(f"{manifest.arrays_name} does not match its checksum")
    arrays = safetensors.numpy.load(content)

    def section(prefix: str) -> dict[str, Any]:
        return {name.removeprefix(prefix): value for name, value in arrays.items() if name.startswith(prefix)}

    if len(arrays["catalogue"]) != len(manifest.questions) + 1:
        raise ValueError("its questions do not match its arrays")
    vocabulary = Vocabulary(
        Names(manifest.questions),
        Names(manifest.concepts),
        arrays["catalogue"],
        manifest.before,
        manifest.after,
        manifest.timed,
        manifest.clock_has_seconds,
        manifest.questions_are_concepts,
        content_from(section("content.")),
        manifest.tree,
    )
    kind = model_type(manifest.model)
    with torch.random.fork_rng(devices=[]):
        model = kind(kind.config_type.parse(manifest.settings), vocabulary.sizes)
    model.load_state_dict({name: torch.from_numpy(value) for name, value in section("weights.").items()})
    return (
        Predictor(model.eval(), vocabulary, manifest.calibration, manifest.mastery_calibration),
        Provenance(Fingerprint.from_arrays(section("fingerprint.")), manifest.reading, manifest.training),
    )
