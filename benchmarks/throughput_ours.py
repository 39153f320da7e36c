"""knowtrace's side of throughput.py: the real models, batches and training step.

A model has the sizes of its pyKT peer, or else its default settings.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np
import polars as pl
import torch
from pykt_pairs import pairs
from throughput_workload import DEVICE, LEARNERS, STEPS, answers, report

from knowtrace.data.batches import Batcher
from knowtrace.data.encoding import Examples, dealt_folds
from knowtrace.data.reading import read_log
from knowtrace.data.vocabulary import Vocabulary
from knowtrace.models.registry import AnyModel, model_type
from knowtrace.training.loop import interleaved
from knowtrace.training.trainer import Trainer


@cache
def prepared(name: str) -> tuple[AnyModel, Examples]:
    question, concept, correct, seconds = (column.ravel() for column in answers())
    learner = np.repeat(np.arange(LEARNERS), STEPS)
    columns = {"learner": learner, "question": question, "concepts": concept, "correct": correct}
    log = read_log(pl.DataFrame(columns | {"time": 1_700_000_000 + seconds}))
    vocabulary = Vocabulary.fit(log)
    examples = Examples.of(log, vocabulary, log.answered, dealt_folds(log.learner_names, 0))
    kind = model_type(name)
    model = kind(kind.config_type.parse(pairs()[name].settings if name in pairs() else {}), vocabulary.sizes)
    model.prepare(examples)
    model.move_to(DEVICE)
    return model, examples


def training(name: str, rows: int) -> Iterator[int]:
    model, examples = prepared(name)
    trainer = Trainer(model, rows * STEPS, LEARNERS / rows)
    batcher = Batcher(examples.histories, examples.queries, rows * STEPS, model.config.run_length)
    rng = np.random.default_rng(0)
    while True:
        for batch, state in interleaved(batcher, batcher.groups(rng), DEVICE, rng):
            trainer.step(batch, state, torch.from_numpy(examples.answers[batch.queries]).float())
            yield len(batch.queries)


if __name__ == "__main__":
    report(training)
