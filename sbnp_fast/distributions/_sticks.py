"""Distributions over the K + 1 weights that K Kumaraswamy fractions break a stick into."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints
from torch.nn.functional import logsigmoid

import sbnp_fast as sf

from .._arguments import (
    LogPair,
    Parameter,
    compute_dtype,
    floating_tensor,
    log_pair,
    require_axis,
    result_type,
)
from .._math.operands import least_weight
from .._math.special import log1mexp
from .._math.sticks import log_sticks_left, log_weights, sticks_left
from .._options import count
from .._torch_private import all_true
from . import _formulas
from ._draws import WEIGHTS
from ._logits import exact_logits
from ._parameters import (
    NEGLIGIBLE_MASS,
    broadcast_parameters,
    initialize,
    lost_logs,
    refuses_copies,
    validating_like,
)
from ._recall import recall, remember


class StickWeights(Distribution):
    """What `GEM` and `KumaraswamyStickBreaking` share. Densities are of the first K weights."""

    support = constraints.simplex
    has_rsample = True

    def _fractions(self) -> tuple[Tensor, Tensor]:
        """The fractions' Kumaraswamy parameters, each of shape `batch_shape + (K,)`."""
        raise NotImplementedError

    def _prior(self) -> tuple[Parameter, Tensor]:
        """The same parameters, for broadcasting against another distribution's or its draws."""
        return self._fractions()

    def rsample_with_logs(self, sample_shape: Sequence[int] = ()) -> tuple[Tensor, LogPair]:
        """Weights, and their fractions' (log v, log(1 - v)), which `log_prob` takes instead."""
        a, b = self._fractions()
        wide = compute_dtype(b.dtype)
        logs = sf.kumaraswamy_rsample_log(a.to(wide), b.to(wide), sample_shape)
        weights = sf.stick_breaking(logs)
        # Over hundreds of sticks, a running product drifts enough to fail torch's simplex check.
        weights = weights / weights.detach().sum(-1, keepdim=True)
        if wide != b.dtype:
            weights = weights.to(result_type({"b": b})[0])
        return remember(weights, WEIGHTS, list(logs)), logs

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.rsample_with_logs(sample_shape)[0]

    def log_prob(self, value: Tensor | LogPair) -> Tensor:
        if isinstance(value, tuple | list):
            for half in log_pair("value", value).values():
                _check_length(half, self.event_shape[0] - 1, "logs")  # type: ignore[arg-type]
            return self._log_prob(*value)
        _check_length(floating_tensor("value", value), self.event_shape[0], "weights")
        recalled = recall(value, WEIGHTS)
        if self._validate_args and not torch.compiler.is_compiling():
            _check_simplex(value)
        if not recalled and refuses_copies(self, value):
            self._refuse_underflow(value.detach())
        logits = exact_logits(value, recalled)
        log_odds = logits - log_sticks_left(logits)
        log_prob = self._log_prob(logsigmoid(log_odds), logsigmoid(-log_odds))
        return log_prob.to(result_type({"value": value, "b": self._prior()[1]})[0])

    def _log_prob(self, log_v: Tensor, log1m_v: Tensor) -> Tensor:
        # Each later one of the first K weights is scaled by 1 - v.
        log_det = (sticks_left(log1m_v) - 1) * log1m_v
        return (sf.kumaraswamy_log_prob((log_v, log1m_v), *self._prior()) - log_det).sum(-1)

    def entropy(self) -> Tensor:
        # Fractions from Beta(1, K), ..., Beta(1, 1) make the weights uniform, of density K!.
        a, b = self._fractions()
        left = sticks_left(b)
        entropy = -(sf.kl_kumaraswamy_beta(a, b, 1.0, left) + left.log()).sum(-1)
        return entropy.to(b.dtype)

    @property
    def mean(self) -> Tensor:
        a, b = self._fractions()
        log_v = _formulas.log_mean(a, b)
        return log_weights(log_v, log1mexp(log_v)).exp().to(b)

    @property
    def variance(self) -> Tensor:
        return (2 * self._log_stddev()).exp().to(self._fractions()[1])

    @property
    def stddev(self) -> Tensor:
        return self._log_stddev().exp().to(self._fractions()[1])

    def _log_stddev(self) -> Tensor:
        """A weight is a product of independent factors, so their E[x²] / E[x]² multiply."""
        a, b = self._fractions()
        log_v, log_variance = _formulas.log_mean(a, b), _formulas.log_variance(a, b)
        log1m_v = log1mexp(log_v)
        log_ratio = log_weights(
            -logsigmoid(2 * log_v - log_variance), -logsigmoid(2 * log1m_v - log_variance)
        ).clamp(min=torch.finfo(torch.float64).tiny)
        return log_weights(log_v, log1m_v) + (log_ratio + log1mexp(-log_ratio)) / 2

    def _refuse_underflow(self, weights: Tensor) -> None:
        """If a weight, or all the rest, underflowed where the earlier ones made that likely."""
        least = least_weight(weights.dtype)
        lost = weights <= least
        if all_true(~lost):
            return
        left = _formulas.as_double(weights).flip(-1).cumsum(-1).flip(-1)[..., :-1]
        rest_lost = (~lost).flip(-1).cumsum(-1).flip(-1)[..., 1:] == 0
        log_share = (least / left).clamp(max=0.5).log()  # the least weight, as a fraction
        a, b = torch.as_tensor(self._prior()[0]), self._prior()[1].detach()
        below = _formulas.cdf(log_share.exp(), a, b)
        above = 1 - _formulas.cdf_of_logs((log1mexp(log_share), log_share), a, b)
        mass = torch.where(lost[..., :-1], below * ~rest_lost, above * rest_lost)
        if not all_true(~(mass > NEGLIGIBLE_MASS)):
            raise lost_logs(f"a weight has underflowed to {least:.3g} or less")


