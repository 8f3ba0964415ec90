"""Chooses, for each call, between a kernel and its definition, and differentiates both."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._torch_private import (
    only_vmap_and_grad,
    unchecked_apply,
    under_transform,
    unwrap_if_dead,
)
from .kernels import KERNELS, as_result, as_tuple, library
from .masking import without_masked
from .specs import Shapes
from .transforms import transformable_call

_BIT_MASKS = {
    flags: sum(flag << index for index, flag in enumerate(flags))
    for count in range(2, 7)
    for flags in itertools.product((False, True), repeat=count)
}


class Operator:
    """`torch.ops.sbnp_fast.<name>`, whose arguments are tensors, options and the result's dtype.

    `definition` takes the same arguments, and can be differentiated to any order on any device.
    """

    def __init__(self, name: str, definition: Callable[..., Any]) -> None:
        self.name, self.definition = name, definition
        self.kernels = KERNELS[name]
        self.input_count = len(self.kernels.spec.inputs)
        self.record = unchecked_apply(self._autograd_function(name))

        # Traced graphs and raw calls reach the same code as eager calls, through the dispatcher.
        library.impl(name, self._dispatched, "Autograd")
        library.impl(name, definition, "FuncTorchBatchedDecomposition")

    def eager(self, tensors: list[Tensor], options: tuple[Any, ...]) -> Any:
        if under_transform():  # which a plain autograd function does not serve
            if only_vmap_and_grad():
                return transformable_call(self.kernels, self.definition, tensors, options)
            return self.definition(*tensors, *options)
        if torch.is_grad_enabled():
            for x in tensors:
                if x.requires_grad:
                    return self.record(*map(unwrap_if_dead, tensors), options)
        return self.kernels.run(self.kernels.forward, *tensors, *options)

    def traced(self, tensors: list[Tensor], options: tuple[Any, ...]) -> Any:
        """A saved graph would lose an autograd function's backward, but keeps an operator's."""
        function = self.definition if under_transform() else self.kernels.overload
        return function(*tensors, *options)

    def _dispatched(self, *arguments: Any) -> Any:
        if under_transform():  # too deep in the dispatcher for torch.func's own functions
            return self.definition(*arguments)
        return self.eager(list(arguments[: self.input_count]), arguments[self.input_count :])

    def _autograd_function(self, name: str) -> type[torch.autograd.Function]:
        kernels = self.kernels
        run, count, slope_count = kernels.run, self.input_count, kernels.spec.slopes

        # With `ctx` as an argument: a separate setup_context costs 10 µs a call.
        def forward(ctx: Any, *arguments: Any) -> Any:
            inputs, options = arguments[:-1], arguments[-1]
            ctx.options = options
            ctx.set_materialize_grads(False)
            if not slope_count:
                ctx.save_for_backward(*inputs)
                return run(kernels.forward, *inputs, *options)
            results = run(kernels.with_slopes, *inputs, *options, _BIT_MASKS[ctx.needs_input_grad])
            ctx.save_for_backward(*inputs, *results[-slope_count:])
            return as_result(results[:-slope_count])

        # Autograd sums each gradient to its input's shape.
        def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
            saved, options, needed = ctx.saved_tensors, ctx.options, ctx.needs_input_grad
            inputs, slopes = saved[:count], saved[count:]
            if torch.is_grad_enabled() or under_transform():
                return *self._differentiable_backward(inputs, options, cotangents, needed), None
            wanted = _BIT_MASKS[needed]
            gradients = run(kernels.backward, *inputs, *options, *cotangents, *slopes, wanted)
            return (gradients, None) if count == 1 else (*gradients, None)

        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        return type(name.title().replace("_", ""), (torch.autograd.Function,), methods)

    def _differentiable_backward(
        self,
        inputs: Sequence[Tensor],
        options: Sequence[Any],
        cotangents: Sequence[Tensor | None],
        needed: Sequence[bool],
    ) -> Any:
        create_graph = torch.is_grad_enabled()
        with torch.enable_grad():
            # Views, so that inputs that depend on each other get partial derivatives.
            inputs = [x.view_as(x) for x in inputs]
            # Only on the CPU can invalid elements be ruled out with no wait.
            on_cpu = all(x.is_cpu for x in inputs)
            evaluate = (
                self.definition if on_cpu else partial(self.kernels.run, self.kernels.forward)
            )
            outputs = as_tuple(evaluate(*inputs, *options))
            if not on_cpu or any(math.isnan(y.detach().sum()) for y in outputs):
                shapes = Shapes(self.kernels.spec, (*inputs, *options))
                shielded, cotangents = without_masked(shapes, outputs, cotangents)
                outputs = as_tuple(self.definition(*shielded, *options))
        used = [i for i, g in enumerate(cotangents) if g is not None and outputs[i].requires_grad]
        if not used:
            return (None,) * len(inputs)
        found = iter(
            torch.autograd.grad(
                [outputs[i] for i in used],
                [x for x, need in zip(inputs, needed, strict=False) if need],
                [cotangents[i] for i in used],
                create_graph=create_graph,
                allow_unused=True,
            )
        )
        return tuple(next(found) if need else None for need in needed[: len(inputs)])
