"""SOAP (Vyas et al., 2024): Adam in the eigenbases of a matrix's gradients, by rows and by columns.

Where inputs are correlated, as history statistics are, it needs about half of Adam's epochs.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn

from knowtrace.kernels.switch import switched_on
from knowtrace.layers.lstm import LSTM
from knowtrace.training.replay import Named, Replays

MEAN_MEMORY, SQUARE_MEMORY, COVARIANCE_MEMORY = 0.9, 0.99, 0.97
STEPS_PER_BASIS = 50
EARLY_BASES = (2, 6)
LONGEST_SIDE = 1024  # an eigenbasis costs its cube


def dense_matrices(model: nn.Module) -> list[Tensor]:
    layers = (layer for layer in model.modules() if isinstance(layer, nn.Linear | LSTM))
    weights = (
        weight for layer in layers for weight in layer.parameters(recurse=False) if weight.requires_grad
    )
    return [
        weight
        for weight in weights
        if weight.ndim == 2 and 1 < min(weight.shape) <= max(weight.shape) <= LONGEST_SIDE
    ]


class Soap:
    """The optimiser of one matrix."""

    def __init__(self, weight: Tensor, learning_rate: float, weight_decay: float) -> None:
        self.weight, self.learning_rate, self.weight_decay = weight, learning_rate, weight_decay
        self.steps = torch.zeros((), dtype=torch.int64)
        self.mean, self.square = torch.zeros_like(weight), torch.zeros_like(weight)
        self.covariances = [weight.new_zeros(side, side) for side in weight.shape]
        self.bases = [torch.eye(side, device=weight.device) for side in weight.shape]
        self.replays = Replays(weight.device) if switched_on("graphs", weight.device) else None

    def state(self) -> tuple[Tensor, ...]:
        return self.steps, self.mean, self.square, *self.covariances, *self.bases

    @torch.no_grad()
    def step(self) -> None:
        """Applies the gradient and clears it."""
        gradient, self.weight.grad = self.weight.grad, None
        if gradient is None:
            return
        steps = int(self.steps.add_(1))
        even = steps % 2 == 0
        if self.replays is None:
            self.update(gradient, steps, even)
        else:

            def update(inputs: Named) -> Named:
                self.update(inputs["gradient"], inputs["steps"], even)
                return {}

            self.replays(update, {"gradient": gradient, "steps": gradient.new_full((), steps)}, even)
        if (steps in EARLY_BASES or steps % STEPS_PER_BASIS == 0) and self.mean.isfinite().all():
            self.renew_bases()

    def update(self, gradient: Tensor, steps: int | Tensor, with_covariances: bool) -> None:
        """A graph would keep a number as it was recorded, so it gives the steps as a tensor."""
        left, right = self.bases
        self.mean.lerp_(gradient, 1 - MEAN_MEMORY)
        self.square.lerp_((left.T @ gradient @ right).square_(), 1 - SQUARE_MEMORY)
        spread = (self.square / (1 - SQUARE_MEMORY**steps)).sqrt_().add_(1e-8)
        unbiased = 1 - MEAN_MEMORY**steps
        if isinstance(unbiased, Tensor):
            spread, unbiased = spread * unbiased, 1.0
        self.weight.addmm_(
            left @ (left.T @ self.mean @ right).div_(spread),
            right.T,
            beta=1 - self.learning_rate * self.weight_decay,
            alpha=-self.learning_rate / unbiased,
        )
        if with_covariances:
            for covariance, side in zip(self.covariances, (gradient, gradient.T), strict=True):
                covariance.addmm_(side, side.T, beta=COVARIANCE_MEMORY)

    def renew_bases(self) -> None:
        shares = []
        for covariance, basis in zip(self.covariances, self.bases, strict=True):
            # Doubles and a ridge, since an input that is always zero can keep the solver from converging.
            scaled = covariance.double() / (float(covariance.trace()) + 1e-30)
            scaled.diagonal().add_(1e-9)
            renewed = torch.linalg.eigh(scaled).eigenvectors.float()
            shares.append((renewed.T @ basis).square_())
            basis.copy_(renewed)
        self.square.copy_(shares[0] @ self.square @ shares[1].T)
