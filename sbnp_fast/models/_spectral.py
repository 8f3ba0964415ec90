"""The default neural process: the latent is each task's spectrum over a learned basis.

    y(x) = m(x) + √s Σₖ √πₖ wₖ φₖ(x) + √τ σ(x) ε,    w, ε ~ N(0, I)

Given π, s and τ this is a linear regression, so w is integrated out.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.utils.checkpoint import checkpoint

from ._basis import Basis
from ._chunks import POINTS_AT_ONCE, by_points, group_sizes, joined
from ._counts import ENDLESS
from ._draws import Draws, Reader, Readings, Units
from ._encoder import ROUNDS, Belief, Encoder
from ._latents import Shares
from ._points import Batch
from ._regression import Design, Regression
from ._unfamiliar import extra_noise, own_level, stand_in

LEAST_BASES = 16  # draws of the basis in a prediction; each may serve several of the spectrum
NUMBERS_AT_ONCE = 2**20  # draws × tasks × values × columns in one solve


class SpectralNetworks(nn.Module):
    def __init__(self, x_dim: int, y_dim: int, width: int, latent: Shares, learn_noise: bool):
        super().__init__()
        self.basis = Basis(x_dim, y_dim, latent.size)
        self.encoder = Encoder(latent, width, learn_noise)


class Inputs(NamedTuple):
    """All that a prediction needs of some points, whatever the draw of the basis."""

    features: Tensor  # which fade out away from the training inputs
    stand_in: Tensor  # [B, N, R]
    left_over: Tensor  # [B, N, 1]


class Spectral(NamedTuple):
    """The model's parts, and what is computed from them. All is in standardised units."""

    latent: Shares
    networks: SpectralNetworks
    units: Units

    def training_regression(self, batch: Batch) -> tuple[Regression, Belief]:
        """Under one draw of the basis, the batch's regression and what the encoder makes of it."""
        basis = self.networks.basis
        features = basis.waves(batch.x, self.units.region)
        columns, mean, log_noise = basis(
            features, basis.weights(self.units.counts.tasks, draw=True)
        )
        design = Design(columns, mean, self._log_noise(log_noise))
        regression = Regression.of(design, batch.y, batch.observed)
        least_log_tau = self._least_log_tau(design, batch.observed)
        return regression, self.networks.encoder(self.latent, regression, least_log_tau, True)

    def infer(self, context: Batch) -> tuple[Regression, Belief, Tensor]:
        """Under the mean basis: the context's regression, the belief, and the basis's weights."""
        weights = self.networks.basis.weights(self.units.counts.tasks, draw=False)
        regression, belief, _ = self._condition(
            context, self._inputs(context, context.x[:, :0])[0], weights
        )
        return regression, belief, weights

    def posterior(self, context: Batch) -> tuple[Tensor, Tensor]:
        """The latent's offsets, and the task's most likely log α."""
        belief = self.infer(context)[1]
        return belief.offsets, self.networks.encoder.typical(self.latent, belief)[2]

    def gains(self, context: Batch) -> Tensor:
        """What each principal direction, largest first, adds to the context's log-evidence."""
        regression, belief, _ = self.infer(context)
        solution = regression.solve(*self.networks.encoder.typical(self.latent, belief)[:2])
        directions, sizes, _ = torch.linalg.svd(solution.rows, full_matrices=False)
        signal = sizes.square() / solution.tau[:, None]
        energy = (regression.residuals[:, None] @ directions)[:, 0].square() / solution.tau[:, None]
        return (energy * signal / (1 + signal) - signal.log1p()) / 2

    def spectrum(self, context: Batch) -> Tensor:
        """Each principal direction's share of the task's variance over the training inputs."""
        _, belief, weights = self.infer(context)
        basis, region = self.networks.basis, self.units.region
        columns = basis(basis.waves(region.anchors, region), weights)[0].flatten(0, 1).double()
        stds = (self.networks.encoder.typical(self.latent, belief)[0].double() / 2).exp()
        covariance = columns.T @ columns * stds[:, None] * stds[..., None]
        variances = torch.linalg.eigvalsh(covariance).flip(-1).clamp(min=0)
        return (variances / variances.sum(-1, keepdim=True)).to(weights.dtype)

    def draw(self, context: Batch, x_target: Tensor, draws: int, read: Reader) -> Readings:
        given, wanted = self._inputs(context, x_target)
        values = context.y.shape[-1] * len(x_target) * (x_target.shape[1] + context.x.shape[1])
        run: Callable[..., list[Tensor]] = self._draw_with_one_basis
        if torch.is_grad_enabled() and values * self.latent.size > NUMBERS_AT_ONCE:
            run = partial(checkpoint, run, use_reentrant=False)  # or autograd would keep every draw
        bases = 1 if self.units.counts.tasks == ENDLESS else max(LEAST_BASES, math.isqrt(2 * draws))
        for group in group_sizes(draws, -(-draws // bases)):
            yield tuple(run(context, given, wanted, group, read))

    def _draw_with_one_basis(
        self, context: Batch, given: Inputs, wanted: Inputs, draws: int, read: Reader
    ) -> list[Tensor]:
        weights = self.networks.basis.weights(self.units.counts.tasks, draw=True)
        regression, belief, (level, doubt) = self._condition(context, given, weights)
        columns, mean, log_noise = self._design(wanted, weights, doubt)
        columns, mean = columns.flatten(1, 2), mean + level[:, None]

        def drawn(group: int) -> Draws:
            solution = regression.solve(*self.networks.encoder.draw(self.latent, belief, group)[:2])
            coefficients = solution.posterior(columns.dtype)
            change = (columns @ coefficients.mean).view(group, *mean.shape)
            noise = solution.tau[..., None, None] * (2 * log_noise).exp()
            noise = noise.maximum(self.units.least_noise.square()) + wanted.left_over
            return Draws(mean + change, noise.sqrt(), (columns, coefficients))

        at_once = NUMBERS_AT_ONCE // max(columns.numel() + regression.rows.numel(), 1)
        return joined((read(drawn(group)) for group in group_sizes(draws, at_once)), draws)

    def _inputs(self, context: Batch, x_target: Tensor) -> tuple[Inputs, Inputs]:
        """Away from the training inputs, a generic process with the data's spread takes over."""
        basis, region, points = self.networks.basis, self.units.region, context.x.shape[1]
        x = torch.cat([context.x, x_target], 1)
        familiarity = region.familiarity(x)
        real = pad(context.mask, (0, x_target.shape[1]), value=True)
        noise = (2 * self._log_noise(0.0) + self._expected()[1]).exp().mean()
        signal = (1 - noise).clamp(min=0.1)
        features, left_over = stand_in(
            x, (1 - familiarity.square()) * real * signal, points, context.y.shape[-1]
        )

        def faded(x: Tensor, familiarity: Tensor) -> Tensor:
            return basis.waves(x, region) * familiarity

        given, wanted = (
            Inputs(
                by_points(faded, x[:, part], familiarity[:, part, None].to(x)),
                features[:, part],
                left_over[:, part],
            )
            for part in (slice(points), slice(points, None))
        )
        return given, wanted

    def _design(self, inputs: Inputs, weights: Tensor, level_std: Tensor) -> Design:
        """The columns are the basis, the stand-in process, and a level for each output."""
        columns, mean, log_noise = self.networks.basis(inputs.features, weights)
        each = torch.eye(mean.shape[-1], dtype=mean.dtype, device=mean.device)
        process = (inputs.stand_in[:, :, None, :, None] * each[:, None]).flatten(-2)
        levels = (each * level_std[:, None, None].to(mean)).expand(*mean.shape, -1)
        return Design(torch.cat([columns, process, levels], -1), mean, self._log_noise(log_noise))

    def _condition(
        self, context: Batch, given: Inputs, weights: Tensor
    ) -> tuple[Regression, Belief, tuple[Tensor, Tensor]]:
        """The regression about the task's own level, the belief, and that level with its doubt."""
        regression, least_log_tau = self._observe(context, given, weights)
        rows, ones = regression.rows.tensor_split([-context.y.shape[-1]], -1)
        level, doubt = own_level(regression._replace(rows=rows).solve(*self._expected()), ones)
        regression = regression._replace(
            rows=torch.cat([rows, ones * doubt[:, None]], -1),
            residuals=regression.residuals - (ones * level[:, None]).sum(-1),
        )
        belief = self.networks.encoder(self.latent, regression, least_log_tau)
        for _ in range(ROUNDS):
            solution = regression.solve(*self.networks.encoder.typical(self.latent, belief)[:2])
            extra = extra_noise(solution).to(belief.shifts)
            if self.units.noise_is_known or not extra.any():
                break
            belief = belief._replace(shifts=belief.shifts + pad(extra[:, None], (1, 1)))
        return regression, belief, (level, doubt)

    def _observe(self, context: Batch, given: Inputs, weights: Tensor) -> tuple[Regression, Tensor]:
        """The regression, with a unit level for each output, and each task's least log τ."""
        regression, least, unit = None, [], context.y.new_ones(1, context.y.shape[-1])
        parts = (
            torch.split(part, POINTS_AT_ONCE, 1) for part in (context.y, context.observed, *given)
        )
        for y, observed, *inputs in zip(*parts, strict=True):
            design = self._design(part := Inputs(*inputs), weights, unit)
            least.append(self._least_log_tau(design, observed))
            log_noise = ((2 * design.log_noise).exp() + part.left_over).log() / 2
            more = Regression.of(design._replace(log_noise=log_noise), y, observed)
            regression = more if regression is None else regression.merge(more)
        assert regression is not None
        return regression, torch.stack(least).amax(0)

    def _expected(self) -> tuple[Tensor, Tensor]:
        """The log-variances and log τ of a typical task."""
        encoder = self.networks.encoder
        return encoder.typical(self.latent, encoder.prior(self.latent))[:2]

    def _least_log_tau(self, design: Design, observed: Tensor) -> Tensor:
        """τ may fall until the noise at one of the points meets its floor."""
        room = (self.units.least_noise.log() - design.log_noise).where(observed, -torch.inf)
        return 2 * pad(room.flatten(1), (0, 1), value=-20.0).amax(1)

    def _log_noise(self, variation: Tensor | float) -> Tensor:
        learned, least = self.networks.basis.log_noise() + variation, self.units.least_noise.log()
        return least.expand_as(learned) if self.units.noise_is_known else learned.logaddexp(least)
