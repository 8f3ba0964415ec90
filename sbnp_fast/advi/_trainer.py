"""Gradient steps on the ELBO."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from tqdm.auto import tqdm

from ._mean_field import MeanField
from ._minibatches import Minibatches
from ._program import Program
from ._schedule import Schedule
from ._trace import Trace


class Trainer:
    """Steps come in antithetic pairs: the second has the first's rows, and its noise negated."""

    def __init__(self, program: Program, batches: Minibatches, lr: float, module_lr: float) -> None:
        self.elbo: list[float] = []
        self._program, self._batches = program, batches
        self._lr, self._module_lr = lr, module_lr
        self._weights = [weight for weight in program.modules.parameters() if weight.requires_grad]
        # With the usual 0.999, the first gradients of a wide encoder slow thousands of steps.
        group = {"params": self._weights, "betas": (0.9, 0.99)}
        self._adam = torch.optim.Adam([group], maximize=True, fused=True)
        self._batch = batches.next()
        self.gaussian = MeanField(program.join(list(program.start.values())), *program.limits())
        self.gaussian.choose_scales(lambda z: self._differentiate(z)[1])

    def run_window(self, length: int, schedule: Schedule, bar: tqdm) -> Tensor:
        """Take `length` steps, and return the average of the Gaussian's parameters over them."""
        average = self.gaussian.state.clone()
        for index in range(length):
            mirror = len(self.elbo) % 2 == 1
            if not mirror:
                self._begin_pair(schedule)
            self._step(mirror)
            average.lerp_(self.gaussian.state, 1 / (index + 1))
            if bar.update():
                recent = self.elbo[-100:]
                bar.set_postfix_str(f"ELBO {sum(recent) / len(recent):.6g}", refresh=False)
        return average

    def _begin_pair(self, schedule: Schedule) -> None:
        if schedule.refining:  # earlier gradients say little about later ones
            self._batches.start_remembering(self.gaussian.loc)
        self._batch = self._batches.next()
        factor = schedule.rate_factor(len(self.elbo))
        self.gaussian.set_rate(self._lr * factor, schedule.span)
        self._adam.param_groups[0]["lr"] = self._module_lr * factor

    def _step(self, mirror: bool) -> None:
        z, surprise = self.gaussian.draw(mirror)
        log_joint, gradient, weight_gradients = self._differentiate(z)
        self.elbo.append(log_joint + surprise)
        self.gaussian.update(self._batches.denoise(gradient), mirror)
        if self._weights:
            for weight, weight_gradient in zip(self._weights, weight_gradients, strict=True):
                # Fused Adam needs a gradient laid out as its parameter is.
                weight.grad = torch.empty_like(weight).copy_(weight_gradient)
            self._adam.step()
            self._adam.zero_grad()

    def _differentiate(self, z: Tensor) -> tuple[float, Tensor, Sequence[Tensor]]:
        """The log joint density, and its gradients in the global latents and networks' weights."""
        draws = {name: piece.requires_grad_() for name, piece in self._program.split(z).items()}
        trace = self._program.run(draws, self._batch)
        total = trace._total(row_weight=self._batches.count)
        inputs = [*draws.values(), *self._weights]
        gradients = torch.autograd.grad(total, inputs, materialize_grads=True)
        gradient = self._program.join(gradients[: len(draws)])
        weight_gradients = gradients[len(draws) :]
        log_joint, gradient_sum = total.item(), gradient.sum()
        for weight_gradient in weight_gradients:
            gradient_sum += weight_gradient.sum()
        if not math.isfinite(log_joint + gradient_sum.item()):
            cause = _what_is_not_finite(trace, dict(zip(draws, gradients, strict=False)))
            raise FloatingPointError(
                f"the ELBO is not finite at step {len(self.elbo) + 1}: {cause}"
            )
        return log_joint, gradient, weight_gradients


def _what_is_not_finite(trace: Trace, gradients: dict[str, Tensor]) -> str:
    for term in trace._terms:
        if not term.log_density.isfinite():
            return f"{term.label} has log-density {term.log_density.item()}"
    names = [repr(name) for name, gradient in gradients.items() if not gradient.sum().isfinite()]
    return f"the gradient of {' and '.join(names) or 'a network'} is NaN or infinite"
