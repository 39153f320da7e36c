"""One job of everything.py, in a process of its own. It prints JSON, with `call`: the Python call's seconds.

A command runs as it does for a user, with a stopwatch around the call that does its work.
"""

import contextlib
import functools
import inspect
import io
import json
import statistics
import sys
import time
from pkgutil import resolve_name

CALLS = {
    "inspect": ["knowtrace.data.reading:read_log"],
    "convert": ["knowtrace:convert"],
    "train": ["knowtrace:fit"],
    "predict": ["knowtrace:Tracer.predict_parts"],
    "evaluate": ["knowtrace:Tracer.evaluate"],
    "mastery": ["knowtrace:Tracer.mastery_parts"],
    "report": ["knowtrace:Report.__init__", "knowtrace:Report.html"],
    "compare": ["knowtrace:compare"],
}


def watch(name: str) -> list[float]:
    """From now on, the list gets the seconds of each call. A generator is timed only while it runs."""
    home, _, attribute = name.replace(":", ".").rpartition(".")
    owner, laps = resolve_name(home), []
    function = getattr(owner, attribute)

    def timed(call, *arguments, **options):
        started = time.perf_counter()
        result = call(*arguments, **options)
        laps.append(time.perf_counter() - started)
        return result

    @functools.wraps(function)
    def watched(*arguments, **options):
        result = timed(function, *arguments, **options)
        return pieces(result) if inspect.isgenerator(result) else result

    def pieces(generator):
        while (piece := timed(next, generator, None)) is not None:
            yield piece

    setattr(owner, attribute, watched)
    return laps


def command(*words: str) -> dict:
    from knowtrace.cli import main
    from knowtrace.cli.collector import exempt_imports

    exempt_imports()
    laps = [watch(name) for name in CALLS[words[0]]]
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.suppress(SystemExit):
        main([*words, "--json"])
    if not output.getvalue() or not all(laps):
        sys.exit(f"{words[0]} failed, or did not call {CALLS[words[0]]}.")
    return json.loads(output.getvalue()) | {"call": sum(map(sum, laps))}


def live_step(folder: str, log: str) -> dict:
    """Recording an answer and predicting the next, on one thread, after 100 answers."""
    import torch
    from live import ROUNDS, STEPS, long_history, step_seconds

    import knowtrace as kt

    torch.set_num_threads(1)
    model = kt.load(folder, "cpu")
    events = long_history(next(model.read_log(log).parts()), 101 + STEPS).to_dicts()
    learner = model.start()
    for event in events[:100]:
        learner.observe(**event)
    rounds = [step_seconds(learner, events[100:], time.perf_counter) for _ in range(ROUNDS)]
    return {"call": statistics.median(rounds)}


def with_polars(log: str, out: str | None = None) -> dict:
    """Parses the file into memory or into Arrow's mappable form. It checks, numbers and sorts nothing."""
    import polars as pl

    started, separator = time.perf_counter(), "\t" if ".tsv" in log else ","
    if out:
        pl.scan_csv(log, separator=separator, ignore_errors=True).sink_ipc(out)
    else:
        pl.read_csv(log, separator=separator, ignore_errors=True)
    return {"call": time.perf_counter() - started}


def simulated(path: str, events: str, seed: str) -> dict:
    from simulated_logs import write_simulated

    write_simulated(path, int(events), int(seed))
    return {}


if __name__ == "__main__":
    job = {"command": command, "live": live_step, "polars": with_polars, "simulate": simulated}[sys.argv[1]]
    print(json.dumps(job(*sys.argv[2:])))
