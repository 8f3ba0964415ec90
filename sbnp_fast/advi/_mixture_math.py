"""Gaussian mixtures as a matrix product: log w_k N(x | k) = coefficients_k · features(x).

The features are 1, x, and the squares of x or all its products. The expansion cancels for a
cluster that is narrow and far from the origin, so all is in float64, on standardised data.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .._math.special import HALF_LOG_2PI

CPU_TILE = 2**15  # rows times components that stay in the L2 cache between passes
GPU_TILE = 2**25


def products(matrices: Tensor) -> Tensor:
    """The entries of symmetric matrices, in the order of the features."""
    row, column = torch.tril_indices(*matrices.shape[-2:], device=matrices.device)
    return matrices[..., row, column]


def features(x: Tensor, full: bool, jitter: Tensor | float = 0.0) -> Tensor:
    """Those of each row; or their expectation when noise of variance `jitter` is added."""
    quadratic = (x.square() + jitter).T
    if full:
        row, column = torch.tril_indices(x.shape[1], x.shape[1], device=x.device)
        squares, quadratic = quadratic, x.T[row] * x.T[column]
        quadratic[row == column] = squares
    # Column-major, as the E-step reads it.
    return torch.cat([torch.ones_like(x.T[:1]), x.T, quadratic]).T


def coefficients(log_weights: Tensor, means: Tensor, whiteners: Tensor) -> Tensor:
    """A whitener is W, with precision WᵀW: a lower triangle, or just its diagonal."""
    if whiteners.ndim == means.ndim:
        diagonal, quadratic = whiteners, whiteners.square()
        linear = quadratic * means
    else:
        diagonal, precisions = whiteners.diagonal(0, -2, -1), whiteners.mT @ whiteners
        linear = (precisions * means[..., None, :]).sum(-1)
        quadratic = products(precisions + precisions.tril(-1))
    constant = log_weights + (diagonal.log() - linear * means / 2 - HALF_LOG_2PI).sum(-1)
    return torch.cat([constant[..., None], linear, quadratic / -2], -1)


def expectation_step(
    coefficients: Tensor, features: Tensor, counts: Tensor
) -> tuple[Tensor, Tensor]:
    """The log-likelihood, and each component's sum of features weighted by responsibility."""
    # Base 2, because torch's exp2 is up to three times as fast as its exp.
    coefficients = coefficients / math.log(2)
    total = features.new_zeros(coefficients.shape[:-2])
    statistics = features.new_zeros(coefficients.shape)
    size = max(256, (CPU_TILE if features.is_cpu else GPU_TILE) // coefficients[..., 0].numel())
    for tile, tile_counts in zip(features.T.split(size, 1), counts.split(size), strict=True):
        joint = coefficients @ tile
        peak = joint.amax(-2, keepdim=True)
        # Smaller terms are negligible, and would bring slow subnormal numbers.
        density = joint.sub_(peak).clamp_min_(-900).exp2_().sum(-2, keepdim=True)
        statistics += joint.mul_(tile_counts / density) @ tile.T
        total += density.log2_().add_(peak).squeeze(-2) @ tile_counts
    return total * math.log(2), statistics


class LogLikelihood(torch.autograd.Function):
    """`expectation_step`, whose statistics are the gradient. So no N × K array is kept."""

    forward = staticmethod(expectation_step)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: tuple[Tensor, Tensor]) -> None:
        ctx.mark_non_differentiable(output[1])
        ctx.save_for_backward(output[1])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor, None, None]:
        return gradient[..., None, None] * ctx.saved_tensors[0], None, None

    @staticmethod
    def vmap(info: Any, dims: Any, coefficients: Tensor, *rows: Tensor) -> Any:
        blocks = coefficients.movedim(dims[0], 0).split(16)
        totals, statistics = zip(
            *(LogLikelihood.apply(block, *rows) for block in blocks), strict=True
        )
        return (torch.cat(totals), torch.cat(statistics)), (0, 0)
