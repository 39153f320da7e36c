"""The key-value memory's reads and writes."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from knowtrace.kernels.dense import weight_gradient
from knowtrace.kernels.launch import Fused, Job, Kernel, helper, share, split, workers
from knowtrace.kernels.matmul import matmul
from knowtrace.kernels.scan import scannable, target_bounds, writable
from knowtrace.kernels.simd import LANES, Grid, get, given, integer, nothing, put, sigmoid, splat, tanh, total
from knowtrace.kernels.switch import gpu_or


def plain_memory(
    start: Tensor,
    address: Tensor,
    gates: Tensor,
    asked: Tensor,
    row: Tensor,
    seen: Tensor,
    keyed: Tensor | None = None,
    feedback: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The targets' reads [targets, W], each step's summary [B, T, W], and the last memory [B, N, W].

    Steps write at `address` [B, T, N] with the erase and add `gates` [B, T, 2W], and targets read at `asked`.
    With `feedback` [W, 3W] a step first reads: the first block maps that to a summary, beside `keyed`
    [B, T, W], and the others add the summary to the gates. Without it there are no summaries.
    """
    return _read(*plain_memories(start, address, gates, keyed, feedback), asked, row, seen)


def plain_memories(
    start: Tensor, address: Tensor, gates: Tensor, keyed: Tensor | None, feedback: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Every memory [B, T + 1, N, W], and the summaries."""
    width = start.shape[-1]
    memories, summaries = [start], [start[:, :0]]
    for step in range(address.shape[1]):
        memory, w, signals = memories[-1], address[:, step, None], gates[:, step, None]
        if keyed is not None and feedback is not None:
            summaries.append(torch.tanh(keyed[:, step, None] + w @ memory @ feedback[:, :width]))
            signals = signals + summaries[-1] @ feedback[:, width:]
        erase, add = signals[..., :width].sigmoid(), signals[..., width:].tanh()
        memories.append(memory + w.mT * (add - erase * memory))
    return torch.stack(memories, 1), torch.cat(summaries, 1)


def _read(
    memories: Tensor, summaries: Tensor, asked: Tensor, row: Tensor, seen: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    return (asked[:, None] @ memories[row, seen])[:, 0], summaries, memories[:, -1]


def memory(
    start: Tensor,
    address: Tensor,
    gates: Tensor,
    asked: Tensor,
    row: Tensor,
    seen: Tensor,
    keyed: Tensor | None = None,
    feedback: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """`plain_memory`, with no gradient through the last memory where it is fused."""
    (rows, slots, width), steps = start.shape, address.shape[1]
    if (keyed is None) != (feedback is None) or not scannable(
        width,
        (start, start.shape),
        (address, (rows, steps, slots)),
        (gates, (rows, steps, 2 * width)),
        (asked, (*row.shape, slots)),
        (keyed, (rows, steps, width)),
        (feedback, (width, 3 * width)),
    ):
        return _read(*gpu_or(plain_memories)(start, address, gates, keyed, feedback), asked, row, seen)
    bounds = target_bounds(row, seen, rows, steps)
    reads, summaries, last = _Memory.run(start, address, gates, asked, bounds, keyed, feedback)
    return reads, summaries, last


@helper
def _write(after: Grid, before: Grid, address: Grid, signals: Grid, slots: int, width: int) -> None:
    for j in range(0, width, LANES):
        erase, add = signals[0, j], signals[0, width + j]
        for slot in range(slots):
            old = before[slot, j]
            after[slot, j] = old + get(address, 0, slot) * (add - erase * old)


@helper
def _unread(
    dheld: Grid, daddress: Grid, dread: Grid, held: Grid, address: Grid, slots: int, width: int
) -> None:
    for slot in range(slots):
        summed, w = splat(0), get(address, 0, slot)
        for j in range(0, width, LANES):
            summed += dread[0, j] * held[slot, j]
            dheld[slot, j] += w * dread[0, j]
        put(daddress, 0, slot, get(daddress, 0, slot) + total(summed))


@Kernel
def _forward(
    job: Job,
    reads: Grid,
    memories: Grid,
    signals: Grid,
    summaries: Grid,
    recalled: Grid,
    address: Grid,
    asked: Grid,
    bounds: Grid,
    feedback: Grid,
    rows: int,
    steps: int,
    slots: int,
    width: int,
) -> None:
    """`signals` and `summaries` come holding the gates and the keyed terms. `recalled` gets steps' reads."""
    first, last = share(job, rows)
    for row in range(first, last):
        held = memories[row * slots :, 0:]
        for step in range(steps + 1):
            at = row * steps + step
            top = integer(bounds, at + row)
            count = integer(bounds, at + row + 1) - top
            matmul(reads[top:, 0:], nothing(), asked[top:, 0:], held, False, count, width, slots)
            if step == steps:
                break
            w, signal = address[at:, 0:], signals[at:, 0:]
            if given(feedback):
                read, summary = recalled[at:, 0:], summaries[at:, 0:]
                matmul(read, nothing(), w, held, False, 1, width, slots)
                matmul(summary, summary, read, feedback, False, 1, width, width)
                for j in range(0, width, LANES):
                    summary[0, j] = tanh(summary[0, j])
                matmul(signal, signal, summary, feedback[0:, width:], False, 1, 2 * width, width)
            for j in range(0, width, LANES):
                signal[0, j], signal[0, width + j] = sigmoid(signal[0, j]), tanh(signal[0, width + j])
            _write(held, held, w, signal, slots, width)


@Kernel
def _backward(
    job: Job,
    dstart: Grid,
    daddress: Grid,
    dgates: Grid,
    dasked: Grid,
    dkeyed: Grid,
    scratch: Grid,
    dreads: Grid,
    start: Grid,
    signals: Grid,
    summaries: Grid,
    address: Grid,
    asked: Grid,
    bounds: Grid,
    transposed: Grid,
    rows: int,
    steps: int,
    slots: int,
    width: int,
) -> None:
    """`dkeyed` comes holding the summaries' gradient, and the other gradients zeros."""
    dread = scratch[job.worker * ((steps + 1) * slots + 1) :, 0:]
    history = dread[1:, 0:]
    first, last = share(job, rows)
    for row in range(first, last):
        dheld = dstart[row * slots :, 0:]
        for slot in range(slots):
            for j in range(0, width, LANES):
                history[slot, j] = start[row * slots + slot, j]
        for step in range(steps):
            at, held = row * steps + step, history[step * slots :, 0:]
            _write(held[slots:, 0:], held, address[at:, 0:], signals[at:, 0:], slots, width)
        for step in range(steps, -1, -1):
            at, held = row * steps + step, history[step * slots :, 0:]
            if step < steps:
                signal, dsignal = signals[at:, 0:], dgates[at:, 0:]
                for slot in range(slots):
                    summed, w = splat(0), get(address, at, slot)
                    for j in range(0, width, LANES):
                        old, dnew, erase = held[slot, j], dheld[slot, j], signal[0, j]
                        summed += dnew * (signal[0, width + j] - erase * old)
                        dwritten = w * dnew
                        dsignal[0, j] -= dwritten * old
                        dsignal[0, width + j] += dwritten
                        dheld[slot, j] = dnew - dwritten * erase
                    put(daddress, at, slot, total(summed))
                for j in range(0, width, LANES):
                    erase, add = signal[0, j], signal[0, width + j]
                    dsignal[0, j] *= erase * (1 - erase)
                    dsignal[0, width + j] *= 1 - add * add
                if given(transposed):
                    dsummary = dkeyed[at:, 0:]
                    matmul(dsummary, dsummary, dsignal, transposed[width:, 0:], False, 1, width, 2 * width)
                    for j in range(0, width, LANES):
                        dsummary[0, j] *= 1 - summaries[at, j] * summaries[at, j]
                    matmul(dread, nothing(), dsummary, transposed, False, 1, width, width)
                    _unread(dheld, daddress[at:, 0:], dread, held, address[at:, 0:], slots, width)
            for i in range(integer(bounds, at + row), integer(bounds, at + row + 1)):
                _unread(dheld, dasked[i:, 0:], dreads[i:, 0:], held, asked[i:, 0:], slots, width)


class _Memory(Fused):
    @staticmethod
    def forward(
        ctx: Any,
        start: Tensor,
        address: Tensor,
        gates: Tensor,
        asked: Tensor,
        bounds: Tensor,
        keyed: Tensor | None,
        feedback: Tensor | None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        (rows, steps, slots), width = address.shape, start.shape[-1]
        reads, last, signals = start.new_zeros(len(asked), width), writable(start), writable(gates)
        summaries = start.new_empty(rows, 0, width) if keyed is None else writable(keyed)
        recalled = torch.empty_like(summaries)
        ctx.parts, ctx.sizes = split(rows, 16 * steps * slots * width), (rows, steps, slots, width)
        _forward(
            ctx.parts, reads, last, signals, summaries, recalled, address, asked, bounds, feedback, *ctx.sizes
        )
        ctx.save_for_backward(start, signals, summaries, address, asked, bounds, recalled, feedback)
        ctx.mark_non_differentiable(last)
        return reads, summaries, last

    @staticmethod
    def backward(ctx: Any, dreads: Tensor, dsummaries: Tensor, _last: Tensor) -> tuple[Tensor | None, ...]:
        *saved, recalled, feedback = ctx.saved_tensors
        start, signals, summaries, address, asked, _ = saved
        _, steps, slots, width = ctx.sizes
        gradients = [start.new_zeros(tensor.shape) for tensor in (start, address, signals, asked)]
        dkeyed, scratch = (
            writable(dsummaries),
            start.new_empty(workers(ctx.parts), (steps + 1) * slots + 1, width),
        )
        transposed = None if feedback is None else feedback.T
        _backward(ctx.parts, *gradients, dkeyed, scratch, dreads, *saved, transposed, *ctx.sizes)
        if feedback is None or not steps:
            return *gradients, None, None, None
        blocks = (
            weight_gradient(recalled, dkeyed, feedback[:, :width]),
            weight_gradient(summaries, gradients[2], feedback[:, width:]),
        )
        return *gradients, None, dkeyed, torch.cat(blocks, 1)
