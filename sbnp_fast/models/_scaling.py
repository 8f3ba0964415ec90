"""The map between the data's units and the networks'."""

from collections.abc import Callable

import torch
from torch import Tensor, nn


class Scaling(nn.Module):
    """Each column's mean and standard deviation, in float64 whatever the model is cast to."""

    shift: Tensor
    scale: Tensor

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.register_buffer("shift", torch.zeros(dim, dtype=torch.float64))
        self.register_buffer("scale", torch.ones(dim, dtype=torch.float64))

    def learn(self, points: Tensor) -> None:
        # In units of the largest value, so that squares neither overflow nor underflow.
        unit = points.abs().amax(0).clamp(min=torch.finfo(points.dtype).tiny)
        std, mean = torch.std_mean(points / unit, 0, correction=0)
        constant = std < 4 * torch.finfo(points.dtype).eps
        self.shift.copy_(mean * unit)
        # A constant column has no scale of its own; it gets one that hides its rounding errors.
        self.scale.copy_(torch.where(constant, (1e-9 * unit).clamp(min=1), std * unit))

    def forward(self, points: Tensor) -> Tensor:
        return (points.to(self.shift) - self.shift) / self.scale

    def restore(self, standard: Tensor) -> Tensor:
        return standard * self.scale + self.shift

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Scaling":
        # Follow a move, but not a cast: in float32 a shift near 1e9 is off by up to 32.
        def move(buffer: Tensor) -> Tensor:
            result = fn(buffer)
            return result if result.dtype == buffer.dtype else buffer.to(result.device)

        return super()._apply(move, recurse)
