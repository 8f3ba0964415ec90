"""The logits of weights, exact where those have underflowed."""

import math

import torch
from torch import Tensor

import sbnp_fast as sf

from .._arguments import compute_dtype
from .._math.draws import least_differentiable
from .._math.operands import least_weight
from .._modes import is_eager


def exact_logits(weights: Tensor, recalled: list[Tensor]) -> Tensor:
    """`simplex_to_logits` in float32 or float64, given what `recall` found for the weights.

    A weight of zero is taken to have underflowed: two in a row would leave a logit undefined.
    """
    limit = least_differentiable(weights.dtype)
    wide = weights.to(compute_dtype(weights.dtype))
    if wide is weights and wide.is_cpu and is_eager() and wide.numel() and wide.min() > limit:
        return sf.simplex_to_logits(wide)  # nothing has been lost
    floor = least_weight(weights.dtype) if recalled else torch.finfo(wide.dtype).tiny
    rounded = sf.simplex_to_logits(wide.masked_fill(wide == 0, floor))
    if not recalled:
        return rounded
    exact = recalled[0].to(wide.dtype)

    # A logit compares a weight with the sum of the later ones, which is at least the next. One that
    # differs by more than rounding or underflow explains has been edited.
    excess, small = (exact - rounded).detach(), wide <= limit
    own_small, next_small = small[..., :-1], small[..., 1:]
    either = own_small | next_small
    rounding = 4 * torch.finfo(weights.dtype).eps + 1024 * torch.finfo(wide.dtype).eps
    slack = torch.where(either, math.log(4), rounding)  # subnormal weights have few digits
    same = ((excess <= slack) | next_small) & ((excess >= -slack) | own_small) & ~excess.isnan()

    # The gradient passes through the weights, unless it might overflow there.
    through_weights = exact.detach() + (rounded - rounded.detach())
    return torch.where(same, exact.where(either, through_weights), rounded)
