"""The KL, differentiable to any order and in any mode, with kernels for the first two orders.

Derivatives are symmetric, so one function serves them all. Given the four parameters and n
directions, `_Gradient` is the gradient of the KL's n-th derivative along those directions.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._math import kl as by_quadrature
from .._math.operands import positive
from .._modes import is_traced
from .._torch_private import set_forward_mode, under_functionalize
from .kernels import KERNELS
from .transforms import batch_first

_KL, _SLOPES = KERNELS["kl_kumaraswamy_beta"], KERNELS["kl_slopes"]

Options = tuple[int, bool]  # terms and log_params
Four = Sequence[Tensor]  # for a, b, alpha and beta


def divergence(
    a: Tensor,
    b: Tensor,
    alpha: Tensor,
    beta: Tensor,
    terms: int,
    log_params: bool,
    kumaraswamy_prior: bool,
) -> Tensor:
    """As `_math.kl.divergence`, which stands in where the kernels cannot be called."""
    parameters = a, b, alpha, beta
    device = next((x.device for x in parameters if not x.is_cpu), a.device)
    if not _can_call_kernels(device):
        return by_quadrature.divergence(*parameters, terms, log_params, kumaraswamy_prior)
    if kumaraswamy_prior:
        a, b, alpha, beta = (positive(x, log_params) for x in parameters)
        parameters, log_params = (a / alpha, b, alpha.new_ones(()), beta), False
    # Always as new views: `apply` cannot save the tensors of a `torch.func.vjp` that has returned.
    shape = torch.broadcast_tensors(*parameters)[0].shape
    return _Value.apply((terms, log_params), *[x.to(device).expand(shape) for x in parameters])


def _can_call_kernels(device: torch.device) -> bool:
    return device.type in ("cpu", "cuda") and not is_traced() and not under_functionalize()


def _times(factor: Tensor, slope: Tensor) -> Tensor:
    """As in the kernels, a masked-out element stays harmless if its slope is not finite."""
    return factor * torch.where(slope.isfinite() | (factor != 0), slope, 0.0)


def _filled(directions: Sequence[Tensor | None], like: Tensor) -> list[Tensor]:
    return [like.new_zeros(()).expand_as(like) if x is None else x for x in directions]


def _pushing_forward(jvp: Callable[..., Any]) -> Callable[..., Any]:
    """Torch turns forward mode off inside `jvp`, which would make an outer `jvp` of it zero."""

    def nested(ctx: Any, _: None, *tangents: Tensor | None) -> Any:
        with set_forward_mode(True):
            primals = [forward_ad.unpack_dual(x).primal for x in ctx.saved_tensors]
            return jvp(ctx.options, primals, tangents)

    return nested


class _Pointwise(torch.autograd.Function):
    """Of the options and tensors of one shape."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.options = inputs[0]
        ctx.save_for_backward(*inputs[1:])
        ctx.save_for_forward(*inputs[1:])
        ctx.set_materialize_grads(False)

    @classmethod
    def vmap(cls, info: Any, dims: Any, options: Options, *tensors: Tensor) -> Any:
        return cls.apply(options, *batch_first(info.batch_size, dims[1:], tensors)), 0


class _Value(_Pointwise):
    @staticmethod
    def forward(options: Options, *at: Tensor) -> Tensor:
        return _KL.run(_KL.forward, *at, *options, at[0].dtype)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor | None) -> tuple[Tensor | None, ...]:
        if cotangent is None:
            return (None,) * 5
        slopes = zip(
            _Gradient.apply(ctx.options, *ctx.saved_tensors), ctx.needs_input_grad[1:], strict=True
        )
        return None, *[_times(cotangent, slope) if needed else None for slope, needed in slopes]

    @staticmethod
    @_pushing_forward
    def jvp(options: Options, at: Four, tangents: Sequence[Tensor | None]) -> Any:
        slopes = zip(tangents, _Gradient.apply(options, *at), strict=True)
        return sum(_times(tangent, slope) for tangent, slope in slopes if tangent is not None)


class _Gradient(_Pointwise):
    """Of the four parameters, and then four tensors for each direction."""

    @staticmethod
    def forward(options: Options, *tensors: Tensor) -> tuple[Tensor, ...]:
        at, directions, dtype = tensors[:4], tensors[4:], tensors[0].dtype
        if not directions:
            return _SLOPES.run(_SLOPES.forward, *at, *options, dtype)
        if len(directions) == 4:
            return _SLOPES.run(_SLOPES.backward, *at, *options, dtype, *directions, 0b1111)
        with torch.enable_grad():
            at = tuple(x.detach().requires_grad_() for x in at)
            kl = by_quadrature.divergence(*at, *options, False)  # type: ignore[call-arg, arg-type]
            gradient = torch.autograd.grad(kl.sum(), at, create_graph=True)
            for first in range(0, len(directions), 4):
                direction = directions[first : first + 4]
                gradient = torch.autograd.grad(gradient, at, direction, create_graph=True)
        return tuple(x.detach() for x in gradient)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        tensors = ctx.saved_tensors
        gradients: list[Tensor | None] = []
        for first in range(0, len(tensors), 4):
            needed = any(ctx.needs_input_grad[1 + first : 5 + first])
            gradients += _along(ctx.options, tensors, first, cotangents) if needed else [None] * 4
        return None, *gradients

    @staticmethod
    @_pushing_forward
    def jvp(options: Options, tensors: Sequence[Tensor], tangents: Sequence[Tensor | None]) -> Any:
        changes = [
            _along(options, tensors, first, tangents[first : first + 4])
            for first in range(0, len(tensors), 4)
            if any(x is not None for x in tangents[first : first + 4])
        ]
        return tuple(sum(each[1:], each[0]) for each in zip(*changes, strict=True))


def _along(
    options: Options, tensors: Sequence[Tensor], first: int, change: Sequence[Tensor | None]
) -> Any:
    """`_Gradient`'s derivative in the four tensors from `first` on. It is linear in a direction."""
    others = tensors if first == 0 else [*tensors[:first], *tensors[first + 4 :]]
    return _Gradient.apply(options, *others, *_filled(change, tensors[0]))
