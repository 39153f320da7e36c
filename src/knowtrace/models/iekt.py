"""IEKT: Long et al., "Tracing Knowledge State with Individual Cognition and Acquisition Estimation",
SIGIR 2021. The equations of one step are in `kernels.iekt.plain_iekt`."""

from functools import partial
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from knowtrace.data.encoding import Examples
from knowtrace.data.tensors import Events, Items, Targets
from knowtrace.data.vocabulary import Sizes
from knowtrace.kernels import iekt
from knowtrace.kernels.embedding import embedding
from knowtrace.kernels.gru import gru
from knowtrace.kernels.lstm import previous
from knowtrace.layers.basic import Dropout, Embedding, uniform
from knowtrace.layers.concept_questions import ConceptQuestions
from knowtrace.layers.outputs import logit_of_mean
from knowtrace.layers.state import State
from knowtrace.models.config import GradientConfig, NotNegative, Positive, Range, SearchSpace, Share
from knowtrace.models.contract import Recurrent, summary_trace
from knowtrace.models.registry import register


class IEKTConfig(GradientConfig):
    width: Annotated[int, Field(ge=1, le=512)] = 32  # the largest layer has (12 width)^2 weights
    levels: Annotated[int, Field(ge=1, le=iekt.MOST_LEVELS)] = 10  # of cognition, and of acquisition
    dropout: Share = 0.7  # of questions' vectors
    reinforcement: NotNegative = 5.0  # lambda
    discount: Share = 0.93  # gamma
    learning_rate: Positive = 6e-3
    weight_decay: NotNegative = 0.1


def affine_map(inputs: int, outputs: int) -> nn.Parameter:
    """A weight, with its bias as a last row."""
    return nn.Parameter(uniform(inputs + 1, outputs, inputs=inputs))


def gumbel(*shape: int, device: torch.device) -> Tensor:
    return -torch.rand(shape, device=device).log().neg().log()


