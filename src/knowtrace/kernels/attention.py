"""Multi-head attention over a span of keys for each query: plain, monotonic, linearly biased or sparse."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from knowtrace.kernels.attention_tiles import LEAST_DECAY, LEVELS, MOST_BOOST, NOTES, PLANES, SHEETS, attend
from knowtrace.kernels.launch import Fused, fusable, split, workers
from knowtrace.kernels.simd import LANES


class Spans(NamedTuple):
    """Which keys each query sees. Queries are `per_row` for every row, and then the probes, by row.

    A row's keys are its cached ones followed by `steps` new ones, and `bounds` counts in those.
    """

    rows: int
    per_row: int
    steps: int
    bounds: Tensor  # [queries, 3]: the first key, the end of the keys, and the query's own place
    offsets: Tensor  # [rows + 1]: where each row's probes start among the probes


class Rule(NamedTuple):
    heads: int
    own: bool = False  # a query also sees the key that has its index, which for an event ends its span
    top: int = 0  # sparseKT: keeps so many keys
    mass: float = 0.0  # sparseKT: keeps the fewest keys that hold this much weight
    boost: bool = False  # DTransformer: scales the weights until the largest is 1, by 5 at most
    dropout: float = 0.0


def plain_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    past_k: Tensor,
    past_v: Tensor,
    theta: Tensor | None,
    slopes: Tensor | None,
    spans: Spans,
    rule: Rule,
) -> Tensor:
    """q [queries, d]; k and v [rows * steps and any more, d]; their caches [rows, past, d].

    `theta` [heads] makes the attention monotonic. `slopes` [heads] lowers logits by distance.
    """
    rows, per_row, steps, bounds, offsets = spans
    regular, width = rows * per_row, q.shape[-1]
    # On a GPU, reading the most probes in a row is a wait.
    slot = torch.arange(int(offsets.diff().max()) if len(q) > regular else 0, device=q.device)
    probes = (regular + offsets[:-1, None] + slot).clamp(max=len(q) - 1)
    index = torch.cat([torch.arange(regular, device=q.device).view(rows, per_row), probes], dim=1)

    def by_head(x: Tensor) -> Tensor:
        return torch.unflatten(x, -1, (rule.heads, -1)).transpose(1, 2)

    def joined(past: Tensor, new: Tensor) -> Tensor:
        return by_head(torch.cat([past.detach(), new[: rows * steps].view(rows, steps, width)], dim=1))

    query = by_head(q[index]) / math.sqrt(width // rule.heads)
    logits = query @ joined(past_k, k).mT  # [rows, heads, queries, keys]
    first, end, place = bounds[index][:, None, :, None].unbind(-1)
    key = torch.arange(logits.shape[-1], device=q.device)
    # One more key at the end is the query's own, or masked.
    itself = (query * by_head(k[index])).sum(-1, keepdim=True) if rule.own else query[..., :1]
    logits = torch.cat([logits, itself], dim=-1)
    permitted = F.pad((key >= first) & (key < end), (0, 1), value=rule.own)
    gap = F.pad((place - key).abs(), (0, 1))
    weights = F.dropout(_weights(logits, permitted, gap, theta, slopes, rule), rule.dropout)
    mixed = weights[..., :-1] @ joined(past_v, v)
    if rule.own:
        mixed = mixed + weights[..., -1:] * by_head(v[index])
    mixed = mixed.transpose(1, 2).flatten(2)
    probe = torch.arange(len(q) - regular, device=q.device)
    row = torch.searchsorted(offsets, probe, right=True) - 1
    return torch.cat([mixed[:, :per_row].flatten(0, 1), mixed[row, per_row + probe - offsets[row]]])


def _softmax(logits: Tensor, permitted: Tensor) -> Tensor:
    return logits.masked_fill(~permitted, torch.finfo(logits.dtype).min).softmax(-1) * permitted


def _weights(
    logits: Tensor, permitted: Tensor, gap: Tensor, theta: Tensor | None, slopes: Tensor | None, rule: Rule
) -> Tensor:
    if slopes is not None:
        logits = logits - slopes[:, None, None] * gap
    if theta is not None:
        later = F.pad(_softmax(logits.detach(), permitted)[..., 1:], (0, 1)).flip(-1).cumsum(-1).flip(-1)
        logits = logits * torch.exp(-theta[:, None, None] * (gap * later).sqrt()).clamp(min=LEAST_DECAY)
    weights = _softmax(logits, permitted)
    if rule.top or rule.mass:
        latest_first = logits.masked_fill(~permitted, -math.inf).flip(-1)
        order = logits.shape[-1] - 1 - latest_first.argsort(dim=-1, descending=True, stable=True)
        ranked = weights.detach().gather(-1, order)
        ahead = torch.ones_like(ranked) if rule.top else ranked
        picked = ahead.cumsum(-1) - ahead < (rule.top or rule.mass)
        sparse = _softmax(weights, picked.scatter(-1, order, picked) & permitted)
        return torch.where(permitted.sum(-1, keepdim=True) > rule.top, sparse, weights)
    if rule.boost:
        return weights / weights.amax(-1, keepdim=True).clamp(min=1 / MOST_BOOST)
    return weights


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    past_k: Tensor,
    past_v: Tensor,
    theta: Tensor | None,
    slopes: Tensor | None,
    spans: Spans,
    rule: Rule,
) -> Tensor:
    """`plain_attention`, without a tensor of queries by keys. Its dropout draws other random numbers."""
    rows, per_row, steps, bounds, offsets = spans
    width, needed = q.shape[-1], len(q) if rule.own else rows * steps
    fits = (
        fusable(q, theta, slopes, shapes=((len(bounds), width), (rule.heads,), (rule.heads,)))
        and fusable(*(part for part in (k, v, past_k, past_v) if part.numel()))
        and k.shape[1:] == v.shape[1:] == (width,)
        and min(len(k), len(v)) >= needed
        and past_k.shape == past_v.shape == (rows, past_k.shape[1], width)
        and (bounds.shape[1], len(offsets), int(offsets[-1])) == (3, rows + 1, len(q) - rows * per_row)
        and (per_row == steps or not rule.own)
        and width % rule.heads == width % LANES == 0
    )
    mixed: Tensor = (_Attention.run if fits else plain_attention)(
        q, k, v, past_k, past_v, theta, slopes, spans, rule
    )
    return mixed


def _launch(
    results: tuple[Tensor | None, ...], inputs: tuple[Any, ...], spans: Spans, rule: Rule, seed: int
) -> None:
    q, past = inputs[0], inputs[3].shape[1]
    size, most = q.shape[-1] // rule.heads, past + spans.steps + LANES
    parts = split(spans.rows, 8 * q.numel() * most // spans.rows)
    scratch = q.new_zeros(workers(parts), PLANES * most + NOTES + SHEETS * q.shape[-1], LANES)
    sizes = spans.rows, spans.per_row, spans.steps, past, rule.heads, size
    mass, dropped = math.ceil(rule.mass * LEVELS), int(rule.dropout * LEVELS)
    options = rule.own, rule.top, mass, rule.boost, seed, dropped
    attend(parts, *results, *inputs, spans.bounds, spans.offsets, scratch, *sizes, *options)


class _Attention(Fused):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        inputs, (spans, rule) = arguments[:-2], arguments[-2:]
        ctx.setting = spans, rule, int(torch.randint(2**63 - 1, ())) if rule.dropout else 0
        mixed: Tensor = inputs[0].new_empty(inputs[0].shape)
        _launch((mixed, None, None, None, None), inputs, *ctx.setting)
        ctx.save_for_backward(*inputs)
        return mixed

    @staticmethod
    def backward(ctx: Any, dmixed: Tensor) -> tuple[Tensor | None, ...]:
        q, k, v, _, _, theta, _ = inputs = ctx.saved_tensors
        spans, rule, _ = ctx.setting
        width = q.shape[-1]
        padded = width + -(width // rule.heads) % LANES  # The last head is written as whole Vectors too.
        dq, dk, dv = q.new_empty(q.shape), q.new_zeros(len(k), padded), q.new_zeros(len(v), padded)
        by_row = None if theta is None else q.new_zeros(spans.rows, rule.heads)
        _launch((dmixed, dq, dk, dv, by_row), inputs, *ctx.setting)
        dtheta = None if by_row is None else by_row.sum(0)
        return dq, dk[:, :width], dv[:, :width], None, None, dtheta, None, None, None
