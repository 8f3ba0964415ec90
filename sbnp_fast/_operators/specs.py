"""The table of operators in csrc/ops/specs.cpp, and the shapes that follow from it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._arguments import (
    LAST_MODES,
    broadcast_shape,
    check_device,
    check_dim,
    check_noise_shape,
    compute_dtype,
)
from .._extension import specs_as_json


@dataclass(frozen=True)
class Spec:
    """An operator's row. Inputs and outputs map names to roles, which specs.h explains."""

    name: str
    axis: str
    inputs: dict[str, str]
    options: list[str]
    outputs: dict[str, str]
    slopes: int


SPECS = {
    name: Spec(name, axis, dict(inputs), options, dict(outputs), slopes)
    for name, axis, inputs, options, outputs, slopes in json.loads(specs_as_json())
}


class Shapes:
    """A call's shapes and device, checked as the kernels check them. Sizes may be symbolic.

    `arguments` start with the forward operator's: its tensors, its options and the dtype.
    """

    def __init__(self, spec: Spec, arguments: Sequence[Any]) -> None:
        self.spec, count = spec, len(spec.inputs)
        self.inputs: dict[str, Tensor] = dict(zip(spec.inputs, arguments, strict=False))
        self.options = dict(zip([*spec.options, "dtype"], arguments[count:], strict=False))
        self.dtype, self.samples = self.options["dtype"], [*self.options.get("sample_shape", ())]

        tensors = list(self.inputs.values())
        self.device = next((x for x in tensors if not x.is_cpu), tensors[0]).device
        for name, x in self.inputs.items():
            check_device(name, x, self.device)

        parameters = {name: x for name, x in self.inputs.items() if spec.inputs[name] != "noise"}
        batch = list(broadcast_shape(parameters))
        if spec.axis == "required" and not batch:
            raise ValueError(f"{' or '.join(parameters)} must have at least one dimension")
        dim = self.options.get("dim", -1)
        check_dim(dim, len(batch))
        # Counted from the end, so that it holds with more leading dimensions.
        self.axis = dim % len(batch) - len(batch) if batch and spec.axis != "none" else None
        if "weights" in spec.inputs.values():
            if batch[-1] == 0:
                raise ValueError("weights must have at least one entry on the last axis, got 0")
            batch[-1] -= 1
        self.batch = batch
        for name in self.inputs.keys() - parameters:
            check_noise_shape(self.inputs[name], self.shape_of("noise"))

    def shape_of(self, role: str) -> list[int]:
        """The shape of an output in this role, or of the gradient of an input."""
        if role == "total":
            return self.batch[:-1]
        shape = [*self.batch] if role == "prior" else self.samples + self.batch
        if role == "weights" and LAST_MODES[self.options.get("last", 0)] == "append":
            assert self.axis is not None
            shape[self.axis] += 1
        return shape

    def outputs(self) -> list[Tensor | None]:
        return [self._empty(role, self.dtype) for role in self.spec.outputs.values()]

    def slopes(self, wanted: int) -> list[Tensor | None]:
        role = "prior" if "total" in self.spec.outputs.values() else "elements"
        return [
            self._empty(role, compute_dtype(self.dtype))
            if wanted >> index & 1 and x.is_floating_point()
            else None
            for index, x in enumerate([*self.inputs.values()][: self.spec.slopes])
        ]

    def gradients(self, wanted: int) -> list[Tensor | None]:
        """One that is still to be summed stays in full precision."""
        gradients: list[Tensor | None] = [None] * len(self.inputs)
        for index, (name, x) in enumerate(self.inputs.items()):
            if wanted >> index & 1 and x.is_floating_point():
                gradient = self._empty(self.spec.inputs[name], compute_dtype(self.dtype))
                is_summed = gradient.dtype != x.dtype and gradient.numel() != x.numel()
                gradients[index] = gradient if is_summed else gradient.to(x.dtype)
        return gradients

    def _empty(self, role: str, dtype: torch.dtype) -> Tensor:
        first = next(iter(self.inputs.values()))
        return first.new_empty(self.shape_of(role), dtype=dtype, device=self.device)
