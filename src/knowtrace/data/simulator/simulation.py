"""A simulated class as a log, beside the truth behind it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from knowtrace.data.log import NONE, Floats, Ints, Log, offsets_of
from knowtrace.data.simulator.practice import Bank, Minds, practise, true_mastery
from knowtrace.errors import InputError

CONCEPT_NAMES = (
    *("addition", "subtraction", "multiplication", "division", "fractions", "decimals", "percentages"),
    *("ratios", "exponents", "equations", "angles", "area", "volume", "inequalities", "graphs"),
    *("probability", "statistics", "sequences", "polynomials", "functions", "trigonometry", "vectors"),
)


@dataclass(frozen=True)
class Simulation:
    """A simulated log and the truth behind it."""

    log: Log
    p: Floats  # [events], the true chance of a right answer
    mastery: pl.DataFrame  # learner, concept, mastery; every pair, as of the log's last time
    questions: pl.DataFrame  # question, concepts, difficulty
    wrong_keys: list[str]  # questions
    stuck: pl.DataFrame  # learner, concept


def simulate(
    learners: int = 300,
    events: int = 100,
    questions: int = 200,
    concepts: int = 12,
    seed: int = 0,
    *,
    multi_concept: float = 0.3,
    retry: float = 0.4,
    learning: float = 0.08,
    forgetting: float = 0.04,
    guess: float = 0.1,
    slip: float = 0.04,
    length_spread: float = 0.4,
    bundle_size: int = 1,
    coin_toss: bool = False,
    wrong_keys: int = 0,
    stuck: int = 0,
) -> Simulation:
    """Simulates a class that practises in sessions, days apart.

    Args:
        events: A learner's mean number of events.
        concepts: Cut to `questions`, so that every concept has a question.
        multi_concept: The share of questions with two or three concepts.
        retry: The chance that a wrong answer is followed by the same question. Quizzes have no retries.
        learning: The mean share of what is left to learn of a concept that one event teaches.
        forgetting: The rate per day at which learning fades.
        length_spread: The deviation of the logarithm of history lengths; at 0 all have `events` events.
        bundle_size: Above 1, events come in quizzes of this size that share a time and a bundle id.
        coin_toss: Replaces the answers with fair coin tosses, on which nothing else in the log depends.
        wrong_keys: How many questions are marked the wrong way round.
        stuck: How many learners keep going back to one concept that they never grasp.
    """
    _require_between(1, np.inf, learners=learners, events=events, questions=questions, concepts=concepts)
    _require_between(1, np.inf, bundle_size=bundle_size)
    _require_between(0, np.inf, seed=seed, forgetting=forgetting, length_spread=length_spread)
    _require_between(0, 1, multi_concept=multi_concept, retry=retry, learning=learning)
    _require_between(0, 0.5, guess=guess, slip=slip)
    _require_between(0, questions, wrong_keys=wrong_keys)
    _require_between(0, learners, stuck=stuck)
    rng = np.random.default_rng(seed)
    concepts = min(concepts, questions)
    bank = Bank(rng, questions, concepts, multi_concept, guess, slip)
    minds = Minds(rng, learners, concepts, learning, forgetting)
    wanted = events * rng.lognormal(-(length_spread**2) / 2, length_spread, learners)
    lengths = np.maximum(np.round(wanted), min(events, 2)).astype(np.int64)
    planting = np.random.default_rng([seed, 1])  # a stream of its own, so that the class stays the same
    bank.wrong_key[planting.choice(questions, wrong_keys, replace=False)] = True
    stuck_learners = np.sort(planting.choice(learners, stuck, replace=False))
    minds.stuck_on[stuck_learners] = planting.integers(concepts, size=stuck)
    lengths[stuck_learners] = np.maximum(lengths[stuck_learners], events)
    question, correct, time, p = practise(rng, bank, minds, lengths, retry, bundle_size)
    mastery = true_mastery(bank, minds, time.max())
    if coin_toss:
        correct = rng.integers(2, size=len(p), dtype=np.int8)
        p, mastery = np.full_like(p, 0.5), np.full_like(mastery, 0.5)

    digits = max(3, len(str(learners)))
    names = [*CONCEPT_NAMES, *(f"concept-{i + 1}" for i in range(len(CONCEPT_NAMES), concepts))][:concepts]
    sets, set_of_question = np.unique(bank.concepts, axis=0, return_inverse=True)
    log = Log(
        learner_names=pl.Series([f"learner-{i + 1:0{digits}}" for i in range(learners)]),
        offsets=offsets_of(lengths),
        question_names=pl.Series([f"q{i + 1}" for i in range(questions)]),
        question=question,
        concept_names=pl.Series(names),
        concept_sets=sets,
        concept_set=set_of_question.reshape(-1).astype(np.int32)[question],
        correct=correct,
        time=time,
        clock_has_seconds=True,
        bundle=_quiz_ids(lengths, bundle_size) if bundle_size > 1 else None,
    )
    mastery_table = {
        "learner": log.learner_names.gather(np.repeat(np.arange(learners), concepts)),
        "concept": log.concept_names.gather(np.tile(np.arange(concepts), learners)),
        "mastery": mastery.ravel(),
    }
    question_table = {
        "question": log.question_names,
        "concepts": [[names[concept] for concept in row if concept != NONE] for row in bank.concepts],
        "difficulty": bank.difficulty,
    }
    stuck_table = {
        "learner": log.learner_names.gather(stuck_learners),
        "concept": log.concept_names.gather(minds.stuck_on[stuck_learners]),
    }
    return Simulation(
        log,
        p,
        pl.DataFrame(mastery_table),
        pl.DataFrame(question_table),
        log.question_names.filter(bank.wrong_key).to_list(),
        pl.DataFrame(stuck_table),
    )


def _require_between(low: float, high: float, **settings: float) -> None:
    for name, value in settings.items():
        if not low <= value <= high:
            allowed = f"at least {low}" if high == np.inf else f"between {low} and {high}"
            raise InputError(f"To simulate, {name} must be {allowed}, not {value}.")


def _quiz_ids(lengths: Ints, size: int) -> Ints:
    place = np.arange(lengths.sum()) - np.repeat(offsets_of(lengths)[:-1], lengths)
    return np.cumsum(place % size == 0, dtype=np.int32) - 1
