"""The public ops. docs/reference.md has what they share: dtypes, broadcasting, NaN and tracing."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ._arguments import (
    LAST_MODES,
    PRIORS,
    LogPair,
    Parameter,
    check_dim,
    check_noise_shape,
    floating_tensor,
    given_noise,
    log_pair,
    result_type,
    sample_sizes,
    series_terms,
)
from ._math.sticks import end_stick
from ._modes import is_traced
from ._operators import definitions
from ._operators.calls import call
from ._operators.crossed_kl import crossed_kl, is_crossed
from ._operators.operator import Operator
from ._options import choice, flag


def kumaraswamy_rsample(
    a: Parameter,
    b: Parameter,
    sample_shape: Sequence[int] = (),
    *,
    u: Parameter | None = None,
    generator: torch.Generator | None = None,
    log_params: bool = False,
) -> Tensor:
    """Draws v = (1 - u^(1/b))^(1/a) from Kumaraswamy(a, b), with reparameterised gradients.

    v has shape `sample_shape + broadcast(a, b)` and lies strictly inside (0, 1). Near 1,
    rounding loses log(1 - v); `kumaraswamy_rsample_log` keeps it.

    Args:
        u: Uniform noise of v's shape, or one value for all. Without it the kernel makes its own,
            keyed from `generator`.
        log_params: Whether `a` and `b` are log a and log b.
    """
    flag("log_params", log_params)
    inputs, samples = {"a": a, "b": b, **given_noise(u, generator)}, sample_sizes(sample_shape)
    return call(_sampler(a, b, samples), inputs, samples, log_params, generator=generator)


def _sampler(a: Parameter, b: Parameter, samples: tuple[int, ...]) -> Operator:
    """Keeping slopes halves the arithmetic, and adds to the traffic that limits a GPU."""
    like = a if isinstance(a, Tensor) and a.ndim else b
    if not isinstance(like, Tensor) or not like.is_cpu:
        return definitions.rsample
    # For fewer elements, their two allocations cost more than they save.
    is_large = is_traced() or like.numel() * math.prod(samples) >= 4096
    return definitions.rsample_keeping_slopes if is_large else definitions.rsample


def kumaraswamy_rsample_log(
    a: Parameter,
    b: Parameter,
    sample_shape: Sequence[int] = (),
    *,
    u: Parameter | None = None,
    generator: torch.Generator | None = None,
    log_params: bool = False,
) -> LogPair:
    """The draw of `kumaraswamy_rsample` as (log v, log(1 - v)), accurate at both ends.

    `kumaraswamy_log_prob` and `stick_breaking` take the pair in place of v.
    """
    flag("log_params", log_params)
    inputs, samples = {"a": a, "b": b, **given_noise(u, generator)}, sample_sizes(sample_shape)
    return call(definitions.rsample_log, inputs, samples, log_params, generator=generator)


def kumaraswamy_log_prob(x: Parameter | LogPair, a: Parameter, b: Parameter) -> Tensor:
    """The log-density of Kumaraswamy(a, b) at x, or at the pair (log x, log(1 - x))."""
    if isinstance(x, tuple | list):
        return call(definitions.log_prob_of_pair, {**log_pair("x", x), "a": a, "b": b})
    return call(definitions.log_prob, {"x": x, "a": a, "b": b})


def kl_kumaraswamy_beta(
    a: Parameter,
    b: Parameter,
    alpha: Parameter,
    beta: Parameter,
    *,
    terms: int | None = None,
    log_params: bool = False,
) -> Tensor:
    """KL(Kumaraswamy(a, b) ‖ Beta(alpha, beta)), elementwise.

    Args:
        terms: None for the converged value. A number cuts the series there, to match published
            code; ten terms are more than 1% off on most of [0.1, 10]².
        log_params: Whether `a` and `b` are log a and log b. The prior is never in logs.
    """
    flag("log_params", log_params)
    parameters = {"a": a, "b": b, "alpha": alpha, "beta": beta}
    options = series_terms(terms), log_params
    if is_crossed(a, b, alpha, beta) and (kl := crossed_kl(parameters, *options)) is not None:
        return kl
    return call(definitions.kl_beta, parameters, *options)


def kl_kumaraswamy(
    a: Parameter, b: Parameter, a0: Parameter, b0: Parameter, *, log_params: bool = False
) -> Tensor:
    """KL(Kumaraswamy(a, b) ‖ Kumaraswamy(a0, b0)), elementwise. `log_params` covers all four."""
    flag("log_params", log_params)
    return call(definitions.kl_kumaraswamy, {"a": a, "b": b, "a0": a0, "b0": b0}, log_params)


def stick_breaking(
    v: Tensor | LogPair, dim: int = -1, *, last: str = "append", log: bool = False
) -> Tensor:
    """Weights pi_k = v_k (1 - v_1) ... (1 - v_{k-1}) from K fractions along `dim`.

    Args:
        v: The fractions, or the pair (log v, log(1 - v)).
        last: "append" gives K + 1 weights, the last being what remains. "replace" gives K, taking
            the last fraction as 1. "none" gives K that sum to less than 1.
        log: Whether to return log-weights, which stay finite where the weights underflow.
    """
    flag("log", log)
    mode = LAST_MODES.index(choice("last", last, LAST_MODES))
    if isinstance(v, tuple | list):
        pair = log_pair("v", v)
        check_dim(dim, max(v[0].dim(), v[1].dim()))
        return call(definitions.sticks_of_pair, pair, dim, mode, log)
    check_dim(dim, floating_tensor("v", v).dim())
    return call(definitions.sticks, {"v": v}, dim, mode, log)


def cumprod(x: Tensor, dim: int) -> Tensor:
    """`torch.cumprod` for floating tensors, whose backward neither divides nor synchronises."""
    shape = floating_tensor("x", x).shape
    check_dim(dim, len(shape))
    if shape and not is_traced() and shape[dim] == 1:
        return x.to(result_type({"x": x})[0], copy=True)  # whose backward has no work to do
    return call(definitions.cumprod, {"x": x}, dim)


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
    """Draws K Kumaraswamy(a, b) fractions on the last axis, breaks the stick, and takes the KL.

    GEM(c) is `alpha=1, beta=c`. The options are those of `kumaraswamy_rsample`, `stick_breaking`
    and `kl_kumaraswamy_beta`.

    Args:
        prior: "beta", or "kumaraswamy" to read `alpha, beta` as a Kumaraswamy's parameters, which
            `log_params` then covers too.

    Returns:
        The weights, of shape `sample_shape + batch + (K + 1,)`, or K with another `last`, and the
        KL summed over all K fractions, of shape `batch`.
    """
    flag("log_params", log_params)
    flag("log", log)
    choice("last", last, LAST_MODES)
    samples, noise = sample_sizes(sample_shape), given_noise(u, generator)
    inputs = {"a": a, "b": b, "alpha": alpha, "beta": beta}
    options = choice("prior", prior, PRIORS) == "kumaraswamy", series_terms(terms), log_params, log
    if 0 in samples:
        # The kernel computes the KL along with a first sample.
        weights, kl = call(definitions.latent, inputs, (), *options, generator=generator)
        if isinstance(u, Tensor):
            check_noise_shape(u, (*samples, *kl.shape, weights.shape[-1] - 1))
        weights = weights.expand(samples + weights.shape)
    else:
        weights, kl = call(
            definitions.latent, inputs | noise, samples, *options, generator=generator
        )
    return end_stick(weights, last, log), kl


def logits_to_simplex(logits: Tensor, *, log: bool = False) -> tuple[Tensor, Tensor]:
    """The map of torch's `StickBreakingTransform`, from K logits on the last axis to K + 1 weights.

    Returns:
        The weights (their logs, with `log`), and the log-determinant of the map to the weights.
    """
    flag("log", log)
    return call(definitions.to_simplex, {"logits": floating_tensor("logits", logits)}, log)


def simplex_to_logits(weights: Tensor) -> Tensor:
    """The inverse of `logits_to_simplex`."""
    return call(definitions.from_simplex, {"weights": floating_tensor("weights", weights)})
