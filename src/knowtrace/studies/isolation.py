"""Running a job in a fresh process, so that the peak memory and the threads are its own.

`multiprocessing` would either fork, which is unsafe beside PyTorch's and Polars' threads, or run the user's
script again. A Ray worker imports this module, so it leaves PyTorch to the fresh process.
"""

from __future__ import annotations

import io
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from knowtrace.errors import InputError

STANDARD_INPUT, STANDARD_ERROR = 0, 2
_private: Path | None = None  # set in a fresh process


class Stopped(InputError):
    """The process died, so another try may succeed."""


class Fault(RuntimeError):
    """A bug, with its traceback."""


def isolated(job: bytes, log: Any, environment: Mapping[str, str] | None = None) -> Any:
    """What a pickled job makes of a pickled log, in any buffer. What it prints goes to standard error."""
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as private:
        with subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()", private],
            env={**os.environ, "PYTHONPATH": path, **(environment or {})},
            stdin=subprocess.PIPE,
            stdout=STANDARD_ERROR,
            bufsize=0,
        ) as process:
            assert process.stdin
            with suppress(OSError), open(process.stdin.fileno(), "wb", closefd=False) as pipe:
                pipe.writelines([log, job])  # if it has died, its status says so
            process.wait()
        if status := process.returncode:
            raise Stopped(f"Its process was stopped (status {status}). If memory ran out, try --last.")
        result = pickle.loads(Path(private, "result").read_bytes())
    if isinstance(result, Exception):
        raise result
    return result


def serve() -> None:
    global _private
    _private = Path(sys.argv[1])
    try:
        from knowtrace.models.registry import load_plugin_files

        load_plugin_files()
        logs, job = [pickle.load(sys.stdin.buffer)], pickle.load(sys.stdin.buffer)
        if sys.platform != "win32":  # where a waiting read can block imports
            threading.Thread(target=end_with_caller, daemon=True).start()
        sys.stdin = io.StringIO()  # a prompt would wait for ever
        result = job.run(logs.pop())  # which can then free the log
    except InputError as error:
        result = error
    except KeyboardInterrupt:  # Ctrl-C reaches the caller too, which reports it
        sys.exit(130)
    except Exception:
        result = Fault(f"A job failed in its own process:\n{traceback.format_exc()}")
    (_private / "result").write_bytes(pickle.dumps(result))


def private_folder() -> Path:
    """A fresh process's own, which goes when it ends."""
    assert _private
    return _private


def end_with_caller() -> None:
    """The pipe closes when the caller gives up or is killed."""
    os.read(STANDARD_INPUT, 1)
    shutil.rmtree(private_folder(), ignore_errors=True)
    os._exit(1)


def peak_megabytes() -> float | None:
    """The most resident memory that this process has had, if it is a fresh one. Windows does not say."""
    if _private is None:
        return None
    if sys.platform == "linux":  # where getrusage would include the peak of the process that started this one
        return int(Path("/proc/self/status").read_bytes().split(b"VmHWM:")[1].split()[0]) / 1024
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024**2
    return None
