"""Reads the tasks out of whatever holds them: lists, arrays, data frames, datasets and loaders."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, IterableDataset

from .._arrays import Data, as_floats, by_name, column_names, is_frame
from ._points import Axis, Batch, as_batch, as_points

Axes = tuple[Axis, Axis]

MOST_STREAMED = 100_000  # tasks taken from an IterableDataset before it is judged endless
ONE_DATA_SET = "give one data set as [(x, y)]"


def read_tasks(name: str, tasks: Any, axes: Axes) -> tuple[list[Batch], Axes]:
    """Each task as a batch of one, and the axes with the first task's column names."""
    read: list[Batch] = []
    for number, task in enumerate(_each_task(name, tasks, axes)):
        label = f"{name} {number}"
        x, y = _as_pair(label, task, axes)
        if not read:
            axes = _with_names(axes[0], x), _with_names(axes[1], y)
            if hasattr(task, "iloc") and x is task.index:
                axes = axes[0]._replace(is_index=True), axes[1]
        names = f"x of {label}", f"y of {label}", ""
        x = as_floats(names[0], by_name(names[0], x, axes[0].columns))
        y = as_floats(names[1], by_name(names[1], y, axes[1].columns))
        if (x.numel(), y.numel()) == (axes[0].dim, axes[1].dim):  # a point, in whatever shape
            x, y = x.reshape(1, -1), y.reshape(1, -1)
        x = as_points(names[0], x, axes[0], batched=False).detach()
        y = as_points(names[1], y, axes[1], batched=False).detach()
        read.append(as_batch(names, x, y, None))
        if not len(x):
            raise ValueError(f"{label} has no points")
    if not read:
        raise ValueError(f"at least one {name} is needed, got none")
    if len(read) > 1 and all(task.mask.numel() == 1 for task in read):
        raise ValueError(
            f"each of the {len(read)} {name}s is a single point, so nothing can be predicted "
            f"from a context; {ONE_DATA_SET}"
        )
    return read, axes


def describe(value: object) -> str:
    length = f" of length {len(value)}" if isinstance(value, tuple | list) else ""
    return f"a {type(value).__name__}{length}"


def _with_names(axis: Axis, data: Data) -> Axis:
    return axis._replace(columns=axis.columns or column_names(data))


def _each_task(name: str, tasks: Any, axes: Axes) -> Iterator[Any]:
    if hasattr(tasks, "ngroups"):  # a pandas groupby
        columns, levels = _keys(tasks)
        yield from (_without_keys(group, columns, levels, axes) for _, group in tasks)
    elif isinstance(tasks, DataLoader) and tasks.batch_sampler is not None:
        batches = (_unstack(name, batch, axes) for batch in tasks)
        yield from _bounded(name, (task for batch in batches for task in batch), tasks.dataset)
    elif isinstance(tasks, tuple) and len(tasks) == 2 and hasattr(tasks[1], "shape"):
        yield from _unstack(name, tasks, axes)
    elif isinstance(tasks, Mapping | str) or hasattr(tasks, "shape"):
        raise _not_tasks(name, tasks)
    elif isinstance(tasks, Iterable):
        yield from _bounded(name, tasks, getattr(tasks, "dataset", tasks))
    elif hasattr(tasks, "__getitem__"):  # torch's Dataset, which need not raise past its end
        yield from (tasks[i] for i in range(len(tasks))) if hasattr(tasks, "__len__") else tasks
    else:
        raise _not_tasks(name, tasks)


def _keys(groups: Any) -> tuple[list[str], list[int]]:
    """The names that a groupby is keyed on, and the places of its keys in the index."""
    keys, levels = (x if isinstance(x, list) else [x] for x in (groups.keys, groups.level))
    names, index = [key for key in (*keys, *levels) if isinstance(key, str)], groups.obj.index
    named = [index.names.index(name) for name in names if name in index.names]
    return names, named + [level for level in levels if isinstance(level, int)]


def _without_keys(group: Data, columns: list[str], levels: list[int], axes: Axes) -> Data:
    if is_frame(group):
        group = group.drop(columns=columns, errors="ignore")
    only_keys = len(levels) == group.index.nlevels
    if not only_keys:
        group = group.droplevel(levels)
    if _index_is_x(group, axes) and (only_keys or _is_row_numbers(group.index)):
        raise _index_is_not_x(axes)
    return group


def _is_row_numbers(index: Data) -> bool:
    return index.name is None and index.dtype.kind in "iu"


