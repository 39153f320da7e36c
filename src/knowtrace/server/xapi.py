"""The parts of an xAPI statement that make an event, by the rules that a file of statements is read by."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, NamedTuple
from uuid import uuid4

from pydantic import BaseModel, FiniteFloat

from knowtrace.api.tracer import Tracer
from knowtrace.data.reading.exports.xapi import ANSWERED, VOIDED
from knowtrace.live.answers import TIMELESS, Event
from knowtrace.server.fields import Moment, Name
from knowtrace.server.rows import Submission
from knowtrace.server.schemas import Batch, Place, refusal, seconds


class Part(BaseModel, strict=True):
    """Fields that no event needs are passed over."""


class Account(Part):
    name: Name


class Actor(Part):
    account: Account | None = None
    mbox: Name | None = None
    mbox_sha1sum: Name | None = None
    openid: Name | None = None


class Verb(Part):
    id: str


class Activity(Part):
    id: Name | None = None


class Score(Part):
    scaled: FiniteFloat | None = None
    raw: FiniteFloat | None = None
    min: FiniteFloat | None = None
    max: FiniteFloat | None = None


class Result(Part):
    success: bool | None = None
    score: Score | None = None

    def correct(self, pass_mark: float | None) -> bool | None:
        if self.success is not None or self.score is None:
            return self.success
        score, lowest = self.score, self.score.min or 0
        share = score.scaled
        if share is None and score.raw is not None:
            if score.max is not None:  # 0 out of 0 says nothing
                share = (score.raw - lowest) / (score.max - lowest) if score.max > lowest else None
            elif pass_mark is not None:
                return score.raw >= pass_mark
            elif not score.raw:
                return False
        if share is None:
            return None
        if pass_mark is not None and pass_mark > 1:  # in points, which say nothing about a share
            return None if 0 < share < 1 else share >= 1
        return share >= (1 if pass_mark is None else pass_mark)


class Statement(Part):
    id: Name | None = None
    actor: Actor
    verb: Verb
    object: Activity
    result: Result | None = None
    timestamp: Moment | None = None
    stored: Moment | None = None


Statements = Annotated[list[Statement], Batch]


class Contents(NamedTuple):
    ids: list[str]  # of every statement
    answers: dict[str, list[Submission]]  # by learner
    voids: set[str]  # the ids that are withdrawn


def contents_of(statements: Sequence[Statement], tracer: Tracer, listed: bool) -> Contents:
    ids = [statement.id or str(uuid4()) for statement in statements]
    by_learner: dict[str, list[Submission]] = {}
    voids = set()
    for index, (id, statement) in enumerate(zip(ids, statements, strict=True)):
        place: Place = ("body", index) if listed else ("body",)
        verb = statement.verb.id.strip()
        if verb == VOIDED:
            if statement.object.id is None:
                raise refusal((*place, "object", "id"), "must name the statement to void")
            voids.add(statement.object.id)
        if verb != ANSWERED:
            continue
        actor = statement.actor
        learner = actor.account.name if actor.account else actor.mbox or actor.mbox_sha1sum or actor.openid
        if learner is None:
            raise refusal((*place, "actor"), "needs an account, mbox, mbox_sha1sum or openid")
        if statement.object.id is None:
            raise refusal((*place, "object", "id"), "must name the question")
        correct = (statement.result or Result()).correct(tracer.provenance.reading.get("pass_mark"))
        if correct is None:
            raise refusal((*place, "result"), "needs success, or a score that the pass mark can judge")
        time = statement.stored if statement.timestamp is None else statement.timestamp
        moment = TIMELESS if time is None else seconds(time, tracer, (*place, "timestamp"))
        event = Event(statement.object.id, [], moment, None, {}, correct)
        by_learner.setdefault(learner, []).append(Submission(id, event, time is not None))
    return Contents(ids, by_learner, voids)
