"""The bodies of requests and answers."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, Self

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict, Field, model_validator

from knowtrace.api.tracer import Tracer
from knowtrace.data.reading.limits import CONCEPTS_PER_EVENT
from knowtrace.data.times import TIME_RANGE
from knowtrace.errors import InputError
from knowtrace.live.answers import TIMELESS, Event, coded_extras, live_seconds
from knowtrace.server.fields import TEXT, ExtraValue, Key, Moment, Name, Outcome
from knowtrace.server.limits import EXTRAS_PER_EVENT, PER_REQUEST
from knowtrace.server.rows import Submission

Place = tuple[str | int, ...]
Batch = Field(min_length=1, max_length=PER_REQUEST)
Extras = Annotated[
    dict[Key, ExtraValue],
    Field(max_length=EXTRAS_PER_EVENT),
    Field(json_schema_extra={"propertyNames": TEXT}),
]
NAMED: dict[str, Any] = {
    "anyOf": [
        {"required": ["question"], "properties": {"question": {"type": ["string", "integer"]}}},
        {"required": ["concepts"], "properties": {"concepts": {"type": "array", "minItems": 1}}},
    ]
}


def refusal(place: Place, message: str) -> RequestValidationError:
    return RequestValidationError([{"loc": place, "msg": message, "type": "value_error"}])


class Question(BaseModel):
    """Name a question, its concepts or both. A question that the model knows needs no concepts."""

    model_config = ConfigDict(extra="forbid", json_schema_extra=NAMED)

    question: Name | None = None
    concepts: Annotated[list[Name], Field(max_length=CONCEPTS_PER_EVENT)] | None = None
    time: Moment | None = Field(default=None, description="The default is now.")
    bundle: Name | None = Field(default=None, description="Events of one bundle do not see each other.")
    extras: Extras | None = None

    @model_validator(mode="after")
    def is_named(self) -> Self:
        if self.question is None and not self.concepts:
            raise ValueError("needs a question, concepts or both")
        return self


class Answer(Question):
    id: Name | None = Field(default=None, description="An id counts once for its learner.")
    correct: Outcome


class Questions(BaseModel, extra="forbid"):
    questions: Annotated[list[Question], Batch]


class Answers(BaseModel, extra="forbid"):
    events: Annotated[list[Answer], Batch]


def seconds(time: datetime | float, tracer: Tracer, place: Place) -> float:
    with suppress(InputError):
        moment = live_seconds(tracer.predictor.vocabulary, tracer.provenance.reading, time)
        if TIME_RANGE[0] <= moment <= TIME_RANGE[1]:
            return moment
    raise refusal(place, "must lie in the years 1 to 9999")


def submitted(bodies: Sequence[Question], tracer: Tracer, field: str) -> list[Submission]:
    """Also refuses what only the model can judge."""
    submissions = []
    for index, body in enumerate(bodies):
        time = TIMELESS if body.time is None else seconds(body.time, tracer, ("body", field, index, "time"))
        id, correct = (body.id, body.correct) if isinstance(body, Answer) else (None, False)
        extras = {name: value for name, value in (body.extras or {}).items() if value is not None}
        event = Event(body.question, sorted(set(body.concepts or ())), time, body.bundle, extras, correct)
        submissions.append(Submission(id, event, body.time is not None))
    vocabulary = tracer.predictor.vocabulary
    for extra in (*vocabulary.before, *vocabulary.after):
        for index, submission in enumerate(submissions):
            if extra.edges is not None and isinstance(submission.event.extras.get(extra.name), str):
                try:
                    coded_extras([extra], [submission.event])
                except InputError:
                    raise refusal(("body", field, index, "extras", extra.name), "must be a number") from None
    return submissions


class Stored(BaseModel):
    stored: int
    duplicates: int


class Prediction(BaseModel):
    question: str | None
    p: float
    cold: bool


class Predictions(BaseModel):
    predictions: list[Prediction]


class ConceptMastery(BaseModel):
    concept: str
    mastery: float
    attempts: int


class Mastery(BaseModel):
    mastery: list[ConceptMastery]


class Recommendation(BaseModel):
    question: str | None
    concepts: list[str]
    p: float
    reason: str


class Recommendations(BaseModel):
    questions: list[Recommendation]


class StoredEvent(BaseModel):
    id: str | None
    question: str | None
    concepts: list[str]
    correct: bool
    time: datetime | None
    bundle: str | None
    extras: dict[str, Any]
    received: datetime
    p: float | None = Field(description="The prediction that was served before the answer.")
    model: str | None = Field(description="The id of the model that made it.")


class WaitingPrediction(BaseModel):
    question: str
    p: float
    model: str
    time: datetime


class StoredState(BaseModel):
    model: str
    events: int
    bytes: int


class LearnerRecord(BaseModel):
    learner: str
    events: list[StoredEvent]
    predictions: list[WaitingPrediction]
    states: list[StoredState]


class Erased(BaseModel):
    erased: int = Field(description="The number of events.")


class Health(BaseModel):
    status: str
    model: str
    model_id: str


class Problem(BaseModel):
    detail: str
