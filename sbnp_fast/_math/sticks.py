"""Products along an axis: stick weights, the simplex map and cumprod."""

import itertools
import operator

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from .._arguments import (
    LAST_MODES,
    LogPair,
    check_dim,
    floating_tensor,
    log_pair,
)
from .._options import choice, flag
from .operands import log_of_fraction, round_weight, widen
from .special import log_or_minus_inf


def require_axis(name: str, x: Tensor) -> None:
    if x.dim() == 0:
        raise ValueError(f"{name} must have at least one dimension, got a 0-dimensional tensor")


def log_weights(log_v: Tensor, log1m_v: Tensor) -> Tensor:
    """K + 1 log-weights from K fractions on the last axis."""
    return pad(log_v, (0, 1)) + pad(log1m_v.cumsum(-1), (1, 0))


def running_product(x: Tensor) -> Tensor:
    """By doubling. Forward-mode derivatives of `torch.cumprod` divide, and go wrong at zeros."""
    reach = 1
    while reach < x.shape[-1]:
        x = x * pad(x[..., :-reach], (reach, 0), value=1.0)
        reach *= 2
    return x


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


def log_sticks_left(x: Tensor) -> Tensor:
    """log K, ..., log 1: the offsets that make zero logits give equal weights."""
    return torch.arange(x.shape[-1], 0, -1, dtype=x.dtype, device=x.device).log()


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
