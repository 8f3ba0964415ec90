"""The map from real space to a prior's support, and the prior's density in real space."""

import contextlib
import itertools

import numpy as np
import torch
from torch import Tensor
from torch.distributions import (
    Beta,
    ComposeTransform,
    Dirichlet,
    Distribution,
    ExpTransform,
    Gamma,
    Independent,
    Kumaraswamy,
    Transform,
    TransformedDistribution,
    Uniform,
    biject_to,
    constraints,
)
from torch.distributions.utils import tril_matrix_to_vec
from torch.nn.functional import logsigmoid

from .. import kumaraswamy_log_prob, logits_to_simplex, stick_breaking
from .._math.sticks import log_sticks_left
from ..distributions import GEM, StickBreakingTransform
from ._matrices import TriangleTransform

LARGE_SIMPLEX = 32  # logits


class Support:
    """The bijection for one latent's prior."""

    def __init__(self, name: str, prior: Distribution, follow_transforms: bool = True) -> None:
        if not isinstance(prior, Distribution):
            raise TypeError(f"the prior of {name!r} must be a torch distribution, got {prior!r}")
        while type(prior) is Independent:  # every density is summed anyway
            prior = prior.base_dist
        self.prior = prior
        support = _plain(prior.support)
        self.is_simplex = support is constraints.simplex
        self._base = None
        if follow_transforms and not self.is_simplex and _overstates_support(prior):
            self._base = Support(name, prior.base_dist)  # type: ignore[attr-defined]
        self.is_real = support is constraints.real and self._base is None
        self.transform: Transform
        try:
            if self._base is not None:
                self.transform = ComposeTransform([self._base.transform, *prior.transforms])  # type: ignore[attr-defined]
            elif support is constraints.positive:
                self.transform = ExpTransform()
            elif self.is_simplex:
                self.transform = StickBreakingTransform()
            elif support in (constraints.positive_definite, constraints.lower_cholesky):
                self.transform = TriangleTransform(square=support is constraints.positive_definite)
            else:
                self.transform = biject_to(support)
        except NotImplementedError:
            cause = (
                "is discrete; sum it out of the model, for example with MixtureSameFamily"
                if support is not None and support.is_discrete
                else f"has the support {support}, which biject_to does not cover"
            )
            raise ValueError(f"the prior of {name!r}, {type(prior).__name__}, {cause}") from None

    @property
    def shape(self) -> torch.Size:
        """The latent's shape in real space."""
        shape = self.prior.batch_shape + self.prior.event_shape
        return torch.Size(self.transform.inverse_shape(shape))

    @property
    def has_units(self) -> Tensor:
        """Which coordinates are neither logs nor logits."""
        if isinstance(self.transform, TriangleTransform):
            return tril_matrix_to_vec(torch.eye(self.prior.event_shape[-1])) == 0
        return torch.tensor(self.is_real) if self._base is None else self._base.has_units

    @property
    def extra_precision(self) -> float:
        """What to add to the posterior precision of each coordinate.

        A sparse Dirichlet's logits would widen until one draw in a million takes all the mass: too
        seldom for any logit's gradient to learn of it, but among thousands of logits it spoils
        most draws. Keeping their scale below 2 leaves the optimum's mean weights as they are.
        """
        crowded = isinstance(self.prior, Dirichlet) and self.shape[-1] > LARGE_SIMPLEX
        return 0.25 if crowded else 0.0

    def default_start(self) -> Tensor:
        """The mean of a prior on the reals, if it has one; otherwise the origin of real space."""
        if self._base is not None:
            return self._base.default_start()
        if self.is_real:
            with contextlib.suppress(NotImplementedError):
                return self.prior.mean.nan_to_num(0.0, 0.0, 0.0)
        return torch.zeros(self.shape)

    def typical_log(self, like: Tensor) -> Tensor:
        """The log of a positive prior's median, or else of its mean, or else 0."""
        value = torch.ones_like(like)
        with contextlib.suppress(NotImplementedError):
            value = self.prior.mean
        with contextlib.suppress(NotImplementedError):
            value = self.prior.icdf(torch.full_like(like, 0.5))
        return value.detach().to(like).log().nan_to_num(0.0, 0.0, 0.0)

    def constrain(self, z: Tensor, log: bool) -> tuple[Tensor, Tensor]:
        """The value at `z` (or a simplex's log-weights), and log prior + log |det J|, summed.

        Dirichlet, GEM, Uniform, Beta, Kumaraswamy and Gamma are scored from exact logs, since
        their posteriors often reach to where the value itself rounds to the edge of the support.
        """
        prior = self.prior
        if self._base is not None:
            return self.transform(z), self._base.constrain(z, log=False)[1]
        if type(prior) is Dirichlet:
            log_weights, _ = logits_to_simplex(z, log=True)
            value = log_weights if log else self.transform(z)
            return value, _dirichlet_with_jacobian(prior.concentration, log_weights)
        if type(prior) is GEM:
            alpha, log_odds = prior.concentration[..., None], z - log_sticks_left(z)
            density = alpha.log() + logsigmoid(log_odds) + alpha * logsigmoid(-log_odds)
            return logits_to_simplex(z, log=True)[0] if log else self.transform(z), density.sum()
        value = self.transform(z)
        if type(self.transform) is ExpTransform:
            value = value.clamp_min(torch.finfo(z.dtype).tiny)
        if type(prior) is Uniform:
            return value, (logsigmoid(z) + logsigmoid(-z)).sum()
        if type(prior) is Beta:
            concentration = torch.stack([prior.concentration1, prior.concentration0], -1)
            return value, _dirichlet_with_jacobian(
                concentration, logsigmoid(torch.stack([z, -z], -1))
            )
        if isinstance(prior, Kumaraswamy):
            logs = logsigmoid(z), logsigmoid(-z)
            density = kumaraswamy_log_prob(logs, prior.concentration1, prior.concentration0)
            return value, (density + logs[0] + logs[1]).sum()
        if type(prior) is Gamma:
            shape, rate = prior.concentration, prior.rate
            return value, (shape * (z + rate.log()) - rate * value - shape.lgamma()).sum()
        density = prior.log_prob(value).sum()
        if not self.is_real:
            density = density + self.transform.log_abs_det_jacobian(z, value).sum()
        return logits_to_simplex(z, log=True)[0] if log else value, density