def _index_is_not_x(axes: Axes) -> ValueError:
    cause, remedy = "there is no column for x", "select x too, as in df.groupby(key)[[x, y]], or "
    if axes[0].is_index:
        cause, remedy = "the model was fitted with x in the index", ""
    return ValueError(
        f"{cause}, and the index is only the key or the table's row numbers: "
        f"{remedy}make x the index with set_index(x)"
    )


def _index_as_x(label: str, index: Data, axes: Axes) -> Data:
    """A table's own count from 0 may be x. Its place in a larger table may not."""
    if _is_row_numbers(index) and not np.array_equal(index, np.arange(len(index))):
        raise _index_is_not_x(axes)
    if index.nlevels != axes[0].dim:
        raise ValueError(
            f"{label} holds only y, so its index is x, but that has the levels {list(index.names)} "
            f"and the model takes {axes[0].dim}: drop the others with droplevel"
        )
    return index


def _index_is_x(table: Data, axes: Axes) -> bool:
    x_axis, y_axis = axes
    if x_axis.columns or x_axis.is_index:
        return x_axis.is_index or not is_frame(table)
    return not is_frame(table) or table.shape[1] == y_axis.dim


def _not_tasks(name: str, tasks: object) -> TypeError:
    return TypeError(
        f"{name}s must be a sequence of (x, y) pairs, a pair of stacked arrays, a groupby, "
        f"a DataLoader or a callable, got {describe(tasks)}"
    )


def _bounded(name: str, tasks: Iterable, dataset: object) -> Iterator[Any]:
    streamed = isinstance(dataset, IterableDataset) and not isinstance(dataset, Sized)
    for number, task in enumerate(tasks):
        if streamed and number == MOST_STREAMED:
            raise ValueError(
                f"the dataset has not ended after {MOST_STREAMED} {name}s; "
                "give an endless supply as a callable"
            )
        yield task


def _unstack(name: str, batch: Any, axes: Axes) -> Iterator[tuple[Data, Data]]:
    """The tasks of `(x, y)` or `(x, y, mask)`, stacked on the first axis. They may share one x."""
    if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
        raise TypeError(f"a batch of {name}s must be (x, y) or (x, y, mask), got {describe(batch)}")
    y = as_floats("y", batch[1])
    if y.ndim < 2 or (y.ndim == 2 and y.shape[1] == axes[1].dim):
        raise ValueError(
            f"y of shape {list(y.shape)} holds single points, where stacked {name}s are "
            f"[tasks, n, {axes[1].dim}]; {ONE_DATA_SET}"
        )
    y = as_points("the stacked y", y, axes[1], batched=True)
    if len(batch) == 3:
        y = y.where(as_floats("mask", batch[2])[..., None] != 0, np.nan)
    if np.shape(batch[0]) in (y.shape[1:2], (y.shape[1], axes[0].dim)):
        return ((batch[0], task) for task in y)
    x = as_points("the stacked x", batch[0], axes[0], batched=True)
    if len(x) != len(y):
        raise ValueError(f"the stacked x holds {len(x)} {name}s, but y holds {len(y)}")
    return zip(x, y, strict=True)


def _as_pair(label: str, task: Any, axes: Axes) -> tuple[Data, Data]:
    if isinstance(task, tuple | list) and len(task) == 2:
        if np.isscalar(task[0]) and is_frame(task[1]):
            raise TypeError(f"{label} is a key and a table: give the groupby itself, not its list")
        return task[0], task[1]
    if not hasattr(task, "iloc"):
        raise TypeError(f"{label} must be an (x, y) pair, got {describe(task)}; {ONE_DATA_SET}")
    x_axis, y_axis = axes
    if _index_is_x(task, axes):
        return _index_as_x(label, task.index, axes), task
    if x_axis.columns and y_axis.columns:
        if in_index := [n for n in x_axis.columns if n in task.index.names and n not in task]:
            task = task.reset_index(in_index)
        task = by_name(label, task, x_axis.columns + y_axis.columns)
    if task.shape[1] != x_axis.dim + y_axis.dim:
        raise ValueError(
            f"{label} has the columns {list(task.columns)}, and the model takes {x_axis.dim} for x "
            f"and {y_axis.dim} for y: select them in that order, as in df.groupby(key)[[x, y]]"
        )
    x, y = task.iloc[:, : x_axis.dim], task.iloc[:, x_axis.dim :]
    if dates := [name for name, dtype in y.dtypes.items() if dtype.kind == "M"]:
        raise ValueError(f"{label} has the dates {dates} among y: select x's columns first")
    return x, y
