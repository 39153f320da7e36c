"""DKT-Forget: Nagatani et al., "Augmenting Knowledge Tracing by Considering Forgetting Behavior",
WWW 2019."""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from knowtrace.data.devices import on_host, sent
from knowtrace.data.tensors import Events, Items, Targets
from knowtrace.data.vocabulary import Sizes
from knowtrace.kernels.loops import Array
from knowtrace.kernels.recency import COUNT, FIELDS, LAST_TIME, meet, plain_meet
from knowtrace.layers.basic import Dropout, Embedding, Linear
from knowtrace.layers.gaps import GAP_BUCKETS, gap_bucket, log_bucket, time_beforehand
from knowtrace.layers.interactions import interactions
from knowtrace.layers.ledger import Ledger
from knowtrace.layers.lending import PER_CONCEPT, Lending, Loan
from knowtrace.layers.lstm import LSTM
from knowtrace.layers.outputs import ConceptOutput
from knowtrace.layers.state import State
from knowtrace.models.config import NotNegative, Positive, SearchSpace, Share
from knowtrace.models.contract import Model, Trace, summary_trace
from knowtrace.models.dkt import DKT, DKTConfig
from knowtrace.models.registry import register

COUNT_BUCKETS = 16
FEATURES = 2 * GAP_BUCKETS + COUNT_BUCKETS

Known = tuple[Tensor, Tensor]  # h, and the records of the learner and of the target's concepts


class DKTForgetConfig(DKTConfig):
    # The paper's gaps before a target. Where times are stamped on submission, they give its answer away.
    exact_gaps: bool = False
    dropout: Share = 0.4
    learning_rate: Positive = 6e-3
    weight_decay: NotNegative = 0.3


def record_keys(items: Items) -> Array:
    """[..., 1 + K]: the learner's key, and those of the item's concepts."""
    concepts = 2 * on_host(items.concept_keys).numpy()
    return np.concatenate([np.ones_like(concepts[..., :1]), concepts], axis=-1)


def meetings(events: Events, state: State) -> tuple[Tensor, Trace[Tensor]]:
    """The records before each event, and those that each target may see."""
    if isinstance(state, Lending):
        loan = Loan(state, (PER_CONCEPT,), FIELDS, torch.float64)
        loan.repay(plain_meet(loan.before, events.items.time[0]))
        return loan.before[None], lambda _: loan.records
    ledger = Ledger(state, events, record_keys(events.items), FIELDS, torch.float64)
    meet(ledger.records, ledger.slots, ledger.before, on_host(events.items.time).numpy())
    return torch.from_numpy(ledger.before), lambda targets: torch.from_numpy(
        ledger.at(targets, record_keys(targets.items))
    )


def features(records: Tensor, items: Items, exact: bool) -> Tensor:
    """f: one-hot codes of the repeat gap, the sequence gap and the count, averaged over concepts."""
    held = sent(records, items.time.device)
    count, last, time = held[..., COUNT], held[..., LAST_TIME], items.time[..., None]
    gaps = gap_bucket(time if exact else time_beforehand(time, last[..., :1]), last, count > 0)
    counts = log_bucket(count[..., 1:], COUNT_BUCKETS)
    codes = torch.cat([gaps[..., 1:], GAP_BUCKETS + gaps[..., :1], 2 * GAP_BUCKETS + counts], -1)
    shares = torch.cat([items.weights, torch.ones_like(items.weights[..., :1]), items.weights], -1)
    return shares.new_zeros(*shares.shape[:-1], FEATURES).scatter_add_(-1, codes, shares)


@register("dkt-forget")
class DKTForget(Model[DKTForgetConfig, Known]):
    family = "recurrent"
    paper = "Nagatani et al., Augmenting Knowledge Tracing by Considering Forgetting Behavior, WWW 2019"
    config_type = DKTForgetConfig
    needs = ("times",)
    search_space: ClassVar[SearchSpace] = DKT.search_space

    def __init__(self, config: DKTForgetConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.interaction = Embedding(2 * sizes.concepts, config.width)
        self.gate = Linear(FEATURES, config.width, bias=False)  # G
        nn.init.constant_(self.gate.weight, 1 / 3)  # G f starts at 1, and the model as DKT
        self.lstm = LSTM(config.width + FEATURES, config.width)
        self.dropout = Dropout(config.dropout)
        self.output = ConceptOutput(config.width + FEATURES, sizes.concepts)

    def integrated(self, v: Tensor, f: Tensor) -> Tensor:
        return torch.cat([v * self.gate(f), f], -1)

    def advance(self, events: Events, state: State) -> Trace[Known]:
        items = events.items
        before, records = meetings(events, state.scope("met"))

        def summarise(events: Events, state: State) -> Tensor:
            x = self.interaction(*interactions(items, events.correct))
            f = features(before, items, exact=True)  # known in full once the answer is
            h: Tensor = self.lstm(self.integrated(x, f), state.scope("lstm"))
            return h

        hidden = summary_trace(summarise, self.config.width, events, state)

        def trace(targets: Targets) -> Known:
            return hidden(targets), records(targets)

        return trace

    def read(self, known: Known, items: Items) -> Tensor:
        h, records = known
        f = features(records, items, self.config.exact_gaps)
        logit: Tensor = self.output(self.dropout(self.integrated(h, f)), items)
        return logit
