"""How simulated learners practise, answer, learn and forget.

P(correct) is `guess + (1 - guess - slip) * sigmoid(discrimination * (skill - difficulty))`.
Skill on a concept is the learner's ability, their aptitude for it, their form that day, and what practice has
added; part of that last fades with time. On several concepts the weakest skill counts most.
"""

from __future__ import annotations

import numpy as np

from knowtrace.data.log import NONE, Floats, Ints, offsets_of
from knowtrace.data.times import DAY

TERM_START = 1_725_264_000  # 2024-09-02 08:00 UTC
SESSION_EVENTS = 12  # on average, as are the next two
TOPIC_EVENTS = 7
DAYS_BETWEEN_SESSIONS = 4
REVIEW_SHARE = 0.3  # of topics, picked from anywhere in the course
ROOM_TO_LEARN = 2.5  # logits
DURABLE_SHARE = 0.4  # of each gain, never forgotten
RETRY_HELP = 0.4  # logits, from the feedback on the wrong answer
STUCK_SKILL = -6.0  # logits: no better than guessing
MASTERY_QUESTIONS = 25  # a concept's mastery is the mean chance on at most this many of its questions


class Bank:
    """The questions. Question `q` is filed under topic `q % concepts`, and may need earlier concepts too."""

    def __init__(
        self, rng: np.random.Generator, size: int, topics: int, multi: float, guess: float, slip: float
    ) -> None:
        topic = np.arange(size) % topics
        extra = (rng.random(size) < multi) * (1 + (rng.random(size) < 0.25))
        width = np.minimum(1 + extra, topics)
        steps_back = np.arange(width.max()) * rng.integers(1, 3 if topics > 4 else 2, (size, 1))
        used = np.arange(width.max()) < width[:, None]
        ascending = np.sort(np.where(used, (topic[:, None] - steps_back) % topics, topics), axis=1)
        self.concepts = np.where(used, ascending, NONE).astype(np.int32)  # [questions, widest set]
        self.topic_sizes = np.bincount(topic)
        self.difficulty = rng.normal(0, 0.5, topics)[topic] + rng.normal(0, 1.0, size)
        self.discrimination = rng.lognormal(0.1, 0.25, size)
        self.guess, self.slip = guess, slip
        self.wrong_key = np.zeros(size, bool)

    def chance(self, question: Ints | int, skills: Floats) -> Floats:
        """P(correct), given `skills` [learners, widest set] on the question's concepts."""
        used = self.concepts[question] != NONE
        mean = (skills * used).sum(-1) / used.sum(-1)
        weakest = np.where(used, skills, np.inf).min(-1)
        logit = self.discrimination[question] * ((mean + weakest) / 2 - self.difficulty[question])
        chance: Floats = self.guess + (1 - self.guess - self.slip) / (1 + np.exp(-logit))
        return chance


class Minds:
    """Every learner's skill on every concept, as [learners, concepts] tables."""

    def __init__(
        self, rng: np.random.Generator, learners: int, concepts: int, learning: float, forgetting: float
    ) -> None:
        self.talent = rng.normal(0, 0.9, (learners, 1)) + rng.normal(0, 0.6, (learners, concepts))
        self.pace = learning * rng.gamma(4, 1 / 4, learners)
        self.durable = np.zeros_like(self.talent)
        self.fading = np.zeros_like(self.talent)
        self.practised_at = np.zeros_like(self.talent)
        self.forgetting = forgetting
        self.stuck_on = np.full(learners, NONE)

    def remembered(self, who: Ints, concept: Ints, now: Floats | float) -> Floats:
        days = (now - self.practised_at[who, concept]) / DAY
        remembered: Floats = self.fading[who, concept] * np.exp(-self.forgetting * days)
        return remembered

    def skill(self, who: Ints, concept: Ints, now: Floats | float) -> Floats:
        lasting: Floats = self.talent[who, concept] + self.durable[who, concept]
        stuck = (self.stuck_on[who] == concept) & (concept != NONE)
        return np.where(stuck, STUCK_SKILL, lasting + self.remembered(who, concept, now))

    def learn(self, rng: np.random.Generator, who: Ints, concept: Ints, now: Floats) -> None:
        remembered = self.remembered(who, concept, now)
        share = np.minimum(self.pace[who] * rng.exponential(size=len(who)), 1)  # insight comes in bursts
        gain = share * (ROOM_TO_LEARN - self.durable[who, concept] - remembered)
        self.durable[who, concept] += DURABLE_SHARE * gain
        self.fading[who, concept] = remembered + (1 - DURABLE_SHARE) * gain
        self.practised_at[who, concept] = now


