"""The time of a training step, with the fused latent and with plain PyTorch ops in its place."""

import time

import torch
from torch import Tensor

from .. import _plain
from ..models import SBNP, fit
from ..models._latents import Sticks
from ..models._tasks import Tasks


class PlainSticks(Sticks):
    def draw(
        self,
        log_a: Tensor,
        log_b: Tensor,
        prior_log_a: Tensor | float,
        prior_log_b: Tensor,
        sample_shape: tuple[int, ...],
    ) -> tuple[Tensor, Tensor]:
        a, b = log_a.exp(), log_b.exp()
        u = a.new_empty(sample_shape + a.shape).uniform_(1e-4, 1 - 1e-4)  # the ends give NaN
        weights = _plain.stick_breaking(_plain.rsample(a, b, u))
        kl = _plain.kl((log_a - prior_log_a).exp(), b, 1.0, prior_log_b.exp()).sum(-1)
        return (weights if self.raw else weights.log()), kl


def step_times(tasks: Tasks, device: str, steps: int = 100, rounds: int = 3) -> tuple[float, float]:
    """Seconds for a step of the default `SBNP`: fused, and plain. The best of several rounds."""
    fused, plain = SBNP().to(device), SBNP()
    plain.latent = PlainSticks(plain.config["sticks"], plain.config["concentration"], False, False)
    plain.to(device)

    def seconds(model: SBNP) -> float:
        ends = []
        # The weights hardly move, which keeps the plain ops finite. Their backward waits for the
        # device, and so cannot be captured in a graph.
        fit(
            model,
            tasks,
            2 * steps,
            learning_rate=1e-6,
            cuda_graph=model is fused,
            callback=lambda _: ends.append(time.perf_counter()),
            progress=False,
        )
        return (ends[-1] - ends[steps - 1]) / steps

    best = torch.tensor([[seconds(fused), seconds(plain)] for _ in range(rounds)]).amin(0)
    return best[0].item(), best[1].item()
