"""The ops as public PyTorch code writes them: the other side of every timing.

It keeps that code's faults (NaN at extreme parameters, a ten-term KL). For a careful version in
plain PyTorch, see `sbnp_fast.reference`.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad


def rsample(a: Tensor, b: Tensor, u: Tensor | None = None) -> Tensor:
    if u is None:
        u = torch.rand_like(a)
    return (1 - u ** (1 / b)) ** (1 / a)


def rsample_log(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    log_v = torch.log1p(-(torch.rand_like(a) ** (1 / b))) / a
    return log_v, torch.log(-torch.expm1(log_v))


def log_prob(x: Tensor, a: Tensor, b: Tensor | float) -> Tensor:
    log_x = x.log()
    return torch.log(a * b) + (a - 1) * log_x + (b - 1) * torch.log1p(-torch.exp(a * log_x))


def stick_breaking(v: Tensor, dim: int = -1) -> Tensor:
    skip = (0, 0) * (v.ndim - 1 - dim % v.ndim)
    remaining = pad(torch.cumprod(1 - v, dim), (*skip, 1, 0), value=1.0)
    return pad(v, (*skip, 0, 1), value=1.0) * remaining


def stick_breaking_in_logs(v: Tensor, dim: int = -1) -> Tensor:
    skip = (0, 0) * (v.ndim - 1 - dim % v.ndim)
    remaining = pad(torch.log1p(-v).cumsum(dim), (*skip, 1, 0)).exp()
    return pad(v, (*skip, 0, 1), value=1.0) * remaining


def logits_to_simplex(logits: Tensor) -> tuple[Tensor, Tensor]:
    z = logits - _offsets(logits)
    log_v = logsigmoid(z)
    log_weights = pad(log_v, (0, 1)) + pad((log_v - z).cumsum(-1), (1, 0))
    return log_weights.exp(), log_weights.sum(-1)


def simplex_to_logits(weights: Tensor) -> Tensor:
    head = weights[..., :-1]
    return torch.log(head / (1 - head.cumsum(-1))) + _offsets(head)


def _offsets(x: Tensor) -> Tensor:
    return torch.arange(x.shape[-1], 0, -1, dtype=x.dtype, device=x.device).log()


def kl(
    a: Tensor, b: Tensor, alpha: Tensor | float, beta: Tensor | float, terms: int = 10
) -> Tensor:
    alpha, beta = (p if isinstance(p, Tensor) else a.new_full((), p) for p in (alpha, beta))
    lgamma_b, ab = b.lgamma(), a * b
    series = sum(
        ((m / a).lgamma() + lgamma_b - (m / a + b).lgamma()).exp() / (m + ab)
        for m in range(1, terms + 1)
    )
    log_beta = alpha.lgamma() + beta.lgamma() - (alpha + beta).lgamma()
    mean_log_v = (-np.euler_gamma - b.digamma() - 1 / b) / a
    return (a - alpha) * mean_log_v + ab.log() + log_beta - (b - 1) / b + (beta - 1) * b * series


def latent(
    a: Tensor, b: Tensor, alpha: Tensor | float, beta: Tensor | float
) -> tuple[Tensor, Tensor]:
    return stick_breaking(rsample(a, b)), kl(a, b, alpha, beta).sum(-1)