def practise(
    rng: np.random.Generator, bank: Bank, minds: Minds, lengths: Ints, retry: float, bundle_size: int
) -> tuple[Ints, Ints, Floats, Floats]:
    """Each event's question, answer, time and true chance; all learners take each step together."""
    offsets, learners, topics = offsets_of(lengths), len(lengths), len(bank.topic_sizes)
    question, correct = np.zeros(offsets[-1], np.int32), np.zeros(offsets[-1], np.int8)
    time, p = np.zeros(offsets[-1]), np.zeros(offsets[-1])
    clock = TERM_START + rng.integers(5 * DAY, size=learners).astype(np.float64)
    topic, form = np.zeros(learners, np.int64), rng.normal(0, 0.25, learners)
    bookmark = rng.integers(bank.topic_sizes, size=(learners, topics), dtype=np.int32)
    # Keen learners come back sooner, so that everyone's practice spans about the same weeks.
    mean_break = DAYS_BETWEEN_SESSIONS * DAY * lengths.mean() / lengths
    for step in range(lengths.max()):
        who = np.flatnonzero(lengths > step)
        at = offsets[who] + step
        again = np.zeros(len(who), bool)
        if step and bundle_size == 1:
            again = (correct[at - 1] == 0) & (rng.random(len(who)) < retry)
        if step % bundle_size == 0:
            resting = who[~again & (rng.random(len(who)) < bundle_size / SESSION_EVENTS)]
            clock[resting] += np.ceil(mean_break[resting] * rng.gamma(3, 1 / 3, len(resting)))
            form[resting] = rng.normal(0, 0.25, len(resting))
            clock[who] += np.ceil(bundle_size * rng.lognormal(3.5, 0.6, len(who)))
            moving = who[~again & (rng.random(len(who)) < (bundle_size / TOPIC_EVENTS if step else 1))]
            lesson = np.abs(topics * step / lengths.mean() + rng.normal(0, 1.5, len(moving))).astype(int)
            reviewing = rng.random(len(moving)) < REVIEW_SHARE
            stuck = moving[minds.stuck_on[moving] != NONE]
            returning = stuck[topic[stuck] != minds.stuck_on[stuck]]  # after every other topic
            topic[moving] = np.where(reviewing, rng.integers(topics, size=len(moving)), lesson % topics)
            topic[returning] = minds.stuck_on[returning]
        current, now = topic[who], clock[who]
        bookmark[who, current] += ~again * (1 + (rng.random(len(who)) < 0.3))  # some questions are skipped
        asked = current + topics * (bookmark[who, current] % bank.topic_sizes[current])
        needed = bank.concepts[asked]
        skills = minds.skill(who[:, None], needed, now[:, None]) + (form[who] + RETRY_HELP * again)[:, None]
        chance = bank.chance(asked, skills)
        question[at], time[at], p[at] = asked, now, np.where(bank.wrong_key[asked], 1 - chance, chance)
        correct[at] = rng.random(len(who)) < p[at]
        row, column = np.nonzero(needed != NONE)
        minds.learn(rng, who[row], needed[row, column], now[row])
    return question, correct, time, p


def true_mastery(bank: Bank, minds: Minds, now: float) -> Floats:
    """[learners, concepts]: the mean first-try chance on the concept's questions, on an average day."""
    learners, concepts = minds.talent.shape
    skills = minds.skill(np.arange(learners)[:, None], np.arange(concepts), now)
    mastery = np.zeros_like(skills)
    for concept in range(concepts):
        own = np.flatnonzero((bank.concepts == concept).any(axis=1))
        count = min(len(own), MASTERY_QUESTIONS)
        quantiles = ((np.arange(count) + 0.5) * len(own) / count).astype(int)
        for question in own[np.argsort(bank.difficulty[own])][quantiles]:
            mastery[:, concept] += bank.chance(question, skills[:, bank.concepts[question]]) / count
    return mastery
