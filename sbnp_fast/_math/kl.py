"""The KL divergence of a Kumaraswamy from a Beta or another Kumaraswamy."""

import torch
from torch import Tensor

from .kumaraswamy import log_fractions
from .operands import positive
from .special import harmonic, log_beta, log_moment


def _converged_series(a: Tensor, b: Tensor) -> Tensor:
    """S = -E[log(1 - v)], as an integral over the sampler's noise w = -log u.

    The trapezoid rule converges geometrically in x, where log w = x - exp(-x - start): the second
    term folds the long left tail into a few nodes.
    """
    per_unit, start, first = (32, 10, -13.5) if a.dtype == torch.float64 else (8, 4, -6.75)
    x = torch.arange(first * per_unit, 4 * per_unit + 1, dtype=a.dtype, device=a.device)
    x = x / per_unit
    fold = (-x - start).exp()
    w = (x - fold).exp()
    weight = w * (-w).exp() * (1 + fold) / per_unit
    _, log1m_v = log_fractions(-w / b[..., None], a[..., None])
    return -(log1m_v * weight).sum(-1)


def _truncated_series(a: Tensor, b: Tensor, terms: int) -> Tensor:
    """The paper's series for S. Its term b B(m/a, b) / (m + a b) is E[v^m] / m."""
    m = torch.arange(1, terms + 1, dtype=a.dtype, device=a.device)
    return (log_moment(m / a[..., None], b[..., None]).exp() / m).sum(-1)


def divergence(
    a: Tensor,
    b: Tensor,
    alpha: Tensor,
    beta: Tensor,
    terms: int,
    log_params: bool,
    kumaraswamy_prior: bool,
) -> Tensor:
    """The KL from widened parameters; `terms` is 0 for the converged value."""
    a, b = positive(a, log_params), positive(b, log_params)
    alpha, beta = (positive(p, log_params and kumaraswamy_prior) for p in (alpha, beta))
    if kumaraswamy_prior:
        # v^alpha is Kumaraswamy(a/alpha, b) under the posterior and Beta(1, beta) under the prior.
        a, alpha = a / alpha, torch.ones_like(alpha)
    series = _truncated_series(a, b, terms) if terms else _converged_series(a, b)
    return (
        (alpha / a - 1) * harmonic(b)
        + (a.log() + b.log() + log_beta(alpha, beta))
        + (1 / b - 1)
        + (beta - 1) * series
    )
