"""An op's compiled operators, which know nothing of autograd."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._extension import CUDA_LOADED, refuse_cuda
from .._torch_private import below_autograd, direct_call
from .specs import SPECS, Shapes

library = torch.library.Library("sbnp_fast", "FRAGMENT")


def as_tuple(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def as_result(tensors: Sequence[Tensor | None]) -> Any:
    """As an operator returns them."""
    return tuple(tensors) if len(tensors) > 1 else tensors[0]


def _refuse_derivative(ctx: Any, *cotangents: Tensor) -> None:
    raise RuntimeError(
        "sbnp_fast's raw operators for gradients have no derivative. For higher derivatives, "
        "differentiate the forward operator with create_graph=True."
    )


class Kernels:
    """`forward`, `backward` and perhaps `with_slopes`, as csrc/ops/specs.h has them."""

    def __init__(self, name: str) -> None:
        self.spec = SPECS[name]
        self.overload = getattr(torch.ops.sbnp_fast, name).default
        self.forward, self.backward = self._register(""), self._register("_backward")
        self.with_slopes = self._register("_with_slopes") if self.spec.slopes else None

    def _register(self, suffix: str) -> Callable[..., Any]:
        overload = getattr(torch.ops.sbnp_fast, self.spec.name + suffix).default
        kernel = direct_call(overload)
        torch.library.register_fake(overload, partial(self._allocate, kernel), lib=library)
        if suffix:
            torch.library.register_autograd(overload, _refuse_derivative, lib=library)
        if not CUDA_LOADED:
            library.impl(overload, refuse_cuda, "CUDA")
        return kernel

    def _allocate(self, kernel: Callable[..., Any], *arguments: Any) -> Any:
        """Checks the arguments and gives results with no values, for tracing and meta tensors."""
        shapes, wanted = Shapes(self.spec, arguments), arguments[-1]
        if kernel is self.backward:
            return as_result(shapes.gradients(wanted))
        slopes = shapes.slopes(wanted) if kernel is self.with_slopes else []
        return as_result(shapes.outputs() + slopes)

    def run(self, kernel: Any, *arguments: Any) -> Any:
        """Calls one of the three below autograd."""
        try:
            with below_autograd():
                return kernel(*arguments)
        except NotImplementedError:
            raise
        except RuntimeError:
            # Torch's stable ABI loses the type of the allocator's error and, from 2.16, of the
            # kernels' own. Checking and allocating again raises either as it should be.
            self._allocate(kernel, *arguments)
            raise


KERNELS = {name: Kernels(name) for name in SPECS}
