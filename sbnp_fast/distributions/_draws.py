"""The exact logs behind a rounded draw.

A fraction that rounds to 1, or a weight that underflows, no longer says what was drawn. So a draw
carries its logs as an attribute: they are freed with it, and any other tensor (a copy, a slice, a
detached or unpickled one) is without them and is scored as the numbers it holds.

Gradients still pass through the draw itself wherever they can be represented there, so that hooks
on it and `autograd.grad(log_prob, draw)` work as they do with torch's distributions.
"""

import math
from collections import OrderedDict

import torch
from torch import Tensor

import sbnp_fast as sf

from .._arguments import LogPair, compute_dtype
from ..reference.sticks import _log_sticks_left as log_sticks_left
from ._parameters import is_eager


class _Record:
    """A draw's logs, and what it takes to notice that the draw has since been edited."""

    def __init__(self, draw: Tensor, values: Tensor, logs: tuple[Tensor, ...]) -> None:
        self.logs = logs
        self.version = _version(draw)
        # Versions miss edits through `.data` or NumPy, and compiled or inference code has none.
        self.values = values.detach()
        self.log_det: tuple[Tensor, int | None, Tensor] | None = None  # logits, version, value

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Pickles as an empty dict, of the kind that `torch.load` accepts by default."""
        return OrderedDict, ()

    def unedited(self, draw: Tensor) -> Tensor | None:
        """None if that is certain; else a flag, left on the device so that nothing waits for it."""
        if draw.is_cpu and is_eager() and torch.equal(draw, self.values):
            return None
        return ((draw == self.values) | self.values.isnan()).all()


def _version(draw: Tensor) -> int | None:
    return None if torch.compiler.is_compiling() or draw.is_inference() else draw._version


def _record(value: Tensor, attribute: str) -> _Record | None:
    record = getattr(value, attribute, None)
    if not isinstance(record, _Record) or value.shape != record.values.shape:
        return None
    if record.version is not None and _version(value) not in (None, record.version):
        return None
    # After `requires_grad_()` or `detach_()` the draw is no longer on the graph that its logs are.
    if value.requires_grad != record.logs[0].requires_grad:
        return None
    return None if value.requires_grad and value.is_leaf else record


def _least_differentiable(dtype: torch.dtype) -> float:
    """Down to here 1/x² is finite with room to spare, so two derivatives can pass through x."""
    return torch.finfo(dtype).tiny ** 0.4


def remember_fractions(v: Tensor, logs: LogPair) -> Tensor:
    """A copy of v that carries its logs."""
    draw = v.clone()
    draw._fraction_record = _Record(draw, v, logs)  # type: ignore[attr-defined]
    return draw


def remember_weights(weights: Tensor, source: LogPair | tuple[Tensor]) -> Tensor:
    """A copy of the weights that carries their fractions' logs, or the transform's logits."""
    draw = weights.clone()
    draw._weight_record = _Record(draw, weights, source)  # type: ignore[attr-defined]
    return draw


def remember_transform(logits: Tensor, weights: Tensor, log_det: Tensor) -> Tensor:
    """`remember_weights`, keeping also the log-determinant that came from the same kernel."""
    draw = remember_weights(weights, (logits.clone(),))
    draw._weight_record.log_det = logits, _version(logits), log_det  # type: ignore[attr-defined]
    return draw


def known_log_det(logits: Tensor, weights: Tensor) -> Tensor | None:
    """The log-determinant from the call that made these weights of these very logits, if any."""
    version = _version(logits)
    record = None if version is None else _record(weights, "_weight_record")
    if record is None or record.log_det is None:
        return None
    source, source_version, log_det = record.log_det
    same = source is logits and source_version == version
    if same and logits.is_cpu and is_eager():  # where edits through NumPy can be seen at no wait
        same = torch.equal(logits, record.logs[0])
    return log_det.clone() if same and log_det.requires_grad == logits.requires_grad else None


def _through(step: Tensor, log_x: Tensor, limit: float) -> Tensor:
    """log x, differentiated above `limit` as log(x + step): a zero with the draw's gradient."""
    fixed = log_x.detach()
    moved = fixed + (step * fixed.clamp(min=limit).neg().exp()).log1p()
    return torch.where(fixed > limit, moved, log_x)


def exact_fractions(v: Tensor) -> LogPair | None:
    """log v and log(1 - v) of a draw, or None for any other tensor."""
    record = _record(v, "_fraction_record")
    if record is None:
        return None
    (log_v, log1m_v), unedited = record.logs, record.unedited(v)
    wide = v.to(log_v.dtype)
    # The two sides of a log-ratio have large slopes in v, whose difference half precision loses.
    if v.requires_grad and v.dtype == compute_dtype(v.dtype):
        step, limit = wide - wide.detach(), math.log(_least_differentiable(v.dtype))
        log_v, log1m_v = _through(step, log_v, limit), _through(-step, log1m_v, limit)
    if unedited is None:
        return log_v, log1m_v
    edited = torch.where(unedited, 0.5, wide)
    return log_v.where(unedited, edited.log()), log1m_v.where(unedited, (-edited).log1p())


def exact_logits(weights: Tensor, floor: float = 0.0) -> Tensor:
    """`simplex_to_logits` in float32 or float64, exact for a draw. `floor` stands in for zeros."""
    record = _record(weights, "_weight_record")
    wide = weights.to(compute_dtype(weights.dtype)) if weights.is_floating_point() else weights
    if floor:
        wide = torch.where(wide == 0, floor, wide)
    if record is None:
        return sf.simplex_to_logits(wide)
    logits, unedited = record.logs[0].to(wide.dtype), record.unedited(weights)
    if len(record.logs) == 2:
        logits = logits - record.logs[1] + log_sticks_left(logits)
    limit = _least_differentiable(weights.dtype)
    negligible = limit * torch.finfo(wide.dtype).eps
    if unedited is None and not weights.requires_grad:
        return logits.clone()
    raised = wide.clamp(min=negligible)
    rounded = sf.simplex_to_logits(raised if unedited is None else raised.where(unedited, wide))
    if weights.requires_grad:
        # A logit compares a weight with the sum of the later ones, which is at least the next.
        large = wide > limit
        through_weights = logits.detach() + (rounded - rounded.detach())
        logits = torch.where(large[..., :-1] & large[..., 1:], through_weights, logits)
    return logits if unedited is None else logits.where(unedited, rounded)
