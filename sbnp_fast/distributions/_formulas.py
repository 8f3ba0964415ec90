"""Kumaraswamy's moments, mode and quantiles, which have no kernel.

They are worked in float64: the variance cancels as a/ε, and powers leave float32's range.
"""

import math

import torch
from torch import Tensor

from .._arguments import LogPair
from ..reference.kumaraswamy import log_fractions
from ..reference.operands import positive
from ..reference.special import log1mexp, log_moment


def _double(x: Tensor) -> Tensor:
    return (x.cpu() if x.is_mps else x).double()  # MPS has no float64


def _parameters(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    return positive(_double(a)), positive(_double(b))


def log_mean(a: Tensor, b: Tensor) -> Tensor:
    a, b = _parameters(a, b)
    return log_moment(1 / a, b)


def log_variance(a: Tensor, b: Tensor) -> Tensor:
    log_square = log_mean(_double(a) / 2, b)
    return log_square + log1mexp(2 * log_mean(a, b) - log_square)


def mode(a: Tensor, b: Tensor) -> Tensor:
    a, b = _parameters(a, b)
    inside = (a > 1) & (b >= 1)
    # ((a - 1) / (a b - 1))^(1/a)
    peak = (
        -(a * torch.where(inside, b - 1, 0.0) / torch.where(inside, a - 1, 1.0)).log1p() / a
    ).exp()
    end = torch.where((a == 1) & (b == 1), 0.5, (a > b).to(a.dtype))
    return torch.where(inside | peak.isnan() | b.isnan(), peak + 0 * b, end)


def _with_ends(x: Tensor, inside: Tensor, slope_at_0: Tensor, slope_at_1: Tensor) -> Tensor:
    """A map of [0, 1] onto itself, from its values inside and its slopes at the ends."""
    at_end = torch.where(x == 0, x * slope_at_0, 1 + (x - 1) * slope_at_1)
    return torch.where((x == 0) | (x == 1), at_end + 0 * inside, inside)


def _off_ends(x: Tensor) -> Tensor:
    return torch.where((x == 0) | (x == 1), 0.5, x)


def cdf(x: Tensor, a: Tensor, b: Tensor) -> Tensor:
    x, (a, b) = _double(x), _parameters(a, b)
    x = torch.where(x < 0, 0.0, torch.where(x > 1, 1.0, x))
    inside = -(b * log1mexp(a * _off_ends(x).log())).expm1()
    return _with_ends(x, inside, b * (a == 1), a * (b == 1))


def cdf_of_logs(logs: LogPair, a: Tensor, b: Tensor) -> Tensor:
    log_x, log1m_x = (_double(half) for half in logs)
    a, b = _parameters(a, b)
    upper = log1m_x < -math.log(2)  # where log(1 - x) holds the digits
    _, from_above = log_fractions(torch.where(upper, log1m_x, -1.0), 1 / a)
    from_below = log1mexp(a * torch.where(upper, -1.0, log_x))
    return -(b * torch.where(upper, from_above, from_below)).expm1()


def icdf(p: Tensor, a: Tensor, b: Tensor) -> Tensor:
    p, (a, b) = _double(p), _parameters(a, b)
    inside = (log1mexp((-_off_ends(p)).log1p() / b) / a).exp()
    return _with_ends(p, inside, (a == 1) / b, (b == 1) / a)
