"""The contract's checks, for any trained model and log. Each raises `ContractError` when it fails."""

from __future__ import annotations

import tempfile
from dataclasses import replace

import numpy as np
import polars as pl

from knowtrace.api.tracer import Tracer, load
from knowtrace.data.log import Floats, Log, Mask

TOLERANCE = 1e-5
CUTS = 4
SOLO_LEARNERS = 8
LONG_HISTORY = 2000


class ContractError(AssertionError):
    pass


def require_same(first: Floats, second: Floats, fault: str) -> None:
    gap = float(np.abs(first - second).max(initial=0))
    if not gap <= TOLERANCE:
        raise ContractError(f"{fault}: by up to {gap:.2g}.")


def with_other_outcomes(log: Log, changed: Mask, rng: np.random.Generator) -> Log:
    """Flips the chosen answers, and swaps what is known only after them."""
    donor = np.where(changed, rng.permutation(len(log)), np.arange(len(log)))
    return replace(
        log,
        correct=np.where(changed & log.answered, 1 - log.correct, log.correct),
        after={name: values.gather(donor) for name, values in log.after.items()},
    )


def check_no_leak(tracer: Tracer, log: Log, seed: int = 0) -> None:
    """Changing an answer and all that follows it moves no prediction up to that event."""
    rng = np.random.default_rng(seed)
    p, _ = tracer.chances(log)
    position = np.arange(len(log)) - np.repeat(log.offsets[:-1], log.lengths)
    run = tracer.predictor.model.config.run_length
    edges = [np.full(log.learner_count, edge) for edge in (0, 1, run - 1, run)]
    for cuts in (*edges, *rng.integers(log.lengths, size=(CUTS, log.learner_count))):
        past_cut = position - np.repeat(cuts, log.lengths)
        later = past_cut > 0
        donor = np.where(later, rng.permutation(len(log)), np.arange(len(log)))
        altered = replace(
            with_other_outcomes(log, past_cut >= 0, rng),
            question=log.question[donor],
            concept_set=log.concept_set[donor],
            time=None if log.time is None else log.time + 3600 * later,
            before={name: values.gather(donor) for name, values in log.before.items()},
        )
        require_same(
            p[~later], tracer.chances(altered)[0][~later], "An answer or a later event moves a prediction"
        )


def check_bundles(tracer: Tracer, log: Log, seed: int = 0) -> None:
    """No answer in a bundle moves its siblings' predictions."""
    rng = np.random.default_rng(seed)
    bundle = np.cumsum(rng.random(len(log)) < 0.25, dtype=np.int64)
    log = replace(log, bundle=bundle)
    p, _ = tracer.chances(log)
    for _ in range(CUTS):
        chosen = bundle == np.repeat(bundle[rng.integers(log.offsets[:-1], log.offsets[1:])], log.lengths)
        moved, _ = tracer.chances(with_other_outcomes(log, chosen, rng))
        require_same(p[chosen], moved[chosen], "An answer moves a prediction in its own bundle")


def check_batch_mates(tracer: Tracer, log: Log) -> None:
    """A learner alone, and so without padding, gets the same predictions and mastery as among others."""
    p, _ = tracer.chances(log)
    at = None if log.time is None else float(log.time.max())
    mastery = tracer.mastery(log, at=at)
    by_length = np.argsort(log.lengths)
    for learner in by_length[np.linspace(0, len(by_length) - 1, SOLO_LEARNERS).astype(int)]:
        own = log.learner_of_event() == learner
        alone = log.keep_events(own)
        require_same(p[own], tracer.chances(alone)[0], "Padding or batch mates move a prediction")
        require_same(
            mastery.filter(learner=alone.learner_names[0])["mastery"].to_numpy(),
            tracer.mastery(alone, at=at)["mastery"].to_numpy(),
            "Padding or batch mates move mastery",
        )


def check_live(tracer: Tracer, log: Log) -> None:
    """The log's longest history, taken one event at a time, gives the batch predictions and mastery."""
    log = log.keep_learners(np.arange(log.learner_count) == log.lengths.argmax())
    learner = tracer.start()
    live = []
    for event in log.to_frame().iter_rows(named=True):
        item = {name: event.get(name) for name in ("question", "concepts", "time", "bundle")}
        live.append(learner.predict(**item, extras={name: event[name] for name in log.before}))
        if event["correct"] is not None:
            extras = {name: event[name] for name in (*log.before, *log.after)}
            learner.observe(**item, correct=event["correct"], extras=extras)
    require_same(tracer.chances(log)[0], np.array(live), "Live predictions differ from batch ones")
    at = None if log.time is None else float(log.time.max())
    both = tracer.mastery(log, all_concepts=True).join(learner.mastery(at), on="concept", how="left")
    require_same(
        both["mastery"].to_numpy(), both["mastery_right"].to_numpy(), "Live mastery differs from batch"
    )


def check_reload(tracer: Tracer, log: Log) -> None:
    """Saved and loaded again, the model gives the same predictions and mastery."""
    with tempfile.TemporaryDirectory() as folder:
        tracer.save(folder)
        reloaded = load(folder, str(tracer.predictor.model.device))
    require_same(tracer.chances(log)[0], reloaded.chances(log)[0], "A reloaded model predicts differently")
    mastery, again = (model.mastery(log)["mastery"].to_numpy() for model in (tracer, reloaded))
    require_same(mastery, again, "A reloaded model gives other mastery")


def check_cold(tracer: Tracer, log: Log) -> None:
    """Names that training never saw get a flag and a prediction, which does not depend on the name."""

    def renamed(prefix: str) -> Log:
        questions, concepts = (
            pl.Series([prefix + name for name in names], dtype=pl.String)
            for names in (log.question_names, log.concept_names)
        )
        return replace(log, question_names=questions, concept_names=concepts)

    p, cold = tracer.chances(renamed("never seen: "))
    if not cold.all():
        raise ContractError("A question or concept that training never saw is not flagged as cold.")
    require_same(p, tracer.chances(renamed("also new: "))[0], "A cold name's spelling moves its prediction")


CHECKS = (check_no_leak, check_bundles, check_batch_mates, check_live, check_reload, check_cold)
