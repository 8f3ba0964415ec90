"""Kumaraswamy draws and densities."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .._arguments import (
    LogPair,
    check_noise_shape,
    noise_key,
)
from .noise import uniform
from .operands import positive, round_fraction
from .special import log1mexp


def log_fractions(ell: Tensor, a: Tensor) -> LogPair:
    """log v and log(1 - v) for v = (1 - exp(ell))^(1/a)."""
    log_v = log1mexp(ell) / a
    # Here 1 - v is exp(ell) / a to rounding, and log v may have underflowed.
    log_gap = ell - a.log()
    deep = torch.maximum(ell, log_gap) < (-40 if ell.dtype == torch.float64 else -20)
    return log_v, torch.where(deep, log_gap, log1mexp(torch.where(deep, -1.0, log_v)))


def log_noise(
    shape: Sequence[int], like: Tensor, generator: torch.Generator | None, u: Tensor | None = None
) -> Tensor:
    """log u, for the caller's noise or else the kernels'."""
    if u is None:
        u = uniform(noise_key(generator, like.device), shape, like.dtype)
    check_noise_shape(u, shape)
    u = u.expand(shape)
    # torch.rand can give 0; anything outside [0, 1] is left to become NaN.
    u = torch.where((u == 0) | (u == 1), round_fraction(u, u.dtype), u)
    return torch.where(u < 1, u, math.nan).log()


def _log_density(a: Tensor, b: Tensor, log_x: Tensor, log1m_power: Tensor) -> Tensor:
    return a.log() + b.log() + (a - 1) * log_x + (b - 1) * log1m_power


def _end_limit(at_zero: Tensor, at_one: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """What the factor x^(a-1) or (1 - x^a)^(b-1) adds to the log-density at an end: 0 or ±inf."""
    exponent = torch.where(at_zero, a - 1, torch.where(at_one, b - 1, 0.0)).detach()
    return torch.where(exponent == 0, 0.0, exponent * -math.inf)


def log_prob_of_value(x: Tensor, a: Tensor, b: Tensor) -> Tensor:
    a, b = positive(a), positive(b)
    at_zero, at_one = x == 0, x == 1
    log_x = torch.where(at_zero, 1.0, x).log()
    inside = log1mexp(torch.where(at_zero | at_one, -1.0, a * log_x))
    at_end = (-torch.where(at_zero & (a == 1), x, 0.0)).log1p()
    log1m_power = torch.where(at_zero | at_one, at_end, inside)
    return _log_density(a, b, log_x, log1m_power) + _end_limit(at_zero, at_one, a, b)


def log_prob_of_pair(log_x: Tensor, log1m_x: Tensor, a: Tensor, b: Tensor) -> Tensor:
    a, b, valid = positive(a), positive(b), (log_x <= 0) & (log1m_x <= 0)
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
    log_prob = _log_density(a, b, log_x, log1m_power) + _end_limit(at_zero, at_one, a, b)
    return torch.where(valid, log_prob, math.nan)
