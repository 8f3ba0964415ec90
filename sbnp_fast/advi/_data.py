"""What users pass in: counts, and arrays, tables and sparse matrices as tensors."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

NARROW_INTEGERS = torch.uint8, torch.int8, torch.int16


def check_positive_integers(**options: Any) -> None:
    for name, value in options.items():
        if not isinstance(value, numbers.Integral) or value < 1:
            raise ValueError(f"{name} must be a positive integer, got {value!r}")


def as_tensor(name: str, data: Any) -> Tensor:
    """`data` as a finite tensor. Sparse input of any format becomes coalesced COO."""
    if hasattr(data, "tocsr"):  # SciPy, which is not a dependency
        rows = data.tocsr()
        entries = rows.tocoo()
        indices = np.stack([entries.row, entries.col][-rows.ndim :]).astype(np.int64)
        values, ordered = as_tensor(name, entries.data), rows.has_canonical_format
        return _sparse(torch.from_numpy(indices), values, rows.shape, ordered).coalesce()
    tensor = data.detach() if isinstance(data, Tensor) else _from_array(name, data)
    if tensor.is_complex():
        raise TypeError(f"{name} must be real, got {tensor.dtype}")
    if tensor.dtype in NARROW_INTEGERS:  # as pandas' category codes are; torch cannot index by them
        tensor = tensor.long()
    if tensor.layout != torch.strided:
        tensor = (tensor.to_dense() if tensor.dense_dim() else tensor).to_sparse_coo().coalesce()
    values = tensor.values() if tensor.is_sparse else tensor
    if values.is_floating_point() and not values.isfinite().all():
        raise ValueError(f"{name} has {int((~values.isfinite()).sum())} NaN or infinite values")
    return tensor


def _from_array(name: str, data: Any) -> Tensor:
    if np.ma.is_masked(data):
        raise ValueError(f"{name} has masked values; drop or fill them")
    try:
        array = np.array(data, order="C")  # a copy, since torch refuses read-only or reversed views
        if array.dtype == object:  # a table of mixed columns
            array = array.astype(np.float64)
        if array.dtype.kind == "u":  # torch has few operations on unsigned integers
            array = array.astype(np.int64)
        return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), copy=False))
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be an array of numbers: {error}") from None


def _sparse(indices: Tensor, values: Tensor, shape: Sequence[int], coalesced: bool) -> Tensor:
    return torch.sparse_coo_tensor(
        indices, values, tuple(shape), is_coalesced=coalesced, check_invariants=False
    )


def needs_float64(tensor: Tensor) -> bool:
    """Whether it is float64, or holds integers that float32 would round, such as Unix times."""
    if tensor.is_floating_point():
        return tensor.dtype == torch.float64
    values = tensor.values() if tensor.is_sparse else tensor
    return bool((values.long().abs() > 2**24).any())


def place(tensor: Tensor, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Move a tensor. Integers stay integers, since they may be indices."""
    return tensor.to(device, dtype if tensor.is_floating_point() else None)


def count_rows(data: Sequence[Tensor]) -> int:
    """The length of the first axis, which all of `data` must share."""
    lengths = {len(tensor) if tensor.ndim else 0 for tensor in data}
    if len(lengths) != 1 or 0 in lengths:
        shapes = [tuple(tensor.shape) for tensor in data]
        raise ValueError(
            f"batch_size needs data arguments with the same, non-empty first axis, got {shapes}"
        )
    return lengths.pop()


def take_rows(tensor: Tensor, rows: Tensor) -> Tensor:
    """`tensor[rows]`. If it is sparse, the cost is that of the entries taken, not of all."""
    if not tensor.is_sparse:
        return tensor[rows]
    indices = tensor.indices()
    entry_rows = indices[0].contiguous()
    starts = torch.searchsorted(entry_rows, rows)
    lengths = torch.searchsorted(entry_rows, rows, right=True) - starts
    new_rows = torch.repeat_interleave(lengths)
    shifts = starts + lengths - lengths.cumsum(0)
    taken = torch.arange(len(new_rows), device=rows.device) + shifts[new_rows]
    new_indices = torch.stack([new_rows, *(axis[taken] for axis in indices[1:])])
    return _sparse(new_indices, tensor.values()[taken], (len(rows), *tensor.shape[1:]), True)
