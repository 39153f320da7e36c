"""DKT2 against its paper's equations, worked event by event."""

import numpy as np
import pytest
import torch

import knowtrace as kt
from knowtrace.layers.state import State


@pytest.fixture(scope="module")
def log():
    return kt.simulate(learners=30, events=30, questions=12, concepts=3, multi_concept=0).log


def by_the_equations(tracer, events):
    model, vocabulary, config = (
        tracer.predictor.model,
        tracer.predictor.vocabulary,
        tracer.predictor.model.config,
    )
    table = {name: part.weight for name, part in model.embedding.named_children()}
    q = torch.tensor([vocabulary.questions.key(name) for name in events["question"]])
    c = torch.tensor([vocabulary.concepts.key(names[0]) for names in events["concepts"]])
    r = torch.tensor(events["correct"].to_list())
    delta = table["difficulties"][q]
    embedded = delta * config.rasch
    question = table["concept"][c] + embedded * table["concept_direction"][c]
    interaction = table["concept"][c] + table["response"][r] + embedded * table["response_direction"][r]
    ability = model.xlstm(interaction[None], State(1, torch.device("cpu")))[0]
    knowledge = ability - delta * config.irt
    whole, shown = (ability, question[:-1]) if config.variant == "code" else (knowledge, question[1:])
    parts = [knowledge, r[:, None] * whole, (1 - r[:, None]) * whole]
    fused = torch.cat([shown, *(part[:-1] for part in parts)], -1) if config.fusion else knowledge[:-1]
    all_concepts = model.head(fused) @ model.output.weight.weight.T + model.output.bias.weight.T
    return tracer.predictor.calibration.apply(all_concepts[torch.arange(len(c) - 1), c[1:]].detach().numpy())


@pytest.mark.parametrize(
    ("settings", "blocks"),
    [
        ({}, 2),
        ({"rasch": False}, 2),
        ({"irt": False}, 2),
        ({"fusion": False}, 2),
        ({"slstm": False}, 1),
        ({"mlstm": False}, 1),
        ({"variant": "code"}, 1),
    ],
)
def test_predictions_follow_the_equations(log, settings, blocks):
    tracer = kt.fit(log, "dkt2", epochs=1, **settings)
    model = tracer.predictor.model
    torch.nn.init.normal_(model.embedding.difficulties.weight, generator=torch.Generator().manual_seed(0))
    events = tracer.predict(log.keep_learners(np.arange(30) == 0))
    assert events["p"].to_numpy()[1:] == pytest.approx(by_the_equations(tracer, events), abs=1e-5)
    assert len(model.xlstm.blocks) == blocks
