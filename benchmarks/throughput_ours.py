"""knowtrace's side of throughput.py: the real models, batches and training step, with default settings."""

from collections.abc import Iterator

import numpy as np
import polars as pl
import torch
from throughput_workload import LEARNERS, STEPS, WIDTH, answers, report

from knowtrace.data.batches import Batcher
from knowtrace.data.encoding import Examples
from knowtrace.data.reading import read_log
from knowtrace.data.vocabulary import Vocabulary
from knowtrace.models.registry import model_type
from knowtrace.training.loop import Trainer, interleaved


def training(name: str, rows: int) -> Iterator[int]:
    question, concept, correct = (column.ravel() for column in answers())
    learner = np.repeat(np.arange(LEARNERS), STEPS)
    log = read_log(
        pl.DataFrame({"learner": learner, "question": question, "concepts": concept, "correct": correct})
    )
    vocabulary = Vocabulary.fit(log)
    examples = Examples.of(log, vocabulary, log.answered)
    kind = model_type(name)
    model = kind(kind.config_type.parse({"width": WIDTH}), vocabulary.sizes)
    model.prepare(examples)
    trainer = Trainer(model, rows * STEPS, LEARNERS / rows)
    batcher = Batcher(examples.histories, examples.queries, rows * STEPS, model.config.run_length)
    rng = np.random.default_rng(0)
    while True:
        for batch, state in interleaved(batcher, batcher.groups(rng), torch.device("cpu"), rng):
            trainer.step(batch, state, torch.from_numpy(examples.answers[batch.queries]).float())
            yield len(batch.queries)


if __name__ == "__main__":
    report(training)
