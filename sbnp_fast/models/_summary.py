"""All that a model learns about its data before training: units, extent, amount and names."""

import json
import warnings
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from .._modes import can_read
from ._counts import Counts
from ._points import Axis, Batch
from ._reading import Axes
from ._region import Region
from ._scaling import Scaling

if TYPE_CHECKING:
    from ._tasks import Source

GAP = 10  # an outlier is this many times as far out as any ordinary value


class Summary(nn.Module):
    y_limit: Tensor  # beyond this standardised size, a y may be an outlier

    def __init__(self, x_dim: int, y_dim: int) -> None:
        super().__init__()
        self.x, self.y, self.region = Scaling(x_dim), Scaling(y_dim), Region(x_dim)
        self.register_buffer("y_limit", torch.full((y_dim,), torch.inf))
        self.axes: Axes = Axis(x_dim), Axis(y_dim)
        self.counts: Counts | None = None  # None until there has been data

    @property
    def device(self) -> torch.device:
        return self.y_limit.device

    def learn(self, source: "Source", keep_outliers: bool) -> None:
        x, y = source.x, source.y
        if unseen := y.isnan().all(0).nonzero().flatten().tolist():
            raise ValueError(f"column {unseen[0]} of y is missing from every task")
        if not keep_outliers:
            x, y = _ordinary(x), _ordinary(y)
        self.x.learn(x)
        self.y.learn(y)
        self.region.learn(self.x(x).nan_to_num().cpu(), source.task)
        reach = self.y(y).nan_to_num().abs().amax(0).clamp(min=1)
        self.y_limit.copy_(reach * (torch.inf if keep_outliers else GAP))
        self.axes, self.counts = source.axes, source.counts

    def extend(self, x: Tensor, counts: Counts) -> None:
        """Takes in a later fit's data, and keeps the units."""
        self.region.extend(self.x(x).cpu())
        self.counts = counts

    def standardise(self, batch: Batch, dtype: torch.dtype, warn: bool = True) -> Batch:
        """The batch in the networks' units and on their device, without its outliers."""
        y = self.y(batch.y_or_nan)
        outliers = self.outliers(y.detach())
        if warn and can_read(outliers):
            warn_of_outliers(int(outliers.sum()))
        observed = batch.observed.to(self.device) & ~outliers
        # Padding is cleared again: zero may be far from the data, and overflow in the networks.
        x = self.x(batch.x).where(observed.any(-1, keepdim=True), 0)
        return Batch(x.to(dtype), y.where(observed, 0).to(dtype), observed)

    def outliers(self, y: Tensor) -> Tensor:
        """Which of the standardised `[B, N, y_dim]` lie far from the data and from their task."""
        if not y.shape[1]:
            return y.isnan()
        deviation = (y - _median(y)).abs()
        return (y.abs() > self.y_limit) & (
            deviation > self.y_limit.maximum(GAP * _median(deviation))
        )

    def extra_repr(self) -> str:
        named = zip("xy", self.axes, strict=True)
        read = {name: "the index" if axis.is_index else axis.columns for name, axis in named}
        return ", ".join(f"{name}={source}" for name, source in read.items() if source)

    def get_extra_state(self) -> Tensor:
        """The counts and names as bytes of JSON, so that a `state_dict` holds tensors alone."""
        text = json.dumps([self.counts, self.axes])
        return torch.tensor(list(text.encode()), dtype=torch.uint8, device=self.device)

    def set_extra_state(self, state: Tensor) -> None:
        counts, axes = json.loads(bytes(state.tolist()))
        self.counts = counts and Counts(*counts)
        self.axes = Axis(*axes[0]), Axis(*axes[1])


def warn_of_outliers(number: int) -> None:
    if number:
        warnings.warn(
            f"{number} of the values of y lie over {GAP} times as far out as the rest, and are "
            "taken as missing. If they are real, make the model with keep_outliers=True",
            stacklevel=2,
        )


def _median(y: Tensor) -> Tensor:
    """Over the points, past NaN. `nanmedian` is refused on a GPU in torch's deterministic mode."""
    middle = (~y.isnan()).sum(1, keepdim=True) // 2
    return y.sort(1).values.gather(1, middle)


def _ordinary(points: Tensor) -> Tensor:
    """Puts NaN for the few values, up to one in a hundred, that a wide gap parts from the rest."""
    points = points.clone()
    for column in points.T:
        deviation = (column.double() - column.double().nanmedian()).abs().nan_to_num()
        count = int((~column.isnan()).sum())
        if count >= 10:
            top = deviation.topk(max(count // 100, 1) + 1).values
            parted = top[:-1][(top[:-1] > GAP * top[1:]) & (top[1:] > 0)]
            if len(parted):
                column[deviation >= parted[-1]] = torch.nan
    return points
