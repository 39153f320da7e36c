"""A model in one file: memories of a learner's answers that fade at learned rates.

knowtrace compare answers.csv --plugin examples/decay.py --models dkt,decay
"""

import torch

from knowtrace.layers.basic import Embedding, Linear
from knowtrace.models.config import GradientConfig, Positive, Width
from knowtrace.models.contract import Recurrent
from knowtrace.models.registry import register


class DecayConfig(GradientConfig):
    width: Width = 32
    learning_rate: Positive = 1e-2


@register("decay")
class Decay(Recurrent):
    family, paper, config_type = "recurrent", "An example", DecayConfig

    def __init__(self, config, sizes):
        super().__init__(config, sizes)
        self.summary_width = config.width
        self.concept = Embedding(sizes.concepts, config.width)
        self.retention = torch.nn.Parameter(torch.linspace(0, 4, config.width))
        self.output = Linear(config.width, 1)
        self.ease = Embedding(sizes.questions, 1, scale=0)

    def summarise(self, events, state):
        """The memory after each event, [rows, steps, width]. `state` carries it to the next run."""
        sign = 2.0 * events.correct[..., None] - 1
        evidence = sign * self.concept(events.items.concepts, events.items.weights)
        memory, memories = state.carried("memory", self.summary_width), []
        for step in evidence.unbind(1):
            memory = torch.lerp(step, memory, self.retention.sigmoid())
            memories.append(memory)
        state.keep("memory", memory)
        return torch.stack(memories, dim=1)

    def read(self, known, items):
        """A logit for each target. `known` is the memory before it, so its own answer is out of reach."""
        match = known * self.concept(items.concepts, items.weights)
        return (self.output(match) + self.ease(items.question))[:, 0]
