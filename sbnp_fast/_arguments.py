"""What the ops and their reference accept: promotion, options and the noise key."""

import functools
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ._options import count, is_integer

Parameter = Tensor | float
LogPair = tuple[Tensor, Tensor]  # log v and log(1 - v)

FLOATING = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
LAST_MODES = ("append", "replace", "none")
PRIORS = ("beta", "kumaraswamy")


def describe(value: object) -> str:
    return f"a {value.dtype} tensor" if isinstance(value, Tensor) else type(value).__name__


def compute_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def is_number(value: object) -> bool:
    # Tracing makes symbols of Python's numbers, and arrays of NumPy's.
    if isinstance(value, np.ndarray):
        return value.ndim == 0
    return isinstance(value, (numbers.Real, torch.SymFloat, torch.SymInt))


def number_tensor(value: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
    """As a product, since a factory function would have torch.compile recompile for each value."""
    if isinstance(value, np.ndarray):
        return torch.as_tensor(value).to(device, dtype)
    return torch.ones((), dtype=dtype, device=device) * torch.sym_float(value)


def result_type(arguments: Mapping[str, Parameter]) -> tuple[torch.dtype, torch.device]:
    """Dtype and device of an op's result, by torch's rules.

    Autocast widens to float32, as it does for torch's own log, pow and cumprod on CUDA.
    """
    tensors = []
    for name, value in arguments.items():
        if isinstance(value, Tensor):
            if value.is_complex() or (value.is_floating_point() and value.dtype not in FLOATING):
                raise TypeError(
                    f"{name} must be float16, bfloat16, float32 or float64, got {value.dtype}"
                )
            tensors.append(value)
        elif not is_number(value):
            raise TypeError(f"{name} must be a tensor or a real number, got {describe(value)}")
    floating = [x for x in tensors if x.is_floating_point()]
    deciding = [x.dtype for x in floating if x.dim()] or [x.dtype for x in floating]
    dtype = functools.reduce(torch.promote_types, deciding or [torch.get_default_dtype()])
    devices = [x.device for x in tensors if not x.is_cpu] or [x.device for x in tensors]
    device = devices[0] if devices else torch.empty(0).device
    if device.type != "meta" and torch.is_autocast_enabled(device.type):
        dtype = compute_dtype(dtype)
    return dtype, device


def check_device(name: str, x: Tensor, device: torch.device) -> None:
    """As in torch, a CPU scalar may go with tensors on any device."""
    if x.device != device and not (x.is_cpu and x.dim() == 0):
        raise ValueError(f"{name} must be on {device}, got {x.device}")


def broadcast_shape(tensors: dict[str, Tensor]) -> torch.Size:
    try:
        return torch.broadcast_shapes(*[x.shape for x in tensors.values()])
    except RuntimeError:
        shapes = ", ".join(f"{name} {list(x.shape)}" for name, x in tensors.items())
        raise ValueError(f"shapes must broadcast, got {shapes}") from None


def floating_tensor(name: str, value: object) -> Tensor:
    if not isinstance(value, Tensor) or value.dtype not in FLOATING:
        raise TypeError(f"{name} must be a floating-point tensor, got {describe(value)}")
    return value


def log_pair(name: str, value: Sequence[Tensor]) -> dict[str, Parameter]:
    if len(value) != 2 or not all(isinstance(half, Tensor) for half in value):
        raise TypeError(
            f"{name} must be a tensor or the pair of tensors (log {name}, log(1-{name})), "
            f"got ({', '.join(describe(item) for item in value)})"
        )
    return {
        f"log_{name}": floating_tensor(f"log_{name}", value[0]),
        f"log1m_{name}": floating_tensor(f"log1m_{name}", value[1]),
    }


def check_dim(dim: int, ndim: int) -> None:
    if not is_integer(dim):
        raise TypeError(f"dim must be an integer, got {dim!r}")
    rank = ndim or 1
    if not -rank <= dim < rank:
        raise IndexError(f"dim must be in [{-rank}, {rank - 1}], got {dim}")


def require_axis(name: str, x: Tensor) -> None:
    if x.dim() == 0:
        raise ValueError(f"{name} must have at least one dimension, got a 0-dimensional tensor")


def series_terms(terms: int | None) -> int:
    """The number of terms as the operators take it: 0 for the converged value."""
    return 0 if terms is None else count("terms", terms)


def sample_sizes(sample_shape: Sequence[int]) -> tuple[int, ...]:
    if not isinstance(sample_shape, tuple | list):
        if isinstance(sample_shape, Tensor | np.ndarray) and sample_shape.ndim == 1:
            return sample_sizes(sample_shape.tolist())
        raise TypeError(f"sample_shape must be a tuple of sizes, got {sample_shape!r}")
    if sample_shape and torch.jit.is_tracing():  # which makes tensors of sizes
        sample_shape = [int(size) for size in sample_shape]
    for size in sample_shape:
        if not is_integer(size) or size < 0:
            raise ValueError(f"sample_shape must hold non-negative integers, got {sample_shape!r}")
    return tuple(sample_shape)


def check_noise_shape(u: Tensor, shape: Sequence[int]) -> None:
    if u.ndim and u.shape != tuple(shape):
        raise ValueError(
            f"u must be a scalar or have the draw's shape {list(shape)}, got {list(u.shape)}"
        )


def given_noise(u: Parameter | None, generator: torch.Generator | None) -> dict[str, Parameter]:
    """The caller's noise as an argument, if there is any."""
    if u is None:
        return {}
    if generator is not None:
        raise ValueError("expected u or generator, got both")
    return {"u": u if is_number(u) else floating_tensor("u", u)}


def noise_key(generator: torch.Generator | None, device: torch.device) -> Tensor:
    """A Philox key."""
    if generator is None:
        return torch.randint(2**63 - 1, (), device=device)
    if not isinstance(generator, torch.Generator):
        raise TypeError(f"generator must be a torch.Generator, got {describe(generator)}")
    if generator.device.type != device.type:
        raise ValueError(f"generator must be on {device}, got one on {generator.device}")
    return torch.randint(2**63 - 1, (), device=device, generator=generator)
