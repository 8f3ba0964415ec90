"""The map from real space to a prior's support, and the prior's density in real space."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.distributions import (
    Beta,
    Dirichlet,
    Distribution,
    ExpTransform,
    Gamma,
    Independent,
    Kumaraswamy,
    Transform,
    Uniform,
    biject_to,
    constraints,
)
from torch.nn.functional import logsigmoid

from .. import kumaraswamy_log_prob, logits_to_simplex, stick_breaking
from ..distributions import StickBreakingTransform

LARGE_SIMPLEX = 32  # logits


class Support:
    """The bijection for one latent's prior."""

    def __init__(self, name: str, prior: Distribution) -> None:
        if not isinstance(prior, Distribution):
            raise TypeError(f"the prior of {name!r} must be a torch distribution, got {prior!r}")
        while type(prior) is Independent:  # every density is summed anyway
            prior = prior.base_dist
        self.prior = prior
        support = prior.support
        if isinstance(support, constraints.MixtureSameFamilyConstraint):
            support = support.base_constraint
        while isinstance(support, constraints.independent):
            support = support.base_constraint
        self.is_real = support is constraints.real
        self.is_simplex = support is constraints.simplex
        try:
            self.transform: Transform = (
                StickBreakingTransform() if self.is_simplex else biject_to(support)
            )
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

    def limits(self) -> tuple[float, float]:
        """The longest step, where the posterior is narrow, and the largest scale, in real space.

        Logs and logits have no units, and overshooting them overflows. A sparse Dirichlet's logits
        would widen until one draw in a million takes all the mass: too seldom for any logit's
        gradient to learn of it, but among thousands of logits it spoils most draws. A limit on the
        scale leaves the optimum's mean weights as they are.
        """
        crowded = self.is_simplex and self.shape.numel() > LARGE_SIMPLEX
        return math.inf if self.is_real else 0.1, 2.0 if crowded else math.inf

    def default_start(self) -> Tensor:
        """The mean of a prior on the reals, if it has one; otherwise the origin of real space."""
        if self.is_real:
            try:
                return self.prior.mean.nan_to_num(0.0, 0.0, 0.0)
            except NotImplementedError:
                pass
        return torch.zeros(self.shape)

    def constrain(self, z: Tensor, log: bool) -> tuple[Tensor, Tensor]:
        """The value at `z` (or a simplex's log-weights), and log prior + log |det J|, summed.

        Dirichlet, Uniform, Beta, Kumaraswamy and Gamma are scored from exact logs, since their
        posteriors often reach to where the value itself rounds to the edge of the support.
        """
        prior = self.prior
        if type(prior) is Dirichlet:
            log_weights, _ = logits_to_simplex(z, log=True)
            value = log_weights if log else self.transform(z)
            return value, _dirichlet_with_jacobian(prior.concentration, log_weights)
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
    sticks_left = torch.arange(loc.shape[-1], 0, -1, dtype=torch.float64, device=loc.device)
    center = loc - sticks_left.log()
    nodes, masses = np.polynomial.hermite_e.hermegauss(64)
    fractions = torch.zeros_like(center)
    for node, mass in zip(nodes, masses / masses.sum(), strict=True):
        fractions.add_(center.add(scale, alpha=node).sigmoid_(), alpha=mass)
    return stick_breaking(fractions.clamp_(max=1))
