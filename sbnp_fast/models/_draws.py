"""What every kind of model draws when it predicts, in standardised units."""

from collections.abc import Callable, Generator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from .._math.special import HALF_LOG_2PI
from ._chunks import by_points, group_sizes
from ._counts import Counts
from ._predictive import gaussian_misfit
from ._region import Region
from ._regression import Design, Posterior, Regression

ROWS_AT_ONCE = 2**16  # draws × tasks × targets in one pass through a decoder


class Units(NamedTuple):
    """What the networks need to know of the data."""

    counts: Counts
    region: Region
    least_noise: Tensor
    noise_is_known: bool

    def noise(self, unconstrained: Tensor) -> Tensor:
        """A decoder's noise level."""
        if self.noise_is_known:
            return self.least_noise.expand_as(unconstrained)
        return softplus(unconstrained) + self.least_noise


class Draws(NamedTuple):
    """For each draw of the latent, a Gaussian over the targets.

    It is the mean plus the noise, and plus the `shared` columns times their uncertain coefficients.
    """

    mean: Tensor  # [draws, B, T, y_dim]
    noise: Tensor  # broadcasts to that
    shared: tuple[Tensor, Posterior] | None = None  # columns [B, T × y_dim, C], and coefficients

    def stddev(self) -> Tensor:
        if self.shared is None:
            return self.noise.expand_as(self.mean)
        columns, coefficients = self.shared
        spread = by_points(lambda part: coefficients.factor(part).norm(dim=-1), columns, dim=2)
        return torch.hypot(self.noise, spread.view_as(self.mean))

    def functions(self) -> Tensor:
        if self.shared is None:
            return self.mean
        columns, coefficients = self.shared
        return self.mean + (columns @ coefficients.deviation()).view_as(self.mean)

    def observations(self) -> Tensor:
        return self.functions() + self.noise * torch.randn_like(self.mean)

    def log_prob(self, y: Tensor, observed: Tensor) -> Tensor:
        """The joint log-density of each task's observed values, `[draws, B]`."""
        constant = HALF_LOG_2PI * observed.sum((1, 2)).double()
        if self.shared is None:
            return -(gaussian_misfit(y, self.mean, self.noise) * observed).sum((2, 3)) - constant
        columns, coefficients = self.shared
        factor = coefficients.factor(columns).unflatten(2, y.shape[1:])
        design = Design(*(part.flatten(0, 1) for part in (factor, self.mean, self.noise.log())))
        regression = Regression.of(
            design, *(part.repeat(len(self.mean), 1, 1) for part in (y, observed))
        )
        zeros = self.mean.new_zeros(len(regression.rows), 1)
        return (
            regression.solve(zeros, zeros[:, 0]).log_evidence().view(self.mean.shape[:2]) - constant
        )


# Draws come in groups, and each is reduced to what is wanted of it before the next is made.
Reader = Callable[[Draws], tuple[Tensor, ...]]
Readings = Generator[tuple[Tensor, ...], None, None]


def decoder_groups(draws: int, x_target: Tensor) -> list[int]:
    return group_sizes(draws, ROWS_AT_ONCE // max(x_target.shape[0] * x_target.shape[1], 1))
