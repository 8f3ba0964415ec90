"""Sampling, sticks and KL together."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._arguments import PRIORS, Parameter, check_flags, choice, sample_sizes, series_terms
from .kl import divergence
from .kumaraswamy import draw
from .operands import positive, widen
from .sticks import log_weights, require_axis


def stick_breaking_latent(
    a: Parameter,
    b: Parameter,
    alpha: Parameter,
    beta: Parameter,
    sample_shape: Sequence[int] = (),
    *,
    prior: str = "beta",
    u: Tensor | None = None,
    generator: torch.Generator | None = None,
    terms: int | None = None,
    log_params: bool = False,
    log: bool = False,
) -> tuple[Tensor, Tensor]:
    """Stick weights drawn along the last axis, and the KL summed over it."""
    kumaraswamy_prior = bool(choice("prior", prior, PRIORS))
    check_flags(log_params=log_params, log=log)
    dtype, (a, b, alpha, beta) = widen(a=a, b=b, alpha=alpha, beta=beta, u=u)
    kl = divergence(a, b, alpha, beta, series_terms(terms), log_params, kumaraswamy_prior)
    require_axis("a, b, alpha or beta", kl)
    shape = sample_sizes(sample_shape) + kl.shape
    logs = log_weights(*draw(positive(a, log_params), positive(b, log_params), shape, u, generator))
    return (logs if log else logs.exp()).to(dtype), kl.sum(-1).to(dtype)
