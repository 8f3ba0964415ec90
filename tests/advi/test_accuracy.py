"""Fits with default settings against posteriors known in closed form."""

import math

import pytest
import scipy.stats
import torch
from torch import nn
from torch.distributions import (
    Beta,
    Categorical,
    Dirichlet,
    Gamma,
    HalfCauchy,
    MixtureSameFamily,
    Normal,
    Poisson,
    Uniform,
)

from sbnp_fast import advi

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def assert_posterior(draws, mean, std):
    """The mean within 0.2 standard deviations, and the standard deviation within 20%."""
    draws = draws.double().cpu()
    assert ((draws.mean(0) - mean) / std).abs().max() < 0.2
    assert (draws.std(0) / std - 1).abs().max() < 0.2


@pytest.mark.parametrize(
    ("center", "noise", "batch_size"),
    [(3.0, 1.0, None), (3.0, 1.0, 30), (1e6, 0.01, None), (1e-8, 1e-9, None)],
)
def test_normal_mean_in_any_units(center, noise, batch_size, device):
    x = center + noise * torch.randn(1000, dtype=torch.float64)

    def model(m, x):
        m.observe(Normal(m.latent("mu", Normal(0.0, 1e7)), noise), x)

    posterior = advi.fit(model, x, batch_size=batch_size, seed=0, device=device)
    assert_posterior(posterior.sample(10_000)["mu"], x.mean(), noise / math.sqrt(len(x)))


@pytest.mark.parametrize("batch_size", [None, 7])
def test_gamma_poisson_with_a_prior_that_matters(batch_size):
    x = Poisson(9.0).sample((40,)).long()

    def model(m, x):
        m.observe(Poisson(m.latent("rate", Gamma(40.0, 20.0))), x)

    exact = Gamma(40.0 + x.sum(), 20.0 + len(x))
    posterior = advi.fit(model, x, batch_size=batch_size, seed=0)
    assert_posterior(posterior.sample(10_000)["rate"], exact.mean, exact.stddev)


@pytest.mark.parametrize("batch_size", [None, 50])
def test_dirichlet_multinomial(batch_size, device):
    counts = torch.tensor([700, 8, 200, 60, 32])
    x = torch.repeat_interleave(counts)

    def model(m, x):
        m.observe(Categorical(m.latent("weights", Dirichlet(torch.ones(5)))), x)

    exact = Dirichlet(counts + 1.0)
    posterior = advi.fit(model, x, batch_size=batch_size, seed=0, device=device)
    assert_posterior(posterior.sample(10_000)["weights"], exact.mean, exact.stddev)


@pytest.mark.parametrize("batch_size", [None, 25])
def test_elbo_is_the_evidence_when_the_posterior_is_gaussian(batch_size):
    x = 2 + torch.randn(100, dtype=torch.float64)

    def model(m, x):
        mu = m.latent("mu", Normal(0.0, 1.0))
        m.add_likelihood(Normal(mu, 1.0).log_prob(x))
        m.add_prior(Normal(0.0, 0.2).log_prob(mu) - Normal(0.0, 1.0).log_prob(mu))

    covariance = torch.eye(100, dtype=torch.float64) + 0.04
    evidence = torch.distributions.MultivariateNormal(0 * x, covariance).log_prob(x)
    posterior = advi.fit(model, x, batch_size=batch_size, seed=0)
    assert posterior.elbo[-400:].mean().item() == pytest.approx(evidence.item(), abs=0.3)
    assert_posterior(posterior.sample(10_000)["mu"], x.sum() / 125, 125**-0.5)


def test_regression_on_calendar_years_finds_the_end_of_the_ridge():
    years = 2000 + 10 * torch.randn(300, dtype=torch.float64)
    x = torch.stack([torch.ones_like(years), years], 1)
    y = 0.25 * years - 500 + torch.randn(300)

    def model(m, x, y):
        m.observe(Normal(x @ m.latent("w", Normal(torch.zeros(2), 1e4)), 1.0), y)

    precision = x.T @ x + torch.eye(2) / 1e8
    posterior = advi.fit(model, x, y, seed=0)
    # A mean-field optimum has the exact mean, and each coordinate's conditional variance.
    mean, std = torch.linalg.solve(precision, x.T @ y), precision.diag() ** -0.5
    assert ((posterior.loc["w"] - mean) / precision.inverse().diag().sqrt()).abs().max() < 0.02
    torch.testing.assert_close(posterior.scale["w"], std, rtol=0.1, atol=0)


def test_minibatches_converge_on_prices_against_years():
    years = torch.randint(1990, 2025, (400,))
    prices = 1e9 + 2e7 * (years - 2000) + 5e7 * torch.randn(400, dtype=torch.float64)

    def model(m, years, prices):
        intercept, slope = m.latent("w", Normal(torch.zeros(2), 1e12))
        m.observe(Normal(intercept + slope * years, m.latent("noise", HalfCauchy(1e8))), prices)

    posterior = advi.fit(model, years, prices, batch_size=32, seed=0)
    exact = scipy.stats.linregress(years, prices)
    assert posterior.loc["w"][1].item() == pytest.approx(exact.slope, abs=0.02 * exact.stderr)


