"""Checked batches of points."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._arrays import Columns, Data, as_floats, by_name, is_floating
from .._modes import can_read


class Axis(NamedTuple):
    """What a model takes as x, or as y."""

    dim: int
    columns: Columns = None
    is_index: bool = False  # of the tables that the model was fitted on


class Batch(NamedTuple):
    """Tasks padded to one length. What is not observed is zero."""

    x: Tensor  # [B, N, x_dim]
    y: Tensor  # [B, N, y_dim]
    observed: Tensor  # [B, N, y_dim]

    @property
    def mask(self) -> Tensor:
        """`[B, N]`: the points with any output observed."""
        return self.observed.any(-1)

    @property
    def y_or_nan(self) -> Tensor:
        return self.y.where(self.observed, torch.nan)

    def only(self, points: Tensor) -> "Batch":
        """Hides all but the `[B, N]` points."""
        return self._replace(observed=self.observed & points[..., None])

    def to(self, device: torch.device) -> "Batch":
        """A copy. From the CPU to a GPU it goes through pinned memory, and so does not wait."""
        if self.x.is_cpu and device.type == "cuda":
            pinned = (part.contiguous().pin_memory() for part in self)
            return Batch(*(part.to(device, non_blocking=True) for part in pinned))
        return Batch(*(part.to(device, copy=True) for part in self))


def as_points(name: str, data: Data, axis: Axis, *, batched: bool | None) -> Tensor:
    """Gives `[B, N, dim]` if `batched`, `[N, dim]` if not, and whichever was given if None."""
    points, dim = as_floats(name, by_name(name, data, axis.columns)), axis.dim
    given = list(points.shape)
    axes = 3 if batched or (batched is None and points.ndim > 2) else 2
    if points.ndim == axes - 1 and (dim == 1 or given[-1] == 0):
        points = points[..., None].expand(*given, dim)
    if points.ndim != axes or points.shape[-1] != dim:
        shapes = {
            True: f"[B, N, {dim}]",
            False: f"[N, {dim}]",
            None: f"[B, N, {dim}] or [N, {dim}]",
        }
        raise ValueError(f"{name} must have shape {shapes[batched]} for this model, got {given}")
    return points


def as_batch(
    names: tuple[str, str, str], x: Tensor, y: Tensor, mask: Data | None, *, wait: bool = True
) -> Batch:
    """Checks points against each other, and clears whatever is masked or missing.

    Without `wait`, values that lie on a GPU go unchecked.
    """
    x_name, y_name, mask_name = names
    if x.shape[:-1] != y.shape[:-1]:
        raise ValueError(
            f"{x_name} and {y_name} must hold the same number of points, "
            f"got shapes {list(x.shape)} and {list(y.shape)}"
        )
    y = y.to(x.device)
    observed = ~y.isnan()
    if mask is not None:
        mask = as_floats(mask_name, mask).to(x.device) != 0
        if mask.shape != x.shape[:-1]:
            raise ValueError(
                f"{mask_name} must have shape {list(x.shape[:-1])}, got {list(mask.shape)}"
            )
        observed = observed & mask[..., None]
    x, y = x.where(observed.any(-1, keepdim=True), 0), y.where(observed, 0)
    if wait or x.is_cpu:
        require_finite(x_name, x)
        require_finite(y_name, y)
    return Batch(x, y, observed) if x.ndim == 3 else Batch(x[None], y[None], observed[None])


def split_context(mask: Tensor) -> Tensor:
    """A random context for each task, of any size from none to all points but one."""
    order = torch.rand(mask.shape, device=mask.device).where(mask, -1)
    share = torch.rand(len(mask), 1, device=mask.device)
    return (order < share.minimum(order.amax(1, keepdim=True))) & mask


def is_batched(points: Data | None) -> bool:
    return points is not None and np.ndim(points) == 3


def output_dtype(x_context: Data | None, y_context: Data | None, x_target: Data) -> torch.dtype:
    """The widest of the inputs' dtypes, and at least float32. Integer x has no say."""
    inputs = [x for x in (x_context, x_target) if x is not None and is_floating(x)]
    if y_context is not None:
        inputs.append(y_context)
    dtypes = {as_floats("input", data).dtype for data in inputs}
    return torch.float64 if torch.float64 in dtypes or not dtypes else torch.float32


def require_finite(name: str, points: Tensor) -> None:
    if not can_read(points) or points.isfinite().all():
        return
    *task, point, column = index = (~points.isfinite()).nonzero()[0].tolist()
    place = f"task {task[0]}, " if task else ""
    raise ValueError(
        f"{name} must be finite, got {points[tuple(index)].item()} "
        f"at {place}point {point}, column {column}"
    )
