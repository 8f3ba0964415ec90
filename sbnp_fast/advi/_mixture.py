"""A Bayesian mixture of Gaussians with diagonal covariances."""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Dirichlet, Distribution, Normal

from .._random import seeded
from ._data import check_positive_integers
from ._estimator import Estimator
from ._fit import fit
from ._mixture_math import LogLikelihood, coefficients, features, starting_point
from ._support import simplex_mean
from ._trace import Trace

# Priors, in each column's standard deviations.
MEAN_PRIOR = (0.0, 3.0)
LOG_SCALE_PRIOR = (-1.0, 2.0)
MIN_VARIANCE = 1e-10  # where float64 still resolves the expanded square to 1e-6
STARTING_ROWS = 100_000


def mixture_model(sites: dict[str, tuple[Distribution, Tensor]], m: Trace, rows: Tensor) -> None:
    latents = [
        m.latent(name, prior, init=init, log=name == "weights")
        for name, (prior, init) in sites.items()
    ]
    m.add_likelihood(LogLikelihood.apply(*latents, rows), name="X")


class GaussianMixture(Estimator):
    """A mixture of at most `n_components` Gaussians. Those that the data do not need stay empty.

    `weight_concentration` is the Dirichlet prior's. The other options are those of `advi.fit`.
    `tol` is looser than there, because the means of empty components wander within their prior.

    Attributes:
        weights_, means_, scales_: Posterior means in the data's units, largest component first.
            For the scales, whose posterior is log-normal, it is the median.
        elbo_, n_iter_, converged_: The ELBO at each step, the number of steps, and why they ended.
    """

    def __init__(
        self,
        n_components: int,
        *,
        weight_concentration: float = 0.1,
        steps: int | None = None,
        batch_size: int | None = None,
        tol: float = 0.3,
        random_state: Any = None,
        device: torch.device | str | None = None,
        progress: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.weight_concentration = weight_concentration
        self.steps = steps
        self.batch_size = batch_size
        self.tol = tol
        self.random_state = random_state
        self.device = device
        self.progress = progress

    def fit(self, X: Any, y: Any = None) -> "GaussianMixture":
        """Fit to the rows of `X`, in any units. `y` is ignored."""
        check_positive_integers(n_components=self.n_components)
        self._check_concentrations("weight_concentration")
        x = self._training_matrix(X).to_dense().to(self.device, torch.float64)
        center, spread = x.mean(0), x.std(0, correction=0)
        spread = torch.where(x.amax(0) > x.amin(0), spread, 1.0)
        x = (x - center) / spread
        rows = features(x, jitter=_rounding_variance(x))
        with seeded(self._seed(), x.device):
            model = functools.partial(mixture_model, self._sites(rows))
            posterior = fit(
                model,
                rows,
                steps=self.steps,
                batch_size=self.batch_size,
                tol=self.tol,
                progress=self.progress,
            )
        weights = simplex_mean(posterior.loc["weights"], posterior.scale["weights"])
        self._record_fit(X, x.shape[1], posterior)
        self._posterior, self._center, self._spread = posterior, center, spread
        self._order = order = weights.argsort(descending=True)
        means, log_scales = posterior.loc["means"][order], posterior.loc["log_scales"][order]
        self._coefficients = coefficients(weights[order].log(), means, log_scales)
        self.weights_ = weights[order].numpy(force=True)
        self.means_ = (center + spread * means).numpy(force=True)
        self.scales_ = (spread * log_scales.exp()).numpy(force=True)
        self.elbo_ = self.elbo_ - len(x) * spread.log().sum().item()
        self.converged_ = posterior.converged
        return self

    def sample_posterior(self, draws: int, *, seed: int | None = None) -> dict[str, np.ndarray]:
        """Draws of "weights", "means" and "scales", in the units and order of `means_`."""
        self._require_fit()
        latents = self._posterior.sample(draws, seed=seed)
        in_units = {
            "weights": latents["weights"],
            "means": self._center + self._spread * latents["means"],
            "scales": self._spread * latents["log_scales"].exp(),
        }
        return {name: value[:, self._order].numpy(force=True) for name, value in in_units.items()}

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each component's responsibility for each row."""
        return self._log_joint(X).softmax(1).numpy(force=True)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest component of each row."""
        return self._log_joint(X).argmax(1).numpy(force=True)

    def fit_predict(self, X: Any, y: Any = None) -> np.ndarray:
        return self.fit(X).predict(X)

    def score_samples(self, X: Any) -> np.ndarray:
        """The log-density of each row under `weights_`, `means_` and `scales_`."""
        return (self._log_joint(X).logsumexp(1) - self._spread.log().sum()).numpy(force=True)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples`."""
        return float(self.score_samples(X).mean())

    def _log_joint(self, X: Any) -> Tensor:
        x = self._new_matrix(X).to_dense().to(self._center)
        return features((x - self._center) / self._spread) @ self._coefficients.T

    def _sites(self, rows: Tensor) -> dict[str, tuple[Distribution, Tensor]]:
        """Each latent's prior and starting point. Empty components come last, at their priors."""
        count, columns = self.n_components, rows.shape[1] // 2
        sample = (
            rows if len(rows) <= STARTING_ROWS else rows[torch.randperm(len(rows))[:STARTING_ROWS]]
        )
        log_weights, means, log_scales = starting_point(sample, count)
        order = log_weights.argsort(descending=True)

        def padded(found: Tensor, empty: float) -> Tensor:
            start = found.new_full((count, *found.shape[1:]), empty)
            start[: len(found)] = found[order]
            return start

        def normal(loc: float, scale: float) -> Normal:
            return Normal(rows.new_full((count, columns), loc), scale, validate_args=False)

        weights = padded(log_weights.exp(), 1e-3 / len(rows))
        concentration = torch.full_like(weights, self.weight_concentration)
        return {
            "weights": (Dirichlet(concentration), weights / weights.sum()),
            "means": (normal(*MEAN_PRIOR), padded(means, MEAN_PRIOR[0])),
            "log_scales": (normal(*LOG_SCALE_PRIOR), padded(log_scales, LOG_SCALE_PRIOR[0])),
        }


def _rounding_variance(x: Tensor) -> Tensor:
    """Per column, that of rounding to its finest gap. No component can be narrower.

    Without it, repeated values would draw components of zero width and unbounded likelihood.
    """
    gaps = x.sort(0).values.diff(dim=0, append=torch.full_like(x[:1], torch.inf))
    finest = gaps.where(gaps > 0, torch.inf).amin(0).nan_to_num(posinf=0.0)
    return (finest.square() / 12).clamp_min(MIN_VARIANCE)
