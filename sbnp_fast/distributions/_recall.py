"""Attaches logs to a draw and recalls them, in eager code and out of it.

Tracers and torch.func hide the real tensors, so there both steps are operators, which run on them.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling, is_dynamo_compiling
from torch.jit import is_tracing

from .._math.operands import least_weight
from .._math.sticks import log_sticks_left
from .._modes import is_eager
from .._operators.kernels import library
from .._torch_private import below_autograd, under_torch_func, unwrap_if_dead, view_base
from ._draws import FRACTIONS, WEIGHTS, Record, has_derivative, logs_from

_operators = torch.ops.sbnp_fast


def remember(draw: Tensor, kind: str, logs: list[Tensor]) -> Tensor:
    """The draw, which must be no view, with its logs."""
    if is_eager():
        return _remember(draw, kind, logs)
    draw = _operators.remember_logs(draw, kind, logs)
    setattr(draw, kind, Record(draw, logs))  # for it to leave compiled code with them
    return draw


def recall(value: Tensor, kind: str) -> list[Tensor]:
    """For a draw or a view of one, the two logs of fractions or the logits of weights."""
    if is_eager():
        return _recall(value, kind, False)
    if is_compiling() and (logs := logs_from(value, value, kind)):
        return _as_recalled(logs, kind)
    is_saved = is_tracing() or (is_compiling() and not is_dynamo_compiling())
    logs = _recall_by_operator(value, kind, is_saved)
    if not logs and is_dynamo_compiling() and not under_torch_func():
        _operators.refuse_hidden_draw(value.detach(), kind)
    return logs


def _remember(draw: Tensor, kind: str, logs: list[Tensor]) -> Tensor:
    draw = draw.contiguous()
    setattr(draw, kind, Record(draw, logs))
    if under_torch_func():  # and again on what the transform has wrapped
        with below_autograd():
            _operators.remember_logs(draw, kind, logs)
    else:
        setattr(draw.untyped_storage(), kind, Record(draw, [log.detach() for log in logs]))
    return draw


def _recall(value: Tensor, kind: str, always: bool) -> list[Tensor]:
    """`always` is for a saved graph, which must serve any value. NaN stands for no logs."""
    logs = logs_from(view_base(value), value, kind)
    if not logs and not has_derivative(value):
        if under_torch_func():
            with below_autograd():
                return _recall_by_operator(value, kind, always)
        logs = logs_from(unwrap_if_dead(value).untyped_storage(), value, kind)
    if not logs and always:
        return [value.new_full((), math.nan) for _ in range(2 if kind == FRACTIONS else 1)]
    return _as_recalled(logs, kind)


def _recall_by_operator(value: Tensor, kind: str, always: bool) -> list[Tensor]:
    return [log for log in _operators.recall_logs(value, kind, always) if log.is_floating_point()]


def _recall_or_blank(value: Tensor, kind: str, always: bool) -> list[Tensor]:
    """torch.export cannot load an operator that returned an empty list."""
    return _recall(value, kind, always) or [value.new_empty(0, dtype=torch.bool)]


def _as_recalled(logs: list[Tensor], kind: str) -> list[Tensor]:
    if kind == WEIGHTS and len(logs) == 2:
        return [logs[0] - logs[1] + log_sticks_left(logs[0])]
    return logs


def _refuse_hidden_draw(value: Tensor, kind: str) -> None:
    """Compiled code cannot tell that its input is a view of a draw, until it runs."""
    if value.numel() and logs_from(value.untyped_storage(), value.detach(), kind):
        last = 1 - torch.finfo(value.dtype).eps / 2 if kind == FRACTIONS else math.inf
        if value.min() <= least_weight(value.dtype) or value.max() >= last:
            raise ValueError(
                "compiled code cannot reach the logs of this draw, which has rounded to an end. "
                "Make the draw in the same graph, or pass in the draw itself and score it whole, "
                "or give log_prob the logs from rsample_with_logs()."
            )


def _remember_batch(info: Any, dims: Any, draw: Tensor, kind: str, logs: list[Tensor]) -> Any:
    logs = [log.movedim(dim, 0) for log, dim in zip(logs, dims[2], strict=True)]
    draw = draw.movedim(dims[0], 0).clone() if dims[0] else draw
    return _operators.remember_logs(draw, kind, logs), 0


def _recall_batch(info: Any, dims: Any, value: Tensor, kind: str, always: bool) -> Any:
    logs = _operators.recall_logs(value.movedim(dims[0], 0), kind, False)
    return logs, [0 if log.is_floating_point() else None for log in logs]


library.define("remember_logs(Tensor draw, str kind, Tensor[] logs) -> Tensor")
library.impl("remember_logs", _remember, "CompositeImplicitAutograd")
torch.library.register_vmap("sbnp_fast::remember_logs", _remember_batch, lib=library)

library.define("recall_logs(Tensor value, str kind, bool always) -> Tensor[]")
library.impl("recall_logs", _recall_or_blank, "CompositeImplicitAutograd")
torch.library.register_vmap("sbnp_fast::recall_logs", _recall_batch, lib=library)

library.define("refuse_hidden_draw(Tensor value, str kind) -> ()")
library.impl("refuse_hidden_draw", _refuse_hidden_draw, "CompositeExplicitAutograd")
torch.library.register_fake("sbnp_fast::refuse_hidden_draw", lambda *_: None, lib=library)
torch.fx.node.has_side_effect(_operators.refuse_hidden_draw.default)
