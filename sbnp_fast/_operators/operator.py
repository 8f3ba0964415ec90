"""Chooses, for each call, between a kernel and its definition, and differentiates both."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._extension import CUDA_LOADED, refuse_cuda
from .shapes import fake_gradients, fake_outputs

_library = torch.library.Library("sbnp_fast", "FRAGMENT")
_below_autograd = torch._C._AutoDispatchBelowAutograd


def _is_transformed() -> bool:
    """Under torch.func or forward mode, where a kernel's derivative would be lost."""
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
        self.definition = definition
        self.kernel = getattr(torch.ops.sbnp_fast, name).default
        self.backward_kernel = getattr(torch.ops.sbnp_fast, f"{name}_backward").default
        self.input_count = len(self.backward_kernel._schema.returns)
        self.record = self._autograd_function(name).apply

        # Traced graphs and raw calls reach the same code as eager calls, through the dispatcher.
        _library.impl(name, self.run, "Autograd")
        _library.impl(name, definition, "FuncTorchBatchedDecomposition")
        torch.library.register_autograd(self.backward_kernel, _refuse_derivative, lib=_library)
        for kernel, fake in (self.kernel, fake_outputs), (self.backward_kernel, fake_gradients):
            torch.library.register_fake(kernel, fake(kernel), lib=_library)
            if not CUDA_LOADED:
                _library.impl(kernel, refuse_cuda, "CUDA")

    def __call__(self, has_kernel: bool, *arguments: Any) -> Any:
        if not has_kernel:
            return self.definition(*arguments)
        # Export would drop the backward of an autograd function, but keeps an operator's.
        if torch.compiler.is_compiling() and not _is_transformed():
            return self.kernel(*arguments)
        return self.run(*arguments)

    def run(self, *arguments: Any) -> Any:
        if _is_transformed():
            return self.definition(*arguments)
        if torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments):
            return self.record(*arguments)
        with _below_autograd():
            return self.kernel(*arguments)

    def _autograd_function(self, name: str) -> type[torch.autograd.Function]:
        count, kernel, backward_kernel = self.input_count, self.kernel, self.backward_kernel

        # With `ctx` as an argument: a separate setup_context costs 10 µs a call.
        def forward(ctx: Any, *arguments: Any) -> Any:
            ctx.save_for_backward(*arguments[:count])
            ctx.options = arguments[count:]
            ctx.set_materialize_grads(False)
            with _below_autograd():
                return kernel(*arguments)

        def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
            inputs, options, needed = ctx.saved_tensors, ctx.options, ctx.needs_input_grad
            if torch.is_grad_enabled() or _is_transformed():
                gradients = self._differentiable_backward(inputs, options, cotangents, needed)
            else:
                wanted = 0
                for index in range(count):
                    wanted |= needed[index] << index
                with _below_autograd():
                    gradients = backward_kernel(*inputs, *options, *cotangents, wanted)
                if count == 1:
                    gradients = (gradients,)
            # Autograd sums each gradient to its input's shape.
            return gradients + (None,) * len(options)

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
