"""The ops in plain, numerically careful PyTorch, with the same signatures and the same noise.

They are the readable definition and the tests' oracle, and they serve higher derivatives, forward
mode and devices that have no kernel.
"""

import itertools
import operator
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from ._arguments import (
    LAST_MODES,
    PRIORS,
    LogPair,
    Parameter,
    check_dim,
    floating_tensor,
    given_noise,
    log_pair,
    require_axis,
    sample_sizes,
    series_terms,
)
from ._math.kl import divergence
from ._math.kumaraswamy import log_fractions, log_noise, log_prob_of_pair, log_prob_of_value
from ._math.operands import log_of_fraction, positive, round_fraction, round_weight, widen
from ._math.special import log1mexp, log_or_minus_inf
from ._math.sticks import (
    drawn_weights,
    end_stick,
    log_sticks_left,
    log_weights,
    running_product,
)
from ._options import choice, flag

__all__ = [
    "cumprod",
    "kl_kumaraswamy",
    "kl_kumaraswamy_beta",
    "kumaraswamy_log_prob",
    "kumaraswamy_rsample",
    "kumaraswamy_rsample_log",
    "logits_to_simplex",
    "simplex_to_logits",
    "stick_breaking",
    "stick_breaking_latent",
]


def _draw(
    a: Parameter,
    b: Parameter,
    sample_shape: Sequence[int],
    u: Parameter | None,
    generator: torch.Generator | None,
    log_params: bool,
) -> tuple[torch.dtype, Tensor, Tensor]:
    """The result's dtype, log(u) / b, and a."""
    flag("log_params", log_params)
    dtype, (a, b, *noise) = widen(a=a, b=b, **given_noise(u, generator))
    shape = sample_sizes(sample_shape) + torch.broadcast_shapes(a.shape, b.shape)
    log_u = log_noise(shape, a, generator, *noise)
    return dtype, log_u / positive(b, log_params), positive(a, log_params)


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
    dtype, ell, a = _draw(a, b, sample_shape, u, generator, log_params)
    return round_fraction((log1mexp(ell) / a).exp(), dtype)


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
    dtype, ell, a = _draw(a, b, sample_shape, u, generator, log_params)
    log_v, log1m_v = log_fractions(ell, a)
    return log_v.to(dtype), log1m_v.to(dtype)


def kumaraswamy_log_prob(x: Parameter | LogPair, a: Parameter, b: Parameter) -> Tensor:
    """log(a b x^(a-1) (1 - x^a)^(b-1))."""
    if isinstance(x, tuple | list):
        dtype, (log_x, log1m_x, a, b) = widen(**log_pair("x", x), a=a, b=b)
        return log_prob_of_pair(log_x, log1m_x, a, b).to(dtype)
    dtype, (x, a, b) = widen(x=x, a=a, b=b)
    return log_prob_of_value(x, a, b).to(dtype)


def kl_kumaraswamy_beta(
    a: Parameter,
    b: Parameter,
    alpha: Parameter,
    beta: Parameter,
    *,
    terms: int | None = None,
    log_params: bool = False,
) -> Tensor:
    """KL(Kumaraswamy(a, b) ‖ Beta(alpha, beta))."""
    flag("log_params", log_params)
    dtype, (a, b, alpha, beta) = widen(a=a, b=b, alpha=alpha, beta=beta)
    return divergence(a, b, alpha, beta, series_terms(terms), log_params, False).to(dtype)


def kl_kumaraswamy(
    a: Parameter, b: Parameter, a0: Parameter, b0: Parameter, *, log_params: bool = False
) -> Tensor:
    """KL(Kumaraswamy(a, b) ‖ Kumaraswamy(a0, b0))."""
    flag("log_params", log_params)
    dtype, (a, b, a0, b0) = widen(a=a, b=b, a0=a0, b0=b0)
    return divergence(a, b, a0, b0, 0, log_params, True).to(dtype)


