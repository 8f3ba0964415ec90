"""Kumaraswamy draws and densities."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .._arguments import (
    LogPair,
    Parameter,
    check_noise_shape,
    given_noise,
    log_pair,
    noise_key,
    sample_sizes,
)
from .._options import flag
from .noise import uniform
from .operands import positive, round_fraction, widen
from .special import log1mexp


def log_fractions(ell: Tensor, a: Tensor) -> LogPair:
    """log v and log(1 - v) for v = (1 - exp(ell))^(1/a)."""
    log_v = log1mexp(ell) / a
    # Here 1 - v is exp(ell) / a to rounding, and log v may have underflowed.
    log_gap = ell - a.log()
    deep = torch.maximum(ell, log_gap) < (-40 if ell.dtype == torch.float64 else -20)
    return log_v, torch.where(deep, log_gap, log1mexp(torch.where(deep, -1.0, log_v)))


def draw(
    a: Tensor,
    b: Tensor,
    shape: Sequence[int],
    generator: torch.Generator | None,
    u: Tensor | None = None,
) -> LogPair:
    """The logs of a draw of `shape`, from widened parameters and noise."""
    if u is None:
        u = uniform(noise_key(generator, a.device), shape, a.dtype)
    check_noise_shape(u, shape)
    u = u.expand(shape)
    # torch.rand can give 0; anything outside [0, 1] is left to become NaN.
    u = torch.where((u == 0) | (u == 1), round_fraction(u, u.dtype), u)
    return log_fractions(torch.where(u < 1, u, math.nan).log() / b, a)


def _rsample(
    a: Parameter,
    b: Parameter,
    sample_shape: Sequence[int],
    u: Parameter | None,
    generator: torch.Generator | None,
    log_params: bool,
) -> tuple[torch.dtype, LogPair]:
    flag("log_params", log_params)
    dtype, (a, b, *noise) = widen(a=a, b=b, **given_noise(u, generator))
    shape = sample_sizes(sample_shape) + torch.broadcast_shapes(a.shape, b.shape)
    return dtype, draw(positive(a, log_params), positive(b, log_params), shape, generator, *noise)


def kumaraswamy_rsample(
    a: Parameter,
    b: Parameter,
    sample_shape: Sequence[int] = (),
    *,
    u: Parameter | None = None,
    generator: torch.Generator | None = None,
    log_params: bool = False,
) -> Tensor:
    """v = (1 - u^(1/b))^(1/a)."""
    dtype, (log_v, _) = _rsample(a, b, sample_shape, u, generator, log_params)
    return round_fraction(log_v.exp(), dtype)


def kumaraswamy_rsample_log(
    a: Parameter,
    b: Parameter,
    sample_shape: Sequence[int] = (),
    *,
    u: Parameter | None = None,
    generator: torch.Generator | None = None,
    log_params: bool = False,
) -> LogPair:
    """log v and log(1 - v)."""
    dtype, (log_v, log1m_v) = _rsample(a, b, sample_shape, u, generator, log_params)
    return log_v.to(dtype), log1m_v.to(dtype)


def _log_density(a: Tensor, b: Tensor, log_x: Tensor, log1m_power: Tensor) -> Tensor:
    return a.log() + b.log() + (a - 1) * log_x + (b - 1) * log1m_power


def _end_limit(at_zero: Tensor, at_one: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """What the factor x^(a-1) or (1 - x^a)^(b-1) adds to the log-density at an end: 0 or ±inf."""
    exponent = torch.where(at_zero, a - 1, torch.where(at_one, b - 1, 0.0)).detach()
    return torch.where(exponent == 0, 0.0, exponent * -math.inf)


def _log_prob_of_value(x: Tensor, a: Tensor, b: Tensor) -> Tensor:
    at_zero, at_one = x == 0, x == 1
    log_x = torch.where(at_zero, 1.0, x).log()
    inside = log1mexp(torch.where(at_zero | at_one, -1.0, a * log_x))
    at_end = (-torch.where(at_zero & (a == 1), x, 0.0)).log1p()
    log1m_power = torch.where(at_zero | at_one, at_end, inside)
    return _log_density(a, b, log_x, log1m_power) + _end_limit(at_zero, at_one, a, b)


def _log_prob_of_pair(log_x: Tensor, log1m_x: Tensor, a: Tensor, b: Tensor) -> Tensor:
    at_zero, at_one = log_x == -math.inf, log1m_x == -math.inf
    at_end = at_zero | at_one
    log1m_x = torch.where(at_end, -1.0, log1m_x)
    # Above 1/2 it is log(1 - x) that holds the digits; log x may have underflowed.
    upper = log1m_x < -math.log(2)
    log_x = torch.where(at_end, -1.0, log_x)
    log_x = torch.where(upper, log1mexp(torch.where(upper, log1m_x, -1.0)), log_x)
    _, log1m_power = log_fractions(torch.where(upper, log1m_x, -1.0), 1 / a)
    log1m_power = torch.where(upper, log1m_power, log1mexp(torch.where(upper, -1.0, a * log_x)))
    log_x, log1m_power = torch.where(at_end, 0.0, log_x), torch.where(at_end, 0.0, log1m_power)
    return _log_density(a, b, log_x, log1m_power) + _end_limit(at_zero, at_one, a, b)


def kumaraswamy_log_prob(x: Parameter | LogPair, a: Parameter, b: Parameter) -> Tensor:
    """log(a b x^(a-1) (1 - x^a)^(b-1))."""
    if isinstance(x, tuple | list):
        dtype, (log_x, log1m_x, a, b) = widen(**log_pair("x", x), a=a, b=b)
        log_prob = _log_prob_of_pair(log_x, log1m_x, positive(a), positive(b))
        return torch.where((log_x <= 0) & (log1m_x <= 0), log_prob, math.nan).to(dtype)
    dtype, (x, a, b) = widen(x=x, a=a, b=b)
    return _log_prob_of_value(x, positive(a), positive(b)).to(dtype)
