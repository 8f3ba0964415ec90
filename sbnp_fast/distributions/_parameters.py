"""Turning what a caller passes into a distribution's tensors, and checking it."""

from typing import TypeVar

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.distributions import Distribution

from .._arguments import FLOATING, Parameter, compute_dtype, describe, is_number, number_tensor
from .._math.operands import widen
from .._modes import can_read, is_eager
from .._torch_private import compile_has_run

Expanded = TypeVar("Expanded", bound=Distribution)

# With no more than this beyond the last float, a value there is scored as it stands.
NEGLIGIBLE_MASS = 1e-3


def broadcast_parameters(**parameters: Parameter) -> list[Tensor]:
    """The parameters as floating-point tensors of one shape, dtype and device."""
    first = next(iter(parameters.values()))
    if isinstance(first, Tensor) and first.dtype in FLOATING:
        ready = [
            p
            for p in parameters.values()
            if isinstance(p, Tensor)
            and (p.shape, p.dtype, p.device) == (first.shape, first.dtype, first.device)
        ]
        if len(ready) == len(parameters):
            return ready
    dtype, tensors = widen(**parameters)
    return list(torch.broadcast_tensors(*[p.to(dtype) for p in tensors]))


def initialize(
    distribution: Distribution,
    batch_shape: torch.Size,
    event_shape: torch.Size,
    validate_args: bool | None,
    *parameters: Tensor,
) -> None:
    """`Distribution.__init__`, for parameters that must all be positive.

    A minimum settles that several times faster than torch's check, which is left to word the error.
    """
    validate = distribution._validate_args if validate_args is None else validate_args
    if (
        validate
        and not is_compiling()
        and not (is_eager() and all(p.numel() and p.min().item() > 0 for p in parameters))
    ):
        Distribution.__init__(distribution, batch_shape, event_shape, validate_args)
    distribution._batch_shape, distribution._event_shape = batch_shape, event_shape
    if validate_args is not None:
        distribution._validate_args = validate_args


def validating_like(new: Expanded, old: Distribution) -> Expanded:
    """For `expand`. Torch's would turn the default into a choice."""
    del new._validate_args
    if "_validate_args" in vars(old):
        new._validate_args = old._validate_args
    return new


def refuses_copies(distribution: Distribution, value: Tensor) -> bool:
    """Under validation, and also where it may be torch.compile that turned the default off."""
    if distribution._validate_args:
        return not is_compiling()
    by_default = is_eager() and "_validate_args" not in vars(distribution)
    return by_default and compile_has_run() and can_read(value)


def lost_logs(symptom: str) -> ValueError:
    return ValueError(
        f"{symptom}, and the distribution has over {NEGLIGIBLE_MASS:g} of its mass beyond that, so "
        "its score would be biased. It may be a copy of a draw, and copies lose the draw's exact "
        "logs. Score the draw or a view of it (through a transform, with cache_size=1), or give "
        "log_prob the logs from rsample_with_logs(). To score the rounded numbers as they stand, "
        "pass validate_args=False."
    )


def as_value(value: Parameter, like: Tensor) -> Tensor:
    """A method's argument as a tensor."""
    if isinstance(value, Tensor):
        return value
    if not is_number(value):
        raise TypeError(f"value must be a tensor or a real number, got {describe(value)}")
    return number_tensor(value, compute_dtype(like.dtype), like.device)
