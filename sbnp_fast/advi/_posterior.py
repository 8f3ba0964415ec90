"""A fitted posterior: draws and summaries in the constrained space."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._random import seeded
from ._data import as_tensor, check_positive_integers, place
from ._program import Program


class Posterior:
    """The result of `fit`.

    Attributes:
        loc, scale: Each global latent's Gaussian in real space, by name.
        elbo: The estimate of the whole data set's ELBO at each step.
        converged: Whether the fit stopped because it met `tol`.
    """

    def __init__(
        self,
        program: Program,
        state: Tensor,
        elbo: list[float],
        converged: bool,
        example: Sequence[Tensor],
    ) -> None:
        self._program = program
        self._loc, self._scale = state[0].to(program.dtype), state[1].exp().to(program.dtype)
        self.loc, self.scale = program.split(self._loc), program.split(self._scale)
        self.elbo = torch.tensor(elbo, dtype=torch.float64, device="cpu")
        self.converged = converged
        self._example = example if program.has_moving_support else []

    @torch.no_grad()
    def sample(self, draws: int, *data: Any, seed: int | None = None) -> dict[str, Tensor]:
        """Draws of each global latent, in the constrained space, with draws on the first axis.

        Given the model's data arguments, old rows or new, it draws their encoded latents too.
        """
        program = self._program
        check_positive_integers(draws=draws)
        if not data and not self.loc:
            raise ValueError("every latent belongs to rows, so pass the rows: sample(draws, x)")
        batch = [
            place(as_tensor(f"data argument {i}", x), program.dtype, program.device)
            for i, x in enumerate(data, 1)
        ]
        with seeded(seed, program.device):
            noise = self._loc.new_empty(draws, len(self._loc)).normal_()
            vectors = noise.mul_(self._scale).add_(self._loc)
            if data or program.has_moving_support:
                return self._replay(vectors, batch)
        return {name: program.transforms[name](z) for name, z in program.split(vectors).items()}

    def _replay(self, vectors: Tensor, batch: Sequence[Tensor]) -> dict[str, Tensor]:
        """Run the model for each draw: encoders and supports may depend on the global latents."""
        program = self._program
        modes = {module: module.training for module in program.modules.modules()}
        program.modules.eval()
        values: dict[str, list[Tensor]] = {}
        try:
            for vector in vectors:
                trace = program.run(program.split(vector), batch or self._example)
                for name, site in trace._latents.items():
                    if batch or site.encoded is None:
                        values.setdefault(name, []).append(site.support.transform(site.z))
        finally:
            for module, mode in modes.items():
                module.training = mode
        return {name: torch.stack(pieces) for name, pieces in values.items()}

    def summary(self, draws: int = 4000, *data: Any, seed: int | None = 0) -> "Summary":
        """Each latent's `mean`, `std` and `5%`, `50%` and `95%` quantiles, from `sample`."""
        summary = Summary()
        for name, values in self.sample(draws, *data, seed=seed).items():
            summary[name] = {"mean": values.mean(0), "std": values.std(0)} | {
                f"{percent}%": values.kthvalue(1 + (draws - 1) * percent // 100, 0).values
                for percent in (5, 50, 95)
            }
        return summary

    def __repr__(self) -> str:
        return (
            f"Posterior(latents={sorted(self._program.names)}, steps={len(self.elbo)}, "
            f"converged={self.converged})"
        )


class Summary(dict[str, dict[str, Tensor]]):
    """Statistics by latent, as in `summary["mu"]["mean"]`. It prints as a table."""

    def __repr__(self) -> str:
        shown = 10
        lines: list[str] = []
        for name, columns in self.items():
            if not lines:
                lines.append(" " * 16 + "".join(f"{column:>14}" for column in columns))
            mean = columns["mean"]
            for _, index in zip(range(shown), np.ndindex(*mean.shape), strict=False):
                label = f"{name}{list(index) if index else ''}"
                cells = (f"{column[index].item():>14.6g}" for column in columns.values())
                lines.append(f"{label:<16}" + "".join(cells))
            if mean.numel() > shown:
                lines.append(f"... and {mean.numel() - shown} more of {name}")
        return "\n".join(lines)
