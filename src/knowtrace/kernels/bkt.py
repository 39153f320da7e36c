"""BKT's hidden Markov model: one learner's belief moved by an answer, and its fit by EM."""

from __future__ import annotations

import numpy as np

from knowtrace.kernels.loops import Array, loop

PARAMETERS = ("prior", "learn", "forget", "guess", "slip")
PRIOR, LEARN, FORGET, GUESS, SLIP = range(len(PARAMETERS))
MET, KNOWN = 0, 1  # a ledger record's fields
DOUBT = 1e-12  # no belief gets nearer to certainty, from which no answer could bring it back


@loop
def judged(known: float, correct: int, guess: float, slip: float) -> float:
    """P(known) once the answer is seen, by Bayes' rule."""
    if_known = known * (1 - slip if correct else slip)
    return if_known / (if_known + (1 - known) * (guess if correct else 1 - guess))


@loop
def practised(known: float, learn: float, forget: float) -> float:
    """P(known) at the next opportunity."""
    return min(max(known * (1 - forget) + (1 - known) * learn, DOUBT), 1 - DOUBT)


@loop
def follow(
    records: Array, slots: Array, before: Array, concepts: Array, correct: Array, parameters: Array
) -> None:
    """Moves a ledger of beliefs past a run. An answer is evidence on each of its event's concepts."""
    for row, step, k in np.ndindex(slots.shape):
        slot = slots[row, step, k]
        if slot >= 0:
            own, record = parameters[concepts[row, step, k]], records[slot]
            before[row, step, k, MET], before[row, step, k, KNOWN] = record[MET], record[KNOWN]
            known = record[KNOWN] if record[MET] else own[PRIOR]
            known = judged(known, int(correct[row, step]), own[GUESS], own[SLIP])
            record[MET], record[KNOWN] = 1, practised(known, own[LEARN], own[FORGET])


@loop
def expect(correct: Array, starts: Array, own: Array, belief: Array, hits: Array, chances: Array) -> None:
    """The E step over the sequences `starts[i] : starts[i + 1]`. `belief` is room for the longest.

    For each parameter, it adds how often the thing could have happened and how often it is expected to have.
    """
    learn, forget, guess, slip = own[LEARN], own[FORGET], own[GUESS], own[SLIP]
    for sequence in range(len(starts) - 1):
        first, length = starts[sequence], starts[sequence + 1] - starts[sequence]
        known = own[PRIOR]
        for step in range(length):
            belief[step] = judged(known, correct[first + step], guess, slip)
            known = practised(belief[step], learn, forget)
        known = belief[length - 1]  # from here on, in the light of the whole sequence
        for step in range(length - 1, -1, -1):
            if step < length - 1:
                expected = practised(belief[step], learn, forget)
                learnt = known * ((1 - belief[step]) * learn / expected)
                forgot = (1 - known) * (belief[step] * forget / (1 - expected))
                known += forgot - learnt
                hits[LEARN] += learnt
                hits[FORGET] += forgot
                chances[LEARN] += 1 - known
                chances[FORGET] += known
            hits[GUESS] += (1 - known) * correct[first + step]
            hits[SLIP] += known * (1 - correct[first + step])
            chances[GUESS] += 1 - known
            chances[SLIP] += known
        hits[PRIOR] += known
        chances[PRIOR] += 1


@loop
def estimate(
    correct: Array, starts: Array, centre: Array, strength: float, iterations: int, tolerance: float
) -> Array:
    """The most probable parameters, under Beta priors worth `strength` observations at `centre`.

    EM starts from `centre`, so a chance of forgetting that is 0 there stays 0.
    """
    own, belief = centre.copy(), np.empty(np.diff(starts).max())
    for _ in range(iterations):
        hits, chances = strength * centre, np.full(len(centre), strength)
        expect(correct, starts, own, belief, hits, chances)
        previous, own = own, hits / chances
        if own[GUESS] + own[SLIP] > 1:  # knowing never makes a right answer less likely
            own[GUESS] = (hits[GUESS] + chances[SLIP] - hits[SLIP]) / (chances[GUESS] + chances[SLIP])
            own[SLIP] = 1 - own[GUESS]
        if np.abs(own - previous).max() < tolerance:
            break
    return own
