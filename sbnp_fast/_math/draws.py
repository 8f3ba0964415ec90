"""Log-densities at a rounded draw, read from its exact logs."""

import math

import torch
from torch import Tensor

from .._arguments import LogPair, compute_dtype
from .kumaraswamy import log_prob_of_pair, log_prob_of_value
from .operands import least_weight


def least_differentiable(dtype: torch.dtype) -> float:
    """Down to here 1/x² is finite with room to spare, so two derivatives can pass through x."""
    return {torch.float64: 2.0**-400, torch.float16: 0.02}.get(dtype, 2.0**-50)


def reconcile(x: Tensor, log_x: Tensor, log1m_x: Tensor) -> LogPair:
    """The logs where they round to x. Elsewhere x has been edited, and stands for itself.

    Their gradient passes through x, unless x is so near an end that it might overflow there.
    """
    wide, step = x.to(log_x.dtype), torch.finfo(x.dtype).eps / 2
    fixed, gap = wide.detach(), log1m_x.detach().exp()
    # Compared at the nearer end, which a draw keeps one step away from.
    upper = fixed > 0.5
    held = torch.where(upper, 1 - fixed, fixed)
    exact = torch.where(upper, gap.clamp(min=step), -log1m_x.detach().expm1())
    rounding = torch.where(upper, 0.75 * step, step * held + 2 * least_weight(x.dtype))
    same = ((held - exact).abs() <= rounding + 16 * torch.finfo(gap.dtype).eps * held) & (held > 0)

    # The two sides of a log-ratio have large slopes in x, whose difference half precision loses.
    if x.dtype == compute_dtype(x.dtype):
        through_x = same & (fixed.minimum(gap) > least_differentiable(x.dtype))
        change = torch.where(through_x, wide - fixed, 0.0)  # 0, with the gradient of x
        moved = log_x.detach() + (change / fixed.where(through_x, 1.0)).log1p()
        moved1m = log1m_x.detach() + (-change / gap.where(through_x, 1.0)).log1p()
        log_x, log1m_x = moved.where(through_x, log_x), moved1m.where(through_x, log1m_x)

    own_log = torch.where(same | (fixed == 0), 0.5, wide).log().masked_fill(fixed == 0, -math.inf)
    own_log1m = (-torch.where(same | (fixed == 1), 0.5, wide)).log1p()
    own_log1m = own_log1m.masked_fill(fixed == 1, -math.inf)
    return log_x.where(same, own_log), log1m_x.where(same, own_log1m)


def log_prob_of_draw(x: Tensor, log_x: Tensor, log1m_x: Tensor, a: Tensor, b: Tensor) -> Tensor:
    at_end = (x == 0) | (x == 1)  # where the logs have no slope to pass on
    inside = log_prob_of_pair(*reconcile(x, log_x, log1m_x), a, b)
    return log_prob_of_value(x.where(at_end, 0.5), a, b).where(at_end, inside)


def beta_terms(logs: LogPair, a: Tensor, b: Tensor) -> Tensor:
    """(a - 1) log x + (b - 1) log(1 - x): a Beta's log-density, less its constant."""
    first, second = (
        (c - 1) * log.masked_fill((c == 1) & (log == -math.inf), 0.0)
        for c, log in zip((a, b), logs, strict=True)
    )
    return first + second


def beta_terms_of_draw(x: Tensor, log_x: Tensor, log1m_x: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return beta_terms(reconcile(x, log_x, log1m_x), a, b)
