"""How good a predictive distribution is."""

from typing import NamedTuple

from torch import Tensor
from torch.distributions import Distribution


class Score(NamedTuple):
    log_likelihood: float  # mean, in nats
    coverage: float  # of the central 90% intervals


def score(predictive: Distribution, y: Tensor) -> Score:
    inside = (predictive.cdf(y) - 0.5).abs() < 0.45
    return Score(predictive.log_prob(y).mean().item(), inside.float().mean().item())
