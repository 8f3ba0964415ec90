"""A fitted posterior: draws, predictions and summaries in the constrained space."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _options
from .._random import seeded
from . import _summary
from ._batching import replay
from ._data import Data, Minibatches
from ._density import LogJoint, blaming_missing_values
from ._gaussians import Full, Gaussian, LowRank, draws_in_a_block
from ._importance import Importance, Verdict
from ._program import Program
from ._summary import Summary
from ._trace import Trace

SUMMARY_DRAWS, SUMMARY_NUMBERS = 4000, 2**25


class Posterior:
    """The result of `fit`. Methods that take data use those of the fit when given none.

    Attributes:
        loc, scale: The mean and standard deviation of each global latent in real space, by name.
        family: "full", "low_rank" or "mean_field".
        elbo: The estimate of the whole data set's ELBO at each step.
        converged: Whether the fit stopped because it met `tol`.
    """

    _floating: frozenset[str] = frozenset()  # the data arguments that were, in the fit

    def __init__(
        self,
        program: Program,
        gaussian: Gaussian,
        elbo: list[float],
        converged: bool,
        data: Data | None,
        batch_count: int,
        example: Data,
        verdict: Verdict | None,
    ) -> None:
        self._program, self._gaussian = program, gaussian
        self._data, self._batch_count = data, batch_count
        self._columns = example.columns
        self._floating = frozenset(n for n, x in example.tensors.items() if x.is_floating_point())
        self._example = example if program.has_moving_support else Data()
        self.loc = program.split(gaussian.loc.to(program.dtype))
        self.scale = program.split(gaussian.scale.to(program.dtype))
        self.elbo = torch.tensor(elbo, dtype=torch.float64, device="cpu")
        self.converged, self._verdict = converged, verdict

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_gaussian" not in state:  # from 0.1.0
            state["_gaussian"] = LowRank.independent(state.pop("_loc"), state.pop("_scale"))
            state["_example"] = Data({str(i): x for i, x in enumerate(state["_example"])})
            state["_data"] = state["_verdict"] = None
            state["_columns"] = {}
        vars(self).update(state)

    @property
    def family(self) -> str:
        if isinstance(self._gaussian, Full):
            return "full"
        return "low_rank" if self._gaussian.rank else "mean_field"

    @property
    def pareto_k(self) -> float:
        """The k̂ of Yao et al. (2018). Above 0.7, the Gaussian is far from the true posterior.

        If the fit was not checked, it is now. Without the data of the fit, it is NaN.
        """
        program = self._program
        if self._verdict is None and self._data is not None:
            with seeded(0, program.device):
                batches = Minibatches(self._data, self._batch_count)
                log_joint = LogJoint(program, batches[0], len(batches))
                self._verdict = Importance(log_joint, batches, self._gaussian).verdict
        return math.nan if self._verdict is None else self._verdict.pareto_k

    def sample(
        self, draws: int, *data: Any, seed: int | None = None, **named_data: Any
    ) -> dict[str, Tensor]:
        """Draws of each global latent and deterministic, with draws on the first axis.

        Given the model's data arguments, old rows or new, it draws their encoded latents too.
        """
        program, rows_given = self._program, bool(data or named_data)
        if not (rows_given or self.loc or program.has_deterministics):
            raise ValueError("every latent belongs to rows, so pass the rows: sample(draws, x)")
        with seeded(seed, program.device):
            vectors = self._draw(draws)
            if rows_given or program.has_deterministics:
                batch = self._read(data, named_data)
            elif program.has_moving_support:
                batch = self._example
            else:
                return {
                    name: program.transforms[name](z) for name, z in program.split(vectors).items()
                }
            return self._replay(lambda trace: trace._values(rows_given), vectors, batch)

    def predict(
        self, draws: int, *data: Any, seed: int | None = None, **named_data: Any
    ) -> dict[str, Tensor]:
        """Posterior predictive draws of each observation. Its values may be None, or left out."""
        batch = self._read(data, named_data, partial=True)
        with seeded(seed, self._program.device):
            drawn = self._replay(_simulated, self._draw(draws), batch, simulate=True)
        if not drawn:
            raise ValueError("the model has no m.observe, so there is no distribution to draw from")
        return drawn

    def log_likelihood(
        self, draws: int, *data: Any, seed: int | None = None, **named_data: Any
    ) -> dict[str, Tensor]:
        """The log-likelihood of each observed value, under the draws that `sample` would make."""
        with seeded(seed, self._program.device):
            return self._replay(_pointwise, self._draw(draws), self._read(data, named_data))

    def summary(
        self, draws: int | None = None, *data: Any, seed: int | None = 0, **named_data: Any
    ) -> Summary:
        """The `mean`, `std` and `5%`, `50%` and `95%` quantiles of all that `sample` gives.

        By default they come from 4,000 draws. If those would be too many numbers it takes fewer,
        and uses quadrature for every latent that is an elementwise function of its Gaussian.
        """
        summary, exact = Summary(), {}
        if draws is None:
            size = sum(x.numel() for x in self.sample(1, *data, seed=0, **named_data).values())
            draws = min(SUMMARY_DRAWS, max(100, SUMMARY_NUMBERS // max(1, size)))
            if draws < SUMMARY_DRAWS:
                exact = {
                    name: t
                    for name, t in self._program.transforms.items()
                    if not t.domain.event_dim
                }
        for name, values in self.sample(draws, *data, seed=seed, **named_data).items():
            if name in exact:
                summary[name] = _summary.of_gaussian(self.loc[name], self.scale[name], exact[name])
            else:
                summary[name] = _summary.of_draws(values)
        summary.footer = str(self._verdict or "Pareto k was not computed")
        return summary

    def to_arviz(
        self, draws: int = 1000, *data: Any, seed: int | None = None, **named_data: Any
    ) -> Any:
        """Draws, predictions, log-likelihoods and observed values, as ArviZ's functions take."""
        from ._arviz import to_arviz  # ArviZ is not a dependency

        batch = self._read(data, named_data)
        with seeded(seed, self._program.device):
            vectors = self._draw(draws)
            groups = {
                "posterior": self._replay(lambda trace: trace._values(False), vectors, batch),
                "log_likelihood": self._replay(_pointwise, vectors, batch),
                "posterior_predictive": self._replay(_simulated, vectors, batch, simulate=True),
            }
            observed = self._replay(_observed, vectors[:1], batch)
        return to_arviz(groups, {name: values[0] for name, values in observed.items()})

    def forget_data(self) -> None:
        """Drop the data of the fit, as before sharing a pickle. Methods must then be given data."""
        self._data = None

    def __repr__(self) -> str:
        return (
            f"Posterior(latents={sorted(self._program.names)}, family={self.family!r}, "
            f"steps={len(self.elbo)}, converged={self.converged})"
        )

    def _draw(self, draws: int) -> Tensor:
        _options.count("draws", draws)
        q = self._gaussian
        vectors = q.loc.new_empty(draws, len(q.loc), dtype=self._program.dtype).normal_()
        for block in vectors.split(draws_in_a_block(q)):
            block.copy_(q.draw(block.to(q.loc.dtype)))
        return vectors

    def _read(self, args: Sequence[Any], kwargs: Mapping[str, Any], partial: bool = False) -> Data:
        program = self._program
        if args or kwargs:
            data = Data.read(program.model, args, kwargs, partial, self._columns)
            return data.to(program.dtype, program.device, self._floating)
        if self._data is None:
            raise ValueError("this posterior does not hold its data, so pass them")
        return self._data

    def _replay(
        self,
        read: Callable[[Trace], dict[str, Tensor]],
        vectors: Tensor,
        batch: Data,
        simulate: bool = False,
    ) -> dict[str, Tensor]:
        program = self._program
        with blaming_missing_values(batch):
            return replay(program, lambda z: read(program.run(z, batch, simulate)), vectors)


def _simulated(trace: Trace) -> dict[str, Tensor]:
    return trace._simulated


def _pointwise(trace: Trace) -> dict[str, Tensor]:
    return {term.key: term.log_density for term in trace._terms if term.key}


def _observed(trace: Trace) -> dict[str, Tensor]:
    return {
        term.key: term.observed for term in trace._terms if term.key and term.observed is not None
    }
