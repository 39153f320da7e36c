"""Group commit: events that arrive while a commit is under way share the next one."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

from knowtrace.server.appending import Conflict, Receipt
from knowtrace.server.rows import Submission
from knowtrace.server.service import Service

MOST_REQUESTS = 32
PATIENCE_SECONDS = 0.05  # after which the next group starts, so that one locked learner holds up few others


@dataclass(frozen=True)
class Waiter:
    read: Callable[[], Sequence[Submission]]  # may refuse the request
    receipt: asyncio.Future[Receipt]


Group = dict[str, Waiter]  # by learner
Outcomes = dict[str, Receipt | Exception]


class Commits:
    def __init__(self, service: Service, threads: Executor) -> None:
        self._service, self._threads = service, threads
        self._waiting: deque[tuple[str, Waiter]] = deque()
        self._writer: asyncio.Task[None] | None = None

    def submit(self, name: str, read: Callable[[], Sequence[Submission]]) -> asyncio.Future[Receipt]:
        """Done once the learner's events are on disk."""
        loop = asyncio.get_running_loop()
        self._waiting.append((name, waiter := Waiter(read, loop.create_future())))
        if self._writer is None or self._writer.done():
            self._writer = loop.create_task(self._drain())
        return waiter.receipt

    async def _drain(self) -> None:
        while self._waiting:
            group: Group = {}
            while self._waiting and self._waiting[0][0] not in group and len(group) < MOST_REQUESTS:
                name, waiter = self._waiting.popleft()
                group[name] = waiter
            written = asyncio.get_running_loop().run_in_executor(self._threads, self._write, group)
            written.add_done_callback(partial(answer, group))
            await asyncio.wait([written], timeout=PATIENCE_SECONDS)

    def _write(self, group: Group) -> Outcomes:
        outcomes: Outcomes = {}
        accepted = {}
        for name, waiter in group.items():
            try:
                if not waiter.receipt.cancelled():
                    accepted[name] = waiter.read()
            except Exception as error:
                outcomes[name] = error
        return outcomes | self._record(accepted)

    def _record(self, submissions: dict[str, Sequence[Submission]]) -> Outcomes:
        try:
            return dict(self._service.record(submissions))
        except Exception as error:
            if isinstance(error, Conflict) and len(submissions) > 1:  # it is one request's fault
                return {name: self._record({name: own})[name] for name, own in submissions.items()}
            return dict.fromkeys(submissions, error)


def answer(group: Group, written: asyncio.Future[Outcomes]) -> None:
    for name, waiter in group.items():
        if written.cancelled() or waiter.receipt.cancelled():
            waiter.receipt.cancel()
        elif isinstance(outcome := written.result()[name], Exception):
            waiter.receipt.set_exception(outcome)
        else:
            waiter.receipt.set_result(outcome)
