"""The latent step as public PyTorch code writes it: the other side of every timing.

It keeps that code's faults (NaN at extreme parameters, a ten-term KL). For a careful version in
plain PyTorch, see `sbnp_fast.reference`.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad


def rsample(a: Tensor, b: Tensor, u: Tensor | None = None) -> Tensor:
    if u is None:
        u = torch.rand_like(a)
    return (1 - u ** (1 / b)) ** (1 / a)


def stick_breaking(v: Tensor) -> Tensor:
    return pad(v, (0, 1), value=1.0) * pad(torch.cumprod(1 - v, -1), (1, 0), value=1.0)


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
