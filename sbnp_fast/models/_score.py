"""Scores a model on held-out tasks."""

import torch
from torch import Tensor

from .._options import count, flag
from .._random import seeded
from ._base import Model
from ._points import Batch, split_context
from ._predictive import Predictive, Score
from ._tasks import TaskList, Tasks, as_source


@torch.no_grad()
def score(
    model: Model,
    tasks: Tasks,
    context: int | None = None,
    *,
    output: int | str | None = None,
    in_order: bool = False,
    repeats: int = 10,
    draws: int = 128,
    seed: int = 0,
) -> Score:
    """Predicts the rest of each task from a part of it, and scores every value predicted.

    Args:
        tasks: in any form that `fit` takes. A callable gives 32 batches.
        context: the number of points given. By default it is random, from none to all but one.
        output: scores one output alone, by its position or column name.
        in_order: gives each task's first points, as in forecasting, and not random ones.
        repeats: how many random contexts each task gets.
    """
    size = None if context is None else count("context", context, 0)
    if flag("in_order", in_order) and size is None:
        raise ValueError("in_order needs the size of the context")
    source = as_source("task", tasks, model.summary)
    rounds = count("repeats", repeats) if isinstance(source, TaskList) and not in_order else 1
    totals = torch.zeros(4, dtype=torch.float64, device=model.summary.device)
    with seeded(seed, model.summary.device):
        for batch in source.batches():
            batch = batch.to(model.summary.device)
            for _ in range(rounds):
                given = _choose(batch.mask, size, in_order)
                y = batch.only(~given).y_or_nan
                if not y.isnan().all():
                    totals += predict_rest(model, batch, given, draws)._totals(y, output)
    if not totals[0]:
        raise ValueError(f"no task has a point left to predict after a context of {size}")
    return Score.of(totals)


def predict_rest(model: Model, batch: Batch, given: Tensor, draws: int) -> Predictive:
    """The prediction at all of a batch's points, from those that are `given`."""
    # Padding is moved to a real point: zero may be far from the data, and overflow in the networks.
    x = batch.x.where(batch.mask[..., None], batch.x[batch.mask][0])
    return model(x, batch.y_or_nan, x, context_mask=given, draws=draws)


def _choose(mask: Tensor, size: int | None, in_order: bool) -> Tensor:
    if size is None:
        return split_context(mask)
    if in_order:
        return mask & (mask.cumsum(1) <= size)
    return mask & (
        torch.rand(mask.shape, device=mask.device).where(mask, 2).argsort().argsort() < size
    )
