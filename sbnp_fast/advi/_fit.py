"""The training loop."""

import inspect
import itertools
import math
import numbers
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from tqdm.auto import tqdm

from ._data import as_tensor, count_rows, place, take_rows
from ._mean_field import MeanField
from ._minibatches import Minibatches
from ._posterior import Posterior
from ._program import Program, seeded
from ._schedule import Schedule
from ._trace import Trace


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
        batch_size: Rows per step, sliced from the first axis of all data. None uses all rows.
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
        example = tensors if batch_size is None else _first_rows(tensors, batch_size)
        program = Program(model, example, dtype, device)
        if batch_size is not None:
            program.check_rows(example, _first_rows(tensors, batch_size + 1))
        batches = Minibatches(tensors, batch_size)
        trainer = _Trainer(program, batches, lr, module_lr)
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


def _argument_names(model: Callable[..., object]) -> Any:
    function = model.forward if isinstance(model, torch.nn.Module) else model
    parameters = list(inspect.signature(function).parameters.values())[1:]
    names = [repr(p.name) for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    names_then_positions = itertools.chain(names, itertools.count(len(names) + 1))
    return (f"the data argument {name}" for name in names_then_positions)


def _first_rows(data: Sequence[Tensor], count: int) -> list[Tensor]:
    return [take_rows(tensor, torch.arange(count, device=tensor.device)) for tensor in data]


class _Trainer:
    """Steps come in antithetic pairs: the second has the first's rows and its noise negated."""

    def __init__(self, program: Program, batches: Minibatches, lr: float, module_lr: float) -> None:
        self.program, self.batches = program, batches
        self.lr, self.module_lr = lr, module_lr
        self.elbo: list[float] = []
        is_real = [torch.full_like(z, program.is_real[name]) for name, z in program.start.items()]
        self.gaussian = MeanField(
            program.join(list(program.start.values())), program.join(is_real).bool()
        )
        self.weights = [p for p in program.modules.parameters() if p.requires_grad]
        self.adam = torch.optim.Adam([{"params": self.weights}], maximize=True, fused=True)

    def run_window(self, length: int, schedule: Schedule, bar: tqdm) -> Tensor:
        """Take `length` steps, and return the average of the Gaussian's parameters over them."""
        average = self.gaussian.state.clone()
        for index in range(length):
            mirror = len(self.elbo) % 2 == 1
            if not mirror:
                if schedule.refining:  # earlier gradients say little about later ones
                    self.batches.start_remembering(self.gaussian.loc)
                self.batch = self.batches.next()
                factor = schedule.rate_factor(len(self.elbo))
                self.gaussian.set_rate(self.lr * factor, schedule.span)
                self.adam.param_groups[0]["lr"] = self.module_lr * factor
            self._step(self.batch, mirror)
            average.lerp_(self.gaussian.state, 1 / (index + 1))
            if bar.update():
                recent = self.elbo[-100:]
                bar.set_postfix_str(f"ELBO {sum(recent) / len(recent):.6g}", refresh=False)
        return average

    def _step(self, batch: Sequence[Tensor], mirror: bool) -> None:
        z, surprise = self.gaussian.draw(mirror)
        draws = {name: piece.requires_grad_() for name, piece in self.program.split(z).items()}
        trace = self.program.run(draws, batch)
        total = trace._total(row_weight=self.batches.count)
        gradients = torch.autograd.grad(
            total, [*draws.values(), *self.weights], materialize_grads=True
        )
        gradient = self.program.join(gradients[: len(draws)])
        weight_gradients = gradients[len(draws) :]
        log_joint = total.item()
        if not math.isfinite(
            log_joint + sum(g.sum().item() for g in (gradient, *weight_gradients))
        ):
            self._raise_non_finite(trace, dict(zip(draws, gradients, strict=False)))
        self.elbo.append(log_joint + surprise)
        self.gaussian.update(self.batches.denoise(gradient), mirror)
        if self.weights:
            for weight, weight_gradient in zip(self.weights, weight_gradients, strict=True):
                weight.grad = weight_gradient.contiguous()
            self.adam.step()
            self.adam.zero_grad()

    def _raise_non_finite(self, trace: Trace, gradients: dict[str, Tensor]) -> None:
        causes = (
            [
                f"{term.label} has log-density {term.log_density.item()}"
                for term in trace._terms
                if not term.log_density.isfinite()
            ]
            or [
                f"the gradient of {name!r} is NaN or infinite"
                for name, gradient in gradients.items()
                if not gradient.sum().isfinite()
            ]
            or ["the gradient of a network's weights is NaN or infinite"]
        )
        raise FloatingPointError(
            f"the ELBO is not finite at step {len(self.elbo) + 1}: {', and '.join(causes)}"
        )