def _check_length(x: Tensor, length: int, items: str) -> None:
    if x.shape[-1:] != (length,):
        raise ValueError(
            f"value must have {length} {items} on its last axis, got shape {list(x.shape)}"
        )


def _check_simplex(value: Tensor) -> None:
    # torch's fixed 1e-6 would turn away true draws in half precision or of many sticks.
    wide = compute_dtype(value.dtype)
    slack = 1e-6 + torch.finfo(value.dtype).eps + value.shape[-1] * torch.finfo(wide).eps
    total = value.sum(-1, dtype=wide)
    if not all_true((value >= 0).all(-1) & ((total - 1).abs() <= slack)):
        raise ValueError(
            "value must be non-negative and sum to 1 on its last axis, got a least weight "
            f"of {value.min():.6g} and sums from {total.min():.9g} to {total.max():.9g}"
        )


class KumaraswamyStickBreaking(StickWeights):
    """K + 1 weights from fractions v_k ~ Kumaraswamy(a_k, b_k), with K the last axis of a and b."""

    arg_constraints = {"a": constraints.positive, "b": constraints.positive}  # noqa: RUF012

    def __init__(self, a: Parameter, b: Parameter, validate_args: bool | None = None) -> None:
        self.a, self.b = broadcast_parameters(a=a, b=b)
        require_axis("a or b", self.a)
        shape = self.a.shape
        initialize(self, shape[:-1], torch.Size((shape[-1] + 1,)), validate_args, self.a, self.b)

    def expand(
        self, batch_shape: Sequence[int], _instance: "KumaraswamyStickBreaking | None" = None
    ) -> "KumaraswamyStickBreaking":
        new = self._get_checked_instance(KumaraswamyStickBreaking, _instance)
        a, b = self.a.expand(*batch_shape, -1), self.b.expand(*batch_shape, -1)
        KumaraswamyStickBreaking.__init__(new, a, b, validate_args=False)
        return validating_like(new, self)

    def _fractions(self) -> tuple[Tensor, Tensor]:
        return self.a, self.b


class GEM(StickWeights):
    """A Dirichlet process's weights, cut off after `sticks` fractions v_k ~ Beta(1, concentration).

    There are `sticks + 1` weights, the last being what remains.
    """

    arg_constraints = {"concentration": constraints.positive}  # noqa: RUF012

    def __init__(
        self, concentration: Parameter, sticks: int, validate_args: bool | None = None
    ) -> None:
        count("sticks", sticks, least=0)
        (c,) = broadcast_parameters(concentration=concentration)
        self.concentration, self.sticks = c, sticks
        initialize(self, c.shape, torch.Size((sticks + 1,)), validate_args, c)

    def expand(self, batch_shape: Sequence[int], _instance: "GEM | None" = None) -> "GEM":
        new = self._get_checked_instance(GEM, _instance)
        GEM.__init__(new, self.concentration.expand(batch_shape), self.sticks, validate_args=False)
        return validating_like(new, self)

    def _fractions(self) -> tuple[Tensor, Tensor]:
        b = self.concentration[..., None].expand(*self.batch_shape, self.sticks)
        return b.new_ones(()).expand_as(b), b

    def _prior(self) -> tuple[Parameter, Tensor]:
        # A single concentration stays 0-dimensional, so that it suits any device and dtype.
        return 1.0, self.concentration[..., None] if self.batch_shape else self.concentration
