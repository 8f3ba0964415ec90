"""A Bayesian mixture of Gaussians."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor
from torch.distributions import Beta, Dirichlet, Distribution, Normal

from .. import _options
from .._random import seeded
from ..distributions import GEM
from ._estimator import Estimator
from ._fit import ApproximationWarning, fit
from ._matrices import inverse_triangle, lower_triangle
from ._mixture_math import LogLikelihood, coefficients, features
from ._mixture_start import Mixture, jitter, standardisation, starting_mixture
from ._support import simplex_mean
from ._trace import Trace

MAX_FULL_COLUMNS = 10
OPTIONS = {
    "covariance_type": ("auto", "full", "diag"),
    "weight_prior": ("dirichlet", "dirichlet_process"),
}


def mixture_model(
    start: Mixture, prior: Distribution, m: Trace, rows: Tensor, counts: Tensor
) -> None:
    """Each component is written in the units of its start, where its prior is worth about a row."""
    log_weights = m.latent("weights", prior, log=True, init=start.counts / start.counts.sum())
    latents = {
        name: m.latent(name, Normal(rows.new_zeros(shape), 1.0, validate_args=False))
        for name, shape in _shapes(start).items()
    }
    table = coefficients(log_weights, *_components(start, latents))
    m.add_likelihood(LogLikelihood.apply(table, rows, counts)[0], name="X")


def _shapes(start: Mixture) -> dict[str, tuple[int, int]]:
    count, columns = start.means.shape
    spreads = columns * (columns + 1) // 2 if start.full else columns
    return {"means": (count, columns), "log_scales": (count, spreads)}


def _components(start: Mixture, latents: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    """The means and whiteners that the latents stand for."""
    if not start.full:
        return start.means + latents["means"] / start.whiteners, start.whiteners / latents[
            "log_scales"
        ].exp()
    shifts = (inverse_triangle(start.whiteners) * latents["means"][..., None, :]).sum(-1)
    return start.means + shifts, lower_triangle(-latents["log_scales"]) @ start.whiteners


class Leftover(NamedTuple):
    """The empty components' weights, whose posterior is known: they hold no rows."""

    donors: slice  # of the used components
    share: Distribution  # of the donors' weights that goes to empty ones
    division: Distribution  # of that among them


