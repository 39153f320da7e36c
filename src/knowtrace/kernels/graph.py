"""GKT's loop over time: messages along the answered concepts' edges, then a GRU step for every concept."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from knowtrace.kernels import graph_loops
from knowtrace.kernels.graph_loops import ERASE_ADD, FIRST, GRU_HIDDEN, GRU_INPUT, MAPS, SECOND, SENDER, WORK
from knowtrace.kernels.launch import Fused, split, workers
from knowtrace.kernels.scan import check_concepts, scannable, target_bounds, writable


def plain_graph(
    start: Tensor,
    graph: Tensor,
    terms: Tensor,
    weight: Tensor,
    bias: Tensor,
    affine: Tensor,
    sent: Tensor,
    concepts: Tensor,
    shares: Tensor,
    correct: Tensor,
    asked: Tensor,
    asked_shares: Tensor,
    row: Tensor,
    seen: Tensor,
) -> tuple[Tensor, Tensor]:
    """The mean state of each target's concepts [targets, W], and the last states [B, K, W].

    `terms` [K, 5W] is what a concept adds to the first layer of its own network after a wrong and a right
    answer, what it adds to those of the two others, and its share omega of erasing and adding. `sent`
    [B, T, 2W] is what an event adds to those two. `affine` [2, 3W] scales and shifts the networks' outputs.
    """
    count, width = start.shape[1:]

    def mapped(x: Tensor, block: int, blocks: int = 1) -> Tensor:
        columns = slice(block * width, (block + blocks) * width)
        return x @ weight[:, columns] + bias[columns]

    wrong, right, outward, inward, omega = terms.chunk(5, -1)
    scale, shift = affine.reshape(2, 3, width)

    def stepped(h: Tensor, step: int) -> Tensor:
        answered = start.new_zeros(len(h), count).scatter_add(1, concepts[:, step], shares[:, step])[:, None]
        own = (answered > 0).to(h.dtype)
        edges = own, (1 - own) * (answered @ graph), (1 - own) * (answered @ graph.T)
        sender = (mapped(answered @ h, SENDER, 2) + sent[:, step, None]).chunk(2, -1)
        added = (
            torch.where(correct[:, step, None, None] > 0, right, wrong),
            outward + sender[0],
            inward + sender[1],
        )
        m = torch.zeros_like(h)
        for kind in range(3):
            output = mapped((mapped(h, FIRST + kind) + added[kind]).relu(), SECOND + kind).relu()
            m = m + edges[kind].mT * (output * scale[kind] + shift[kind])
        erase, add = mapped(m, ERASE_ADD, 2).chunk(2, -1)
        m = m + omega * (add.tanh() - erase.sigmoid() * m)
        given, held = mapped(m, GRU_INPUT, 3).chunk(3, -1), mapped(h, GRU_HIDDEN, 3).chunk(3, -1)
        reset, update = (given[0] + held[0]).sigmoid(), (given[1] + held[1]).sigmoid()
        return torch.lerp((given[2] + reset * held[2]).tanh(), h, update)

    # A step's terms are tens of times its state, so the backward pass works them out again.
    advanced = (
        partial(checkpoint, stepped, use_reentrant=False, preserve_rng_state=False)
        if torch.is_grad_enabled()
        else stepped
    )
    states = [start]
    for step in range(concepts.shape[1]):
        states.append(advanced(states[-1], step))
    chosen = torch.stack(states, 1)[row[:, None], seen[:, None], asked]
    return (chosen * asked_shares[..., None]).sum(1), states[-1]


def graph_scan(*arguments: Tensor) -> tuple[Tensor, Tensor]:
    """`plain_graph`, with no gradient through the last states, the graph or the shares where it is fused."""
    (
        start,
        graph,
        terms,
        weight,
        bias,
        affine,
        sent,
        concepts,
        shares,
        correct,
        asked,
        asked_shares,
        row,
        seen,
    ) = arguments
    (rows, count, width), (steps, bag) = start.shape, concepts.shape[1:]
    if not scannable(
        width,
        (start, start.shape),
        (graph, (count, count)),
        (terms, (count, 5 * width)),
        (weight, (width, MAPS * width)),
        (sent, (rows, steps, 2 * width)),
        (concepts, shares.shape),
        (shares, (rows, steps, bag)),
        (asked_shares, asked.shape),
        (row, asked.shape[:-1]),
    ):
        return plain_graph(*arguments)
    check_concepts(count, concepts, asked)
    packed = torch.cat([weight, bias[None], F.pad(affine, (0, (MAPS - 3) * width))])
    interactions = 2 * concepts + (correct > 0)[..., None].expand_as(concepts)
    bounds = target_bounds(row, seen, rows, steps)
    reads, last = _Graph.run(
        start, terms, packed, sent, graph, interactions, shares, asked, asked_shares, bounds
    )
    return reads, last


class _Graph(Fused):
    @staticmethod
    def forward(ctx: Any, start: Tensor, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        (rows, count, width), (steps, bag), (targets, asked_bag) = (
            start.shape,
            inputs[4].shape[1:],
            inputs[6].shape,
        )
        ctx.parts = split(rows, steps * count * MAPS * width**2)
        ctx.sizes = rows, steps, bag, asked_bag, count, width
        reads, last = start.new_zeros(targets, width), writable(start)
        scratch = start.new_empty(workers(ctx.parts), count, WORK * width)
        graph_loops.forward(ctx.parts, reads, last, scratch, *inputs, *ctx.sizes)
        ctx.save_for_backward(start, *inputs)
        ctx.mark_non_differentiable(last)
        return reads, last

    @staticmethod
    def backward(ctx: Any, dreads: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        start, terms, weight, sent = ctx.saved_tensors[:4]
        (count, width), steps, threads = start.shape[1:], sent.shape[1], workers(ctx.parts)
        dstart, dsent = start.new_zeros(start.shape), sent.new_empty(sent.shape)
        dterms, dweights = (start.new_zeros(ctx.parts, *tensor.shape) for tensor in (terms, weight))
        scratch = (
            start.new_empty(threads, count, WORK * width),
            start.new_empty(threads, steps + 1, count, width),
        )
        gradients = dstart, dterms, dweights, dsent
        graph_loops.backward(
            ctx.parts, *gradients, *scratch, dreads, weight[:width].T, *ctx.saved_tensors, *ctx.sizes
        )
        return dstart, dterms.sum(0), dweights.sum(0), dsent, *[None] * 6
