"""ATKT: Guo et al., "Enhancing Knowledge Tracing via Adversarial Training", ACM Multimedia 2021.

The authors' softmax spans the whole sequence, and so sees later answers. This one is causal.
"""

from typing import ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from knowtrace.data.tensors import Events, Items, Targets
from knowtrace.data.vocabulary import Sizes
from knowtrace.kernels.embedding import embedding
from knowtrace.kernels.running_mean import running_mean
from knowtrace.layers.basic import Dropout, Embedding, Linear, uniform
from knowtrace.layers.interactions import interactions
from knowtrace.layers.lstm import LSTM
from knowtrace.layers.outputs import ConceptOutput
from knowtrace.layers.state import State
from knowtrace.models.config import GradientConfig, NotNegative, Positive, Range, SearchSpace, Share, Width
from knowtrace.models.contract import Recurrent, summary_trace
from knowtrace.models.registry import register

NO_MASS = -1e30


class ATKTConfig(GradientConfig):
    width: Width = 64  # of concepts, the LSTM and the attention
    response_width: Width = 16
    dropout: Share = 0.2
    epsilon: NotNegative = 10.0  # the norm of a run's perturbation
    beta: NotNegative = 0.2  # the weight of the adversarial loss
    # The attention's mean of earlier states, or as in pyKT the sum of all such means, which has no bound.
    context: Literal["mean", "sum"] = "mean"
    learning_rate: Positive = 5e-3


@register("atkt")
class ATKT(Recurrent[ATKTConfig]):
    family = "recurrent"
    paper = "Guo et al., Enhancing Knowledge Tracing via Adversarial Training, ACM Multimedia 2021"
    config_type = ATKTConfig
    search_space: ClassVar[SearchSpace] = {
        "width": (32, 64, 128),
        "dropout": Range(0.0, 0.5),
        "epsilon": Range(1.0, 15.0),
        "beta": Range(0.1, 2.0, log=True),
        "learning_rate": Range(5e-4, 1e-2, log=True),
    }

    def __init__(self, config: ATKTConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        d = config.width
        self.summary_width = 2 * d
        self.concept = Embedding(sizes.concepts, d)
        self.response = Embedding(2, config.response_width)
        self.lstm = LSTM(d + config.response_width, d)
        self.attention = Linear(d, d)
        self.similarity = nn.Parameter(uniform(d, inputs=d))  # w
        self.dropout = Dropout(config.dropout)
        self.output = ConceptOutput(2 * d, sizes.concepts)

    def embed(self, events: Events) -> Tensor:
        """x: the concept and then the answer if that is right, else the other way round."""
        concept, response = self.concept.weight, self.response.weight.expand(self.sizes.concepts, -1, -1)
        table = torch.cat([response[:, 0], concept, concept, response[:, 1]], -1).view(2 * len(concept), -1)
        return embedding(table, *interactions(events.items, events.correct))

    def encode(self, x: Tensor, state: State) -> Tensor:
        """[g; h]."""
        h, d = self.lstm(x, state.scope("lstm")), self.config.width
        scores = (self.attention(h).tanh() @ self.similarity).double()
        earlier = state.carried("log_mass", 1, fill=NO_MASS, dtype=torch.float64)
        log_mass = torch.cat([earlier, scores], 1).logcumsumexp(1)[:, 1:]
        context, mean = running_mean(h, (scores - log_mass).exp().float(), state.carried("mean", d))
        state.keep("log_mass", log_mass[:, -1:])
        state.keep("mean", mean)
        if self.config.context == "sum":
            sums = state.carried("sum", 1, d, dtype=torch.float64) + context.double().cumsum(1)
            state.keep("sum", sums[:, -1:])
            context = sums.float()
        return torch.cat([context, h], -1)

    def summarise(self, events: Events, state: State) -> Tensor:
        return self.encode(self.embed(events), state)

    def read(self, known: Tensor, items: Items) -> Tensor:
        logit: Tensor = self.output(self.dropout(known), items)
        return logit

    def loss(self, events: Events, targets: Targets, state: State, answers: Tensor) -> Tensor:
        if not (events.steps and self.config.beta):
            return super().loss(events, targets, state, answers)

        def loss_of(x: Tensor, state: State) -> Tensor:
            trace = summary_trace(lambda _, state: self.encode(x, state), self.summary_width, events, state)
            return binary_cross_entropy_with_logits(self.read(trace(targets), targets.items), answers)

        x, attacked, weights = self.embed(events), state.fork(), list(self.parameters())
        clean = loss_of(x, state)
        direction, *gradients = torch.autograd.grad(
            clean, [x, *weights], retain_graph=True, materialize_grads=True
        )
        # Equal to the clean loss in value and gradient, so that its backward pass need not run again.
        slope = torch.stack([(w * g).sum() for w, g in zip(weights, gradients, strict=True)]).sum()
        clean = clean.detach() + (slope - slope.detach())
        length = torch.linalg.vector_norm(direction, dim=(1, 2), keepdim=True)  # padding has no gradient
        return clean + self.config.beta * loss_of(
            x.addcmul(direction, self.config.epsilon / (length + 1e-16)), attacked
        )
