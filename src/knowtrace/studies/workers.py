"""Where jobs run: here, one after another, or on a Ray cluster."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from knowtrace.api.devices import choose_device
from knowtrace.data.log import Log
from knowtrace.errors import InputError
from knowtrace.studies import cluster
from knowtrace.studies.isolation import isolated
from knowtrace.studies.jobs import Job, Result, importable


class Workers(Protocol):
    @property
    def device(self) -> str:
        """What jobs run on."""

    def finish(self, jobs: Mapping[int, Job[Result]], log: Log) -> Iterator[tuple[int, Result]]:
        """Each job's number and result as it comes. By then, what the job wrote is in its folder here."""


@dataclass(frozen=True)
class Serial:
    device: str

    def finish(self, jobs: Mapping[int, Job[Result]], log: Log) -> Iterator[tuple[int, Result]]:
        for number, job in jobs.items():
            try:
                alone = job.measures_memory and importable(job.kind)
                result = isolated(pickle.dumps(job), pickle.dumps(log)) if alone else job.run(log)
            except InputError as error:
                result = job.failed(error)
            yield number, result


@contextmanager
def open_workers(device: str, ray: str | None, ray_cpus: int | None, progress: bool) -> Iterator[Workers]:
    if ray is not None:
        with cluster.connected(ray, device, ray_cpus, progress) as workers:
            yield workers
    elif ray_cpus is not None:
        raise InputError("--ray-cpus is for a cluster. Give its address with --ray.")
    else:
        yield Serial(str(choose_device(device)))


def run_all(workers: Workers, jobs: Sequence[Job[Result]], log: Log, progress: bool) -> list[Result]:
    """The jobs' results in order. Those that are stored are not run again."""

    def say(text: str) -> None:
        if progress:
            print(text, file=sys.stderr, flush=True)

    results, waiting = {}, {}
    for number, job in enumerate(jobs):
        if (result := job.stored()) is None:
            waiting[number] = job
        else:
            results[number] = result
            say(f"{job.title}: already done")
    if waiting:
        say(f"Runs to do: {len(waiting)} of {len(jobs)}")
    for number, result in workers.finish(waiting, log):
        results[number] = result
        say(f"{jobs[number].title}: done ({len(results)} of {len(jobs)})")
    return [results[number] for number in range(len(jobs))]
