"""The bijection from logits to the simplex."""

from typing import Any

import torch
from torch import Tensor

import sbnp_fast as sf

from .._arguments import floating_tensor
from .._modes import is_eager
from .._torch_private import InverseTransform, edit_count
from ._draws import WEIGHTS, Record
from ._logits import exact_logits
from ._recall import recall, remember


class StickBreakingTransform(torch.distributions.StickBreakingTransform):
    """K logits to K + 1 weights, equal ones at zero logits: a fused drop-in for torch's.

    The log-determinant is right at any logits, and `inv` undoes the forward map even where the
    weights it returned have underflowed.
    """

    def _call(self, x: Tensor) -> Tensor:
        weights, log_det = sf.logits_to_simplex(x)
        kept = x.clone(memory_format=torch.contiguous_format)  # the caller may go on to edit x
        weights = remember(weights, WEIGHTS, [kept])
        if is_eager():
            weights._log_det = Record(x, [x, kept, log_det])  # type: ignore[attr-defined]
        return weights

    def _inverse(self, y: Tensor) -> Tensor:
        recalled = recall(floating_tensor("weights", y), WEIGHTS)
        return exact_logits(y, recalled).to(y.dtype) if recalled else sf.simplex_to_logits(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """The one that came with the weights, if they were made from these very logits."""
        record = getattr(y, "_log_det", None) if is_eager() else None
        if isinstance(record, Record) and record.edits is not None:
            source, kept, log_det = record.logs
            same = source is x and record.edits == edit_count(x)
            # On the CPU, edits through NumPy can be seen too, with no wait.
            same = same and (not x.is_cpu or torch.equal(x, kept))
            if same and log_det.requires_grad == x.requires_grad:
                return log_det.clone()
        return sf.logits_to_simplex(x)[1]

    @property
    def inv(self) -> torch.distributions.Transform:
        if self._inv is None:
            self._inv = _Inverse(self)
        return self._inv


class _Inverse(InverseTransform):
    def __getstate__(self) -> dict[str, Any]:
        """Torch's drops `_inv` as a cache, though here it is the transform to invert."""
        return self.__dict__.copy()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        state["_inv"]._inv = self
