"""What every model offers: prediction, a loss, and saving."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from .._arrays import Data, by_name
from .._math.special import HALF_LOG_2PI
from .._modes import can_read
from .._options import count, flag, positive
from .._random import seeded
from . import _files, _upgrade
from ._chunks import joined
from ._counts import Census, Counts
from ._draws import Draws, Reader, Readings, Units
from ._points import Batch, as_batch, as_points, is_batched, output_dtype, require_finite
from ._predictive import Predictive
from ._summary import Summary
from ._tasks import MAX_POINTS, Source, Tasks, as_source

LEAST_NOISE = 1e-3  # of y's standard deviation; noiseless data would otherwise have no optimum
# Far past any use, and short of a wait for memory that is not there.
MOST_DRAWS, MOST_UNITS, MOST_BASIS_FUNCTIONS = 1_000_000, 16_384, 1024
STEPS, LEARNING_RATE = 2000, 0.01


class Query(NamedTuple):
    """A request for a prediction, checked and standardised."""

    context: Batch
    x_target: Tensor
    draws: int
    dtype: torch.dtype  # of the answer
    batched: bool


class Model(nn.Module):
    """The base of `SBNP`, `NP`, `BNN` and `LVBNN`. Methods take and give the data's own units."""

    def __init__(
        self,
        x_dim: int,
        y_dim: int,
        noise: float | None,
        min_noise: float | None,
        keep_outliers: bool,
    ) -> None:
        super().__init__()
        self.x_dim = count("x_dim", x_dim, most=MOST_UNITS)
        self.y_dim = count("y_dim", y_dim, most=MOST_UNITS)
        if noise is not None and min_noise is not None:
            raise ValueError("give noise or min_noise, not both")
        self.config: dict[str, Any] = {
            "x_dim": self.x_dim,
            "y_dim": self.y_dim,
            "noise": None if noise is None else positive("noise", noise),
            "min_noise": None if min_noise is None else positive("min_noise", min_noise),
            "keep_outliers": flag("keep_outliers", keep_outliers),
        }
        self.summary = Summary(self.x_dim, self.y_dim)
        self._census: Census | None = None  # of the batches given to `loss`, for want of `adapt`

    def forward(
        self,
        x_context: Data | None,
        y_context: Data | None,
        x_target: Data,
        *,
        context_mask: Data | None = None,
        draws: int = 128,
    ) -> Predictive:
        """Each target's predictive distribution, of batch shape `[B, N_target, y_dim]`.

        Points are `[B, N, D]`, or `[N, D]` or `[N]` for one task, which the result then follows.
        The context may be empty or None. `context_mask` is true where a point is real.
        """
        query = self._query(x_context, y_context, x_target, context_mask, draws)

        def read(drawn: Draws) -> tuple[Tensor, Tensor]:
            scale = (drawn.stddev() * self.summary.y.scale).to(query.dtype)
            return self._restore(query, drawn.mean), scale if query.batched else scale[:, 0]

        loc, scale = self._collect(query, read)
        return Predictive(loc, scale, self.summary.axes[1].columns)

    def sample_functions(
        self,
        x_context: Data | None,
        y_context: Data | None,
        x_target: Data,
        draws: int,
        *,
        context_mask: Data | None = None,
    ) -> Tensor:
        """Whole functions, without the noise, of shape `[draws, B, N_target, y_dim]`.

        An `LVBNN` draws its latent input afresh at each point, so its draws keep that scatter.
        """
        query = self._query(x_context, y_context, x_target, context_mask, draws)
        return self._restore(query, self._functions(query))

    def sample(
        self,
        x_context: Data | None,
        y_context: Data | None,
        x_target: Data,
        draws: int,
        *,
        context_mask: Data | None = None,
    ) -> Tensor:
        """Joint draws of all targets and outputs, with the noise: `[draws, B, N_target, y_dim]`."""
        query = self._query(x_context, y_context, x_target, context_mask, draws)
        return self._collect(query, lambda drawn: (self._restore(query, drawn.observations()),))[0]

    def log_likelihood(
        self,
        x_context: Data | None,
        y_context: Data | None,
        x_target: Data,
        y_target: Data,
        *,
        context_mask: Data | None = None,
        draws: int = 128,
    ) -> Tensor:
        """The joint log-density of each task's targets, `[B]`. NaN in `y_target` is left out."""
        query = self._query(x_context, y_context, x_target, context_mask, draws)
        y = as_points("y_target", y_target, self.summary.axes[1], batched=None)
        if y.shape[:-1] not in (query.x_target.shape[:2], query.x_target.shape[1:2]):
            raise ValueError(
                f"y_target must hold {query.x_target.shape[1]} points for each of "
                f"{len(query.x_target)} tasks, got shape {list(y.shape)}"
            )
        y = self.summary.y(y).expand(len(query.x_target), -1, -1)
        observed = ~y.isnan()
        y = y.where(observed, 0)
        require_finite("y_target", y)
        (each,) = self._collect(query, lambda drawn: (drawn.log_prob(y, observed),))
        stretch = (self.summary.y.scale.log() * observed).sum((1, 2))
        total = (each.logsumexp(0) - each.new_tensor(len(each)).log() - stretch).to(query.dtype)
        return total if query.batched else total[0]

    def posterior(
        self, x_context: Data | None, y_context: Data | None, *, context_mask: Data | None = None
    ) -> Distribution:
        """The distribution of the latent."""
        raise NotImplementedError

    def loss(self, x: Data, y: Data, mask: Data | None = None) -> Tensor:
        """The loss per point of a batch of tasks, for a training loop of your own.

        Unless `adapt` has been called, the first batch sets the scaling.
        """
        batch = self._batch(("x", "y", "mask"), x, y, mask)
        if not batch.observed.numel():
            raise ValueError(f"x holds no points: its shape is {list(batch.x.shape)}")
        if self.summary.counts is None:
            self.adapt(list(zip(batch.x, batch.y_or_nan, strict=True)), max_points=batch.x.shape[1])
            self._census = self._new_census()
        if self._census and can_read(batch.x):
            self._census.add(batch)
            self.summary.counts = self._census.counts()
        losses = self.objective(self.summary.standardise(batch, self.dtype))
        return losses.mean() + self.loss_offset().to(losses.dtype)

    def adapt(self, tasks: Tasks, *, max_points: int = MAX_POINTS) -> None:
        """Learns the scaling and the amount of data from `tasks`, as the first `fit` does."""
        blank = Summary(self.x_dim, self.y_dim).to(self.summary.device)
        self._learn(as_source("task", tasks, blank, max_points=count("max_points", max_points)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a file for `load`. A failure leaves any earlier file as it was."""
        _files.write(path, _files.contents(self))

    # What `fit` asks of a model.

    @property
    def dtype(self) -> torch.dtype:
        return next(self.parameters()).dtype

    def prepare_for(self, source: Source) -> None:
        """A first fit learns the summary, and a later one adds to it."""
        if self.summary.counts is None:
            self._learn(source)
        else:
            self.summary.extend(source.x, self._counts_with(source.counts))
            self._census = None

    def schedule(self, counts: Counts) -> tuple[int, float]:
        """The default number of steps for that much data, and the peak learning rate."""
        return STEPS, LEARNING_RATE

    def trained_parameters(self) -> dict[str, nn.Parameter]:
        return {name: p for name, p in self.named_parameters() if p.requires_grad}

    def objective(self, batch: Batch) -> Tensor:
        """Each task's loss per point, for a standardised batch, less `loss_offset`."""
        raise NotImplementedError

    def loss_offset(self) -> Tensor:
        return (self.summary.y.scale.log() + HALF_LOG_2PI).sum()

    # What a kind of model supplies.

    def _draw(self, query: Query, read: Reader) -> Readings:
        raise NotImplementedError

    def _functions(self, query: Query) -> Tensor:
        return self._collect(query, lambda drawn: (drawn.functions(),))[0]

    def _counts_with(self, new: Counts) -> Counts:
        """The amount of data that the model stands on, once it is also fitted to `new`."""
        return new

    def _new_census(self) -> Census | None:
        return Census()

    # Shared by all kinds.

    @contextmanager
    def _building(self, seed: int) -> Iterator[None]:
        """Layers are made on the CPU, so that a seed gives the same weights on every device."""
        with seeded(seed), torch.device("cpu"):
            yield
        self.to(self.summary.device)

    def _learn(self, source: Source) -> None:
        self.summary.learn(source, self.config["keep_outliers"])
        self._census = None

    def _units(self) -> Units:
        if self.summary.counts is None:
            raise RuntimeError(f"this {type(self).__name__} has not been fitted: call fit first")
        given, scale = self.config["noise"] or self.config["min_noise"], self.summary.y.scale
        least = (given / scale if given else torch.full_like(scale, LEAST_NOISE)).to(self.dtype)
        return Units(self.summary.counts, self.summary.region, least, bool(self.config["noise"]))

    def _batch(self, names: tuple[str, str, str], x: Data, y: Data, mask: Data | None) -> Batch:
        x = as_points(names[0], x, self.summary.axes[0], batched=None)
        y = as_points(names[1], y, self.summary.axes[1], batched=None)
        return as_batch(names, x, y, mask)

    def _context(self, x: Data | None, y: Data | None, mask: Data | None) -> Batch:
        if (x is None) != (y is None):
            raise ValueError("x_context and y_context must both be given, or both be None")
        x, y = ([], []) if x is None else (x, y)
        batch = self._batch(("x_context", "y_context", "context_mask"), x, y, mask)
        return self.summary.standardise(batch, self.dtype)

    def _query(
        self,
        x_context: Data | None,
        y_context: Data | None,
        x_target: Data,
        mask: Data | None,
        draws: int,
    ) -> Query:
        draws, (x_axis, y_axis) = count("draws", draws, most=MOST_DRAWS), self.summary.axes
        context = self._context(x_context, y_context, mask)
        targets = as_points("x_target", x_target, x_axis, batched=None)
        require_finite("x_target", targets)
        tasks, given = len(context.x), len(targets) if targets.ndim == 3 else 1
        if tasks != given and 1 not in (tasks, given):
            raise ValueError(f"the context holds {tasks} tasks, but x_target holds {given}")
        tasks = given if tasks == 1 else tasks

        used = zip((x_context, y_context, x_target), (x_axis, y_axis, x_axis), strict=True)
        dtype = output_dtype(*(by_name("input", data, axis.columns) for data, axis in used))
        if not context.observed.numel() and self.summary.y.needs_float64:
            dtype = torch.float64
        return Query(
            Batch(*(part.expand(tasks, -1, -1) for part in context)),
            self.summary.x(targets).to(self.dtype).expand(tasks, -1, -1),
            draws,
            dtype,
            targets.ndim == 3 or is_batched(x_context),
        )

    def _collect(self, query: Query, read: Reader) -> list[Tensor]:
        with closing(self._draw(query, read)) as readings:
            return joined(readings, query.draws)

    def _restore(self, query: Query, y: Tensor) -> Tensor:
        y = self.summary.y.restore(y).to(query.dtype)
        return y if query.batched else y[:, 0]

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        _upgrade.state(state, prefix, self.config)
        self._census = None
        super()._load_from_state_dict(state, prefix, *rest)
