"""Diagonal Gaussian mixtures as a matrix product: log w_k N(x | k) = coefficients_k · [x, x², 1].

The expansion cancels for a cluster that is narrow and far from the origin, so all is in float64,
on standardised data.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ._clustering import nearest_seeds
from ._trace import HALF_LOG_2PI

CPU_TILE = 2**15  # rows times components that stay in the L2 cache between passes
GPU_TILE = 2**25


def features(x: Tensor, jitter: Tensor | float = 0.0) -> Tensor:
    """[x, x², 1] for each row; or its expectation when noise of variance `jitter` is added."""
    columns = [x, x.square() + jitter, torch.ones_like(x[:, :1])]
    return torch.cat([block.T for block in columns]).T  # column-major, as the E-step reads it


def coefficients(log_weights: Tensor, means: Tensor, log_scales: Tensor) -> Tensor:
    quadratic = -0.5 * torch.exp(-2 * log_scales)
    half_linear = quadratic * means
    constant = torch.addcmul(log_scales, half_linear, means, value=-1).sum(1)
    constant = log_weights - constant - means.shape[1] * HALF_LOG_2PI
    return torch.cat([-2 * half_linear, quadratic, constant[:, None]], 1)


def expectation_step(coefficients: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
    """The log-likelihood, and each component's sum of features weighted by responsibility."""
    # Base 2, because torch's exp2 is up to three times as fast as its exp.
    coefficients = coefficients / math.log(2)
    total, statistics = features.new_zeros(()), torch.zeros_like(coefficients)
    tile_size = CPU_TILE if features.is_cpu else GPU_TILE
    for tile in features.T.split(max(256, tile_size // len(coefficients)), 1):
        joint = coefficients @ tile
        peak = joint.amax(0)
        # Smaller terms are negligible, and would bring slow subnormal numbers.
        density = joint.sub_(peak).clamp_min_(-500).exp2_().sum(0)
        statistics.addmm_(joint, (tile / density).T)
        total += density.log2_().add_(peak).sum()
    return total * math.log(2), statistics


class LogLikelihood(torch.autograd.Function):
    """The gradient follows from the E-step's statistics, so no N × K array is kept."""

    @staticmethod
    def forward(
        ctx: Any, log_weights: Tensor, means: Tensor, log_scales: Tensor, features: Tensor
    ) -> Tensor:
        total, statistics = expectation_step(coefficients(log_weights, means, log_scales), features)
        ctx.save_for_backward(means, log_scales, statistics)
        return total

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        means, log_scales, statistics = ctx.saved_tensors
        sums, squares, counts = (gradient * statistics).split(means.shape[1], 1)
        precisions = torch.exp(-2 * log_scales)
        residuals = torch.addcmul(sums, counts, means, value=-1)
        scatter = torch.addcmul(squares, means, sums + residuals, value=-1)
        return counts[:, 0], residuals * precisions, scatter * precisions - counts, None


def starting_point(features: Tensor, limit: int) -> tuple[Tensor, Tensor, Tensor]:
    """Log-weights, means and log-scales of the best mixture by BIC with at most `limit` parts.

    Gradients cannot merge two components that share a cluster: the ELBO is almost flat until one
    of them is empty. So EM starts with too many, and removes the least useful one by one.
    """
    rows, width = features.shape
    labels = nearest_seeds(features[:, : width // 2], 2 * limit)
    statistics = features.new_zeros(int(labels.max()) + 1, width).index_add_(0, labels, features)
    candidates = []
    while True:
        log_likelihood, statistics = _run_em(statistics, features)
        mixture = _maximisation_step(statistics)
        if len(statistics) <= limit:
            candidates.append(
                (log_likelihood - len(statistics) * width * math.log(rows) / 2, mixture)
            )
        if len(statistics) == 1:
            return max(candidates, key=lambda candidate: candidate[0])[1]
        responsibility = (coefficients(*mixture) @ features.T).softmax(0)
        without = (1 - responsibility).clamp_min(1e-30).log().sum(1)
        without -= rows * torch.log1p(-mixture[0].exp())
        statistics = statistics[without.argsort()[:-1]]


def _run_em(statistics: Tensor, features: Tensor) -> tuple[float, Tensor]:
    previous = -math.inf
    for _ in range(50):
        total, statistics = expectation_step(
            coefficients(*_maximisation_step(statistics)), features
        )
        if total - previous < max(0.1, 2e-5 * len(features)):
            break
        previous = total.item()
    return total.item(), statistics


def _maximisation_step(statistics: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    counts = statistics[:, -1:].clamp_min(1e-3)
    means, squares = (statistics[:, :-1] / counts).chunk(2, 1)
    # The last term stops a component from collapsing on a few points, and fades as it grows.
    variances = (squares - means.square()).clamp_min(0) + 0.1 / counts.square()
    return (counts[:, 0] / counts.sum()).log(), means, variances.log() / 2
