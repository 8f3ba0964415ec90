"""Kumaraswamy's moments, mode and quantiles, which have no kernel.

They are worked in float64, since their powers and logs leave float32's range and precision.
"""

import math

import torch
from torch import Tensor

from .._arguments import LogPair
from .._math.kumaraswamy import log_fractions
from .._math.operands import positive
from .._math.special import BERNOULLI, log1mexp, log_moment

# trigamma(x) ~ 1/x + 1/(2 x²) + Σ B_2j / x^(2j + 1), as (power, coefficient)
_TRIGAMMA_SERIES = ((1, 1.0), (2, 0.5), *((2 * j + 3, c) for j, c in enumerate(BERNOULLI)))


def as_double(x: Tensor) -> Tensor:
    return (x.cpu() if x.is_mps else x).double()  # MPS has no float64


def _parameters(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    return positive(as_double(a)), positive(as_double(b))


def log_mean(a: Tensor, b: Tensor) -> Tensor:
    a, b = _parameters(a, b)
    return log_moment(1 / a, b)


def _narrow_log_ratio(z: Tensor, b: Tensor) -> Tensor:
    """log(E[v²] / E[v]²) for small z = 1/a, where the two logs agree to first order.

    The ratio of gamma functions is a product over k. From k = 10 on, the logs of its factors sum to
    a second difference of lgamma, which two values of trigamma give to within 1e-12 for z < 0.05.
    """
    z, b = z[..., None], b[..., None]
    k = torch.arange(1, 10, dtype=z.dtype, device=z.device)
    head = (z * z * b * (2 * k + 2 * z + b) / (k * (k + 2 * z) * (k + b + z) ** 2)).log1p()
    x = 10 + torch.cat((z - z / math.sqrt(6), z + z / math.sqrt(6)), -1)
    growth = (b / x).log1p()
    drop = sum(-c / x**power * (-power * growth).expm1() for power, c in _TRIGAMMA_SERIES)
    return head.sum(-1) + (z * z * drop).mean(-1)


def log_variance(a: Tensor, b: Tensor) -> Tensor:
    a, b = _parameters(a, b)
    z, narrow = 1 / a, a > 20
    log_square = log_moment(2 * z, b)
    log_ratio = torch.where(narrow, _narrow_log_ratio(z, b), log_square - 2 * log_moment(z, b))
    return log_square + log1mexp(-log_ratio)


def mode(a: Tensor, b: Tensor) -> Tensor:
    a, b = _parameters(a, b)
    inside = (a > 1) & (b >= 1)
    excess = a * torch.where(inside, b - 1, 0.0) / torch.where(inside, a - 1, 1.0)
    peak = (-excess.log1p() / a).exp()  # ((a - 1) / (a b - 1))^(1/a)
    end = torch.where((a == 1) & (b == 1), 0.5, (a > b).to(a.dtype))
    return torch.where((a * b).isnan(), math.nan, torch.where(inside, peak, end))


def _with_ends(x: Tensor, inside: Tensor, *ends: tuple[Tensor, Tensor]) -> Tensor:
    """A map of [0, 1] onto itself, from its values inside.

    At 0 and at 1 it goes as a factor times a power of the distance, which sets its slope there.
    """
    rises = []
    for distance, (factor, power) in zip((x, 1 - x), ends, strict=True):
        steep = (distance == 0) & (power < 1)
        root = torch.where(steep, distance, 1.0).sqrt()  # 0, with an infinite slope
        # Selected and not multiplied by 0, since the cotangent may be infinite.
        rises.append(torch.where(steep, root, torch.where(power == 1, distance * factor, 0.0)))
    at_end = torch.where(x == 0, rises[0], 1 - rises[1])
    return torch.where(((x == 0) | (x == 1)) & ~inside.isnan(), at_end, inside)


def _complement(log_p: Tensor) -> Tensor:
    """1 - p. The gradient of expm1 alone is lost where p is below rounding."""
    return torch.where(log_p < -1, 1 - log_p.exp(), -log_p.expm1())


def _off_ends(x: Tensor) -> Tensor:
    return torch.where((x == 0) | (x == 1), 0.5, x)


def cdf(x: Tensor, a: Tensor, b: Tensor) -> Tensor:
    x, (a, b) = as_double(x), _parameters(a, b)
    x = torch.where(x < 0, 0.0, torch.where(x > 1, 1.0, x))
    inside = _complement(b * log1mexp(a * _off_ends(x).log()))
    return _with_ends(x, inside, (b, a), (a, b))


def cdf_of_logs(logs: LogPair, a: Tensor, b: Tensor) -> Tensor:
    log_x, log1m_x = (as_double(half) for half in logs)
    a, b = _parameters(a, b)
    upper = log1m_x < -math.log(2)  # where log(1 - x) holds the digits
    _, from_above = log_fractions(torch.where(upper, log1m_x, -1.0), 1 / a)
    from_below = log1mexp(a * torch.where(upper, -1.0, log_x))
    return _complement(b * torch.where(upper, from_above, from_below))


def icdf(p: Tensor, a: Tensor, b: Tensor) -> Tensor:
    p, (a, b) = as_double(p), _parameters(a, b)
    inside = (log1mexp((-_off_ends(p)).log1p() / b) / a).exp()
    return _with_ends(p, inside, (1 / b, 1 / a), (1 / a, 1 / b))
