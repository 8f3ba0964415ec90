"""The Kumaraswamy distribution."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.distributions.utils import lazy_property

import sbnp_fast as sf

from .._arguments import LogPair, Parameter, compute_dtype, result_type, sample_sizes
from .._math.draws import reconcile
from .._math.operands import round_fraction
from .._operators import definitions
from .._operators.calls import call
from . import _formulas
from ._draws import FRACTIONS
from ._fractions import FractionDistribution
from ._parameters import as_value, broadcast_parameters, initialize, validating_like
from ._recall import recall, remember


class Kumaraswamy(FractionDistribution, torch.distributions.Kumaraswamy):
    """Density a b x^(a-1) (1 - x^a)^(b-1) on (0, 1), with a = concentration1, b = concentration0.

    A drop-in for torch's, with the same draws for the same seed. Draws stay strictly inside (0, 1)
    and are scored from their exact logs, and every method holds for a and b from 1e-6 to 1e8.
    """

    def __init__(
        self,
        concentration1: Parameter,
        concentration0: Parameter,
        validate_args: bool | None = None,
    ) -> None:
        a, b = broadcast_parameters(concentration1=concentration1, concentration0=concentration0)
        self.concentration1, self.concentration0 = a, b
        initialize(self, a.shape, torch.Size(), validate_args, a, b)

    def expand(
        self, batch_shape: Sequence[int], _instance: "Kumaraswamy | None" = None
    ) -> "Kumaraswamy":
        new = self._get_checked_instance(Kumaraswamy, _instance)
        a, b = self.concentration1.expand(batch_shape), self.concentration0.expand(batch_shape)
        Kumaraswamy.__init__(new, a, b, validate_args=False)
        return validating_like(new, self)

    # torch builds these two in its constructor, at several times the cost of a draw.
    @lazy_property
    def base_dist(self) -> Distribution:
        return self._as_torch().base_dist

    @lazy_property
    def transforms(self) -> list[torch.distributions.Transform]:
        return self._as_torch().transforms

    def _as_torch(self) -> torch.distributions.Kumaraswamy:
        return torch.distributions.Kumaraswamy(
            self.concentration1, self.concentration0, self._validate_args
        )

    def rsample_with_logs(self, sample_shape: Sequence[int] = ()) -> tuple[Tensor, LogPair]:
        a, b, samples = self.concentration1, self.concentration0, sample_sizes(sample_shape)
        # Half-precision noise would be a grid of a few hundred points, zero among them.
        u = torch.rand(samples + a.shape, dtype=compute_dtype(a.dtype), device=a.device)
        v, log_v, log1m_v = call(definitions.rsample_with_logs, {"a": a, "b": b, "u": u}, samples)
        if v.dtype != a.dtype:
            v = round_fraction(v, result_type({"a": a})[0])
        return remember(v, FRACTIONS, [log_v, log1m_v]), (log_v, log1m_v)

    def _log_prob(self, x: Tensor | LogPair) -> Tensor:
        return sf.kumaraswamy_log_prob(x, self.concentration1, self.concentration0)

    def _log_prob_of_draw(self, inputs: dict[str, Tensor]) -> Tensor:
        return call(definitions.log_prob_of_draw, inputs)

    def _tails(self, x: Tensor) -> tuple[Tensor, Tensor]:
        below = _formulas.cdf(x, self.concentration1, self.concentration0)
        return below, 1 - below

    def cdf(self, value: Parameter) -> Tensor:
        a, b, value = self.concentration1, self.concentration0, self._checked(value)
        p = _formulas.cdf(value, a, b)
        if logs := recall(value, FRACTIONS):
            inside = (value > 0) & (value < 1)
            p = _formulas.cdf_of_logs(reconcile(value.where(inside, 0.5), *logs), a, b).where(
                inside, p
            )
        return self._like_result(p, value)

    def icdf(self, value: Parameter) -> Tensor:
        a, b, value = self.concentration1, self.concentration0, self._checked(value)
        return self._like_result(_formulas.icdf(value, a, b), value)

    @property
    def mean(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return _formulas.log_mean(a, b).exp().to(a)

    @property
    def variance(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return _formulas.log_variance(a, b).exp().to(a)

    @property
    def stddev(self) -> Tensor:
        """Not the root of `variance`, which underflows first and then has no gradient."""
        a, b = self.concentration1, self.concentration0
        return (_formulas.log_variance(a, b) / 2).exp().to(a)

    @property
    def mode(self) -> Tensor:
        """Where the density is greatest: the steeper end if U-shaped, and 1/2 if uniform."""
        a, b = self.concentration1, self.concentration0
        return _formulas.mode(a, b).to(a)

    def entropy(self) -> Tensor:
        return -sf.kl_kumaraswamy_beta(self.concentration1, self.concentration0, 1.0, 1.0)

    def _checked(self, value: Parameter) -> Tensor:
        value = as_value(value, self.concentration1)
        if self._validate_args:
            self._validate_sample(value)
        return value
