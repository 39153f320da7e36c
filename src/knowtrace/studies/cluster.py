"""Jobs as Ray tasks. Ray places and retries them, and each starts a fresh process on its machine."""

from __future__ import annotations

import logging
import os
import pickle
import socket
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import torch

from knowtrace.data.log import Log
from knowtrace.errors import InputError, install_advice
from knowtrace.models import PLUGIN_VARIABLE
from knowtrace.studies.isolation import Fault, Stopped, isolated
from knowtrace.studies.jobs import Job, Result
from knowtrace.studies.parcels import packed

RETRIES, CONNECT_SECONDS = 2, 5
ATTEMPTS = "RAY_gcs_server_port_wait_time_s"
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS")


@dataclass
class Cluster:
    ray: Any
    device: str
    cpus: int  # of a job
    pending: dict[Any, int] = field(default_factory=dict)  # each task's job
    logs: dict[Log, Any] = field(default_factory=dict)  # in the object store

    def finish(self, jobs: Mapping[int, Job[Result]], log: Log) -> Iterator[tuple[int, Result]]:
        if jobs and log not in self.logs:  # as an array, which a machine's workers share without copies
            self.logs[log] = self.ray.put(np.frombuffer(pickle.dumps(log, 5), np.uint8))
        task = self.ray.remote(
            num_cpus=self.cpus,
            num_gpus=int(self.device == "cuda"),
            max_retries=RETRIES,
            retry_exceptions=[Stopped],
        )(isolated)
        environment = dict.fromkeys(THREAD_VARIABLES, str(self.cpus)) | {PLUGIN_VARIABLE: ""}
        for number, job in jobs.items():
            parcel = packed(job, self.ray.cloudpickle.dumps)
            self.pending[task.options(name=job.title).remote(parcel, self.logs[log], environment)] = number
        while self.pending:
            (done,), _ = self.ray.wait(list(self.pending))
            job = jobs[number := self.pending.pop(done)]
            try:
                result = self.fetch(done).deliver(job.folder)
            except InputError as error:
                result = job.failed(error)
            yield number, result

    def fetch(self, task: Any) -> Any:
        """What a task returned, or what it raised without Ray's wrapping."""
        errors = self.ray.exceptions
        try:
            return self.ray.get(task)
        except errors.RayError as error:
            cause = getattr(error, "cause", None)
            if isinstance(cause, Stopped):
                raise Stopped(f"It was tried {RETRIES + 1} times. {cause}") from None
            if isinstance(cause, InputError | Fault):
                raise cause from None
            if isinstance(error, errors.WorkerCrashedError | errors.NodeDiedError | errors.OutOfMemoryError):
                reason = str(error).strip().splitlines()[0]
                raise Stopped(f"It was tried {RETRIES + 1} times. Ray says: {reason}") from None
            raise InputError(f"Ray could not run it. Has every machine got knowtrace? {error}") from None

    def cancel(self) -> None:
        for task in self.pending:
            self.ray.cancel(task, force=True)


@contextmanager
def connected(address: str, device: str, cpus: int | None, progress: bool) -> Iterator[Cluster]:
    """Never starts a cluster. A connection that the caller has made is used, and left open."""
    if device not in ("auto", "cpu", "cuda"):
        raise InputError(f"With --ray, --device is auto, cpu or cuda, not {device}: Ray picks the GPU.")
    if cpus is not None and cpus < 1:
        raise InputError(f"--ray-cpus must be at least 1, not {cpus}.")
    try:
        import ray
    except ImportError:
        raise InputError(f"--ray needs Ray. {install_advice('ray')}") from None
    # Ray prints what its workers print, and their deaths, where --json allows nothing.
    with redirect_stdout(sys.stderr), ExitStack() as stack:
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            connect(ray, address)
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
        device, cpus, room = share_out(nodes, device, cpus)
        if progress:
            print(
                f"Ray: runs at once: {room}, on {device}; CPUs for each (--ray-cpus): {cpus}", file=sys.stderr
            )
        cluster = Cluster(ray, device, cpus)
        stack.callback(cluster.cancel)
        yield cluster


def connect(ray: Any, address: str) -> None:
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or address
    place = None if address == "auto" else host_and_port(address)
    try:
        if place:
            socket.create_connection(place, CONNECT_SECONDS).close()
        with ExitStack() as stack:
            if ATTEMPTS not in os.environ:  # Ray would try another program's port for a quarter of an hour
                os.environ[ATTEMPTS] = "1"
                stack.callback(os.environ.pop, ATTEMPTS)
            ray.init(address, logging_level=logging.ERROR)
    except (OSError, ImportError, RuntimeError, ValueError) as error:
        raise InputError(
            f"Cannot use the Ray cluster at {address}: {str(error).rstrip('.')}. On one of its machines, "
            "give the HOST:PORT that `ray start --head` printed. Elsewhere, give ray://HOST:10001."
        ) from None


def host_and_port(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.scheme in ("", "ray") and parts.hostname and parts.port:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise InputError(f"--ray takes a running cluster's HOST:PORT, ray://HOST:PORT or auto, not {address!r}.")


def share_out(nodes: list[dict[str, float]], device: str, cpus: int | None) -> tuple[str, int, int]:
    """Each job's device and CPUs, and how many jobs fit at once. Ray would wait for ever for too much."""
    with_gpus = [node for node in nodes if node.get("GPU", 0) >= 1]
    if device == "auto":
        device = "cuda" if with_gpus else "cpu"
    if device == "cuda":
        if not with_gpus:
            raise InputError("--device cuda needs a GPU, and the Ray cluster has none.")
        nodes = with_gpus
    most = int(max(node.get("CPU", 0) for node in nodes))
    if cpus is None:
        # Sums round by the number of threads, so only that of a serial run gives its very figures.
        wanted = min(int(n.get("CPU", 0) // n["GPU"]) for n in nodes) if device == "cuda" else most
        cpus = max(1, min(torch.get_num_threads(), wanted))
    if cpus > most:
        raise InputError(f"--ray-cpus is {cpus}, and the cluster's largest machine has {most} CPUs.")
    fitting = (min(n.get("CPU", 0) // cpus, n["GPU"] if device == "cuda" else np.inf) for n in nodes)
    return device, cpus, sum(map(int, fitting))
