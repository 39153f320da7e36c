"""`demo`."""

from pathlib import Path
from typing import Annotated

import typer

import knowtrace
from knowtrace.cli.options import Device, Json, Seed
from knowtrace.cli.output import cell, print_json, print_scores, print_table
from knowtrace.errors import InputError

LOG_NAME = "simulated-answers.csv"


def demo(
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Where to write.")] = Path("knowtrace-demo"),
    seed: Seed = 0,
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Simulate a class, train and evaluate a model, and write predictions and mastery."""
    from knowtrace.data.writing import write_table
    from knowtrace.evaluation.breakdown import scored_events
    from knowtrace.evaluation.metrics import auc

    taken = [name for name in ("model", "predictions.csv", "mastery.csv") if (out / name).exists()]
    if taken and not (out / LOG_NAME).exists():
        raise InputError(
            f"{out / taken[0]} is not from a demo and would be overwritten. Choose another --out."
        )
    simulation = knowtrace.simulate(seed=seed)
    write_table(simulation.log.to_frame(), out / LOG_NAME)
    log = knowtrace.read_log(out / LOG_NAME)
    training, test = log.split(test=0.2, seed=seed)
    tracer = knowtrace.fit(training, seed=seed, device=device, progress=True)
    tracer.save(out / "model")
    scores = tracer.evaluate(test)
    mastery = tracer.mastery(log)
    write_table(tracer.predict(log), out / "predictions.csv")
    write_table(mastery, out / "mastery.csv")
    if json:
        return print_json({"model": tracer.name, "out": str(out), "simulated": True, "test": scores})

    print(
        f"Trained {tracer.name} on a simulated class: {len(log):,} answers by {log.learner_count} learners."
    )
    print(f"\nOn {test.learner_count} learners that it never saw:")
    print_scores(scores)
    held = simulation.log.learner_names.is_in(test.learner_names.to_list()).to_numpy()
    scored = scored_events(simulation.log) & held[simulation.log.learner_of_event()]
    ceiling = auc(simulation.log.correct[scored], simulation.p[scored])
    print(f"The simulator's true chances, which no model can beat, have an AUC of {cell(ceiling)}.")
    learner = test.learner_names[0]
    print(f"\nThe weakest concepts of {learner}:")
    print_table(
        ["Concept", "Mastery", "Attempts"],
        mastery.filter(learner=learner).drop("learner").sort("mastery").head(3).rows(),
    )
    print(f"\nWrote {LOG_NAME}, model, predictions.csv and mastery.csv to {out}.")
    return None
