"""Turns data as users hold it into tensors. Nothing here imports pandas."""

import datetime
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

Data = Any  # a tensor, an array or sparse matrix, a pandas Series or DataFrame, or nested lists
Columns = list[str] | None

EPOCH, DAY = np.datetime64("1970-01-01"), np.timedelta64(1, "D")
# torch cannot index by these, and has few operations on the unsigned ones.
AWKWARD_INTEGERS = torch.int8, torch.int16, torch.uint8, torch.uint16, torch.uint32, torch.uint64


def as_tensor(name: str, data: Data) -> Tensor:
    """Integers stay integers, and sparse data of any format becomes coalesced COO.

    What is masked or missing becomes NaN. Dates become days since 1970, and durations days.
    """
    if hasattr(data, "tocsr"):  # SciPy, which is slow to import
        rows = data.tocsr()
        entries = rows.tocoo()
        indices = np.stack([entries.row, entries.col][-rows.ndim :]).astype(np.int64)
        values, ordered = as_tensor(name, entries.data), rows.has_canonical_format
        return sparse_tensor(torch.from_numpy(indices), values, rows.shape, ordered).coalesce()
    if not isinstance(data, Tensor):
        try:
            data = torch.from_numpy(_as_array(data))
        except (TypeError, ValueError) as error:
            raise TypeError(f"{name} must be an array of real numbers: {error}") from None
    if data.is_complex():
        raise TypeError(f"{name} must hold real numbers, got {data.dtype}")
    beyond_int64 = data.dtype == torch.uint64 and (data.long() < 0).any()
    if data.dtype in AWKWARD_INTEGERS and not beyond_int64:
        data = data.long()
    if data.layout != torch.strided:
        data = (data.to_dense() if data.dense_dim() else data).to_sparse_coo().coalesce()
    return data


def as_floats(name: str, data: Data) -> Tensor:
    """Dense. Floating data keeps its dtype, and anything else becomes float64."""
    tensor = as_tensor(name, data).to_dense()
    return tensor if tensor.is_floating_point() else tensor.double()


def sparse_tensor(indices: Tensor, values: Tensor, shape: Sequence[int], coalesced: bool) -> Tensor:
    return torch.sparse_coo_tensor(
        indices, values, tuple(shape), is_coalesced=coalesced, check_invariants=False
    )


def is_floating(data: Data) -> bool:
    """False for integers and dates, which have no precision to ask of a result."""
    if isinstance(data, Tensor):
        return data.is_floating_point()
    array = np.asarray(data)
    return array.dtype.kind not in "biuMm" and not _holds_times(array)


def is_frame(data: Data) -> bool:
    return hasattr(data, "columns") and hasattr(data, "iloc")


def column_names(data: Data) -> Columns:
    """A DataFrame's column names, if they are distinct strings."""
    names = list(data.columns) if is_frame(data) else []
    named = names and all(isinstance(name, str) for name in names)
    return list(map(str, names)) if named and len(set(names)) == len(names) else None


def by_name(name: str, data: Data, columns: Columns) -> Data:
    """The wanted columns of a DataFrame, in their order. Other data is read by position."""
    given = column_names(data)
    if given is None or columns is None or len(given) == len(columns) == 1:
        return data
    if not set(columns) <= set(given):
        raise ValueError(f"{name} must have the columns {columns}, got {given}")
    return data[columns]


def _as_array(data: Data) -> np.ndarray:
    if getattr(data, "nlevels", 1) > 1:  # a pandas MultiIndex
        data = data.to_frame()
    if is_frame(data):  # column by column, since each has its own dtype
        columns = [_as_array(column) for _, column in data.items()]
        mixed = len({column.dtype == bool for column in columns}) > 1  # as in a design matrix
        return np.stack(columns, -1, dtype=np.float64 if mixed else None)
    if np.ma.is_masked(data):
        return np.where(np.ma.getmaskarray(data), np.nan, _as_array(data.data))
    if isinstance(data, list | tuple) and _holds_masks(data):
        return np.stack([_as_array(item) for item in data])
    array = np.asarray(data)
    if _holds_times(array):
        array = np.array([_as_numpy_time(time) for time in array.flat]).reshape(array.shape)
    if array.dtype.kind in "Mm":
        return np.asarray((array - EPOCH if array.dtype.kind == "M" else array) / DAY, order="C")
    if array.dtype.kind == "O" and hasattr(data, "to_numpy"):  # pandas' nullable columns
        array = data.astype("Float64").to_numpy(float, na_value=np.nan)
    if array.dtype.kind not in "biufO":
        raise TypeError(f"its dtype is {array.dtype}")
    # Always a copy, since torch refuses views that are read-only, reversed or byte-swapped.
    if array.dtype.kind in "biu":
        native = f"{array.dtype.kind}{array.itemsize}"
        return np.array(array, native, order="C").view(native)  # torch reads one of two uint64s
    narrow = array.dtype.kind == "f" and array.itemsize <= 4
    return np.array(array, np.float32 if narrow else np.float64, order="C")


def _holds_masks(data: Data) -> bool:
    if isinstance(data, list | tuple):
        return any(map(_holds_masks, data))
    return isinstance(data, np.ma.MaskedArray)


def _holds_times(array: np.ndarray) -> bool:
    first = array.flat[0] if array.dtype.kind == "O" and array.size else None
    return isinstance(first, datetime.date | datetime.timedelta) or hasattr(first, "start_time")


def _as_numpy_time(time: Any) -> np.datetime64 | np.timedelta64:
    if time is None or time != time:
        return np.datetime64("NaT", "us")
    if isinstance(time, datetime.timedelta):
        return np.timedelta64(time)
    time = getattr(time, "start_time", time)  # of a pandas Period
    if getattr(time, "tzinfo", None):
        time = time.astimezone(datetime.timezone.utc).replace(tzinfo=None)
    return np.datetime64(time, "us")
