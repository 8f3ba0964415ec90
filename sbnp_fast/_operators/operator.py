"""Chooses, for each call, between a kernel and its definition, and differentiates both."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._extension import CUDA_LOADED, refuse_cuda
from .shapes import fake_gradients, fake_outputs
from .transforms import can_use_kernels, transformable_call

_library = torch.library.Library("sbnp_fast", "FRAGMENT")
_below_autograd = torch._C._AutoDispatchBelowAutograd

_BIT_MASKS = {
    flags: sum(flag << index for index, flag in enumerate(flags))
    for count in range(2, 7)
    for flags in itertools.product((False, True), repeat=count)
}


def _is_transformed() -> bool:
    """Under torch.func or forward mode, which a plain autograd function does not serve."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def _refuse_derivative(ctx: Any, *cotangents: Tensor) -> None:
    raise RuntimeError(
        "sbnp_fast's raw backward operators have no derivative. For higher derivatives, "
        "differentiate the forward operator with create_graph=True."
    )


class Operator:
    """`torch.ops.sbnp_fast.<name>`, whose arguments are tensors, options and the result's dtype.

    `definition` takes the same arguments, and can be differentiated to any order on any device.
    """

    def __init__(self, name: str, definition: Callable[..., Any]) -> None:
        self.name, self.definition = name, definition
        self.kernel = getattr(torch.ops.sbnp_fast, name).default
        self.backward_kernel = getattr(torch.ops.sbnp_fast, f"{name}_backward").default
        self.input_count = len(self.backward_kernel._schema.returns)
        # Function.apply, less the Python checks that __call__ has already made.
        self.record = super(torch.autograd.Function, self._autograd_function(name)).apply  # type: ignore[misc]

        # Traced graphs and raw calls reach the same code as eager calls, through the dispatcher.
        _library.impl(name, self._dispatched, "Autograd")
        _library.impl(name, definition, "FuncTorchBatchedDecomposition")
        torch.library.register_autograd(self.backward_kernel, _refuse_derivative, lib=_library)
        for kernel, fake in (self.kernel, fake_outputs), (self.backward_kernel, fake_gradients):
            torch.library.register_fake(kernel, fake(kernel), lib=_library)
            if not CUDA_LOADED:
                _library.impl(kernel, refuse_cuda, "CUDA")

    def __call__(self, tensors: list[Tensor], options: tuple[Any, ...], traced: bool) -> Any:
        if _is_transformed():
            if traced or not can_use_kernels():
                return self.definition(*tensors, *options)
            return transformable_call(
                self.kernel, self.backward_kernel, self.definition, tensors, options
            )
        # Export would drop the backward of an autograd function, but keeps an operator's.
        if traced:
            return self.kernel(*tensors, *options)
        try:
            if torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors):
                return self.record(*map(torch._C._functorch.unwrap_if_dead, tensors), options)
            with _below_autograd():
                return self.kernel(*tensors, *options)
        except RuntimeError as error:
            # Torch 2.16 passes on the kernels' std::invalid_argument as a RuntimeError.
            if str(error).startswith(f"{self.name}: "):
                raise ValueError(str(error)) from None
            raise

    def _dispatched(self, *arguments: Any) -> Any:
        if _is_transformed():  # too deep in the dispatcher for torch.func's own functions
            return self.definition(*arguments)
        return self(list(arguments[: self.input_count]), arguments[self.input_count :], False)

    def _autograd_function(self, name: str) -> type[torch.autograd.Function]:
        kernel, backward_kernel = self.kernel, self.backward_kernel
        is_unary = self.input_count == 1

        # With `ctx` as an argument: a separate setup_context costs 10 µs a call.
        def forward(ctx: Any, *arguments: Any) -> Any:
            inputs, options = arguments[:-1], arguments[-1]
            ctx.save_for_backward(*inputs)
            ctx.options = options
            ctx.set_materialize_grads(False)
            with _below_autograd():
                return kernel(*inputs, *options)

        # Autograd sums each gradient to its input's shape.
        def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
            inputs, options, needed = ctx.saved_tensors, ctx.options, ctx.needs_input_grad
            if torch.is_grad_enabled() or _is_transformed():
                return *self._differentiable_backward(inputs, options, cotangents, needed), None
            with _below_autograd():
                gradients = backward_kernel(*inputs, *options, *cotangents, _BIT_MASKS[needed])
            return (gradients, None) if is_unary else (*gradients, None)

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
            outputs = self.definition(*inputs, *options)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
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
