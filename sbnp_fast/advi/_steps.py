"""Natural-gradient steps on the ELBO: the Bayesian learning rule (Khan and Rue 2023).

In whitened coordinates, with g = E[∇ log p], T = −E[∇² log p] and a rate r, the rule takes the
precision to P = I + r (T − I), and moves the mean by r P⁻¹ g. At r = 1 that is Newton's method.
"""

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.distributions import Chi2

from ._data import Data, Minibatches
from ._density import OUT_OF_RANGE, LogJoint
from ._gaussians import Full, Gaussian, LowRank, entropy, orthonormal

MAX_GROWTH = 4.0  # of a scale, in one of Newton's steps
ADAM_GROWTH = 1.2
MAX_OVERFLOWS = 20  # more mean that the posterior reaches where the model is undefined
STEEP = 3.0  # a whitened slope at which negative curvature means a distant peak, not a saddle
FEWEST_PAIRS = 16  # of independent draws in a step
LEADS = 8  # new directions in which a step looks for correlations


class Stepper(ABC):
    def __init__(self, log_joint: LogJoint, batches: Sequence[Data]) -> None:
        self._log_joint, self._batches, self.overflows = log_joint, batches, 0
        self._has_units, self._extra_precision = log_joint.program.kinds()
        self._leads = self._extra_precision.new_zeros(0, len(self._has_units))

    def step(self, q: Gaussian, halvings: int, progress: float) -> tuple[Gaussian, float]:
        """The next Gaussian, and the ELBO of this one, which is narrowed if a draw overflows."""
        self._seed = int(torch.randint(2**62, ()))
        while self.overflows < MAX_OVERFLOWS:
            with contextlib.suppress(*OUT_OF_RANGE):
                return self._step(q, halvings, progress)
            q, self.overflows = q.rescaled(1 / MAX_GROWTH), self.overflows + 1
        return self._step(q, halvings, progress)

    @abstractmethod
    def window(self, halvings: int, steps: int) -> int: ...

    @abstractmethod
    def is_calm(self, halvings: int, shift: Tensor, swing: Tensor) -> bool:
        """From each marginal's move between windows and within the last, in units of `tol`."""

    @abstractmethod
    def _step(self, q: Gaussian, halvings: int, progress: float) -> tuple[Gaussian, float]: ...

    def _evaluate(self, q: Gaussian, noise: Tensor, train: bool = False) -> tuple[Tensor, Tensor]:
        """log p at whitened points, and its gradients in real space."""
        offsets = q.offset(noise)
        values, slopes = self._log_joint.gradients(
            q.loc + offsets, self._batches, self._seed, train
        )
        return values, slopes.addcmul_(offsets, self._extra_precision, value=-1)

    def _limits(self, q: Gaussian, most: float) -> Tensor:
        """On a step in real space. Logs and logits have no units, and overflow easily."""
        return q.scale.clamp_min(1).mul_(most).masked_fill_(self._has_units, math.inf)

    def _probe(self, q: LowRank, gradient: Tensor, rate: float) -> tuple[Tensor, Tensor]:
        """Curvatures and their whitened directions, in a subspace that moves to the extremes.

        It is a sweep of LOBPCG (Knyazev 2001), on differences of gradients around one draw.
        """
        basis = orthonormal(torch.cat([q.axes, q.whiten_gradient(gradient)[None], self._leads]))
        points = torch.randn_like(q.loc) + torch.cat([basis, -basis]) / 2
        ahead, behind = self._evaluate(q, points)[1].chunk(2)
        products = q.whiten_gradient(behind - ahead)
        projected = products @ basis.T
        residuals = products - projected @ basis
        self._leads = torch.linalg.eigh(residuals @ residuals.T)[1].T[-LEADS:] @ residuals
        curvatures, rotation = _principal(projected, rate)
        return curvatures, rotation @ basis


