"""A model's data arguments, whole or in minibatches."""

import inspect
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._arrays import Columns, as_tensor, by_name, column_names, sparse_tensor


@dataclass(frozen=True)
class Data:
    """A model's data arguments by name. The last `keywords` of them are passed by keyword."""

    arguments: dict[str, Any] = field(default_factory=dict)
    keywords: int = 0
    columns: dict[str, Columns] = field(default_factory=dict)  # of those that were DataFrames

    @classmethod
    def read(
        cls,
        model: Callable[..., object],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        partial: bool = False,
        columns: Mapping[str, Columns] | None = None,
    ) -> "Data":
        """The arguments of `model(m, *args, **kwargs)` as tensors. None stays None.

        With `partial`, an argument that is left out is None. A DataFrame gives its `columns`.
        """
        signature = inspect.signature(
            model.forward if isinstance(model, torch.nn.Module) else model
        )
        if partial:
            left_out = list(signature.parameters.values())[1 + len(args) :]
            named = [p for p in left_out if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
            kwargs = {p.name: None for p in named if p.default is p.empty} | dict(kwargs)
        try:
            bound = signature.bind(None, *args, **kwargs)
        except TypeError as error:
            raise TypeError(f"the data do not fit the model{signature}: {error}") from None
        names = [p.name for p in signature.parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
        arguments = {
            names[i] if i < len(names) else str(i): x for i, x in enumerate(bound.args[1:], 1)
        }
        tensors, found = {}, {}
        for name, x in (arguments | bound.kwargs).items():
            label = f"the data argument {name!r}"
            x = by_name(label, x, (columns or {}).get(name))
            tensors[name] = None if x is None else model_input(label, x)
            found[name] = column_names(x)
        return cls(tensors, len(bound.kwargs), found)

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {name: x for name, x in self.arguments.items() if x is not None}

    def pass_to(self, model: Callable[..., object], m: object) -> None:
        items = list(self.arguments.items())
        positional = len(items) - self.keywords
        model(m, *(x for _, x in items[:positional]), **dict(items[positional:]))

    def to(self, dtype: torch.dtype, device: torch.device, floating: Container[str] = ()) -> "Data":
        """Integers stay integers, since they may be indices, unless they are named `floating`."""

        def place(name: str, x: Tensor) -> Tensor:
            return x.to(device, dtype if x.is_floating_point() or name in floating else None)

        return self._apply(place)

    def count_rows(self) -> int:
        """The length of the first axis, which all arguments must share."""
        lengths = {len(x) if x.ndim else 0 for x in self.tensors.values()}
        if len(lengths) != 1 or 0 in lengths:
            shapes = [tuple(x.shape) for x in self.tensors.values()]
            raise ValueError(
                f"batch_size needs data arguments with the same, non-empty first axis, got {shapes}"
            )
        return lengths.pop()

    def take(self, rows: Tensor) -> "Data":
        return self._apply(lambda _, x: take_rows(x, rows.to(x.device)))

    def _apply(self, function: Callable[[str, Tensor], Tensor]) -> "Data":
        changed = {name: function(name, x) for name, x in self.tensors.items()}
        return Data(self.arguments | changed, self.keywords, self.columns)


class Minibatches(Sequence[Data]):
    """A random partition of the rows into `count` near-equal batches, each gathered when read."""

    def __init__(self, data: Data, count: int) -> None:
        self._data = data
        self._rows = torch.randperm(data.count_rows()).tensor_split(count) if count > 1 else [None]

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        rows = self._rows[index]
        return self._data if rows is None else self._data.take(rows)


def model_input(name: str, data: Any) -> Tensor:
    """`data` as a constant tensor, whose integers can serve as indices."""
    refuse_masked(name, data)
    tensor = as_tensor(name, data).detach()
    if tensor.dtype == torch.uint64:
        raise ValueError(f"{name} has integers beyond int64; convert them to floats")
    return tensor


def refuse_masked(name: str, data: Any) -> None:
    if np.ma.is_masked(data):
        raise ValueError(f"{name} has masked values; drop or fill them")


def check_finite(name: str, tensor: Tensor) -> None:
    values = tensor.values() if tensor.is_sparse else tensor
    if count := int((~values.isfinite()).sum()):
        raise ValueError(f"{name} has {count} NaN or infinite values")


def needs_float64(tensor: Tensor) -> bool:
    """Whether it is float64, or holds integers that float32 would round, such as Unix times."""
    if tensor.is_floating_point():
        return tensor.dtype == torch.float64
    values = tensor.values() if tensor.is_sparse else tensor
    return bool((values.long().abs() > 2**24).any())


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
    return sparse_tensor(new_indices, tensor.values()[taken], (len(rows), *tensor.shape[1:]), True)
