"""From a log to a trained model."""

from __future__ import annotations

from dataclasses import asdict
from functools import cache
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from knowtrace.api.devices import choose_device
from knowtrace.api.preconditions import configure
from knowtrace.api.recipe import Recipe
from knowtrace.api.start import Start
from knowtrace.api.storage import Provenance
from knowtrace.api.tracer import Source, Tracer
from knowtrace.data.digests import digest, log_digest
from knowtrace.data.log import Log
from knowtrace.data.reading import read_log
from knowtrace.errors import InputError
from knowtrace.evaluation.calibration import Calibration
from knowtrace.evaluation.fingerprint import Fingerprint
from knowtrace.evaluation.metrics import metrics
from knowtrace.models import DEFAULT_MODEL
from knowtrace.models.config import GradientConfig
from knowtrace.models.predictor import Predictor, check_needs
from knowtrace.models.registry import AnyModel, model_type
from knowtrace.training.checkpoint import Checkpoint
from knowtrace.training.epochs import EpochCallback
from knowtrace.training.loop import train
from knowtrace.training.stream import Encoder, Stream
from knowtrace.training.team import ALONE, Team


def fit(
    log: Source,
    model: str | None = None,
    *,
    epochs: int | None = None,
    seed: int = 0,
    device: str = "auto",
    start_from: Tracer | None = None,
    progress: bool = False,
    on_epoch: EpochCallback | None = None,
    checkpoints: str | PathLike[str] | None = None,
    distributed: bool = False,
    recipe: Recipe | None = None,
    **settings: Any,
) -> Tracer:
    """Trains a model. Up to a tenth of the learners are kept aside, for early stopping and calibration only.

    `settings` are the model's own. `start_from` goes on from a trained model, learning from the events
    that it has not yet been trained on. With a folder for `checkpoints`, the same call resumes a run that
    was killed. With `distributed`, every process that `torchrun` started makes the same call, and gets the
    same model.
    """
    if not 0 <= seed < 2**63:
        raise InputError(f"--seed must be a whole number from 0 up, not {seed}.")
    team = Team.joined() if distributed else ALONE
    with team.sharing_mistakes():
        log = start_from.read_log(log) if start_from else read_log(log)
        kind = model_type(model or (start_from.name if start_from else DEFAULT_MODEL))
        check_needs(kind.name, kind.needs, log)
        config = configure(kind, settings, epochs, start_from)
        place = choose_device(team.own_device(device))
    recipe = recipe or Recipe()
    if team.size > 1 and not team.agrees(digest(log.offsets, log.learner_names)):
        raise InputError("The processes have read different logs. Give every machine the same one.")

    with torch.random.fork_rng(devices=[place] if place.type == "cuda" else []):
        torch.manual_seed(seed)
        start = team.once(lambda: Start.of(log, kind, config, seed, start_from, recipe))
        network = start.network
        network.move_to(place)
        encoder = Encoder(log, start.vocabulary, start.new, start.folds, recipe.posed)
        validation = cache(lambda: encoder(np.flatnonzero(start.held)))  # only the lead asks for it
        history = []
        if isinstance(config, GradientConfig):
            checkpoint = None
            if checkpoints is not None and team.leads:
                checkpoint = Checkpoint(Path(checkpoints), run_key(log, network, seed, start_from))
            stream = Stream.dealt(encoder, start.learners, start.answers, team)
            history = train(
                network, stream, validation, start.size, seed, progress, on_epoch, checkpoint, team
            )

    def conclusions() -> tuple[Calibration, Calibration, Provenance]:
        held = validation()
        predictor = Predictor.calibrated(network, start.vocabulary, held)
        later = held.queries.seen > 0
        record = {
            "events": start.answers,
            "learners": int((~start.held).sum()),
            "validation_learners": int(start.held.sum()),
            "validation": metrics(
                held.answers[later], predictor.answer(held.histories, held.queries.select(later))
            ),
            "seed": seed,
            "epochs": [asdict(epoch) for epoch in history],
        }
        fingerprint = Fingerprint.of(log)
        if start_from:
            fingerprint = fingerprint.merged(start_from.provenance.fingerprint)
        return (
            predictor.calibration,
            predictor.mastery_calibration,
            Provenance(fingerprint, dict(log.reading), record),
        )

    calibration, mastery_calibration, provenance = team.once(conclusions)
    return Tracer(Predictor(network.eval(), start.vocabulary, calibration, mastery_calibration), provenance)


def run_key(log: Log, model: AnyModel, seed: int, start_from: Tracer | None) -> str:
    """Differs between any two runs that could give different models."""
    inherited = start_from.predictor.model.state_dict() if start_from else {}
    return digest(
        version("knowtrace"),
        log_digest(log),
        [model.name, model.config.model_dump(mode="json"), str(model.device), seed],
        {name: value.shape for name, value in model.state_dict().items()},
        {name: value.cpu().numpy() for name, value in inherited.items()},
    )
