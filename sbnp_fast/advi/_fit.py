"""The training loop."""

import inspect
import itertools
import math
import numbers
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from tqdm.auto import tqdm

from ._data import as_tensor, count_rows, place
from ._minibatches import Minibatches
from ._posterior import Posterior
from ._program import Program, seeded
from ._schedule import Schedule
from ._trainer import Trainer


class ConvergenceWarning(UserWarning):
    """A fit used all its steps while the posterior was still moving."""


def fit(
    model: Callable[..., object],
    *data: Any,
    steps: int = 10_000,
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
        steps: The most gradient steps to take.
        batch_size: The most rows per step, from the first axis of all data. None uses all.
        lr: The first learning rate of global latents, in posterior standard deviations.
        module_lr: The first learning rate of encoders and other networks.
        tol: Stop once the posterior moves by less than this many of its standard deviations
            between two windows of steps. 0 takes all the steps.
        seed: Fixes the result and leaves torch's generator alone. None draws from that generator.
        device: By default that of the data.
        dtype: Of the latents and floating data. By default the data's, and at least float32.
        progress: Whether to show a bar. None shows it in terminals and notebooks only.
    """
    check_positive_integers(steps=steps, batch_size=1 if batch_size is None else batch_size)
    if not (0 < lr < math.inf and 0 < module_lr < math.inf and tol >= 0):
        raise ValueError(f"need lr > 0, module_lr > 0 and tol >= 0, got {lr}, {module_lr}, {tol}")
    tensors = [as_tensor(*pair) for pair in zip(_argument_names(model), data, strict=False)]
    if dtype is None:
        wide = any(tensor.dtype == torch.float64 for tensor in tensors)
        dtype = torch.float64 if wide else torch.get_default_dtype()
    if dtype not in (torch.float32, torch.float64):
        raise TypeError(f"dtype must be float32 or float64, got {dtype}")
    if device is None:
        device = next((t.device for t in tensors if not t.is_cpu), torch.get_default_device())
    device = torch.device(device)
    tensors = [place(tensor, dtype, device) for tensor in tensors]
    if batch_size is not None and batch_size >= count_rows(tensors):
        batch_size = None

    with seeded(seed, device), torch.enable_grad():
        batches = Minibatches(tensors, batch_size)
        example = batches.next()
        program = Program(model, example, dtype, device)
        if batch_size is not None:
            program.check_rows(tensors, torch.arange(batch_size, device=device))
        trainer = Trainer(program, batches, lr, module_lr)
        schedule = Schedule(steps, 2 * batches.count, tol)
        with tqdm(
            total=steps, desc="ADVI", disable=None if progress is None else not progress
        ) as bar:
            while length := schedule.next_window():
                average = trainer.run_window(length, schedule, bar)
                schedule.close_window(trainer.elbo[-length:], average)
    if tol > 0 and not schedule.converged:
        message = f"ADVI had not converged to tol={tol} after {steps} steps; raise steps"
        if batch_size is not None:
            message += " or batch_size"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return Posterior(program, average, trainer.elbo, schedule.converged, example)


def check_positive_integers(**options: Any) -> None:
    for name, value in options.items():
        if not isinstance(value, numbers.Integral) or value < 1:
            raise ValueError(f"{name} must be a positive integer, got {value!r}")


def _argument_names(model: Callable[..., object]) -> Iterator[str]:
    function = model.forward if isinstance(model, torch.nn.Module) else model
    parameters = list(inspect.signature(function).parameters.values())[1:]
    names = [repr(p.name) for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    names_then_positions = itertools.chain(names, itertools.count(len(names) + 1))
    return (f"the data argument {name}" for name in names_then_positions)
