"""Fits with default settings against posteriors known in closed form."""

import math

import pytest
import scipy.stats
import torch
from torch import nn
from torch.distributions import (
    AffineTransform,
    Beta,
    Categorical,
    Dirichlet,
    Gamma,
    HalfCauchy,
    MixtureSameFamily,
    MultivariateNormal,
    Normal,
    Poisson,
    TransformedDistribution,
    Uniform,
    Wishart,
)

from sbnp_fast import advi
from sbnp_fast.distributions import GEM

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::UserWarning", "ignore:Pareto k")]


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
    assert posterior.elbo[-1].item() == pytest.approx(evidence.item(), abs=0.01)
    assert_posterior(posterior.sample(10_000)["mu"], x.sum() / 125, 125**-0.5)


@pytest.mark.parametrize("family", ["full", "low_rank", "mean_field"])
def test_regression_on_calendar_years_finds_the_end_of_the_ridge(family):
    years = 2000 + 10 * torch.randn(300, dtype=torch.float64)
    x = torch.stack([torch.ones_like(years), years], 1)
    y = 0.25 * years - 500 + torch.randn(300)

    def model(m, x, y):
        m.observe(Normal(x @ m.latent("w", Normal(torch.zeros(2), 1e4)), 1.0), y)

    precision = x.T @ x + torch.eye(2) / 1e8
    posterior = advi.fit(model, x, y, family=family, seed=0)
    mean, std = torch.linalg.solve(precision, x.T @ y), precision.inverse().diag().sqrt()
    if family == "mean_field":  # whose optimum has each coordinate's conditional variance
        std = precision.diag() ** -0.5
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
    assert posterior.scale["w"][1].item() == pytest.approx(exact.stderr, rel=0.05)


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


@pytest.mark.parametrize("unit", [1e3, 1e4, 1e5])
def test_curvature_that_is_huge_but_finite_does_not_collapse_the_covariance(unit):
    x = torch.stack([torch.ones(100), unit * (3 + torch.randn(100))], 1).double()
    y = Poisson((1 + 0.5 * x[:, 1] / unit).exp()).sample()

    def model(m, x, y):
        m.observe(Poisson((x @ m.latent("w", Normal(torch.zeros(2), 100.0))).exp()), y)

    posterior = advi.fit(model, x, y, seed=0)
    rates = (x @ posterior.loc["w"]).exp()
    covariance = ((x.T * rates) @ x).inverse()
    mode = posterior.loc["w"] + covariance @ x.T @ (y - rates)
    assert_posterior(posterior.sample(10_000)["w"], mode, covariance.diag().sqrt())


def test_sparse_dirichlet_over_ten_thousand_words():
    counts = torch.zeros(10_000)
    counts[::500] = 200.0
    prior = Dirichlet(torch.full((10_000,), 0.01))

    def model(m, counts):
        m.add_likelihood(m.latent("words", prior, log=True) @ counts)

    posterior = advi.fit(model, counts, steps=600, tol=0, seed=0)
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

    draws = advi.fit(model, seed=0, steps=30, tol=0).sample(1000)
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


def test_mean_of_a_million_with_unknown_noise():
    x = 1e6 + 0.01 * torch.randn(1000, dtype=torch.float64)

    def model(m, x):
        m.observe(Normal(m.latent("mu", Normal(0.0, 1e7)), m.latent("noise", HalfCauchy(1.0))), x)

    draws = advi.fit(model, x, seed=0).sample(10_000)
    assert_posterior(draws["mu"], x.mean(), x.std() / math.sqrt(len(x)))


def factor_regression(rows, columns):
    x = torch.randn(rows, 5) @ torch.randn(5, columns) + torch.randn(rows, columns)
    y = x @ torch.randn(columns) + torch.randn(rows)
    covariance = (x.double().T @ x.double() + torch.eye(columns)).inverse()
    return x, y, covariance @ (x.double().T @ y.double()), covariance


def regression(m, x, y):
    m.observe(Normal(x @ m.latent("w", Normal(torch.zeros(x.shape[1]), 1.0)), 1.0), y)


@pytest.mark.parametrize("batch_size", [None, 100])
def test_full_covariance_is_exact_for_a_regression(batch_size, device):
    x, y, mean, covariance = factor_regression(4000, 8)
    posterior = advi.fit(regression, x, y, batch_size=batch_size, seed=0, device=device)
    draws = posterior.sample(50_000)["w"].double().cpu()
    whitened = torch.linalg.solve(torch.linalg.cholesky(covariance), (draws - mean).T)
    assert posterior.family == "full" and whitened.mean(1).abs().max() < 0.05
    assert (whitened.cov() - torch.eye(8)).abs().max() < 0.05


@pytest.mark.parametrize("batch_size", [None, 1000])
def test_low_rank_finds_the_factors_of_many_columns(batch_size, device):
    x, y, mean, covariance = factor_regression(4000, 260)
    options = {"tol": 0, "steps": 1000} if batch_size else {}
    posterior = advi.fit(regression, x, y, batch_size=batch_size, seed=0, device=device, **options)
    draws = posterior.sample(4000)["w"].cpu()
    assert posterior.family == "low_rank"
    assert_posterior(draws, mean, covariance.diag().sqrt())
    torch.testing.assert_close(posterior.scale["w"].cpu(), draws.std(0), rtol=0.08, atol=0)
    # Predictions depend on the narrow directions, which a diagonal overstates many times.
    exact = ((x[:20].double() @ covariance) * x[:20]).sum(1).sqrt()
    assert ((draws @ x[:20].T).std(0) / exact - 1).abs().max() < 0.2


