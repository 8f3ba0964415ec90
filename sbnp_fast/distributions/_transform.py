"""The bijection from logits to the simplex."""

import torch
from torch import Tensor

import sbnp_fast as sf

from .._arguments import floating_tensor
from ._draws import exact_logits, known_log_det, remember_transform


class StickBreakingTransform(torch.distributions.StickBreakingTransform):
    """K logits to K + 1 weights, equal ones at zero logits: a fused drop-in for torch's.

    The log-determinant is right at any logits, and `inv` undoes the forward map even where the
    weights it returned have underflowed.
    """

    def _call(self, x: Tensor) -> Tensor:
        return remember_transform(x, *sf.logits_to_simplex(x))

    def _inverse(self, y: Tensor) -> Tensor:
        return exact_logits(floating_tensor("weights", y)).to(y.dtype)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        log_det = known_log_det(floating_tensor("logits", x), y)
        return sf.logits_to_simplex(x)[1] if log_det is None else log_det
