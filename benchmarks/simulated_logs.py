"""Simulated logs of any size, written block by block in little memory."""

from pathlib import Path

import numpy as np
import polars as pl

BLOCK = 1_000_000
QUESTIONS, CONCEPTS = 10_000, 200
MEAN_LENGTH, LONGEST = 100, 20_000
START, YEAR = 1_700_000_000, 365 * 86_400


def write_simulated(path: str | Path, events: int, seed: int = 0) -> None:
    """A CSV file with the columns learner, question, concepts, correct and time.

    Lengths are log-normal. An answer depends on the learner's ability, their talent for the concept, their
    practice and the question's difficulty. Within a block, rows are in time order and learners interleave.
    """
    rng = np.random.default_rng(seed)
    difficulty = rng.normal(size=QUESTIONS)
    numbers = range(QUESTIONS)
    questions = pl.Series([f"q{q}" for q in numbers])
    # Every fifth question of a concept has a second one.
    concepts = pl.Series(
        [f"c{q % CONCEPTS}" + f"~~c{(q + 7) % CONCEPTS}" * (q // CONCEPTS % 5 == 0) for q in numbers]
    )
    learners = 0
    with Path(path).open("wb") as file:
        for done in range(0, events, BLOCK):
            lengths = skewed_lengths(rng, min(BLOCK, events - done))
            learner, question, correct, time = answers(rng, lengths, difficulty)
            names = "u" + pl.Series(learners + np.arange(len(lengths))).cast(pl.String)
            order = time.argsort()
            pl.DataFrame(
                {
                    "learner": names.gather(learner[order]),
                    "question": questions.gather(question[order]),
                    "concepts": concepts.gather(question[order]),
                    "correct": correct[order],
                    "time": time[order],
                }
            ).write_csv(file, include_header=not done)
            learners += len(lengths)


def skewed_lengths(rng: np.random.Generator, events: int) -> np.ndarray:
    spread = 1.2
    drawn = rng.lognormal(np.log(MEAN_LENGTH) - spread**2 / 2, spread, events // 20 + 100)
    ends = np.cumsum(drawn.clip(1, LONGEST).round().astype(np.int64))
    return np.diff([0, *ends[ends < events], events])


def answers(rng: np.random.Generator, lengths: np.ndarray, difficulty: np.ndarray) -> tuple[np.ndarray, ...]:
    count, events = len(lengths), lengths.sum()
    learner = np.repeat(np.arange(count), lengths)
    first = (np.cumsum(lengths) - lengths)[learner]
    step = np.arange(events) - first
    # A learner stays with a concept for ten answers, and then takes up the next.
    concept = (rng.integers(CONCEPTS, size=count)[learner] + step // 10) % CONCEPTS
    question = concept + CONCEPTS * rng.integers(QUESTIONS // CONCEPTS, size=events)
    talent = rng.normal(scale=0.7, size=(count, 16))[learner, concept % 16]
    logit = rng.normal(size=count)[learner] + talent + 0.15 * (step % 10) - difficulty[question]
    correct = (rng.logistic(size=events) < logit).astype(np.int8)
    elapsed = np.cumsum(np.where(rng.random(events) < 0.03, 86_400, 0) + rng.integers(5, 120, size=events))
    time = START + rng.integers(YEAR, size=count)[learner] + elapsed - elapsed[first]
    return learner, question, correct, time
