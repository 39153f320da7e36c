"""The HTTP interface. Each route hands its work to a thread, once."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, TypeVar

from fastapi import Body, FastAPI, HTTPException, Path, Query
from fastapi.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from prometheus_client import CONTENT_TYPE_LATEST

from knowtrace.server import schemas, views, xapi
from knowtrace.server.commits import Commits
from knowtrace.server.database import Unavailable
from knowtrace.server.fields import Key, PathName
from knowtrace.server.limits import RECOMMENDATIONS, REQUEST_SECONDS, VIEW_LEARNERS
from knowtrace.server.service import Service, catch_up_is_due

T = TypeVar("T")
Learner = Annotated[PathName, Path(description="The learner's id, percent-encoded.")]
EPOCH = datetime.fromtimestamp(0, UTC)
MEANINGS = {
    400: "The body cannot be read.",
    401: "The API key is missing or wrong.",
    403: "The request came from another site.",
    404: "There are no such events.",
    409: "An id belongs to an event with other content.",
    413: "The body is too large.",
    503: "The database is full or out of reach. Send the request again.",
}


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    content = {"application/json": {"schema": schemas.Problem.model_json_schema()}}
    return {status: {"description": MEANINGS[status], "content": content} for status in statuses}


def leading_to(*operations: str) -> dict[int | str, dict[str, Any]]:
    """OpenAPI's links to what can be asked next about the same learner."""
    links = {name: {"operationId": name, "parameters": {"id": "$request.path.id"}} for name in operations}
    return {200: {"links": links}}


def date_of(micros: int) -> datetime:
    return EPOCH + timedelta(microseconds=micros)


async def in_time(work: Awaitable[T]) -> T:
    try:
        async with asyncio.timeout(REQUEST_SECONDS):
            return await work
    except TimeoutError:
        raise Unavailable(f"no answer in {REQUEST_SECONDS} seconds") from None


def add_routes(app: FastAPI, service: Service, threads: Executor, page_thread: Executor) -> None:
    def run(work: Callable[[], T], executor: Executor = threads) -> Awaitable[T]:
        return in_time(asyncio.get_running_loop().run_in_executor(executor, work))

    commits = Commits(service, threads)
    following = leading_to("record_events", "predict", "mastery", "recommend", "learner_record", "erase")

    @app.post(
        "/v1/learners/{id}/events",
        response_model=schemas.Stored,
        responses=problems(400, 409, 413) | following,
    )
    async def record_events(id: Learner, body: schemas.Answers) -> Response:
        """Stores all the events or none. They are on disk when the answer comes."""
        tracer = service.followers.tracer
        receipt = await in_time(commits.submit(id, lambda: schemas.submitted(body.events, tracer, "events")))
        if catch_up_is_due(receipt):
            await run(lambda: service.catch_up(id))
        return JSONResponse({"stored": len(receipt.stored), "duplicates": receipt.duplicates})

    @app.post(
        "/v1/learners/{id}/predictions", response_model=schemas.Predictions, responses=problems(400, 413)
    )
    async def predict(id: Learner, body: schemas.Questions) -> Response:
        """The chance of a right answer to each question."""
        tracer = service.followers.tracer
        rows = await run(lambda: service.predict(id, schemas.submitted(body.questions, tracer, "questions")))
        return JSONResponse({"predictions": rows})

    @app.get("/v1/learners/{id}/mastery", response_model=schemas.Mastery)
    async def mastery(id: Learner) -> Response:
        """Mastery of every concept, as of now."""
        return JSONResponse({"mastery": await run(lambda: service.mastery(id))})

    @app.get("/v1/learners/{id}/next", response_model=schemas.Recommendations)
    async def recommend(
        id: Learner,
        k: Annotated[int, Query(ge=1, le=RECOMMENDATIONS)] = 5,
        target: Annotated[float, Query(gt=0, lt=1, description="The chance of success to aim for.")] = 0.7,
    ) -> Response:
        """Questions to practise next, each with its reason."""
        return JSONResponse({"questions": await run(lambda: service.recommend(id, k, target))})

    @app.get("/v1/learners/{id}", response_model=schemas.LearnerRecord, responses=problems(404))
    async def learner_record(id: Learner) -> Response:
        """Everything stored about the learner."""
        return Response(await run(lambda: record_of(service, id)), media_type="application/json")

    @app.delete("/v1/learners/{id}", responses=leading_to("learner_record"))
    async def erase(id: Learner) -> schemas.Erased:
        """Erases the learner's events, states and predictions."""
        return schemas.Erased(erased=await run(lambda: service.erase(id)))

    @app.post("/v1/xapi/statements", responses=problems(400, 409, 413))
    async def record_statements(body: Annotated[xapi.Statement | xapi.Statements, Body()]) -> list[str]:
        """Stores the `answered` statements, withdraws the `voided` ones, and gives every statement's id."""
        statements = body if isinstance(body, list) else [body]
        found = xapi.contents_of(statements, service.followers.tracer, isinstance(body, list))
        await run(lambda: service.record_statements(found.answers, found.voids))
        return found.ids

    @app.get("/report", response_class=HTMLResponse)
    async def report(
        learner: Annotated[
            list[Key],
            Query(max_length=VIEW_LEARNERS, default_factory=list, description="Repeat it for a class."),
        ],
    ) -> Response:
        """The class and learner views: of the learners named, or else of those most recently active."""
        page = await run(lambda: views.page(service.followers.tracer, service.store, learner), page_thread)
        return HTMLResponse(page, headers=views.HEADERS)

    @app.get("/", include_in_schema=False)
    async def index() -> dict[str, str]:
        """For whoever opens the address that the service prints."""
        return {"docs": "/docs", "report": "/report", "health": "/healthz", "metrics": "/metrics"}

    @app.get("/healthz")
    async def health() -> schemas.Health:
        """Whether a model is loaded and the database answers."""
        await run(service.store.check)
        followers = service.followers
        return schemas.Health(status="ok", model=followers.tracer.name, model_id=followers.stepper.identity)

    @app.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        """Latency, errors, live log loss and calibration, for Prometheus."""
        return Response(service.metrics.text(), media_type=CONTENT_TYPE_LATEST)


def record_of(service: Service, name: str) -> str:
    rows, predictions, states = service.store.everything(name)
    if not rows:
        raise HTTPException(404, "No events are stored for this learner.")
    events = [
        row._asdict()
        | row.event()._asdict()
        | {"time": None if row.time is None else date_of(row.time), "received": date_of(row.received)}
        for row in rows
    ]
    record = {
        "learner": name,
        "events": events,
        "predictions": [
            {"question": item, "p": p, "model": model, "time": date_of(made)}
            for item, p, model, made in predictions
        ],
        "states": [{"model": model, "events": count, "bytes": size} for model, count, size in states],
    }
    return schemas.LearnerRecord.model_validate(record).model_dump_json()
