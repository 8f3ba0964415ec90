"""Minibatches, and the removal of their noise from the gradient."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ._data import take_rows

MAX_REMEMBERED = 2**24  # numbers, over all batches


class Minibatches:
    """A random partition of the rows into near-equal batches, visited in a new order each pass.

    A batch's gradient is off by about √(rows / batch size) posterior standard deviations, and by
    nearly the same amount on every visit. So its deviation from the mean in one pass is subtracted
    in the next, as in SAGA (Defazio et al. 2014). The deviations sum to zero, and add no bias.
    """

    def __init__(self, data: Sequence[Tensor], size: int | None) -> None:
        self.data = data
        self.count = 1 if size is None else math.ceil(len(data[0]) / size)
        if self.count > 1:
            self._rows = torch.randperm(len(data[0]), device=data[0].device).tensor_split(
                self.count
            )
        self._pending: list[int] = []
        self._gradients: Tensor | None = None
        self._deviations: Tensor | None = None

    def next(self) -> Sequence[Tensor]:
        if self.count == 1:
            return self.data
        if not self._pending:
            self._pending = torch.randperm(self.count).tolist()
            if self._gradients is not None:
                self._deviations = self._gradients - self._gradients.mean(0)
                self._gradients.zero_()
        self._current = self._pending.pop()
        return [take_rows(tensor, self._rows[self._current]) for tensor in self.data]

    def start_remembering(self, like: Tensor) -> None:
        """Keep gradients shaped like `like` from now on, beginning a new pass."""
        fits = 1 < self.count <= MAX_REMEMBERED / max(1, len(like))
        if fits and self._gradients is None:
            self._gradients = like.new_zeros(self.count, len(like))
            self._pending.clear()

    def denoise(self, gradient: Tensor) -> Tensor:
        """Take each of the two gradients of the current batch."""
        if self._gradients is None or self._deviations is None:
            return gradient
        self._gradients[self._current].add_(gradient, alpha=0.5)
        return gradient - self._deviations[self._current]
