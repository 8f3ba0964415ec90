"""Every private torch API that the package uses, each with the reason that no public one serves.

`make test-torch TORCH=...` checks them against a release. The underscored attributes of
`Distribution` and `Transform` are not here: they are how torch has subclasses written.
"""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C import _functorch
from torch.autograd import forward_ad
from torch.distributions.transforms import _InverseTransform

# Reaches an operator's kernel from its own autograd formula. The public way, `register_autograd`,
# adds tens of microseconds to a call.
below_autograd = torch._C._AutoDispatchBelowAutograd

# `all()` as one value even under vmap, where Python could not otherwise branch on it.
all_true = torch._is_all_true

# Torch turns forward mode off inside a function's `jvp`, and has no public switch for it.
set_forward_mode = forward_ad._set_fwd_grad_enabled

# What `Transform.inv` returns. Only its instances compare equal to torch's inverses.
InverseTransform = _InverseTransform

# Nothing public says whether code runs under torch.func.
under_torch_func = torch._C._are_functorch_transforms_active

# What `torch.jit.is_tracing` returns, in a third of the time.
is_jit_tracing = torch._C._is_tracing

# `Function.apply` does this to each argument, for tensors that have outlived their transform.
unwrap_if_dead = _functorch.unwrap_if_dead


def unchecked_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """`function.apply` without its Python checks, for use outside torch.func. They cost 2 µs.

    Its backward pass is likewise called directly.
    """
    function._backward_cls.apply = function.backward
    return super(torch.autograd.Function, function).apply  # type: ignore[misc]


def direct_call(operator: Any) -> Callable[..., Any]:
    """An operator without the Python frame that calling it goes through."""
    return operator._op


def tracing_gradients(compiled: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps `autograd.grad` inside a compiled function's graph. The switch has no public name."""
    return torch._dynamo.config.patch(trace_autograd_ops=True)(compiled)


def compile_has_run() -> bool:
    """It turns default validation off, which nothing public tells from a user's own choice."""
    frames = sys.modules.get("torch._dynamo.eval_frame")
    return frames is not None and frames.TorchPatcher.patch.cache_info().currsize > 0


def under_transform() -> bool:
    """Under torch.func or forward mode. Publicly, each tensor must be unpacked to find out."""
    return under_torch_func() or forward_ad._current_level >= 0


def _transforms() -> set[Any]:
    """The kinds of torch.func transform that are active. Nothing public lists them."""
    return {level.key() for level in _functorch.get_interpreter_stack() or ()}


def only_vmap_and_grad() -> bool:
    kinds = _functorch.TransformType
    return forward_ad._current_level < 0 and _transforms() <= {kinds.Vmap, kinds.Grad}


def under_functionalize() -> bool:
    return _functorch.TransformType.Functionalize in _transforms()


def view_base(x: Tensor) -> Tensor:
    """The tensor through which a view's gradient passes, or x itself. It has no public name."""
    base = x._base
    return x if base is None else base


def edit_count(x: Tensor) -> int | None:
    """Autograd's count of edits in place, which is not public. None where it keeps none."""
    return None if torch.compiler.is_compiling() or x.is_inference() else x._version
