"""Each operator, with its definition in terms of `sbnp_fast.reference`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import reference
from .._arguments import LAST_MODES, compute_dtype
from .._math import draws
from .._math.noise import uniform
from .._math.operands import positive, round_fraction, round_weight
from .._math.special import log_beta
from .._math.sticks import drawn_weights, only_shrinks, running_product
from .._modes import is_traced
from .._torch_private import under_transform
from . import curvature
from .operator import Operator


def _operator(
    name: str, rounding: Callable[[Tensor, torch.dtype], Tensor] = Tensor.to
) -> Callable[[Callable[..., Any]], Operator]:
    """Makes an operator from a function of its arguments, widened and without the dtype.

    `rounding` is for the first output.
    """

    def register(function: Callable[..., Any]) -> Operator:
        def definition(*arguments: Any) -> Any:
            *arguments, dtype = arguments  # type: ignore[assignment]
            result = function(*[_widened(x, dtype) for x in arguments])
            if isinstance(result, Tensor):
                return rounding(result, dtype)
            return rounding(result[0], dtype), *(x.to(dtype) for x in result[1:])

        return Operator(name, definition)

    return register


def _widened(argument: Any, dtype: torch.dtype) -> Any:
    is_real = isinstance(argument, Tensor) and argument.is_floating_point()
    return argument.to(compute_dtype(dtype)) if is_real else argument


def _noise(u_or_key: Tensor, sample_shape: Sequence[int], *parameters: Tensor) -> Tensor:
    if u_or_key.is_floating_point():
        return u_or_key
    shape = (*sample_shape, *torch.broadcast_shapes(*[x.shape for x in parameters]))
    return uniform(u_or_key, shape, parameters[0].dtype)


@_operator("kumaraswamy_rsample", round_fraction)
def rsample(a: Tensor, b: Tensor, u: Tensor, samples: Sequence[int], log_params: bool) -> Any:
    u = _noise(u, samples, a, b)
    return reference.kumaraswamy_rsample(a, b, samples, u=u, log_params=log_params)


rsample_keeping_slopes = Operator("kumaraswamy_rsample_keeping_slopes", rsample.definition)


@_operator("kumaraswamy_rsample_log")
def rsample_log(a: Tensor, b: Tensor, u: Tensor, samples: Sequence[int], log_params: bool) -> Any:
    u = _noise(u, samples, a, b)
    return reference.kumaraswamy_rsample_log(a, b, samples, u=u, log_params=log_params)


@_operator("kumaraswamy_rsample_with_logs", round_fraction)
def rsample_with_logs(a: Tensor, b: Tensor, u: Tensor, samples: Sequence[int]) -> Any:
    logs = reference.kumaraswamy_rsample_log(a, b, samples, u=_noise(u, samples, a, b))
    return logs[0].exp(), *logs


log_prob_of_draw = _operator("kumaraswamy_log_prob_of_draw")(draws.log_prob_of_draw)
beta_terms_of_draw = _operator("beta_terms_of_draw")(draws.beta_terms_of_draw)
log_prob = _operator("kumaraswamy_log_prob")(reference.kumaraswamy_log_prob)


@_operator("kumaraswamy_log_prob_of_pair")
def log_prob_of_pair(log_x: Tensor, log1m_x: Tensor, a: Tensor, b: Tensor) -> Any:
    return reference.kumaraswamy_log_prob((log_x, log1m_x), a, b)


@_operator("kl_kumaraswamy_beta")
def kl_beta(a: Tensor, b: Tensor, alpha: Tensor, beta: Tensor, terms: int, log_params: bool) -> Any:
    return curvature.divergence(a, b, alpha, beta, terms, log_params, False)


@_operator("kl_kumaraswamy")
def kl_kumaraswamy(a: Tensor, b: Tensor, a0: Tensor, b0: Tensor, log_params: bool) -> Any:
    return curvature.divergence(a, b, a0, b0, 0, log_params, True)


@_operator("kl_of_posterior")
def kl_of_posterior(a: Tensor, b: Tensor, terms: int, log_params: bool) -> Any:
    """Each factor is read off the KL from a prior so extreme that no other term is left."""
    a, b, huge = a.double(), b.double(), 2.0**200
    uniform, by_alpha, by_beta = (
        curvature.divergence(a, b, alpha, beta, terms, log_params, False)
        for alpha, beta in a.new_tensor([[1, 1], [huge, 1], [1, huge]])
    )
    of_alpha, of_beta = ((kl - uniform + math.log(huge)) / huge for kl in (by_alpha, by_beta))
    return uniform - of_alpha, of_alpha, of_beta


@_operator("kl_of_prior")
def kl_of_prior(alpha: Tensor, beta: Tensor) -> Any:
    return log_beta(positive(alpha, False), positive(beta, False))


@_operator("cumprod")
def cumprod(x: Tensor, dim: int) -> Any:
    """The reference takes a step for each factor, which is too slow on long rows."""
    if x.dim() == 0 or x.numel() == 0 or not (x.is_cpu or x.is_cuda):
        return reference.cumprod(x, dim)
    if only_shrinks(x):
        return x.cumprod(dim)
    x = x.double()
    if not (is_traced() or under_transform()):
        products = x.cumprod(dim)
        least, greatest = products.detach().abs().aminmax()
        if least > 2**-300 and greatest < 2.0**300:  # where torch's derivatives may divide
            return products
    return running_product(x.movedim(dim, -1)).movedim(-1, dim)


@_operator("stick_breaking")
def sticks(v: Tensor, dim: int, last: int, log: bool) -> Any:
    return reference.stick_breaking(v, dim, last=LAST_MODES[last], log=log)


@_operator("stick_breaking_of_pair")
def sticks_of_pair(log_v: Tensor, log1m_v: Tensor, dim: int, last: int, log: bool) -> Any:
    return reference.stick_breaking((log_v, log1m_v), dim, last=LAST_MODES[last], log=log)


@_operator("stick_breaking_latent")
def latent(
    a: Tensor,
    b: Tensor,
    alpha: Tensor,
    beta: Tensor,
    u: Tensor,
    samples: Sequence[int],
    kumaraswamy_prior: bool,
    terms: int,
    log_params: bool,
    log: bool,
) -> Any:
    kl = curvature.divergence(a, b, alpha, beta, terms, log_params, kumaraswamy_prior)
    weights = drawn_weights(a, b, samples, kl, log_params, log, None, _noise(u, samples, kl))
    return weights, kl.sum(-1)


def _to_simplex(logits: Tensor, log: bool, dtype: torch.dtype) -> Any:
    weights, log_det = reference.logits_to_simplex(_widened(logits, dtype), log=log)
    return weights.to(dtype) if log else round_weight(weights, dtype), log_det.to(dtype)


to_simplex = Operator("logits_to_simplex", _to_simplex)
from_simplex = _operator("simplex_to_logits")(reference.simplex_to_logits)
