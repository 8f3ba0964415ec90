"""The training loop."""

import functools
import inspect
import itertools
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from tqdm.auto import tqdm

from .._random import seeded
from ._data import as_tensor, check_positive_integers, count_rows, needs_float64, place
from ._minibatches import Minibatches
from ._posterior import Posterior
from ._program import Program
from ._schedule import Schedule
from ._trainer import Trainer


class ConvergenceWarning(UserWarning):
    """A fit used all its steps while the posterior was still moving."""


def fit(
    model: Callable[..., object],
    *data: Any,
    steps: int | None = None,
    batch_size: int | None = None,
    lr: float = 0.1,
    module_lr: float = 3e-3,
    tol: float = 0.05,
    seed: int | None = None,
    device: torch.device | str | None = None,
    dtype: torch.dtype | None = None,
    progress: bool | None = None,
) -> Posterior:
    """Fit a mean-field Gaussian posterior to `model(m, *data)`, where `m` is a `Trace`.

    Args:
        data: Tensors, arrays, tables or sparse matrices. The model receives them as tensors.
        steps: The most gradient steps to take. By default 10,000, and 20 more for each minibatch.
        batch_size: The most rows per step, from the first axis of all data. None uses all.
        lr: The first learning rate of global latents, in posterior standard deviations.
        module_lr: The first learning rate of encoders and other networks.
        tol: Stop once the posterior moves by less than this many of its standard deviations
            between two windows of steps. 0 takes all the steps.
        seed: Fixes the result and leaves torch's generator alone. None draws from that generator.
        device: By default that of the data.
        dtype: Of the latents and floating data. By default float64 if the data need it.
        progress: Whether to show a bar. None shows it in terminals and notebooks only.
    """
    counts = {"steps": steps, "batch_size": batch_size}
    check_positive_integers(**{name: n for name, n in counts.items() if n is not None})
    if not callable(model):
        raise TypeError(f"the first argument must be the model function, got {type(model)}")
    if not (0 < lr < math.inf and 0 < module_lr < math.inf and tol >= 0):
        raise ValueError(f"need lr > 0, module_lr > 0 and tol >= 0, got {lr}, {module_lr}, {tol}")
    tensors = [as_tensor(*pair) for pair in zip(_argument_names(model), data, strict=False)]
    if dtype not in (None, torch.float32, torch.float64):
        raise TypeError(f"dtype must be float32 or float64, got {dtype}")
    if device is None:
        device = next((t.device for t in tensors if not t.is_cpu), torch.get_default_device())
    device = torch.device(device)
    if batch_size is not None and batch_size >= count_rows(tensors):
        batch_size = None

    with seeded(seed, device), torch.enable_grad():
        first_run = functools.partial(_first_run, model, tensors, batch_size, device)
        wide = any(map(needs_float64, tensors))
        usual = torch.float64 if wide else torch.get_default_dtype()
        batches, example, program = first_run(dtype or usual)
        if dtype is None and program.observes_wider_data:  # which the model holds in a closure
            batches, example, program = first_run(torch.float64)
        if batch_size is not None:
            program.check_rows(batches.data, torch.arange(batch_size, device=device))
        trainer = Trainer(program, batches, lr, module_lr)
        steps = steps or 10_000 + (0 if batch_size is None else 20 * batches.count)
        schedule = Schedule(steps, 2 * batches.count, tol)
        with tqdm(
            total=steps, desc="ADVI", disable=None if progress is None else not progress
        ) as bar:
            while length := schedule.next_window():
                average = trainer.run_window(length, schedule, bar)
                schedule.close_window(trainer.elbo[-length:], average, trainer.gaussian)
    if tol > 0 and not schedule.converged:
        message = f"ADVI had not converged to tol={tol} after {steps} steps; raise steps"
        if batch_size is not None:
            message += " or batch_size"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return Posterior(program, average, trainer.elbo, schedule.converged, example)


def _first_run(
    model: Callable[..., object],
    data: Sequence[Tensor],
    batch_size: int | None,
    device: torch.device,
    dtype: torch.dtype,
) -> tuple[Minibatches, Sequence[Tensor], Program]:
    batches = Minibatches([place(tensor, dtype, device) for tensor in data], batch_size)
    example = batches.next()
    return batches, example, Program(model, example, dtype, device)


def _argument_names(model: Callable[..., object]) -> Iterator[str]:
    function = model.forward if isinstance(model, torch.nn.Module) else model
    parameters = list(inspect.signature(function).parameters.values())[1:]
    names = [repr(p.name) for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    names_then_positions = itertools.chain(names, itertools.count(len(names) + 1))
    return (f"the data argument {name}" for name in names_then_positions)
