"""The ASGI application of one worker."""

from __future__ import annotations

import logging
import threading
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from knowtrace.server.appending import Conflict
from knowtrace.server.database import THREADS, Database, Unavailable
from knowtrace.server.gate import Gate, problem
from knowtrace.server.routes import add_routes, problems
from knowtrace.server.service import Service
from knowtrace.server.store import Store

MEMORY = 256 * 2**20
WATCH_SECONDS = 1.0
MOST_FAULTS = 20  # named in one answer

logger = logging.getLogger(__name__)


def create_app(model: str | Path, db: str, key: str | None = None, memory: int = MEMORY) -> FastAPI:
    """`memory` is the bytes of learners' states to keep at hand."""
    database = Database(db)
    service = Service(Path(model), Store(database), memory)
    # Pages are slow to draw, and so queue apart from all else.
    threads, page_thread, stopping = ThreadPoolExecutor(THREADS), ThreadPoolExecutor(1), threading.Event()

    def watch() -> None:
        while not stopping.wait(WATCH_SECONDS):
            try:
                service.reload_if_changed()
            except Exception:
                logger.exception("model refused")

    def expire() -> None:
        pause = 60.0
        while not stopping.wait(pause):
            with suppress(Unavailable):
                pause = 0.1 if service.store.expire_predictions() else 60.0

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        for chore in (watch, expire):
            threading.Thread(target=chore, daemon=True).start()
        yield
        stopping.set()
        for executor in (threads, page_thread):
            executor.shutdown(cancel_futures=True)
        database.close()

    app = FastAPI(
        title="knowtrace",
        version=version("knowtrace"),
        lifespan=lifespan,
        generate_unique_id_function=lambda route: route.name,
        redoc_url=None,
        redirect_slashes=False,
        responses=problems(401, 403, 503),
        exception_handlers={
            405: wrong_method,
            RequestValidationError: malformed,
            Conflict: conflict,
            Unavailable: unavailable,
        },
    )
    app.add_middleware(Gate, key=key, metrics=service.metrics)
    add_routes(app, service, threads, page_thread)
    if key:
        description = app.openapi()  # it is made once, and kept
        description["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        description["security"] = [{"key": []}]
        description["paths"]["/healthz"]["get"]["security"] = []
    return app


async def malformed(_: Request, error: RequestValidationError) -> JSONResponse:
    """Names the fields, and does not send their values back."""
    faults = [
        {
            "loc": fault["loc"],
            "msg": "must be JSON, sent with Content-Type: application/json"
            if isinstance(fault.get("input"), bytes)
            else fault["msg"].removeprefix("Value error, "),
            "type": fault["type"],
        }
        for fault in error.errors()[:MOST_FAULTS]
    ]
    return JSONResponse({"detail": faults}, 422)


async def wrong_method(request: Request, _: Exception) -> JSONResponse:
    """The router would name the methods of only one of a path's routes."""
    routes = [route for route in request.app.routes if route.path_regex.match(request.scope["path"])]
    allowed = ", ".join(sorted({method for route in routes for method in route.methods}))
    return problem(405, f"This path takes {allowed}.", {"Allow": allowed})


async def conflict(_: Request, error: Conflict) -> JSONResponse:
    return problem(409, str(error))


async def unavailable(_: Request, error: Unavailable) -> JSONResponse:
    logger.error("database unavailable", extra={"fields": {"cause": str(error)}})
    return problem(503, "The database is full or out of reach. Send the request again.", {"Retry-After": "1"})
