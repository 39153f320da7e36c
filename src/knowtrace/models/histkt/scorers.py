"""Logistic regressions on history features, fitted before any gradient step."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn

from knowtrace.kernels.loops import Array
from knowtrace.kernels.tally import FEATURES

NEWTON_STEPS = 12
RIDGE = 100.0
SMALLEST_SPREAD = 0.1

# What a right answer can only raise and a wrong one only lower, and the reverse.
RISING = ("right", "first_right", "rate", "last", "streak", "fast", "slow", "surprise", "rating")
RISING_UNTIL_FORGOTTEN = ("fresh_hours", "fresh_days", "fresh_weeks")
FALLING = ("wrong", "first_wrong")


def mastery_directions() -> Array:
    """The sign that each feature's weight must have in mastery; 0 leaves the feature out."""
    signs = {"concept.ease": 1, "concept.adjusted_ease": 1}
    for scope in ("learner", "concept"):
        signs |= {f"{scope}.{name}": 1 for name in (*RISING, *RISING_UNTIL_FORGOTTEN)}
        signs |= {f"{scope}.{name}": -1 for name in FALLING}
    return np.array([signs.get(name, 0) for name in FEATURES], np.float32)


class Scaler(nn.Module):
    """Standardises features, and holds them within the range that training met."""

    limits: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("limits", torch.zeros(4, len(FEATURES)))

    @property
    def fitted(self) -> bool:
        return bool(self.limits.any())

    def fit(self, features: Tensor, used: Tensor) -> Tensor:
        """Also scales the features. Those not `used` become 0."""
        scale = used / features.std(0, correction=0).clamp(min=SMALLEST_SPREAD)
        self.limits = torch.stack([features.amin(0), features.amax(0), scale, -features.mean(0) * scale])
        return self.forward(features)

    def forward(self, features: Tensor) -> Tensor:
        low, high, scale, shift = self.limits
        return torch.addcmul(shift, features.clamp(low, high), scale)


class Scorer(nn.Module):
    weight: Tensor
    bias: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(len(FEATURES)))
        self.register_buffer("bias", torch.zeros(1))

    def forward(self, features: Tensor) -> Tensor:
        return (features * self.weight).sum(-1) + self.bias

    def fit(self, features: Tensor, answers: Tensor, directions: Array | None = None) -> None:
        """Ridge regression by Newton's method. With directions, each step is a bounded least squares."""
        from scipy.optimize import nnls

        signs = torch.ones(len(FEATURES)) if directions is None else torch.from_numpy(directions)
        used = signs != 0
        ones = torch.ones(len(features), 1)
        # The bias is the difference of two columns, so that it too can be held above zero.
        design = torch.cat([features[:, used] * signs[used], ones, -ones], dim=1)
        ridge = torch.tensor([RIDGE] * int(used.sum()) + [1.0, 1.0], dtype=torch.float64)
        fitted = torch.zeros(design.shape[1], dtype=torch.float64)
        for _ in range(NEWTON_STEPS):
            p = torch.sigmoid(design @ fitted.float())
            curvature = ((design.T * (p * (1 - p))) @ design).double() + ridge.diag()
            goal = curvature @ fitted + ((answers - p) @ design).double() - ridge * fitted
            if directions is None:
                better = torch.linalg.solve(curvature, goal)
            else:
                root = torch.linalg.cholesky(curvature)
                better = torch.from_numpy(nnls(root.T.numpy(), torch.linalg.solve(root, goal).numpy())[0])
            fitted, moved = better, (better - fitted).abs().max()
            if moved < 0.01:
                break
        self.weight[used] = fitted[:-2].float() * signs[used]
        self.bias[:] = fitted[-2] - fitted[-1]
