"""The check of a fit, deterministics, predictions, log-likelihoods and ArviZ."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from torch.distributions import Dirichlet, Gamma, LogNormal, Normal, Poisson, StudentT, VonMises

from sbnp_fast import advi
from sbnp_fast.advi import _posterior
from sbnp_fast.advi._importance import smooth

X = torch.linspace(-1, 1, 50, dtype=torch.float64)
Y = 2 * X + 0.5 * torch.sin(40 * X)
PRECISION = 4 * X @ X + 1 / 9
SLOPE = Normal(4 * X @ Y / PRECISION, PRECISION**-0.5)


def line(m, x, y):
    slope = m.latent("slope", Normal(0.0, 3.0))
    m.observe(Normal(m.deterministic("mean", slope * x), 0.5), y)


@pytest.fixture(scope="module")
def posterior():
    return advi.fit(line, X, y=Y, batch_size=20, seed=0)


@pytest.mark.parametrize("shape", [0.2, 0.5, 1.0])
def test_pareto_shape_is_that_of_the_tail(shape):
    log_ratios = -shape * torch.rand(400_000, dtype=torch.float64).log()
    assert smooth(log_ratios)[1] == pytest.approx(shape, abs=0.15)


def test_smoothing_agrees_with_arviz():
    az = pytest.importorskip("arviz")
    log_ratios = 1.5 * torch.randn(2000, dtype=torch.float64)
    log_weights, shape = az.psislw(log_ratios.numpy().copy())
    weights, ours = smooth(log_ratios)
    assert ours == pytest.approx(shape, abs=1e-6)
    np.testing.assert_allclose(weights, np.exp(log_weights), rtol=1e-5)


def test_a_funnel_is_a_poor_fit():
    def funnel(m):
        m.latent("x", Normal(0.0, m.latent("scale", LogNormal(0.0, 3.0))).expand([8]))

    with pytest.warns(advi.ApproximationWarning, match="poor fit.*non-centred"):
        posterior = advi.fit(funnel, seed=0)
    assert posterior.pareto_k > 0.7
    assert f"k = {posterior.pareto_k:.2f}: the Gaussian is a poor" in str(posterior.summary())
    unchecked = advi.fit(funnel, check=False, seed=0)
    assert "not computed" in str(unchecked.summary()) and unchecked.pareto_k > 0.7


def test_mean_field_on_a_ridge_says_to_use_a_full_covariance():
    def ridge(m):
        m.latent("b", Normal(m.latent("a", Normal(torch.zeros(4), 1.0)), 0.05))

    with pytest.warns(advi.ApproximationWarning, match="family='full'"):
        advi.fit(ridge, family="mean_field", tol=0.3, seed=0)
    assert "nearly exact" in str(advi.fit(ridge, seed=0).summary())


@pytest.mark.filterwarnings("ignore::sbnp_fast.advi.ApproximationWarning")
def test_the_check_brings_a_skewed_latent_nearer_its_true_spread():
    def model(m):
        m.latent("rate", Gamma(1.0, 1.0))

    plain, checked = (advi.fit(model, tol=0.01, check=c, seed=0) for c in (False, True))
    spreads = [LogNormal(p.loc["rate"], p.scale["rate"]).stddev.item() for p in (plain, checked)]
    assert spreads == pytest.approx([math.sqrt(math.e - 1), 1.14], abs=0.06)


def test_deterministics_follow_their_draws(posterior):
    draws = posterior.sample(7)
    torch.testing.assert_close(draws["mean"], draws["slope"][:, None] * X)
    assert posterior.summary()["mean"]["std"][0].item() == pytest.approx(
        SLOPE.scale.item(), rel=0.05
    )


def test_predictions_for_old_and_new_rows(posterior):
    assert posterior.predict(3)["y"].shape == (3, 50)
    new = torch.tensor([0.0, 10.0]).double()
    draws = posterior.predict(20_000, x=new, seed=0)["y"]
    torch.testing.assert_close(draws.mean(0), SLOPE.loc * new, atol=0.05, rtol=0)
    std = (SLOPE.variance * new**2 + 0.25).sqrt()
    torch.testing.assert_close(draws.std(0), std, rtol=0.03, atol=0)
    assert torch.equal(posterior.predict(20_000, new, None, seed=0)["y"], draws)


def test_a_seed_repeats_predictions_that_vmap_cannot_draw():
    def model(m, y):
        m.observe(StudentT(3.0, m.latent("mu", Normal(0.0, 1.0))), y)
        m.observe(VonMises(m.latent("angle", Normal(0.0, 1.0)), 1.0), y)

    fitted = advi.fit(model, Y, steps=8, tol=0, seed=0)
    torch.testing.assert_close(fitted.predict(5, seed=0), fitted.predict(5, seed=0))


def test_log_likelihood_is_pointwise_and_unscaled(posterior):
    means = posterior.sample(5, seed=1)["mean"]
    want = {"y": Normal(means, 0.5).log_prob(Y)}
    torch.testing.assert_close(posterior.log_likelihood(5, seed=1), want)


def test_prior_draws():
    def model(m, counts):
        log_weights = m.latent("weights", Dirichlet(torch.ones(2)), log=True)
        rate = m.deterministic("rate", m.latent("total", Gamma(6.0, 1.0)) * log_weights[0].exp())
        m.observe(Poisson(rate), counts)
        m.observe(Normal(rate, 1.0), None, name="blurred")

    draws = advi.sample_prior(model, 4000, counts=[0, 0, 0], seed=0)
    assert draws["counts"].shape == (4000, 3) and draws["blurred"].shape == (4000,)
    torch.testing.assert_close(draws["rate"], draws["total"] * draws["weights"][:, 0])
    # The rate has mean 3 and variance 5, which the counts share.
    torch.testing.assert_close(draws["counts"].T.cov(), 5 + 3 * torch.eye(3), atol=1, rtol=0)


def test_what_cannot_be_drawn_is_refused():
    def model(m):
        mu = m.latent("mu", Normal(0.0, 1.0))
        m.add_likelihood(-mu.square())
        m.add_prior(-mu.square())

    with pytest.raises(ValueError, match="add_prior changes it"):
        advi.sample_prior(model, 2)
    with pytest.raises(ValueError, match=r"no m\.observe"):
        advi.fit(model, seed=0).predict(2)


def test_arviz_summary_and_loo(posterior):
    az = pytest.importorskip("arviz")
    tree = posterior.to_arviz(4000, seed=0)
    table = az.summary(tree, var_names="slope", round_to=6)
    assert table["sd"].item() == pytest.approx(SLOPE.scale.item(), rel=0.05)
    assert table["r_hat"].item() < 1.01
    precision = PRECISION - 4 * X**2
    slope = 4 * (X @ Y - X * Y) / precision
    exact = Normal(slope * X, (X**2 / precision + 0.25).sqrt()).log_prob(Y).sum()
    assert az.loo(tree).elpd_loo == pytest.approx(exact.item(), abs=0.1)
    assert np.array_equal(tree["observed_data"]["y"], Y)
    assert tree["posterior_predictive"]["y"].shape == (4, 1000, 50)


def test_a_pickle_holds_the_data_unless_told_to_forget(posterior):
    copy = pickle.loads(pickle.dumps(posterior))
    assert torch.equal(copy.predict(2, seed=0)["y"], posterior.predict(2, seed=0)["y"])
    copy.forget_data()
    assert Y[:4].numpy().tobytes() not in pickle.dumps(copy)
    assert Y[:4].numpy().tobytes() in pickle.dumps(posterior)


def test_summary_of_many_latents_takes_few_draws_and_stays_exact(monkeypatch):
    def model(m):
        m.latent("a", LogNormal(torch.zeros(5), 0.5))
        m.latent("weights", Dirichlet(torch.full((3,), 50.0)))

    monkeypatch.setattr(_posterior, "SUMMARY_NUMBERS", 800)
    summary = advi.fit(model, seed=0).summary()
    exact = LogNormal(torch.zeros(5), 0.5)
    want = [exact.mean, exact.stddev, *(exact.icdf(torch.tensor(p)) for p in (0.05, 0.5, 0.95))]
    torch.testing.assert_close(list(summary["a"].values()), want, rtol=0.02, atol=0)
    assert summary["weights"]["mean"].tolist() == pytest.approx([1 / 3] * 3, abs=0.02)


def plane(m, features, y):
    m.observe(Normal(features @ m.latent("w", Normal(0.0, 3.0).expand([2])), 0.5), y)


def test_new_rows_may_be_whole_numbers_and_their_nan_is_named(monkeypatch):
    monkeypatch.setattr(Normal, "_validate_args", True)  # torch.compile turns it off
    posterior = advi.fit(plane, torch.randn(30, 2), torch.randn(30), seed=0)
    got, want = (posterior.predict(3, x, seed=0)["y"] for x in ([[1, 2]], [[1.0, 2.0]]))
    assert torch.equal(got, want)
    with pytest.raises(ValueError, match="argument 'features' has 1 NaN"):
        posterior.predict(3, [[1, math.nan]])


def test_later_tables_are_read_by_the_column_names_of_the_fit():
    table = pd.DataFrame({"x": X.numpy(), "one": 1.0, "note": "text"})
    posterior = pickle.loads(pickle.dumps(advi.fit(plane, table[["x", "one"]], Y, seed=0)))
    posterior.forget_data()
    want = posterior.predict(5, table[["x", "one"]].to_numpy(), seed=0)["y"]
    for given in table[["one", "x"]], table:
        assert torch.equal(posterior.predict(5, features=given, seed=0)["y"], want)
    with pytest.raises(ValueError, match=r"'features' must have the columns \['x', 'one'\]"):
        posterior.predict(5, table.rename(columns={"x": "z"}))
