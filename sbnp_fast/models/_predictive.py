"""The distribution that a model predicts."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from .._arrays import Columns, Data, as_floats, by_name
from .._math.special import HALF_LOG_2PI


def gaussian_misfit(value: Tensor, loc: Tensor, scale: Tensor) -> Tensor:
    """The negative log-density, less its constant `HALF_LOG_2PI`."""
    z = (value - loc) / scale
    return torch.addcmul(scale.log(), z, z, value=0.5)


class Score(NamedTuple):
    """How good predictions are, in y's units and over all values."""

    log_likelihood: float  # the mean, in nats
    coverage: float  # of the central 90% intervals
    rmse: float  # of the predictive mean

    @classmethod
    def of(cls, totals: Tensor) -> "Score":
        log_likelihood, coverage, square = (totals[1:] / totals[0]).tolist()
        return cls(log_likelihood, coverage, math.sqrt(square))


class Predictive(Distribution):
    """At each point, an equal mixture of Gaussians: one for each draw of the latent.

    `loc` and `scale` have the draws on their first axis, and the batch shape after it.
    """

    arg_constraints = {}  # noqa: RUF012
    support = constraints.real

    def __init__(self, loc: Tensor, scale: Tensor, columns: Columns = None) -> None:
        self.columns = columns  # by which a DataFrame of outputs is read
        self.loc, self.scale = torch.broadcast_tensors(loc, scale)
        super().__init__(self.loc.shape[1:], validate_args=False)

    def __repr__(self) -> str:
        return f"Predictive(draws={len(self.loc)}, batch_shape={list(self.batch_shape)})"

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> "Predictive":
        loc, scale = (p.expand(*batch_shape, -1).movedim(-1, 0) for p in self._components())
        return Predictive(loc, scale, self.columns)

    @property
    def mean(self) -> Tensor:
        return self.loc[0] + (self.loc - self.loc[0]).mean(0)

    @property
    def variance(self) -> Tensor:
        return self.stddev.square()

    @property
    def stddev(self) -> Tensor:
        each = torch.hypot(self.loc - self.mean, self.scale)
        unit = each.amax(0).detach()  # keeps the squares in range
        return unit * (each / unit).square().mean(0).sqrt()

    @torch.no_grad()
    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws each point on its own. A model's `sample` draws them jointly."""
        shape = self._extended_shape(torch.Size(sample_shape))
        pick = torch.randint(len(self.loc), (*shape, 1), device=self.loc.device)
        loc, scale = (p.expand(*shape, -1).gather(-1, pick)[..., 0] for p in self._components())
        return torch.normal(loc, scale)

    def log_prob(self, value: Data) -> Tensor:
        return self._log_prob(self._outputs(value))

    def _log_prob(self, value: Tensor) -> Tensor:
        misfit = gaussian_misfit(value[..., None], *self._components())
        return (-misfit).logsumexp(-1) - (math.log(len(self.loc)) + HALF_LOG_2PI)

    def cdf(self, value: Data) -> Tensor:
        return self._tail(self._outputs(value), 1.0)

    def icdf(self, value: Data) -> Tensor:
        p = self._like_loc(value)
        if ((p < 0) | (p > 1)).any():
            raise ValueError(f"probabilities must lie in [0, 1], got {p.min():g} to {p.max():g}")
        # Work in the nearer tail, where the probability keeps its digits.
        side = torch.where(p > 0.5, -1.0, 1.0).to(self.loc)
        tail = torch.where(p > 0.5, 1 - p, p).to(self.loc)
        with torch.no_grad():
            loc, scale = self._components()
            own_quantiles = loc + scale * (side * torch.special.ndtri(tail))[..., None]
            low, high = own_quantiles.aminmax(dim=-1)
            for _ in range(8 - int(math.log2(torch.finfo(low.dtype).eps))):
                middle = low / 2 + high / 2
                below = side * (self._tail(middle, side) - tail) < 0
                low, high = middle.where(below, low), high.where(below, middle)
            finite = high.where(high.isfinite(), loc[..., 0])
            density = self._log_prob(finite).exp().clamp(min=torch.finfo(low.dtype).tiny)
        # Zero in value, this gives the quantile its gradient, by implicit differentiation.
        excess = side * (self._tail(finite, side) - tail)
        return high - (excess - excess.detach()) / density

    def quantiles(self, probabilities: Data) -> Tensor:
        """Every point's quantiles, of shape `probabilities.shape + batch_shape`."""
        p = self._like_loc(probabilities)
        return self.icdf(p.reshape(p.shape + (1,) * len(self.batch_shape)))

    def score(self, y: Data, *, output: int | str | None = None) -> Score:
        """Against the true values, of which NaN are left out.

        `output`, a position or a column name, scores that output alone. y may then hold just it.
        """
        return Score.of(self._totals(y, output))

    @torch.no_grad()
    def _totals(self, y: Data, output: int | str | None) -> Tensor:
        """The number of values scored, and the sum over them of each figure of a `Score`."""
        y = self._true_values(y, output)
        known = ~y.isnan()
        inside = (self.cdf(y) - 0.5).abs() < 0.45
        figures = known, self.log_prob(y), inside, (y - self.mean).double().square()
        return torch.stack([figure[known].double().sum() for figure in figures])

    def _true_values(self, y: Data, output: int | str | None) -> Tensor:
        """Of the batch shape, with NaN for the outputs that are not scored."""
        shape, points = self.batch_shape, self.batch_shape[:-1]
        if output is not None and np.shape(y) in (points, (*points, 1)):
            y = self._like_loc(y).reshape(*points, 1).expand(shape)
        y = self._outputs(y)
        if y.shape not in (shape, shape[-2:], (1, *shape[-2:])):  # tasks may share their values
            raise ValueError(f"y must have the predictions' shape {[*shape]}, got {[*y.shape]}")
        if output is None:
            return y.expand(shape)
        places = range(shape[-1])
        known = dict(zip([*places, *(self.columns or ())], [*places, *places], strict=False))
        if output not in known:
            raise ValueError(f"output must be one of {list(known)}, got {output!r}")
        chosen = torch.arange(len(places), device=y.device) == known[output]
        return y.expand(shape).where(chosen, torch.nan)

    def _components(self) -> tuple[Tensor, Tensor]:
        return self.loc.movedim(0, -1), self.scale.movedim(0, -1)

    def _tail(self, value: Tensor, side: Tensor | float) -> Tensor:
        """The mass below `value` where `side` is 1, and above it where it is -1."""
        loc, scale = self._components()
        z = (value[..., None] - loc) / scale
        side = side[..., None] if isinstance(side, Tensor) else side
        return torch.erfc(z * (-math.sqrt(0.5) * side)).mean(-1) / 2

    def _like_loc(self, value: Data) -> Tensor:
        exact = isinstance(value, Tensor) and value.is_floating_point()
        value = as_floats("value", value).to(self.loc.device)
        return value if exact or value.ndim else value.to(self.loc.dtype)

    def _outputs(self, value: Data) -> Tensor:
        # Scalar outputs given without their last axis would broadcast to every pair of points.
        value = self._like_loc(by_name("value", value, self.columns))
        points = self.batch_shape[:-1]
        if self.batch_shape[-1:] == (1,) and value.shape in (points, points[-1:]):
            return value[..., None]
        return value
