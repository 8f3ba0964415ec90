"""Products along an axis, and the stick weights that they make."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._arguments import compute_dtype, require_axis
from .._modes import is_traced
from .._torch_private import under_transform
from .kumaraswamy import log_fractions, log_noise
from .operands import positive


def log_weights(log_v: Tensor, log1m_v: Tensor) -> Tensor:
    """K + 1 log-weights from K fractions on the last axis."""
    return pad(log_v, (0, 1)) + pad(log1m_v.cumsum(-1), (1, 0))


def drawn_weights(
    a: Tensor,
    b: Tensor,
    sample_shape: Sequence[int],
    kl: Tensor,
    log_params: bool,
    log: bool,
    generator: torch.Generator | None,
    u: Tensor | None = None,
) -> Tensor:
    """The fused latent's weights, with a fraction for each element of its KL."""
    require_axis("a, b, alpha or beta", kl)
    ell = log_noise((*sample_shape, *kl.shape), a, generator, u) / positive(b, log_params)
    logs = log_weights(*log_fractions(ell, positive(a, log_params)))
    return logs if log else logs.exp()


def end_stick(weights: Tensor, last: str, log: bool) -> Tensor:
    """The weights that `last` asks for, from K + 1 of them. A last fraction of 1 takes the rest."""
    if last == "append":
        return weights
    if last == "none" or weights.shape[-1] == 1:
        return weights[..., :-1].contiguous()
    head, own, rest = weights.split((weights.shape[-1] - 2, 1, 1), -1)
    return torch.cat((head, own.logaddexp(rest) if log else own + rest), -1)


def only_shrinks(x: Tensor) -> bool:
    """Whether the factors are known to lie in [2^-24, 1], where `torch.cumprod` is safe.

    Its derivatives divide by them. Only on the CPU can they be looked at with no wait.
    """
    if not x.is_cpu or is_traced() or under_transform() or not x.numel():
        return False
    least, greatest = x.detach().aminmax()
    return least.item() >= 2**-24 and greatest.item() <= 1


def running_product(x: Tensor) -> Tensor:
    """By doubling, where torch's is not safe."""
    if only_shrinks(x):
        return x.cumprod(-1)
    reach = 1
    while reach < x.shape[-1]:
        x = x * pad(x[..., :-reach], (reach, 0), value=1.0)
        reach *= 2
    return x


def sticks_left(x: Tensor) -> Tensor:
    """K, ..., 1, for K sticks on the last axis."""
    return torch.arange(x.shape[-1], 0, -1, dtype=compute_dtype(x.dtype), device=x.device)


def log_sticks_left(x: Tensor) -> Tensor:
    """The offsets that make zero logits give equal weights."""
    return sticks_left(x).log()
