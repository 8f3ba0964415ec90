"""The families of posteriors over all global latents: z = loc + C ε, with ε standard normal.

Vectors are rows. "Whitened" means in the coordinates ε, where nothing has units, and where the
curvature −E[∇² log p] is the identity at the optimum.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .._math.special import HALF_LOG_2PI

START_SCALE = 1e-3


@dataclass(frozen=True)
class Full:
    loc: Tensor
    factor: Tensor  # C, which need not be triangular

    @property
    def scale(self) -> Tensor:
        return self.factor.norm(dim=1)

    def draw(self, noise: Tensor) -> Tensor:
        return torch.addmm(self.loc, noise, self.factor.T)

    def offset(self, whitened: Tensor) -> Tensor:
        return whitened @ self.factor.T

    def whiten(self, offset: Tensor) -> Tensor:
        scale = self.scale  # so that pivoting does not depend on units
        return torch.linalg.solve(self.factor / scale[:, None], offset / scale)

    def whiten_gradient(self, gradient: Tensor) -> Tensor:
        return gradient @ self.factor

    def log_det(self) -> Tensor:
        return self.factor.slogdet().logabsdet

    def restarted(self, loc: Tensor, scale: Tensor) -> "Full":
        return Full(loc, scale.diag())

    def rescaled(self, factors: Tensor | float) -> "Full":
        """With each coordinate's scale multiplied."""
        return replace(self, factor=(self.factor.T * factors).T)

    def stretched_diagonal(self, factors: Tensor) -> "Full":
        """Widened by `factors` along the whitened coordinates."""
        return replace(self, factor=self.factor * factors)

    def stretched(self, directions: Tensor, factors: Tensor) -> "Full":
        """Widened by `factors` along orthonormal whitened directions."""
        return replace(
            self, factor=self.factor + (self.offset(directions).T * (factors - 1)) @ directions
        )


@dataclass(frozen=True)
class LowRank:
    """C = diag(diagonal) (I + axesᵀ diag(stretch − 1) axes). Rank 0 is the mean field.

    An axis may be narrower than the diagonal as well as wider: correlated features pin a few
    combinations of their coefficients down, which no sum of a diagonal and W Wᵀ can express.
    """

    loc: Tensor
    diagonal: Tensor
    axes: Tensor  # orthonormal rows
    stretch: Tensor
    rank: int  # the most axes to keep

    @classmethod
    def independent(cls, loc: Tensor, scale: Tensor, rank: int = 0) -> "LowRank":
        return cls(loc, scale, loc.new_zeros(0, len(loc)), loc.new_zeros(0), rank)

    @property
    def scale(self) -> Tensor:
        if not len(self.axes):
            return self.diagonal
        return self.diagonal * (1 + (self.stretch.square() - 1) @ self.axes.square()).sqrt()

    def draw(self, noise: Tensor) -> Tensor:
        return self.offset(noise).add_(self.loc)

    def offset(self, whitened: Tensor) -> Tensor:
        return self._along_axes(whitened, self.stretch) * self.diagonal

    def whiten(self, offset: Tensor) -> Tensor:
        return self._along_axes(offset / self.diagonal, 1 / self.stretch)

    def whiten_gradient(self, gradient: Tensor) -> Tensor:
        return self._along_axes(gradient * self.diagonal, self.stretch)

    def log_det(self) -> Tensor:
        return self.diagonal.log().sum() + self.stretch.log().sum()

    def restarted(self, loc: Tensor, scale: Tensor) -> "LowRank":
        return LowRank.independent(loc, scale, self.rank)

    def rescaled(self, factors: Tensor | float) -> "LowRank":
        return replace(self, diagonal=self.diagonal * factors)

    def stretched_diagonal(self, factors: Tensor) -> "LowRank":
        """The axes follow the diagonal, to keep their meaning in real space."""
        if not len(self.axes):
            return self.rescaled(factors)
        # A narrow axis is a term of the precision, and a wide one a term of the covariance.
        axes = torch.where(self.stretch[:, None] < 1, self.axes * factors, self.axes / factors)
        return replace(self.rescaled(factors), axes=orthonormal(axes))

    def stretched(self, directions: Tensor, factors: Tensor) -> "LowRank":
        """Widened by `factors` along orthonormal whitened directions, and cut back to its rank."""
        if not self.rank:
            return self
        basis = orthonormal(torch.cat([self.axes, directions]))
        stretched = basis + ((basis @ directions.T) * (factors - 1)) @ directions
        _, stretch, rotation = torch.linalg.svd(self._along_axes(stretched, self.stretch) @ basis.T)
        kept = (
            stretch.log().abs().argsort(descending=True)[: self.rank].sort(descending=True).values
        )
        return replace(self, axes=rotation[kept] @ basis, stretch=stretch[kept])

    def _along_axes(self, vectors: Tensor, factors: Tensor) -> Tensor:
        if not len(self.axes):
            return vectors
        return vectors + ((vectors @ self.axes.T) * (factors - 1)) @ self.axes


Gaussian = Full | LowRank


def orthonormal(rows: Tensor) -> Tensor:
    """Gram–Schmidt, for each matrix of a batch."""
    q, r = torch.linalg.qr(rows.mT)
    return q.mT * torch.where(r.diagonal(0, -2, -1) < 0, -1, 1)[..., None]


def entropy(q: Gaussian) -> Tensor:
    return q.log_det() + len(q.loc) * (0.5 + HALF_LOG_2PI)


def draws_in_a_block(q: Gaussian) -> int:
    """How many draws to make at once, for bounded memory."""
    return max(1, 2**20 // max(1, len(q.loc)))
