"""What each token may attend to. Both rules count from a history's start, so cuts into runs change nothing.

With a window of W, a token sees at most W - 1 earlier events, and the first W events see all earlier ones.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from knowtrace.kernels.attention import Rule, Spans, attention
from knowtrace.kernels.embedding import embedding
from knowtrace.layers.state import State
from knowtrace.layers.tokens import Probes


@dataclass(frozen=True)
class View:
    """The spans of one pass's tokens, and the caches of keys and values that they reach back into."""

    spans: Spans
    state: State | None  # None where nothing is cached, and tokens look both ways
    held: int = 0  # events in the caches
    room: int = 0  # events that the caches keep

    @classmethod
    def sliding(cls, state: State, steps: int, window: int, probes: Probes | None = None) -> View:
        """For models without positions: each token sees the latest events."""
        rows, held, device = state.rows, _held(state), state.device
        row, seen = probes or Probes.none(device)
        place = held + torch.cat([torch.arange(steps, device=device).repeat(rows), seen])
        bounds = torch.stack([(place - (window - 1)).clamp(min=0), place, place], dim=1)
        offsets = torch.searchsorted(row.contiguous(), torch.arange(rows + 1, device=device))
        if steps:
            _hold(state, min(held + steps, window - 1))
        return cls(Spans(rows, steps, steps, bounds, offsets), state, held, window - 1)

    @classmethod
    def both_ways(cls, lengths: Tensor, steps: int) -> View:
        """Each event sees all of its row's first `lengths`, later ones too. Not for predictions."""
        place = torch.arange(steps, device=lengths.device).repeat(len(lengths))
        bounds = torch.stack([0 * place, lengths.repeat_interleave(steps), place], dim=1)
        return cls(Spans(len(lengths), steps, steps, bounds, lengths.new_zeros(len(lengths) + 1)), None)

    @property
    def events(self) -> int:
        return self.spans.rows * self.spans.steps

    @property
    def position(self) -> Tensor:
        """Under `overlapping`, each token's place in its window."""
        return self.spans.bounds[:, 2]

    def scope(self, name: str) -> View:
        """The same view with one layer's caches."""
        return View(self.spans, self.state and self.state.scope(name), self.held, self.room)

    def of_events(self) -> View:
        """Without the probes, for layers that take answers."""
        return self._with(bounds=self.spans.bounds[: self.events], offsets=0 * self.spans.offsets)

    def after_events(self, queries: int) -> View:
        """So many queries in the place that follows each event."""
        place = (self.position[: self.events] + 1).repeat_interleave(queries)
        bounds = torch.stack([(place - self.room).clamp(min=0), place, place], dim=1)
        return self._with(bounds=bounds, offsets=0 * self.spans.offsets, per_row=self.spans.steps * queries)

    def without_first(self) -> View:
        """Hides the window's first event from later tokens."""
        place = self.position
        return self._with(bounds=torch.stack([place.clamp(max=1), place, place], dim=1))

    def _with(self, **changes: Tensor | int) -> View:
        return replace(self, spans=self.spans._replace(**changes))  # type: ignore[arg-type]

    def previous(self, y: Tensor, start: Tensor) -> Tensor:
        """For each token, y [events, d] of the event before it, or `start` [d] if there is none."""
        assert self.state is not None
        rows, _, steps, _, offsets = self.spans
        first = self.state.carried("previous", len(start)) if self.held else start.expand(rows, -1)
        line = torch.cat([first[:, None], y.view(rows, steps, len(start))], dim=1)
        if steps:
            self.state.keep("previous", line[:, -1].clone())
        row = torch.arange(rows, device=y.device)
        of_probes = row.repeat_interleave(offsets.diff(), output_size=len(self.position) - self.events)
        row = torch.cat([row.repeat_interleave(steps), of_probes])
        return embedding(line.flatten(0, 1), row * (steps + 1) + self.position - self.held, None)

    def attend(
        self, q: Tensor, k: Tensor, v: Tensor, theta: Tensor | None, slopes: Tensor | None, rule: Rule
    ) -> Tensor:
        """Attends, and adds the events' keys and values to the caches."""
        rows, steps, width, state = self.spans.rows, self.spans.steps, q.shape[-1], self.state
        past_k = past_v = q.new_empty(rows, 0, width)
        if state is None:
            return attention(q, k, v, past_k, past_v, theta, slopes, self.spans, rule._replace(own=False))
        if self.held:
            past_k, past_v = state.carried("keys"), state.carried("values")
        if steps:
            for name, past, new in ("keys", past_k, k), ("values", past_v, v):
                _extend(state, name, past, new.detach()[: self.events].view(rows, steps, width), self.room)
        return attention(q, k, v, past_k, past_v, theta, slopes, self.spans, rule)


Body = Callable[[Tensor, Tensor, View], Tensor]  # from x [tokens, d] and y [events, d] to [tokens, any]


def sliding(body: Body, x: Tensor, y: Tensor, probes: Probes, state: State, window: int) -> Tensor:
    return body(x, y, View.sliding(state, len(y) // state.rows, window, probes))


def overlapping(body: Body, x: Tensor, y: Tensor, probes: Probes, state: State, window: int) -> Tensor:
    """For models with positions: once a window is full, its second half starts the next from position 0."""
    rows, half, width = state.rows, window // 2, x.shape[-1]
    steps, room = len(y) // rows, window - _held(state)
    if not steps:
        return sliding(body, x, y, probes, state, window)
    run = torch.cat([x[: len(y)], y], dim=1).view(rows, steps, -1)
    recent = state.carried("recent", 0, run.shape[-1])
    _extend(state, "recent", recent, run.detach(), half)
    if steps < room:
        return sliding(body, x, y, probes, state, window)

    line, of_events, of_probes, order = torch.cat([recent, run], dim=1), [], [], []
    starts = [0, *range(room, steps + 1, window - half)]
    for start, end in zip(starts, [*starts[1:], steps + 1], strict=True):
        again = half if start else 0
        if again:
            _hold(state, 0)
        part = line[:, recent.shape[1] + start - again : recent.shape[1] + end].flatten(0, 1)
        inside = ((probes.seen >= start) & (probes.seen < end)).nonzero()[:, 0]
        theirs = Probes(probes.row[inside], probes.seen[inside] - start + again)
        tokens = torch.cat([part[:, :width], x[len(y) + inside]])
        known = sliding(body, tokens, part[:, width:].contiguous(), theirs, state, window)
        of_events.append(torch.unflatten(known[: len(part)], 0, (rows, -1))[:, again:])
        of_probes.append(known[len(part) :])
        order.append(inside)
    return torch.cat(
        [torch.cat(of_events, 1).flatten(0, 1), torch.cat(of_probes)[torch.cat(order).argsort()]]
    )


def _held(state: State) -> int:
    """It decides shapes, so it is kept on the host."""
    held = state.tensors.get(state.prefix + "held")
    return 0 if held is None else int(held[0])


def _hold(state: State, count: int) -> None:
    state.keep("held", torch.full((state.rows,), count))


def _extend(state: State, name: str, past: Tensor, new: Tensor, room: int) -> None:
    extra = max(past.shape[1] + new.shape[1] - room, 0)
    state.keep(name, torch.cat([past[:, extra:], new[:, -room:]], dim=1))
