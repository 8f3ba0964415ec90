"""The Beta distribution."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.distributions import Gamma
from torch.nn.functional import logsigmoid

from .._arguments import LogPair, Parameter, compute_dtype, result_type, sample_sizes
from .._math.draws import beta_terms
from .._math.operands import round_fraction
from .._modes import is_eager
from .._operators import definitions
from .._operators.calls import call
from ._draws import FRACTIONS
from ._formulas import as_double
from ._fractions import FractionDistribution
from ._parameters import validating_like
from ._recall import remember

# Torch's float64 gamma sampler gives out not far below this. Here the density is a pure power.
_LOG_DEEP = -600.0


def _log_gamma_draw(shape: Tensor, sample_shape: tuple[int, ...]) -> Tensor:
    logs = Gamma(shape, torch.ones_like(shape), False).rsample(sample_shape).log()
    deep = logs < _LOG_DEEP
    if deep.is_cpu and is_eager() and not deep.any():
        return logs
    # Drawn again from the tail, whose mass x^shape / shape! is held fixed for the gradient.
    log_scale = (shape + 1).lgamma()
    log_mass = shape * _LOG_DEEP + (-torch.rand_like(logs)).log1p() - log_scale
    return torch.where(deep, (log_mass.detach() + log_scale) / shape, logs)


def _log_beta(a: Tensor, b: Tensor) -> Tensor:
    """In float64, since the three terms cancel."""
    a, b = as_double(a), as_double(b)
    return a.lgamma() + b.lgamma() - (a + b).lgamma()


class Beta(FractionDistribution, torch.distributions.Beta):
    """A drop-in for torch's, which scores draws from their exact logs."""

    def __init__(
        self,
        concentration1: Parameter,
        concentration0: Parameter,
        validate_args: bool | None = None,
    ) -> None:
        # torch.export cannot trace torch's checks.
        super().__init__(concentration1, concentration0, False if is_compiling() else validate_args)

    def expand(self, batch_shape: Sequence[int], _instance: "Beta | None" = None) -> "Beta":
        new = super().expand(batch_shape, self._get_checked_instance(Beta, _instance))
        return validating_like(new, self)

    def rsample_with_logs(self, sample_shape: Sequence[int] = ()) -> tuple[Tensor, LogPair]:
        a, b = self.concentration1, self.concentration0
        # Two gammas, as in torch, but their ratio is taken in logs.
        gammas = _log_gamma_draw(as_double(torch.stack((a, b), -1)), sample_sizes(sample_shape))
        log_odds, dtype = gammas[..., 0] - gammas[..., 1], result_type({"a": a})[0]
        logs = logsigmoid(log_odds), logsigmoid(-log_odds)
        v, log_v, log1m_v = (x.to(a.device, compute_dtype(dtype)) for x in (logs[0].exp(), *logs))
        v = round_fraction(v, dtype)
        return remember(v, FRACTIONS, [log_v, log1m_v]), (log_v, log1m_v)

    def _log_prob(self, x: Tensor | LogPair) -> Tensor:
        if isinstance(x, Tensor):
            return self._dirichlet.log_prob(torch.stack((x, 1.0 - x), -1))
        a, b = self.concentration1, self.concentration0
        wide = compute_dtype(a.dtype)
        return self._normalized(beta_terms(x, a.to(wide), b.to(wide)))

    def _log_prob_of_draw(self, inputs: dict[str, Tensor]) -> Tensor:
        return self._normalized(call(definitions.beta_terms_of_draw, inputs))

    def _normalized(self, terms: Tensor) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return terms - _log_beta(a, b).to(a.device, terms.dtype)

    def _tails(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The first term of the incomplete beta function's series, or beyond the mean, a half."""
        x, a, b = map(as_double, (x, self.concentration1, self.concentration0))
        term = (a * x.log() + b * (-x).log1p() - _log_beta(a, b)).exp()
        above_mean = x > a / (a + b)
        return torch.where(above_mean, 0.5, term / a), torch.where(above_mean, term / b, 0.5)