def _plain(support: constraints.Constraint | None) -> constraints.Constraint | None:
    """The constraint on one event, without the wrappers that only regroup axes."""
    while isinstance(support, constraints.independent | constraints.MixtureSameFamilyConstraint):
        support = support.base_constraint
    return constraints.positive if support is constraints.nonnegative else support


def _overstates_support(prior: Distribution) -> bool:
    """torch gives a `TransformedDistribution` its last transform's codomain, reached or not."""
    if type(prior).support is not TransformedDistribution.support:
        return False
    assert isinstance(prior, TransformedDistribution)
    sets = itertools.chain(
        [prior.base_dist.support], *((t.domain, t.codomain) for t in prior.transforms)
    )
    reached_and_needed = zip(sets, sets, strict=False)
    return _overstates_support(prior.base_dist) or any(
        _plain(reached) is not _plain(needed) for reached, needed in reached_and_needed
    )


def _dirichlet_with_jacobian(concentration: Tensor, log_weights: Tensor) -> Tensor:
    # log |det J| is the sum of the log-weights, which cancels the −1 of the density's α − 1.
    density = (concentration * log_weights).sum(-1)
    total = concentration.sum(-1)
    # An expanded prior repeats a few numbers, and lgamma is the dearest part of a large one.
    distinct = concentration[tuple(slice(None if s else 1) for s in concentration.stride())]
    return (density + total.lgamma() - distinct.lgamma().mean(-1) * log_weights.shape[-1]).sum()


def simplex_mean(loc: Tensor, scale: Tensor) -> Tensor:
    """The mean weights, in float64, when the logits are independent Gaussians.

    Rare weights are too heavy-tailed to average over draws. But the fractions are independent, so
    the mean weights are those of the mean fractions, each a Gauss–Hermite sum.
    """
    center = loc.double() - log_sticks_left(loc.double())
    nodes, masses = np.polynomial.hermite_e.hermegauss(64)
    fractions = torch.zeros_like(center)
    for node, mass in zip(nodes, masses / masses.sum(), strict=True):
        fractions.add_(center.add(scale, alpha=node).sigmoid_(), alpha=mass)
    return stick_breaking(fractions.clamp_(max=1))
