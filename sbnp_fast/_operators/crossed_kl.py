"""The KL of each of a few posteriors from many priors, with each side's work done once."""

import itertools
import math
from collections.abc import Mapping, Sequence

from torch import Tensor

from .._arguments import Parameter
from .._math.operands import widen
from .._modes import is_traced
from .._torch_private import under_transform
from . import definitions
from .calls import PLAIN_TENSORS, call

# Below these, the fused kernel is faster than the several calls made here.
_LEAST_SIZE, _LEAST_PRIORS_EACH = 32768, 4


def is_crossed(a: Parameter, b: Parameter, alpha: Parameter, beta: Parameter) -> bool:
    """Only on the CPU, where the terms can be checked with no wait, and only in eager calls."""
    if not (isinstance(alpha, Tensor) or isinstance(beta, Tensor)):
        return False
    if is_traced() or under_transform():
        return False
    posterior, prior = _larger_shape(a, b), _larger_shape(alpha, beta)
    sizes = itertools.zip_longest(posterior[::-1], prior[::-1], fillvalue=1)
    priors_each = math.prod(priors for posteriors, priors in sizes if posteriors == 1)
    if priors_each < _LEAST_PRIORS_EACH or priors_each * math.prod(posterior) < _LEAST_SIZE:
        return False
    tensors = [x for x in (a, b, alpha, beta) if isinstance(x, Tensor)]
    return all(type(x) in PLAIN_TENSORS and x.is_cpu for x in tensors)


def _larger_shape(*pair: Parameter) -> Sequence[int]:
    return max((x.shape if isinstance(x, Tensor) else () for x in pair), key=math.prod)


def crossed_kl(parameters: Mapping[str, Parameter], terms: int, log_params: bool) -> Tensor | None:
    """None if a term is not finite: the fused kernel keeps such elements from spoiling others."""
    dtype, (a, b, alpha, beta) = widen(**parameters)
    of_posterior = call(definitions.kl_of_posterior, {"a": a, "b": b}, terms, log_params)
    log_beta = call(definitions.kl_of_prior, {"alpha": alpha, "beta": beta})
    if not all(math.isfinite(x.detach().sum()) for x in (*of_posterior, log_beta)):
        return None
    rest, of_alpha, of_beta = of_posterior
    return (rest + log_beta).addcmul_(alpha, of_alpha).addcmul_(beta - 1, of_beta).to(dtype)