@pytest.mark.parametrize("dtype", [torch.int64, torch.float64])
@pytest.mark.parametrize("in_closure", [False, True])
def test_unix_times_and_the_models_constants_are_not_rounded(dtype, in_closure):
    times = (1_700_000_020 + torch.randint(-5, 6, (100,))).to(dtype)

    def model(m, times=times):
        m.observe(Normal(m.latent("mu", Normal(1_700_000_030, 0.3)), 3.0), times)

    posterior = advi.fit(model, *([] if in_closure else [times]), seed=0)
    mean = (times.double().mean() + 1_700_000_030) / 2
    assert_posterior(posterior.sample(10_000)["mu"], mean, 0.3 / math.sqrt(2))
    assert torch.get_default_dtype() == torch.float32


def test_exponential_link_on_large_features_does_not_overflow():
    x = 1e6 * torch.rand(300)
    y = Poisson((3e-6 * x).exp()).sample()

    def model(m, x, y):
        m.observe(Poisson((m.latent("slope", Normal(0.0, 1.0)) * x).exp()), y)

    posterior = advi.fit(model, x, y, seed=0)
    assert abs(posterior.loc["slope"] - 3e-6) < 4 * posterior.scale["slope"] < 2e-7


def test_sparse_dirichlet_over_ten_thousand_words():
    counts = torch.zeros(10_000)
    counts[::500] = 200.0
    prior = Dirichlet(torch.full((10_000,), 0.01))

    def model(m, counts):
        m.add_likelihood(m.latent("words", prior, log=True) @ counts)

    posterior = advi.fit(model, counts, steps=1000, tol=0, seed=0)
    draws = posterior.sample(1000)["words"]
    assert posterior.elbo.isfinite().all()
    torch.testing.assert_close(draws.sum(1), torch.ones(1000))
    exact = Dirichlet(counts + 0.01)
    assert_posterior(draws[:, ::500], exact.mean[::500], exact.stddev[::500])
    unseen = counts == 0
    assert abs(draws.mean(0)[unseen].sum() / exact.mean[unseen].sum() - 1) < 0.2


def test_support_that_depends_on_another_latent():
    def model(m):
        m.latent("inner", Uniform(0.0, m.latent("outer", Beta(4.0, 2.0))))

    draws = advi.fit(model, seed=0, steps=600, tol=0).sample(1000)
    assert (draws["inner"] <= draws["outer"]).all()
    assert_posterior(draws["inner"] / draws["outer"], 0.5, 12**-0.5)


def test_equal_components_of_a_users_mixture_separate():
    x = torch.cat([torch.randn(100) - 3, torch.randn(300) + 3])

    def model(m, x):
        weights = m.latent("weights", Dirichlet(torch.ones(2)))
        means = m.latent("means", Normal(torch.zeros(2), 10.0))
        m.observe(MixtureSameFamily(Categorical(weights), Normal(means, 1.0)), x)

    means = advi.fit(model, x, seed=0).loc["means"].sort().values
    torch.testing.assert_close(
        means, torch.stack([x[:100].mean(), x[100:].mean()]), atol=0.05, rtol=0
    )


class LinearEncoder(nn.Linear):
    def forward(self, x):
        return super().forward(x).chunk(2, 1)


@pytest.mark.parametrize("batch_size", [None, 100])
def test_encoder_learns_the_exact_posterior_of_each_row(batch_size, device):
    x = 2 + math.sqrt(2) * torch.randn(500, 1)
    encoder = LinearEncoder(1, 2)

    def model(m, x):
        z = m.latent("z", Normal(m.latent("mu", Normal(0.0, 10.0)), 1.0), encoder=encoder)
        m.observe(Normal(z, 1.0), x)

    options = {"steps": 2000, "tol": 0, "module_lr": 0.03, "seed": 0, "device": device}
    posterior = advi.fit(model, x, batch_size=batch_size, **options)
    new = torch.tensor([[0.0], [2.0], [5.0]])
    draws = posterior.sample(1000, new)
    assert_posterior(draws["z"], (new + x.mean()) / 2, 0.5**0.5)
    assert_posterior(draws["mu"], x.mean(), len(x) ** -0.5)
    assert posterior.sample(5).keys() == {"mu"}


def test_decoder_is_trained_without_any_global_latent():
    x = 1 + math.sqrt(5) * torch.randn(500, 1, dtype=torch.float64)
    encoder, decoder = LinearEncoder(1, 2), nn.Linear(1, 1)

    def model(m, x):
        m.observe(Normal(m.module(decoder)(m.latent("z", Normal(0, 1), encoder=encoder)), 1.0), x)

    posterior = advi.fit(model, x, steps=1000, tol=0, module_lr=0.05, seed=0)
    assert decoder.bias.item() == pytest.approx(x.mean().item(), abs=0.1)
    assert decoder.weight.item() ** 2 + 1 == pytest.approx(x.var().item(), rel=0.1)
    with pytest.raises(ValueError, match="pass the rows"):
        posterior.sample(1)
