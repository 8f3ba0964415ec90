"""Calls an operator on tensors and numbers. At small sizes this is much of an op's time."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from .._arguments import (
    FLOATING,
    Parameter,
    compute_dtype,
    noise_key,
    number_tensor,
    result_type,
)
from .._modes import is_traced
from .onnx import WithKahansForms
from .operator import Operator
from .specs import Shapes

_CPU = torch.device("cpu")
PLAIN_TENSORS = (Tensor, torch.nn.Parameter)


def call(
    operator: Operator,
    arguments: Mapping[str, Parameter],
    *options: Any,
    generator: torch.Generator | None = None,
) -> Any:
    """An operator that draws gets a fresh key from `generator`, unless `arguments` end with `u`."""
    tensors: list[Any] = [*arguments.values()]
    first = tensors[0]
    if type(first) not in PLAIN_TENSORS or not first.ndim or is_traced():
        return _unusual_call(operator, arguments, options, generator)
    # The usual call needs no promotion: tensors of one floating dtype, and perhaps numbers.
    # Kernels check shapes and devices themselves.
    dtype, kind = first.dtype, "cpu" if first.is_cpu else "cuda" if first.is_cuda else None
    if (
        not kind
        or dtype not in FLOATING
        or (dtype.itemsize == 2 and torch.is_autocast_enabled(kind))
    ):
        return _unusual_call(operator, arguments, options, generator)
    for index in range(1, len(tensors)):
        x = tensors[index]
        if type(x) is float or type(x) is int:
            tensors[index] = _by_value(x)
        elif type(x) not in PLAIN_TENSORS or x.dtype is not dtype:
            return _unusual_call(operator, arguments, options, generator)
    if len(tensors) < operator.input_count:
        tensors.append(noise_key(generator, first.device))
    return operator.eager(tensors, (*options, dtype))


def _by_value(number: Any) -> Tensor:
    """A kernel on any device takes a CPU scalar by value."""
    return torch.scalar_tensor(float(number), dtype=torch.float64, device=_CPU)


def _unusual_call(
    operator: Operator,
    arguments: Mapping[str, Parameter],
    options: tuple[Any, ...],
    generator: torch.Generator | None,
) -> Any:
    dtype, device = result_type(arguments)
    wide, options = compute_dtype(dtype), (*options, dtype)
    compiling, traced = is_compiling(), is_traced()
    tensors = []
    for x in arguments.values():
        if isinstance(x, Tensor):  # kernels read each floating dtype in place
            tensors.append(x if x.is_floating_point() else x.to(wide))
        else:  # a CPU scalar in a compiled graph would rule out CUDA graphs
            tensors.append(number_tensor(x, wide, device) if compiling else _by_value(x))
    if len(tensors) < operator.input_count:
        tensors.append(noise_key(generator, device))

    if traced and torch.onnx.is_in_onnx_export():
        with WithKahansForms():
            return operator.definition(*tensors, *options)
    if device.type not in ("cpu", "cuda", "meta"):
        return operator.definition(*tensors, *options)
    run = operator.traced if traced else operator.eager
    if any(hasattr(x, "device_mesh") for x in tensors):
        from .sharded import sharded_call  # torch.distributed.tensor is slow to import

        shapes = Shapes(operator.kernels.spec, (*tensors, *options))
        return sharded_call(shapes, lambda local: run(local, options))
    return run(tensors, options)
