"""A model's log joint density and its gradients, at many draws."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from .._random import seeded
from ._batching import Footprint, for_each
from ._data import Data, check_finite
from ._program import Program

# What a draw from the far tail can raise, through torch's argument checks or a factorisation.
OUT_OF_RANGE = ValueError, FloatingPointError, torch.linalg.LinAlgError


@contextmanager
def blaming_missing_values(data: Data) -> Iterator[None]:
    """NaN is fine where the model masks it, so it is looked for only once a run has failed."""
    try:
        yield
    except OUT_OF_RANGE as error:
        for name, tensor in data.tensors.items():
            check_finite(f"{error}\nPerhaps because the data argument {name!r}", tensor)
        raise


class LogJoint:
    """The density of vectors of global latents, as a mean over some of the batches of rows.

    Autograd is always on, since a model may take derivatives itself. Calls with one seed
    share the random numbers of encoders and dropout, draw by draw.
    """

    def __init__(self, program: Program, example: Data, batch_count: int) -> None:
        self.program, self.batch_count = program, batch_count
        self.weights = [weight for weight in program.modules.parameters() if weight.requires_grad]
        start = program.origin.requires_grad_()
        with program.evaluating(), torch.enable_grad():
            with Footprint(program.device) as footprint:
                program.run(start, example)
            self.chunk = max(2, footprint.draws)
            for _ in program.vmap_modes:  # to find the one that works
                self.values(start.detach().expand(2, -1), [example], 0)
        self.chunk = footprint.draws if program.vmap_modes else 1

    def values(self, vectors: Tensor, batches: Sequence[Data], seed: int | None) -> Tensor:
        """Without a seed, encoded latents count as in an importance ratio."""
        total = vectors.new_zeros(len(vectors))
        with torch.enable_grad():
            for rows, _, values in self._chunks(vectors, batches, seed):
                total[rows] += values.detach()
        return total / len(batches)

    def gradients(
        self, vectors: Tensor, batches: Sequence[Data], seed: int, train: bool
    ) -> tuple[Tensor, Tensor]:
        """The values and their gradients. With `train`, networks get their mean gradient too."""
        total, gradients = vectors.new_zeros(len(vectors)), torch.zeros_like(vectors)
        weights = self.weights if train else []
        means = [torch.zeros_like(weight) for weight in weights]
        for rows, chunk, values in self._chunks(vectors, batches, seed):
            own, *others = torch.autograd.grad(
                values.sum(), [chunk, *weights], materialize_grads=True
            )
            total[rows] += values.detach()
            gradients[rows] += own
            for mean, gradient in zip(means, others, strict=True):
                mean.add_(gradient, alpha=1 / len(vectors))
        if not math.isfinite(sum(x.sum() for x in (total, gradients, *means))):
            cause = self._what_is_not_finite(
                vectors[total.isfinite().int().argmin()], gradients, batches, seed
            )
            raise FloatingPointError(f"the ELBO is not finite: {cause}")
        for weight, mean in zip(weights, means, strict=True):
            weight.grad = mean
        return total / len(batches), gradients.div_(len(batches))

    def _chunks(
        self, vectors: Tensor, batches: Sequence[Data], seed: int | None
    ) -> Iterator[tuple[slice, Tensor, Tensor]]:
        program = self.program
        for batch in batches:

            def density(vector: Tensor, batch: Data = batch) -> Tensor:
                trace = program.run(vector, batch)
                return (trace._log_ratio if seed is None else trace._total)(self.batch_count)

            for first in range(0, len(vectors), self.chunk):
                rows = slice(first, first + self.chunk)
                chunk = vectors[rows].to(program.dtype, copy=True).requires_grad_()
                yield rows, chunk, for_each(program, density, chunk, seed)

    def _what_is_not_finite(
        self, vector: Tensor, gradients: Tensor, batches: Sequence[Data], seed: int
    ) -> str:
        for batch in batches:
            with seeded(seed, self.program.device):
                terms = self.program.run(vector.requires_grad_(), batch)._terms
            for term in terms:
                if not (density := term.log_density.sum()).isfinite():
                    return f"{term.label} has log-density {density.item()}"
        pieces = self.program.split(gradients.sum(0))
        names = [repr(name) for name, piece in pieces.items() if not piece.isfinite().all()]
        return f"the gradient of {' and '.join(names) or 'a network'} is NaN or infinite"
