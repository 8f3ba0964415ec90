"""When to lower the learning rate, and when to stop."""

import math

import numpy as np
from torch import Tensor

from ._mean_field import MeanField

WINDOW = 100  # steps, at the first learning rate


class Schedule:
    """Splits a fit into windows. Its result is the average of the parameters over the last one.

    Each window in which the ELBO gained no more than its noise halves the rate and doubles the
    length of the next. The fit has converged when such a window also leaves the average in place.
    """

    def __init__(self, steps: int, epoch: int, tol: float) -> None:
        self.converged = False
        self._steps = steps
        self._tol = tol
        self._epoch = min(epoch, max(1, steps // 4))
        self._done = 0
        self._halvings = 0
        self._moved = 1.0
        self._previous: tuple[float, Tensor] | None = None

    @property
    def refining(self) -> bool:
        """Whether the first, fast approach is over."""
        return self._halvings > 0 or self._done >= self._steps // 2

    @property
    def span(self) -> int:
        """What windows are multiples of: when refining, a pass, in which batches' errors cancel."""
        return self._epoch if self.refining else 1

    def rate_factor(self, step: int) -> float:
        """The share of the first rate to use. A fit that runs out of steps still ends cool."""
        return min(0.5**self._halvings, max(0.05, 2 * (1 - step / self._steps)))

    def next_window(self) -> int:
        """The length of the next window, or 0 at the end."""
        left = 0 if self.converged else self._steps - self._done
        length = min(WINDOW * 2**self._halvings, max(1, self._steps // 4))
        length = self.span * math.ceil(length / self.span)
        return left if left < 2 * length else length

    def close_window(self, elbo: list[float], average: Tensor, gaussian: MeanField) -> None:
        """Take a window's ELBO estimates, and its average of the locs and log-scales."""
        self._done += len(elbo)
        mean = float(np.mean(elbo))
        previous, self._previous = self._previous, (mean, average)
        if previous is None or len(elbo) < 4:
            return
        # Differences remove the trend; at lag 2, because neighbours share their noise.
        noise = np.std(np.subtract(elbo[2:], elbo[:-2])) / math.sqrt(len(elbo))
        shift = gaussian.standardise(average - previous[1])
        moved, self._moved = self._moved, max(1.0, shift[0].norm().item())
        # Far from the optimum, minibatch noise hides the ELBO's gain while steps are still growing.
        speeding_up = not self.refining and self._moved > 10 * moved
        if speeding_up or mean - previous[0] > noise + 0.01:
            return
        self._halvings += 1
        # The root mean square, and the largest, so that one drifting latent in many is not missed.
        settled = shift.square().sum() <= self._tol**2 * shift.numel()
        settled &= (shift.abs() <= 10 * self._tol).all()
        self.converged = self._tol > 0 and self._halvings >= 3 and bool(settled)
