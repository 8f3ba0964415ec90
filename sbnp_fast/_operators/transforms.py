"""The kernels under torch.func's vmap and reverse mode.

Inputs are first broadcast to one shape, so that a batch is only one more leading dimension.
Forward mode takes the definitions: torch gives zeros for a nested `jvp` of a custom function.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._arguments import compute_dtype
from .._math.noise import uniform
from .._torch_private import only_vmap_and_grad
from .kernels import Kernels, as_result, as_tuple
from .masking import without_masked
from .specs import Shapes


@dataclass(frozen=True)
class _Call:
    kernels: Kernels
    definition: Callable[..., Any]
    options: tuple[Any, ...]

    def defined_gradients(self, count: int, *tensors: Tensor) -> tuple[Tensor, ...]:
        """From `count` inputs and then the cotangents."""
        _, pull_back = torch.func.vjp(  # type: ignore[misc]
            lambda *inputs: as_tuple(self.definition(*inputs, *self.options)), *tensors[:count]
        )
        return pull_back(tensors[count:])


def batch_first(size: int, dims: Sequence[int | None], tensors: Sequence[Tensor]) -> list[Tensor]:
    return [
        x.expand(size, *x.shape) if dim is None else x.movedim(dim, 0)
        for x, dim in zip(tensors, dims, strict=True)
    ]


class _Values(torch.autograd.Function):
    @staticmethod
    def forward(call: _Call, *inputs: Tensor) -> Any:
        return as_tuple(call.kernels.forward(*inputs, *call.options))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.call = inputs[0]
        ctx.save_for_backward(*inputs[1:])

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> Any:
        inputs = ctx.saved_tensors
        if only_vmap_and_grad():
            return None, *_Gradients.apply(ctx.call, len(inputs), *inputs, *cotangents)
        return None, *ctx.call.defined_gradients(len(inputs), *inputs, *cotangents)

    @staticmethod
    def vmap(info: Any, dims: Any, call: _Call, *inputs: Tensor) -> Any:
        return _Values.apply(call, *batch_first(info.batch_size, dims[1:], inputs)), 0


class _Gradients(torch.autograd.Function):
    @staticmethod
    def forward(call: _Call, count: int, *tensors: Tensor) -> Any:
        kernels, arguments, every = call.kernels, (*tensors[:count], *call.options), 2**count - 1
        slopes = ()
        if kernels.with_slopes:
            slopes = kernels.with_slopes(*arguments, every)[-kernels.spec.slopes :]
        return as_tuple(kernels.backward(*arguments, *tensors[count:], *slopes, every))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.call, ctx.count = inputs[:2]
        ctx.save_for_backward(*inputs[2:])

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> Any:
        call, count = ctx.call, ctx.count

        def gradients(*tensors: Tensor) -> tuple[Tensor, ...]:
            inputs, given = tensors[:count], tensors[count:]
            if only_vmap_and_grad():
                values = _Values.apply(call, *[x.detach() for x in inputs])
                shapes = Shapes(call.kernels.spec, (*inputs, *call.options))
                inputs, given = without_masked(shapes, values, given)  # type: ignore[assignment]
            return call.defined_gradients(count, *inputs, *given)

        _, pull_back = torch.func.vjp(gradients, *ctx.saved_tensors)  # type: ignore[misc]
        return None, None, *pull_back(cotangents)

    @staticmethod
    def vmap(info: Any, dims: Any, call: _Call, count: int, *tensors: Tensor) -> Any:
        return _Gradients.apply(call, count, *batch_first(info.batch_size, dims[2:], tensors)), 0


def transformable_call(
    kernels: Kernels,
    definition: Callable[..., Any],
    tensors: list[Tensor],
    values: tuple[Any, ...],
) -> Any:
    spec = kernels.spec
    shapes = Shapes(spec, (*tensors, *values))
    if spec.axis == "optional" and shapes.axis is None:
        return definition(*tensors, *values)  # a batch would be mistaken for the missing axis
    # Widened, so that the gradients of broadcast inputs are summed in full precision.
    wide, inputs = compute_dtype(shapes.dtype), []
    for x, role in zip(tensors, spec.inputs.values(), strict=True):
        shape = shapes.shape_of("elements" if role == "prior" else role)
        x = x if x.is_floating_point() else uniform(x, shape, wide)
        inputs.append(x.to(shapes.device, wide).expand(shape))
    changed = {"dim": shapes.axis, "sample_shape": ()}
    options = tuple(changed.get(name, value) for name, value in shapes.options.items())
    outputs = _Values.apply(_Call(kernels, definition, options), *inputs)
    first_sample = (0,) * len(shapes.samples)  # every sample has the same totals
    return as_result(
        [
            y[first_sample] if role == "total" else y
            for y, role in zip(outputs, spec.outputs.values(), strict=True)
        ]
    )