class GaussianMixture(DensityMixin, Estimator):
    """A mixture of at most `n_components` Gaussians. Those that the data do not need stay empty.

    Args:
        covariance_type: "full", "diag", or "auto", which is full up to 10 columns.
        weight_prior: "dirichlet", or "dirichlet_process" for stick-breaking weights.
        weight_concentration: That prior's. The other options are those of `advi.fit`.

    Attributes:
        weights_, means_, covariances_: The posterior's centre in the data's units, largest
            component first. Of diagonal covariances, only the diagonals are given.
        scales_: Each component's standard deviation in each column.
        elbo_, n_iter_, converged_: The ELBO at each step, the number of steps, and why they ended.
        pareto_k_: That of the posterior of the components that are not empty.
    """

    def __init__(
        self,
        n_components: int,
        *,
        covariance_type: str = "auto",
        weight_prior: str = "dirichlet",
        weight_concentration: float = 0.1,
        steps: int | None = None,
        batch_size: int | None = None,
        tol: float = 0.1,
        random_state: Any = None,
        device: torch.device | str | None = None,
        progress: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.weight_prior = weight_prior
        self.weight_concentration = weight_concentration
        self.steps = steps
        self.batch_size = batch_size
        self.tol = tol
        self.random_state = random_state
        self.device = device
        self.progress = progress

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "covariance_type" not in state:  # from 0.1.0
            state |= {"covariance_type": "diag", "weight_prior": "dirichlet"}
            if "weights_" in state:
                zeros = torch.zeros_like(state["_posterior"].loc["means"])
                state |= {
                    "_start": Mixture(zeros[:, 0], zeros, zeros + 1),
                    "_leftover": None,
                    "pareto_k_": np.nan,
                    "_coefficients": state["_coefficients"].roll(1, 1),
                    "covariances_": state["scales_"] ** 2,
                }
        super().__setstate__(state)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> "GaussianMixture":
        """Fit to the rows of `X`, in any units. `y` is ignored.

        A row counts `sample_weight` times. Weights that average less than 1 are scaled up to that.
        """
        _options.count("n_components", self.n_components)
        _options.positive("weight_concentration", self.weight_concentration)
        for name, choices in OPTIONS.items():
            _options.choice(name, getattr(self, name), choices)
        device = self._device(X)
        x, counts = (
            torch.from_numpy(a).to(device)
            for a in _distinct_rows(self._read(X, fitting=True), sample_weight)
        )
        center, spread, rounding = standardisation(x)
        x = (x - center) / spread
        if not x.abs().max() < 1e100:
            raise ValueError("X has values over 1e100 times their column's spread; remove them")
        full = self.covariance_type == "full" or (
            self.covariance_type == "auto" and x.shape[1] <= MAX_FULL_COLUMNS
        )
        with seeded(self._seed(), x.device):
            start, kept = starting_mixture(
                x, rounding, counts, full, self.n_components, self.weight_concentration
            )
            if not kept.all():
                warnings.warn(
                    f"{counts[~kept].sum():.6g} rows lie far from every cluster and were "
                    "left out; raise n_components to fit them too",
                    stacklevel=2,
                )
                x, counts = x[kept], counts[kept]
            start = start._replace(counts=start.counts * counts.sum() / start.counts.sum())
            prior, leftover = self._weight_priors(start.counts)
            with warnings.catch_warnings():  # whose advice is for a model's author
                warnings.simplefilter("ignore", ApproximationWarning)
                posterior = fit(
                    functools.partial(mixture_model, start, prior),
                    features(x, full, jitter(x, rounding)),
                    counts,
                    steps=self.steps,
                    batch_size=self.batch_size,
                    tol=self.tol,
                    progress=self.progress,
                )
        self._posterior, self._center, self._spread = posterior, center, spread
        self._start, self._leftover = start.padded(self.n_components), leftover
        self._describe()
        self._record_fit(posterior)
        self.elbo_ = self.elbo_ - (counts.sum() * spread.log().sum()).item()
        self.converged_, self.pareto_k_ = posterior.converged, posterior.pareto_k
        return self

    def sample_posterior(self, draws: int, *, seed: int | None = None) -> dict[str, np.ndarray]:
        """Draws of "weights", "means", "scales" and "covariances", laid out as the attributes."""
        check_is_fitted(self, "elbo_")
        with seeded(seed, self._center.device):
            parts = self._complete(self._posterior.sample(draws), lambda d: d.sample((draws,)))
        return self._in_units(*(part[:, self._order] for part in parts))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each component's responsibility for each row."""
        return self._log_joint(X).softmax(1).numpy(force=True)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest component of each row."""
        return self._log_joint(X).argmax(1).numpy(force=True)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def score_samples(self, X: Any) -> np.ndarray:
        """The log-density of each row under `weights_`, `means_` and `covariances_`."""
        return (self._log_joint(X).logsumexp(1) - self._spread.log().sum()).numpy(force=True)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean of `score_samples`."""
        return float(np.average(self.score_samples(X), weights=sample_weight))

    def _log_joint(self, X: Any) -> Tensor:
        x = torch.from_numpy(np.array(self._read(X, fitting=False), np.float64)).to(self._center)
        return features((x - self._center) / self._spread, self._start.full) @ self._coefficients.T

    def _weight_priors(self, counts: Tensor) -> tuple[Distribution, Leftover | None]:
        """The prior of the used components' shares, and the posterior of the empty ones'."""
        alpha, empty = counts.new_tensor(self.weight_concentration), self.n_components - len(counts)
        if self.weight_prior == "dirichlet":
            prior: Distribution = Dirichlet(alpha.repeat(len(counts)))
            leftover = empty and Leftover(
                slice(None),
                Beta(empty * alpha, (counts + alpha).sum()),
                Dirichlet(alpha.repeat(empty)),
            )
        else:
            prior = GEM(alpha, len(counts) - 1)
            leftover = empty and Leftover(
                slice(-1, None), Beta(alpha, 1 + counts[-1]), GEM(alpha, empty - 1)
            )
        return prior, leftover or None

    def _complete(
        self, latents: dict[str, Tensor], take: Callable[[Distribution], Tensor]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """All weights, means and whiteners, with `take` of a distribution for the empty ones."""
        weights = latents["weights"]
        if self._leftover:
            donors, share, division = self._leftover
            given = torch.zeros_like(weights)
            given[..., donors] = weights[..., donors] * take(share)[..., None]
            weights = torch.cat([weights - given, given.sum(-1, keepdim=True) * take(division)], -1)
            latents = {
                name: torch.cat(
                    [
                        latents[name],
                        take(Normal(weights.new_zeros(division.event_shape[0], size), 1.0)),
                    ],
                    -2,
                )
                for name, (_, size) in _shapes(self._start).items()
            }
        return weights, *_components(self._start, latents)

    def _describe(self) -> None:
        loc, scale = self._posterior.loc, self._posterior.scale
        centre = loc | {"weights": simplex_mean(loc["weights"], scale["weights"])}
        parts = self._complete(centre, lambda distribution: distribution.mean)
        self._order = parts[0].argsort(descending=True, stable=True)
        weights, means, whiteners = (part[self._order] for part in parts)
        self._coefficients = coefficients(weights.log(), means, whiteners)
        self.weights_, self.means_, self.scales_, self.covariances_ = self._in_units(
            weights, means, whiteners
        ).values()

    def _in_units(self, weights: Tensor, means: Tensor, whiteners: Tensor) -> dict[str, np.ndarray]:
        if self._start.full:
            factors = self._spread[:, None] * inverse_triangle(whiteners)
            scales, covariances = factors.norm(dim=-1), factors @ factors.mT
        else:
            scales = self._spread / whiteners
            covariances = scales.square()
        means = self._center + self._spread * means
        values = {"weights": weights, "means": means, "scales": scales, "covariances": covariances}
        return {name: value.numpy(force=True) for name, value in values.items()}


def _distinct_rows(x: np.ndarray, sample_weight: Any) -> tuple[np.ndarray, np.ndarray]:
    """With their total weights, so that weighting a row is exactly repeating it."""
    weights = np.ones(len(x)) if sample_weight is None else np.asarray(sample_weight, np.float64)
    if weights.shape != (len(x),):
        raise ValueError(f"sample_weight must have shape ({len(x)},), got {weights.shape}")
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise ValueError("sample_weight must be finite and non-negative, and not all zero")
    x, weights = x[weights > 0].astype(np.float64), weights[weights > 0]
    rows, index = np.unique(x, axis=0, return_inverse=True)
    return rows, np.bincount(index.ravel(), weights / min(1, weights.mean()))
