"""The registered KL divergences. Those of `Kumaraswamy` serve torch's class and ours."""

import math

import torch
from torch import Tensor
from torch.distributions import Beta, Kumaraswamy, Uniform, register_kl

import sbnp_fast as sf

from ._sticks import StickWeights


@register_kl(Kumaraswamy, Beta)
def _kumaraswamy_beta(p: Kumaraswamy, q: Beta) -> Tensor:
    return sf.kl_kumaraswamy_beta(
        p.concentration1, p.concentration0, q.concentration1, q.concentration0
    )


@register_kl(Kumaraswamy, Kumaraswamy)
def _kumaraswamy_kumaraswamy(p: Kumaraswamy, q: Kumaraswamy) -> Tensor:
    return sf.kl_kumaraswamy(p.concentration1, p.concentration0, q.concentration1, q.concentration0)


@register_kl(Kumaraswamy, Uniform)
def _kumaraswamy_uniform(p: Kumaraswamy, q: Uniform) -> Tensor:
    from_unit = sf.kl_kumaraswamy_beta(p.concentration1, p.concentration0, 1.0, 1.0)
    return torch.where((q.low > 0) | (q.high < 1), math.inf, from_unit + (q.high - q.low).log())


@register_kl(StickWeights, StickWeights)
def _weights_weights(p: StickWeights, q: StickWeights) -> Tensor:
    """Fractions and weights determine each other, so this is the sum of the fractions' KLs."""
    if p.event_shape != q.event_shape:
        raise ValueError(
            "p and q must have the same number of sticks, "
            f"got {p.event_shape[0] - 1} and {q.event_shape[0] - 1}"
        )
    kl = sf.kl_kumaraswamy(*p._prior(), *q._prior())
    return kl.expand(*kl.shape[:-1], p.event_shape[0] - 1).sum(-1)