@register("iekt")
class IEKT(Recurrent[IEKTConfig]):
    family = "recurrent"
    paper = (
        "Long et al., Tracing Knowledge State with Individual Cognition and Acquisition Estimation, "
        "SIGIR 2021"
    )
    config_type = IEKTConfig
    needs = ("questions",)
    search_space: ClassVar[SearchSpace] = {
        "width": (16, 32, 64),
        "dropout": Range(0.2, 0.8),
        "reinforcement": Range(0.1, 40.0, log=True),
        "learning_rate": Range(5e-4, 1e-2, log=True),
        "weight_decay": Range(1e-2, 1.0, log=True),
    }

    def __init__(self, config: IEKTConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        d, n = config.width, config.levels
        self.summary_width = d
        self.concept, self.question = Embedding(sizes.concepts, d), Embedding(sizes.questions, d, 0)
        self.dropout = Dropout(config.dropout)
        # Small, since levels are drawn at random until the policies have learned.
        self.cognition_levels = nn.Parameter(0.1 * torch.randn(n, 2 * d))  # M
        self.acquisition_levels = nn.Parameter(0.1 * torch.randn(n, 2 * d))  # S
        self.cognition_hidden, self.cognition_scores = affine_map(3 * d, 3 * d), affine_map(3 * d, n)
        self.predictor_hidden, self.predictor_output = affine_map(5 * d, 5 * d), affine_map(5 * d, 1)
        # The blocks of o's first layer that act on u: by r, and by r-hat.
        self.acquisition_hidden = nn.Parameter(uniform(2, 2, 3 * d + 1, 12 * d, inputs=12 * d))
        self.acquisition_scores = affine_map(12 * d, n)
        self.gru_input, self.gru_recurrent = affine_map(4 * d, 3 * d), affine_map(d, 3 * d)
        self.concept_questions = ConceptQuestions(sizes, most=8)

    def prepare(self, training: Examples) -> None:
        self.concept_questions.fit(training)

    def embed(self, items: Items) -> Tensor:
        """v."""
        question = self.dropout(self.question(items.question))
        return torch.cat([self.concept(items.concepts, items.weights), question], -1)

    def reading(self) -> iekt.Reading:
        on_u, on_level = self.predictor_hidden.tensor_split([3 * self.config.width])
        levels = iekt.affine(self.cognition_levels, on_level)
        return iekt.Reading(
            self.cognition_hidden, self.cognition_scores, on_u, levels, self.predictor_output[:, 0]
        )

    def updating(self) -> iekt.Updating:
        by_answer, by_guess = self.acquisition_hidden
        cases = (by_answer[:, None] + by_guess).flatten(0, 1)
        return iekt.Updating(
            cases, self.acquisition_scores, self.acquisition_levels, self.gru_input, self.gru_recurrent
        )

    def roll_out(
        self, events: Events, state: State, updating: iekt.Updating
    ) -> tuple[Tensor, Tensor, Tensor]:
        """v, the states and the choices. Levels are drawn in training, and otherwise the likeliest."""
        v, start = self.embed(events.items), state.carried("h", self.summary_width)
        noise = (
            gumbel(*events.correct.shape, 2, self.config.levels, device=v.device) if self.training else None
        )
        h, choices = iekt.iekt(self.reading(), updating, v, events.correct, noise, start)
        state.keep("h", h[:, -1])
        if torch.is_grad_enabled():  # given the choices, the same states are those of a plain GRU
            acquired = embedding(self.acquisition_levels, choices[..., iekt.ACQUISITION], None)
            h = gru(iekt.gru_inputs(updating, v, acquired, events.correct), self.gru_recurrent, start)
        return v, h, choices

    def summarise(self, events: Events, state: State) -> Tensor:
        return self.roll_out(events, state, self.updating())[1]

    def read(self, known: Tensor, items: Items) -> Tensor:
        """The mean over cognition levels under their policy, or in training one level drawn from it."""
        u, reading = torch.cat([known, self.embed(items)], -1), self.reading()
        scores = iekt.cognition_scores(reading, u)
        if not self.training:
            return logit_of_mean(iekt.predicted(reading, u, reading.predictor_levels), scores.softmax(-1))
        drawn = (scores + gumbel(*scores.shape, device=u.device)).argmax(-1)
        return iekt.predicted(reading, u, embedding(reading.predictor_levels, drawn, None)[None]).squeeze(-1)

    def read_mastery(self, known: Tensor, probes: Items) -> Tensor:
        return self.concept_questions.mean(partial(self.read, known), probes)

    def returns(self, guesses: Tensor, events: Events) -> Tensor:
        """G: the discounted sum of rewards from each step to the end of the run, less a baseline."""
        real, hits = events.real.float(), (guesses == events.correct).float()
        rewards = (hits - (hits * real).sum() / real.sum()) * real / real.sum(1, keepdim=True).clamp(min=1)
        steps = torch.arange(events.steps, device=rewards.device)
        return rewards @ (self.config.discount ** (steps[:, None] - steps).abs()).tril()

    def loss(self, events: Events, targets: Targets, state: State, answers: Tensor) -> Tensor:
        if not (events.steps and self.config.reinforcement):
            return super().loss(events, targets, state, answers)
        start, updating = state.carried("h", self.summary_width), self.updating()
        v, h, choices = self.roll_out(events, state, updating)
        known = summary_trace(lambda *_: h, self.summary_width, events, state)(targets)
        prediction = binary_cross_entropy_with_logits(self.read(known, targets.items), answers)

        # The real events in order of their case, so that each goes through its own blocks of o only.
        cases = torch.where(events.real, 2 * events.correct + choices[..., iekt.GUESS], 4).flatten()
        counts = cases.bincount(minlength=4)[:4].tolist()
        order = cases.argsort(stable=True)[: sum(counts)]
        u = torch.cat([previous(h, start), v], -1).flatten(0, 1).index_select(0, order)
        by_case = zip(torch.split(u, counts), updating.acquisition_hidden, strict=True)
        acquisition = torch.cat([iekt.acquisition_scores(updating, part, hidden) for part, hidden in by_case])
        i, _, j = choices.flatten(0, 1)[order].T
        surprise = cross_entropy(iekt.cognition_scores(self.reading(), u), i, reduction="none")
        surprise = surprise + cross_entropy(acquisition, j, reduction="none")
        returns = self.returns(choices[..., iekt.GUESS], events).flatten()[order]
        return prediction + self.config.reinforcement * (returns * surprise).mean()