def stick_breaking(
    v: Tensor | LogPair, dim: int = -1, *, last: str = "append", log: bool = False
) -> Tensor:
    """pi_k = v_k (1 - v_1) ... (1 - v_{k-1})."""
    choice("last", last, LAST_MODES)
    flag("log", log)
    is_pair = isinstance(v, tuple | list)
    dtype, parts = widen(
        **(log_pair("v", v) if isinstance(v, tuple | list) else {"v": floating_tensor("v", v)})
    )
    parts = list(torch.broadcast_tensors(*parts))
    require_axis("v", parts[0])
    check_dim(dim, parts[0].dim())
    sticks = parts[0].shape[dim]
    parts = [x.movedim(dim, -1)[..., : -1 if last == "replace" else None] for x in parts]
    if is_pair:
        logs = log_weights(*map(log_of_fraction, parts))
        weights = logs if log else logs.exp()
    elif log:
        whole = parts[0] == 1
        log1m_v = torch.where(whole, -torch.inf, (-torch.where(whole, 0.0, parts[0])).log1p())
        weights = log_weights(log_or_minus_inf(parts[0]), log1m_v)
    else:
        remaining = running_product(pad(1 - parts[0], (1, 0), value=1.0))
        weights = pad(parts[0], (0, 1), value=1.0) * remaining
    return weights[..., : None if last == "append" else sticks].movedim(-1, dim).to(dtype)


def cumprod(x: Tensor, dim: int) -> Tensor:
    """One product after another, so that autograd neither divides nor looks for zeros."""
    dtype, (x,) = widen(x=floating_tensor("x", x))
    check_dim(dim, x.dim())
    if x.dim() == 0 or x.numel() == 0:
        return x.to(dtype, copy=True)
    if x.is_cpu or x.is_cuda:
        x = x.double()  # float32 partial products, and their gradients, may leave its range
    return torch.stack(list(itertools.accumulate(x.unbind(dim), operator.mul)), dim).to(dtype)


def stick_breaking_latent(
    a: Parameter,
    b: Parameter,
    alpha: Parameter,
    beta: Parameter,
    sample_shape: Sequence[int] = (),
    *,
    prior: str = "beta",
    u: Parameter | None = None,
    generator: torch.Generator | None = None,
    terms: int | None = None,
    log_params: bool = False,
    log: bool = False,
    last: str = "append",
) -> tuple[Tensor, Tensor]:
    """Stick weights drawn along the last axis, and the KL summed over it."""
    kumaraswamy_prior = choice("prior", prior, PRIORS) == "kumaraswamy"
    flag("log_params", log_params)
    flag("log", log)
    choice("last", last, LAST_MODES)
    dtype, (a, b, alpha, beta, *noise) = widen(
        a=a, b=b, alpha=alpha, beta=beta, **given_noise(u, generator)
    )
    kl = divergence(a, b, alpha, beta, series_terms(terms), log_params, kumaraswamy_prior)
    weights = drawn_weights(
        a, b, sample_sizes(sample_shape), kl, log_params, log, generator, *noise
    )
    return end_stick(weights.to(dtype), last, log), kl.sum(-1).to(dtype)


def logits_to_simplex(logits: Tensor, *, log: bool = False) -> tuple[Tensor, Tensor]:
    """Weights and log |det J|, which is the sum of all K + 1 log-weights."""
    flag("log", log)
    dtype, (logits,) = widen(logits=floating_tensor("logits", logits))
    require_axis("logits", logits)
    z = logits - log_sticks_left(logits)
    logs = log_weights(logsigmoid(z), logsigmoid(-z))
    return logs.to(dtype) if log else round_weight(logs.exp(), dtype), logs.sum(-1).to(dtype)


def simplex_to_logits(weights: Tensor) -> Tensor:
    """The inverse of `logits_to_simplex`. What remains is a sum of later weights, never 1 - sum."""
    dtype, (weights,) = widen(weights=floating_tensor("weights", weights))
    require_axis("weights", weights)
    if weights.shape[-1] == 0:
        raise ValueError("weights must have at least one entry on the last axis, got 0")
    later = weights[..., 1:].flip(-1).cumsum(-1).flip(-1)
    later = torch.where(later == 0, torch.finfo(later.dtype).tiny, later)
    return (log_or_minus_inf(weights[..., :-1]) - later.log() + log_sticks_left(later)).to(dtype)