@pytest.mark.parametrize("unit", [1.0, 1e4])
@pytest.mark.parametrize("seed", range(2))
def test_centred_hierarchy_does_not_stay_down_its_funnel(unit, seed):
    y = unit * (10 + 0.5 * torch.randn(40, 1) + torch.randn(40, 8)).double()

    def model(m, y):
        mu, tau = m.latent("mu", Normal(0.0, 100 * unit)), m.latent("tau", HalfCauchy(5 * unit))
        groups = m.latent("groups", Normal(mu, tau).expand([40, 1]))
        m.observe(Normal(groups, m.latent("noise", HalfCauchy(5 * unit))), y)

    draws = advi.fit(model, y, seed=seed).sample(10_000)
    between = y.mean(1).var()
    assert abs(draws["tau"].mean() / (between - y.var(1).mean() / 8).sqrt() - 1) < 0.1
    assert_posterior(draws["mu"], y.mean(), (between / 40).sqrt())


def test_sticks_end_in_order_of_size():
    x = torch.cat([torch.randn(20) - 8, torch.randn(80) + 8])

    def model(m, x):
        weights = m.latent("weights", GEM(m.latent("alpha", Gamma(1.0, 1.0)), 4), log=True)
        means = m.latent("means", Normal(torch.zeros(5), 10.0), init=[-40, -8, 40, 8, 50])
        m.add_likelihood((Normal(means, 1.0).log_prob(x[:, None]) + weights).logsumexp(1))

    draws = advi.fit(model, x, tol=0.3, seed=0).sample(1000)
    assert draws["weights"].mean(0)[:2].tolist() == pytest.approx([0.8, 0.2], abs=0.03)
    assert draws["means"].mean(0)[:2].tolist() == pytest.approx([8, -8], abs=0.7)


def test_transformed_prior_stays_inside_its_true_support():
    x = 16 + torch.randn(200)

    def model(m, x):
        prior = TransformedDistribution(Beta(3.0, 3.0), AffineTransform(10.0, 10.0))
        m.observe(Normal(m.latent("mu", prior), 1.0), x)

    assert_posterior(advi.fit(model, x, seed=0).sample(10_000)["mu"], x.mean(), 200**-0.5)


def test_wishart_precision():
    x = torch.randn(200, 2, dtype=torch.float64) @ torch.tensor([[30.0, 1], [0, 0.5]]).double()

    def model(m, x):
        precision = m.latent("precision", Wishart(torch.tensor(4.0), torch.eye(2)))
        m.observe(MultivariateNormal(torch.zeros(2), precision_matrix=precision), x)

    exact = Wishart(x.new_tensor(204), precision_matrix=torch.eye(2) + x.T @ x)
    draws = advi.fit(model, x, seed=0).sample(10_000)["precision"]
    assert_posterior(draws, exact.mean, exact.stddev)


def test_missing_values_that_the_model_masks():
    x = 3 + torch.randn(200)
    x[::2] = torch.nan

    def model(m, x):
        m.observe(Normal(m.latent("mu", Normal(0.0, 100.0)), 1.0), x[~x.isnan()])

    assert_posterior(
        advi.fit(model, x, batch_size=50, seed=0).sample(10_000)["mu"], x.nanmean(), 0.1
    )


def branches(mu, x):
    return Normal(mu if mu > -50 else -mu, 1.0).log_prob(x)


def differentiates(mu, x):
    (slope,) = torch.autograd.grad(mu.square() / 2, mu, create_graph=True)
    return Normal(slope, 1.0).log_prob(x)


def has_branching_checks(mu, x):
    return MultivariateNormal(mu.expand(len(x)), torch.eye(len(x)) + 0 * mu).log_prob(x)


@pytest.mark.parametrize("likelihood", [branches, differentiates, has_branching_checks])
def test_models_that_plain_vmap_refuses(likelihood, monkeypatch):
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", True)
    x = 3 + torch.randn(25)

    def model(m, x):
        m.add_likelihood(likelihood(m.latent("mu", Normal(0.0, 100.0)), x))

    assert_posterior(advi.fit(model, x, seed=0).sample(10_000)["mu"], x.mean(), 0.2)
    assert torch.distributions.Distribution._validate_args


def test_correlated_globals_beside_a_network():
    x, y, _, _ = factor_regression(300, 3)
    x[:, 1] += 3 * x[:, 0]
    covariance = (x.double().T @ x.double() + torch.eye(3)).inverse()
    mean, network = covariance @ (x.double().T @ y.double()), nn.Linear(1, 1)

    def model(m, x, y):
        regression(m, x, y)
        m.add_prior(-m.module(network).weight.square())

    draws = advi.fit(model, x, y, batch_size=100, seed=0).sample(10_000)["w"]
    assert_posterior(draws, mean, covariance.diag().sqrt())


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

    posterior = advi.fit(model, x, seed=0)
    assert decoder.bias.item() == pytest.approx(x.mean().item(), abs=0.1)
    assert decoder.weight.item() ** 2 + 1 == pytest.approx(x.var().item(), rel=0.1)
    with pytest.raises(ValueError, match="pass the rows"):
        posterior.sample(1)
