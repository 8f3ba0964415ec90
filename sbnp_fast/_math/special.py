"""Special functions, in forms that do not cancel and have finite derivatives of every order."""

import math

import torch
from torch import Tensor

HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)

# The asymptotic series reach float64's precision from _SHIFT on with these B_2, B_4, ...
_SHIFT = 10
BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)


def log1mexp(x: Tensor) -> Tensor:
    """log(1 - exp(x)) for x < 0, split at -log 2 as in Mächler (2012)."""
    near = x > -math.log(2)
    # Each branch gets a harmless argument where it is unused, or its gradient would be NaN.
    return torch.where(
        near,
        (-torch.where(near, x, -1.0).expm1()).log(),
        (-torch.where(near, -1.0, x).exp()).log1p(),
    )


def harmonic(b: Tensor) -> Tensor:
    """digamma(1 + b) + Euler's constant, with relative accuracy as b goes to 0."""
    head = sum(-(-(b / k).log1p()).expm1() / k for k in range(1, _SHIFT))  # b / (k (k + b))
    growth = (b / _SHIFT).log1p()
    tail = sum(
        -bernoulli / (2 * j * _SHIFT ** (2 * j)) * (-2 * j * growth).expm1()
        for j, bernoulli in enumerate(BERNOULLI, 1)
    )
    return head + growth - (-growth).expm1() / (2 * _SHIFT) + tail


def _stirling_remainder(x: Tensor) -> Tensor:
    w = 1 / x
    total = torch.zeros_like(w)
    for j in range(len(BERNOULLI), 0, -1):
        total = total * (w * w) + BERNOULLI[j - 1] / (2 * j * (2 * j - 1))
    return total * w


def log_moment(z: Tensor, b: Tensor) -> Tensor:
    """lgamma(1 + z) + lgamma(1 + b) - lgamma(1 + z + b): log E[v^m] at z = m/a."""
    n = _SHIFT
    small, large = torch.where(z < b, z, b), torch.where(z < b, b, z)

    def log_excess(k: int) -> Tensor:
        return (small / k / (1 + (k + small) / large)).log1p()

    return (
        (n - 0.5) * log_excess(n)
        - sum(log_excess(k) for k in range(1, n))
        - z * (b / (n + z)).log1p()
        - b * (z / (n + b)).log1p()
        + (_stirling_remainder(n + large) - _stirling_remainder(n + z + b))
        + (_stirling_remainder(n + small) - _stirling_remainder(z.new_full((), n)))
    )


def log_beta(alpha: Tensor, beta: Tensor) -> Tensor:
    return log_moment(alpha, beta) + (1 / alpha + 1 / beta).log()


def log_or_minus_inf(x: Tensor) -> Tensor:
    """log x, whose gradient at 0 does not turn the other gradients into NaN."""
    return torch.where(x == 0, -math.inf, torch.where(x == 0, 1.0, x).log())