class Newton(Stepper):
    """Long steps, each from many draws on all of `batches`."""

    _sizing = 16  # steps at most, before the mean first moves

    def window(self, halvings: int, steps: int) -> int:
        return 2 * 2**halvings

    def is_calm(self, halvings: int, shift: Tensor, swing: Tensor) -> bool:
        return not self._sizing and bool(torch.cat([shift, swing]).abs().max() <= 1.5)

    def _step(self, q: Gaussian, halvings: int, progress: float) -> tuple[Gaussian, float]:
        rate = 0.5**halvings
        chunk = self._log_joint.chunk  # far fewer draws than this cost no more than one
        pairs = min(max(4, chunk // 64) * 4**halvings, max(32, chunk // 2), 1024)
        points, weights = _cubature(q, pairs)
        values, gradients = self._evaluate(q, points)
        elbo = weights @ (values + (points.square().sum(1) - len(q.loc)) / 2) + entropy(q)
        gradient, whitened = weights @ gradients, q.whiten_gradient(gradients)
        if isinstance(q, Full):
            curvatures, directions = _principal(-(points.T * weights) @ whitened, rate)
            typical = curvatures
        else:
            typical = _diagonal(points, weights, whitened, rate)
            q = q.stretched_diagonal(_stretch(_upright(typical, weights @ whitened), rate))
            curvatures, directions = self._probe(q, gradient, rate)
        slopes = directions @ q.whiten_gradient(gradient)
        curvatures = _upright(curvatures, slopes)
        # Too narrow a Gaussian would seek the mode, and a hierarchy has none. Too wide a one has
        # gradients that say nothing of where to go.
        unsized = typical.abs().quantile(0.25) < 0.25 or typical.abs().max() > 100
        self._sizing = self._sizing - 1 if self._sizing and unsized else 0
        if self._sizing:
            return q.stretched(directions, _stretch(curvatures.abs(), rate)), elbo.item()
        if isinstance(q, LowRank) and not q.rank:  # which has no memory of a ridge's length
            precisions = curvatures.abs().clamp_min(1e-8)
        else:
            precisions = (1 + rate * (curvatures - 1)).abs().clamp_min(MAX_GROWTH**-2)
        step = rate * (slopes / precisions) @ directions
        step /= (q.offset(step).abs() / self._limits(q, 2.0)).max().clamp_min(1)
        step = self._backtrack(q, points[:-1], step)
        self._leads = torch.cat([self._leads[-LEADS:], step[None]])
        q = replace(q, loc=q.loc + q.offset(step))
        q = q.stretched(directions, _stretch(curvatures, rate))
        if slopes.abs().max() > 10 * STEEP:  # so far off that a log's width means nothing yet
            q = q.rescaled(1 / q.scale.clamp_min(1).masked_fill_(self._has_units, 1))
        return q, elbo.item()

    def _backtrack(self, q: Gaussian, noise: Tensor, step: Tensor) -> Tensor:
        """Shorten a long step until it does not lower the mean log-density of some draws."""
        noise = noise.unflatten(0, (2, -1))[:, :16].flatten(0, 1)

        def height(step: Tensor) -> float:
            with contextlib.suppress(*OUT_OF_RANGE):
                values = self._log_joint.values(q.draw(noise + step), self._batches, self._seed)
                return values.mean().nan_to_num(-math.inf).item()
            return -math.inf

        if step.square().mean() > 0.25 or step.abs().max() > 2:
            start = height(0 * step)
            while step.abs().max() > 0.5 and height(step) < start - 1e-6 * abs(start):
                step = step / 3
        return step


class Adam(Stepper):
    """Short steps from one minibatch and one pair of draws, for networks or very many latents.

    Adam picks the whitened direction of the mean's step. Its length is in posterior standard
    deviations, plus the distance travelled lately, so that it grows on a long approach.
    """

    def __init__(self, log_joint: LogJoint, data: Data, lr: float, module_lr: float) -> None:
        super().__init__(log_joint, [])
        self._data, self._lr, self._module_lr, self._taken = data, lr, module_lr, 0
        self._direction, self._travel = (torch.zeros_like(self._extra_precision) for _ in range(2))
        # With the usual 0.999, the first gradients of a wide encoder slow thousands of steps.
        groups: list[dict] = [{"params": [self._direction]}, {"params": log_joint.weights}]
        self._adam = torch.optim.Adam(groups, betas=(0.9, 0.99), maximize=True, fused=True)

    def window(self, halvings: int, steps: int) -> int:
        longest = max(1, steps // 4)
        unit = min(
            self._log_joint.batch_count if halvings else 1, longest
        )  # errors cancel in a pass
        return unit * math.ceil(min(50 * 2**halvings, longest) / unit)

    def is_calm(self, halvings: int, shift: Tensor, swing: Tensor) -> bool:
        return halvings >= 3 and bool((shift.abs() <= 10).all())

    def _step(self, q: Gaussian, halvings: int, progress: float) -> tuple[Gaussian, float]:
        count, size = self._log_joint.batch_count, len(q.loc)
        if self._taken % count == 0:
            self._pass = Minibatches(self._data, count)
        self._batches = [self._pass[self._taken % count]]
        noise = torch.randn_like(q.loc, dtype=self._log_joint.program.dtype).double()
        values, gradients = self._evaluate(q, torch.stack([noise, -noise][: 1 + size]), train=True)
        elbo = (values.mean() + (noise @ noise - size) / 2 + entropy(q)).item()
        gradient = gradients.mean(0)
        excess = q.whiten_gradient(gradients[-1] - gradient) - noise  # about (T − I) ε
        self._taken += 1

        cooling = min(0.5**halvings, max(0.05, 2 * (1 - progress)))
        rate = self._lr * cooling
        # A long memory near the end, or Adam would clip rare large gradients, as of a rare word.
        forget = min(0.1, 10 * rate**2, 1 / count if halvings or progress > 0.5 else 1)
        self._adam.param_groups[0].update(lr=rate, betas=(0.9, 1 - forget))
        self._adam.param_groups[1].update(lr=self._module_lr * cooling)
        self._direction.zero_().grad = q.whiten_gradient(gradient)
        self._adam.step()
        self._adam.zero_grad()
        lengths, limit = q.whiten(self._travel).abs_().add_(1), self._limits(q, 0.1)
        step = q.offset(lengths * self._direction).clamp_(-limit, limit)
        self._travel.mul_(0.98).add_(step)

        q = replace(q, loc=q.loc + step).stretched_diagonal(
            _stretch(1 + excess * noise, rate, ADAM_GROWTH)
        )
        if isinstance(q, Full):
            rate, basis = min(rate, 1 / size), orthonormal(torch.stack([noise, excess]))
            excesses, rotation = _principal((basis @ excess).outer(basis @ noise), rate)
            q = q.stretched(rotation @ basis, _stretch(1 + excesses, rate, ADAM_GROWTH))
        elif q.rank and self._taken % (10 + 10 * halvings) == 0:  # a probe costs some sixty draws
            curvatures, directions = self._probe(q, gradient, rate)
            q = q.stretched(
                directions, _stretch(curvatures, min(1, 3 * (1 + halvings) * rate), ADAM_GROWTH)
            )
        return q, elbo


def _cubature(q: Gaussian, pairs: int) -> tuple[Tensor, Tensor]:
    """Whitened points (some, their negatives, and the origin), and weights for a mean over q."""
    size = len(q.loc)
    if isinstance(q, Full) or size <= FEWEST_PAIRS:
        # Genz and Monahan's (1999) rule, which is unbiased, and exact for a Gaussian posterior.
        frames = math.ceil(pairs / size)
        axes = orthonormal(q.loc.new_empty(frames, size, size).normal_()).flatten(0, 1)
        radii = Chi2(q.loc.new_tensor(size + 2)).sample((len(axes),)).sqrt()
        half, weights = axes * radii[:, None], 0.5 / frames / radii.square()
    else:
        half = q.loc.new_empty(max(FEWEST_PAIRS, pairs), size).normal_()
        weights = half.new_full((len(half),), 0.5 / len(half))
    points = torch.cat([half, -half, torch.zeros_like(half[:1])])
    return points, torch.cat([weights, weights, 1 - 2 * weights.sum(0, keepdim=True)])


def _principal(matrix: Tensor, rate: float) -> tuple[Tensor, Tensor]:
    """Curvatures and their directions, from an estimate of T. Its asymmetry shows its error."""
    values, vectors = torch.linalg.eigh((matrix + matrix.T) / 2)
    return _cautious(values, ((matrix - matrix.T) @ vectors).norm(dim=0) / 2, rate), vectors.T


def _diagonal(points: Tensor, weights: Tensor, gradients: Tensor, rate: float) -> Tensor:
    """The diagonal of T, by regressing each coordinate's gradient on its own noise."""
    ahead, behind = gradients[:-1].chunk(2)
    roots = weights[: len(ahead), None].sqrt()
    noise, change = roots * points[: len(ahead)], roots * (behind - ahead) / 2
    squares = noise.square().sum(0)
    slope = (change * noise).sum(0) / squares
    return _cautious(slope, ((change - slope * noise) * noise).norm(dim=0) / squares, rate)


def _cautious(curvature: Tensor, error: Tensor, rate: float) -> Tensor:
    """Adds about r error² / 2, as do Lin, Schmidt and Khan (2020), so that noise cannot widen q."""
    return curvature + (error.square() + rate**-2).sqrt() - 1 / rate


def _upright(curvature: Tensor, slope: Tensor) -> Tensor:
    return torch.where(slope.abs() > STEEP, curvature.abs(), curvature)


def _stretch(curvature: Tensor, rate: float, most: float = MAX_GROWTH) -> Tensor:
    """The rule's factor for a scale, limited: a curvature can be negative, or round C to 0."""
    return (1 + rate * (curvature - 1)).clamp(most**-2, 1e8).rsqrt()
