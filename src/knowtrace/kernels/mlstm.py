"""One chunk of the mLSTM: attention within the chunk, and a matrix memory of all that came before."""

from __future__ import annotations

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from knowtrace.kernels.launch import Fused, Job, Kernel, fusable, helper, share, split, workers
from knowtrace.kernels.matmul import matmul, transpose
from knowtrace.kernels.simd import LANES, Grid, get, nothing, put, splat, total, where_above

EPSILON = 1e-6
# A weight below this counts for nothing beside EPSILON, and its products would be slow denormals.
_NEGLIGIBLE = 1e-20
# What the forward pass notes about each step and head. With m the stabiliser:
_KEEP = 0  # the forget gate, relative to m;
_WRITE = 1  # the input gate, relative to m;
_CARRY = 2  # the weight left to the memory that the chunk started from;
_INVERSE = 3  # one over the denominator;
_SLOPE = 4  # the denominator's derivative by the normaliser's reading: 1, -1 or, on the floor, 0;
_FLOOR = 5  # exp(-m).
_NOTES = 6


def plain_mlstm(
    query: Tensor, key: Tensor, value: Tensor, gates: Tensor, memory: Tensor, peak: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Every h [B, T, H * D], and the last memory and peak.

    Query, key and value are [B, T, H * D]; `gates` [B, T, 2H] holds the input gates, then the forget gates.
    `memory` [B, H, D + 1, D] has a row per key coordinate, then the normaliser; `peak` [B, H] is m.
    """
    steps, heads = query.shape[1], peak.shape[1]
    q, k, v = (torch.unflatten(part, -1, (heads, -1)).transpose(1, 2) for part in (query, key, value))
    k = k * k.shape[-1] ** -0.5
    i, f = gates.transpose(1, 2).chunk(2, 1)  # [B, H, T]
    fade = F.logsigmoid(f)
    causal = torch.ones(steps, steps, dtype=torch.bool, device=query.device).tril()
    # Summing each span by itself keeps the digits that a difference of running sums would lose.
    spans = (fade[..., None] * causal.tril(-1)).cumsum(-2)
    written = (spans + i[..., None, :]).masked_fill(~causal, -torch.inf)  # [B, H, T, T]
    carried = (fade.cumsum(-1) + peak[..., None])[..., None]
    peaks = torch.maximum(carried, written.amax(-1, keepdim=True)).detach()  # They cancel in h.
    write, carry = (written - peaks).exp(), (carried - peaks).exp()
    scores = q @ k.mT * write
    reading = scores.sum(-1, keepdim=True) + carry * (q @ memory[:, :, -1:].mT)
    h = (scores @ v + carry * (q @ memory[:, :, :-1])) / (
        torch.maximum(reading.abs(), (-peaks).exp()) + EPSILON
    )
    stored = k.mT * write[:, :, -1:]
    memory = carry[:, :, -1:] * memory + torch.cat([stored @ v, stored.sum(-1)[:, :, None]], 2)
    return h.transpose(1, 2).flatten(2), memory, peaks[:, :, -1, 0]


def mlstm(
    query: Tensor, key: Tensor, value: Tensor, gates: Tensor, memory: Tensor, peak: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """`plain_mlstm`, with no gradient through the state where it is fused."""
    tensors = query, key, value, gates, memory, peak
    (rows, steps, width), heads = query.shape, peak.shape[1]
    size = width // heads
    run_shape = rows, steps, heads * size
    shapes = *[run_shape] * 3, (rows, steps, 2 * heads), (rows, heads, size + 1, size), (rows, heads)
    run = _MLSTM.run if size % LANES == 0 and fusable(*tensors, shapes=shapes) else plain_mlstm
    h, memory, peak = run(*tensors)
    return h, memory, peak


@helper
def _dot(a: Grid, b: Grid, size: int) -> float:
    """Of the first rows."""
    summed = splat(0)
    for j in range(0, size, LANES):
        summed += a[0, j] * b[0, j]
    return float(total(summed))


@helper
def _causal_products(out: Grid, a: Grid, b: Grid, spare: Grid, steps: int, size: int) -> None:
    """a @ b.T in the blocks of LANES by LANES on and below the diagonal."""
    transpose(spare, b, steps, size)
    for top in range(0, steps, LANES):
        matmul(
            out[top:, 0:], nothing(), a[top:, 0:], spare, False, min(LANES, steps - top), top + LANES, size
        )


@helper
def _fade(weights: Grid, notes: Grid, step: int, scale: float) -> None:
    """Advance the row of each earlier step's weight to this step."""
    keep = get(notes, step, _KEEP)
    if step % LANES == 0:
        weights[0, step] = splat(0)
    for s in range(0, step, LANES):
        faded = weights[0, s] * keep
        weights[0, s] = where_above(faded, _NEGLIGIBLE, faded)
    put(weights, 0, step, scale * get(notes, step, _WRITE))


@helper
def _stabilise(notes: Grid, gates: Grid, peak: Grid, steps: int, heads: int) -> None:
    """Run m over one head's gates. It is rounded at each step, as a carried state would round it."""
    carry = 1.0
    for t in range(steps):
        i, f = get(gates, t, 0), get(gates, t, heads)
        faded = get(peak, 0, 0) + min(f, 0.0) - math.log1p(math.exp(-abs(f)))
        put(peak, 0, 0, max(faded, i))
        m = get(peak, 0, 0)
        # The gate makes up for the rounding of m, but only so far: a huge m would overflow it.
        keep, write = math.exp(min(faded - m, 1e-4)), math.exp(i - m)
        carry = 0.0 if carry * keep < _NEGLIGIBLE else carry * keep
        put(notes, t, _KEEP, 0.0 if keep < _NEGLIGIBLE else keep)
        put(notes, t, _WRITE, 0.0 if write < _NEGLIGIBLE else write)
        put(notes, t, _CARRY, carry)
        put(notes, t, _FLOOR, math.exp(-m))


@Kernel
def _forward(
    job: Job,
    hs: Grid,
    all_notes: Grid,
    memories: Grid,
    peaks: Grid,
    query: Grid,
    key: Grid,
    value: Grid,
    gates: Grid,
    squares: Grid,
    bands: Grid,
    rows: int,
    steps: int,
    heads: int,
    size: int,
) -> None:
    """Advances `memories` and `peaks` in place."""
    scores = squares[job.worker * (2 * steps + size + 1) :, 0:]
    weights, spare, stored = (
        scores[steps:, 0:],
        scores[steps + 1 :, 0:],
        bands[job.worker * (steps + size) :, 0:],
    )
    first, last = share(job, rows * heads)
    for item in range(first, last):
        row, head = item // heads, item % heads
        at, column = row * steps, head * size
        q, k, v, h = query[at:, column:], key[at:, column:], value[at:, column:], hs[at:, column:]
        notes, memory = all_notes[item * steps :, 0:], memories[item * (size + 1) :, 0:]
        normaliser = memory[size:, 0:]
        _stabilise(notes, gates[at:, head:], peaks[row:, head:], steps, heads)
        _causal_products(scores, q, k, spare, steps, size)
        matmul(h, nothing(), q, memory, False, steps, size, size)
        for t in range(steps):
            _fade(weights, notes, t, 1 / math.sqrt(size))
            carry, summed = get(notes, t, _CARRY), splat(0)
            for s in range(0, t + 1, LANES):
                summed += scores[t, s] * weights[0, s]
            reading = total(summed) + carry * _dot(q[t:, 0:], normaliser, size)
            floor = get(notes, t, _FLOOR)
            inverse = 1 / (max(abs(reading), floor) + EPSILON)
            put(notes, t, _INVERSE, inverse)
            put(notes, t, _SLOPE, math.copysign(1.0, reading) if abs(reading) > floor else 0.0)
            for s in range(0, t + 1, LANES):
                scores[t, s] *= weights[0, s] * inverse
            for j in range(0, size, LANES):
                h[t, j] *= carry * inverse
        for top in range(0, steps, LANES):
            end = min(top + LANES, steps)
            matmul(h[top:, 0:], h[top:, 0:], scores[top:, 0:], v, False, end - top, size, end)
        carry = get(notes, steps - 1, _CARRY)
        for j in range(0, size, LANES):
            for line in range(size + 1):
                memory[line, j] *= carry
            for s in range(steps):
                stored[s, j] = k[s, j] * get(weights, 0, s)
                normaliser[0, j] += stored[s, j]
        matmul(memory, memory, stored, v, True, size, size, steps)


@Kernel
def _backward(
    job: Job,
    dquery: Grid,
    dkey: Grid,
    dvalue: Grid,
    dgates: Grid,
    dhs: Grid,
    hs: Grid,
    all_notes: Grid,
    memories: Grid,
    query: Grid,
    key: Grid,
    value: Grid,
    gates: Grid,
    squares: Grid,
    bands: Grid,
    rows: int,
    steps: int,
    heads: int,
    size: int,
) -> None:
    scores = squares[job.worker * (2 * steps + size + 1) :, 0:]
    dproducts, weights, spare = scores[steps:, 0:], scores[2 * steps :, 0:], scores[2 * steps + 1 :, 0:]
    dread = bands[job.worker * (steps + size) :, 0:]  # The gradient of h's numerator.
    flipped = dread[steps:, 0:]
    first, last = share(job, rows * heads)
    for item in range(first, last):
        head = item % heads
        at, column = item // heads * steps, head * size
        q, k, v, h = query[at:, column:], key[at:, column:], value[at:, column:], hs[at:, column:]
        dq, dk, dv, dh = dquery[at:, column:], dkey[at:, column:], dvalue[at:, column:], dhs[at:, column:]
        notes, memory = all_notes[item * steps :, 0:], memories[item * (size + 1) :, 0:]
        for t in range(steps):
            for j in range(0, size, LANES):
                dread[t, j] = dh[t, j] * get(notes, t, _INVERSE)
        _causal_products(scores, q, k, spare, steps, size)
        _causal_products(dproducts, dread, v, spare, steps, size)
        transpose(flipped, memory, size, size)
        matmul(dq, nothing(), dread, flipped, False, steps, size, size)
        for t in range(steps):
            _fade(weights, notes, t, 1 / math.sqrt(size))
            dreading = -get(notes, t, _SLOPE) * _dot(dread[t:, 0:], h[t:, 0:], size)
            for s in range(0, t + 1, LANES):
                scores[t, s] *= weights[0, s]
                dproducts[t, s] = (dproducts[t, s] + dreading) * weights[0, s]
            for j in range(0, size, LANES):
                dq[t, j] = (dq[t, j] + dreading * memory[size, j]) * get(notes, t, _CARRY)
        for top in range(0, steps, LANES):
            count = min(LANES, steps - top)
            matmul(dq[top:, 0:], dq[top:, 0:], dproducts[top:, 0:], k, False, count, size, top + count)
            matmul(
                dk[top:, 0:], nothing(), dproducts[top:, top:], q[top:, 0:], True, count, size, steps - top
            )
            matmul(
                dv[top:, 0:], nothing(), scores[top:, top:], dread[top:, 0:], True, count, size, steps - top
            )
        # An input gate acts as a factor on its key; a forget gate on later queries, and against later keys.
        dfade = 0.0
        for t in range(steps - 1, -1, -1):
            di = _dot(k[t:, 0:], dk[t:, 0:], size)
            dfade += _dot(q[t:, 0:], dq[t:, 0:], size) - di
            put(dgates, at + t, head, di)
            put(dgates, at + t, heads + head, dfade / (1 + math.exp(get(gates, at + t, heads + head))))


def _launch(kernel: Kernel, memory: Tensor, steps: int, *tensors: Tensor) -> None:
    """Run either kernel over rows and heads, with each thread's scratch space."""
    rows, heads, _, size = memory.shape
    parts = split(rows * heads, 4 * steps * size * (steps + size))
    squares = memory.new_empty(workers(parts), 2 * steps + size + 1, steps + -steps % LANES)
    bands = memory.new_empty(len(squares), steps + size, size)
    kernel(parts, *tensors, squares, bands, rows, steps, heads, size)


class _MLSTM(Fused):
    @staticmethod
    def forward(
        ctx: Any, query: Tensor, key: Tensor, value: Tensor, gates: Tensor, memory: Tensor, peak: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        steps = query.shape[1]
        h, notes = query.new_empty(query.shape), query.new_empty(*peak.shape, steps, _NOTES)
        state = [part.clone(memory_format=torch.contiguous_format) for part in (memory, peak)]
        _launch(_forward, memory, steps, h, notes, *state, query, key, value, gates)
        ctx.save_for_backward(h, notes, memory, query, key, value, gates)
        ctx.mark_non_differentiable(*state)
        return h, state[0], state[1]

    @staticmethod
    def backward(ctx: Any, dh: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        h, notes, memory, *inputs = ctx.saved_tensors
        gradients = [h.new_empty(tensor.shape) for tensor in inputs]
        _launch(_backward, memory, h.shape[1], *gradients, dh, h, notes, memory, *inputs)
        return *gradients, None, None
