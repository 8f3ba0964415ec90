"""Infers each task's spectrum: its stick weights, and its scale, noise and concentration."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ._basis import PACE, scale_penalty
from ._latents import Shares
from ._regression import Regression

ROUNDS = 3
LOG_CONCENTRATIONS = (-4.0, 18.0)


class Belief(NamedTuple):
    """A task's posterior. Its three scalars, the logs of s, τ and α, are Gaussian."""

    offsets: Tensor  # of the latent from its prior
    shifts: Tensor  # [B, 3]: of the scalars' means from their priors'
    log_shrinkage: Tensor  # [B, 3]: the log of their deviations over their priors'
    least_log_tau: Tensor


class Encoder(nn.Module):
    """Each round solves the regression under the last guess, and improves the guess from it.

    The scalars take MacKay's (1992) updates, shrunk towards their priors. A network corrects
    those, and moves the latent. It sees nothing that grows with the number of points.
    """

    varies: Tensor  # 1 for each scalar that may differ between tasks
    places: Tensor

    def __init__(self, latent: Shares, width: int, learn_noise: bool) -> None:
        super().__init__()
        learn_concentration = latent.log_concentration.requires_grad
        varies = torch.tensor([1.0, learn_noise, learn_concentration])
        self.register_buffer("varies", varies, persistent=False)
        self.register_buffer("places", torch.arange(float(latent.size)), persistent=False)
        self.centres = nn.Parameter(torch.zeros(2))
        self.spreads = nn.Parameter(torch.zeros(3))
        self.coupling = nn.Parameter(torch.zeros(1))  # of log s to log α, under the prior
        last = nn.Linear(width, latent.offsets + 6)
        self.network = nn.Sequential(nn.Linear(2 * latent.size + 9, width), nn.SiLU(), last)
        with torch.no_grad():  # start at MacKay's updates
            last.weight.mul_(0.05)
            last.bias.zero_()

    def prior(self, latent: Shares) -> Belief:
        """The belief without data, for one task."""
        zeros = self.spreads.new_zeros
        return Belief(zeros(1, latent.offsets), zeros(1, 3), zeros(1, 3), zeros(1) - torch.inf)

    def forward(
        self, latent: Shares, regression: Regression, least_log_tau: Tensor, training: bool = False
    ) -> Belief:
        """In `training`, the gradient treats what each round sees as data."""
        belief = self.prior(latent)._replace(least_log_tau=least_log_tau)
        has_data, half_variances = (regression.values > 0)[:, None], self._spreads().square() / 2
        # Zero in value: what the data say of a scalar stays put when its prior's centre moves.
        aim = self._centres(latent).detach() - self._centres(latent) if training else 0.0
        for _ in range(ROUNDS):
            with torch.set_grad_enabled(torch.is_grad_enabled() and not training):
                seen, steps, freedoms = self._look(latent, regression, belief)
            offsets, shifts, widths = self.network(seen).split([latent.offsets, 3, 3], -1)
            evidence = freedoms * half_variances  # the data's precision over the prior's
            trust, slack = evidence / (1 + evidence), (freedoms / 32 + 1).rsqrt()
            belief = Belief(
                belief.offsets + 2 * offsets * has_data,
                trust * (aim + steps + 2 * slack * shifts),
                trust * (widths / 2).tanh() - evidence.log1p() / 2,
                least_log_tau,
            )
            aim = belief.shifts
        return belief

    def typical(self, latent: Shares, belief: Belief) -> tuple[Tensor, Tensor, Tensor]:
        """The log-variances of the coefficients, log τ and log α, at the belief's centre."""
        log_scale, log_tau, log_concentration = self._scalars(latent, belief, belief.shifts)
        log_weights = latent.typical_log_weights(belief.offsets, log_concentration)
        return log_weights + log_scale, log_tau, log_concentration

    def draw(self, latent: Shares, belief: Belief, draws: int) -> tuple[Tensor, Tensor, Tensor]:
        """Draws of the coefficients' log-variances and of log τ, and the KL from the prior."""
        spreads = self._spreads()
        noise = belief.shifts.new_empty(draws, *belief.shifts.shape).normal_()
        shifts = belief.shifts + noise * belief.log_shrinkage.exp() * (spreads * self.varies)
        log_scale, log_tau, log_concentration = self._scalars(latent, belief, shifts)
        log_weights, kl = latent.log_weights(belief.offsets, log_concentration)
        squares = (belief.shifts / spreads).square() + (2 * belief.log_shrinkage).expm1()
        return log_weights + log_scale, log_tau, kl + (squares / 2 - belief.log_shrinkage).sum(-1)

    def penalty(self) -> Tensor:
        return scale_penalty(self.spreads, self.coupling)

    def _centres(self, latent: Shares) -> Tensor:
        return torch.cat([PACE * self.centres * self.varies[:2], latent.log_concentration[None]])

    def _spreads(self) -> Tensor:
        return (PACE * self.spreads).exp() / 2

    def _scalars(
        self, latent: Shares, belief: Belief, shifts: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        log_scale, log_tau, log_concentration = (shifts + self._centres(latent)).split(1, -1)
        log_scale = log_scale + self.coupling * shifts[..., 2:]
        log_tau = log_tau[..., 0].maximum(belief.least_log_tau)
        return log_scale, log_tau, log_concentration.clamp(*LOG_CONCENTRATIONS)

    def _look(
        self, latent: Shares, regression: Regression, belief: Belief
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The network's input, and each scalar's update with the degrees of freedom behind it."""
        log_variances, log_tau, log_concentration = self.typical(latent, belief)
        means, known, misfit = regression.solve(log_variances, log_tau).coefficients()
        noise_freedom = (regression.values - known.sum(-1)).clamp(min=0)
        power, known = means[:, : latent.size].square(), known[:, : latent.size]
        freedom, variances = known.sum(-1), self._spreads().square()

        # How each log-weight moves with log α, beyond what the scale can make up for.
        tilt = self.places / (1 + log_concentration.exp()) - 1
        tilt = tilt - ((tilt * known).sum(-1) / (freedom + 2 / variances[0]))[:, None]
        rising, falling = tilt.clamp(min=0), -tilt.clamp(max=0)
        found = [power.sum(-1), misfit, (rising * power + falling * known).sum(-1)]
        expected = [freedom, noise_freedom, (rising * known + falling * power).sum(-1)]
        steps = torch.stack(found, -1).log1p() - torch.stack(expected, -1).log1p()
        of_scale, of_tau, of_concentration = steps.unbind(-1)
        of_tau = of_tau.maximum(belief.least_log_tau - log_tau)
        steps = torch.stack([of_scale, of_tau, of_concentration / 2], -1)

        freedoms = torch.stack([freedom, noise_freedom, (tilt * known).square().sum(-1)], -1)
        freedoms = freedoms * self.varies
        shifts, amount = belief.shifts.expand_as(steps), freedoms / (freedoms + 32)
        unbounded = torch.cat([power - known, steps, shifts], -1)
        seen = torch.cat([unbounded.asinh(), known, 2 * amount], -1)
        return seen.to(shifts), steps.to(shifts), freedoms.to(shifts)
