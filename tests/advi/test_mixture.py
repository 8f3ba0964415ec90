import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special, stats
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from torch.distributions import MultivariateNormal

from sbnp_fast import advi
from sbnp_fast.advi import _mixture_math
from sbnp_fast.advi._matrices import lower_triangle

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::UserWarning")]


def clusters(*specs):
    rng = np.random.default_rng(0)
    return [rng.normal(mean, scale, (rows, len(mean))) for rows, mean, scale in specs]


def assert_recovers(mixture, groups):
    """Separated clusters have known posteriors: a mean's is Normal(x̄, s/√n)."""
    draws = mixture.sample_posterior(4000, seed=0)
    total = sum(map(len, groups))
    for k, group in enumerate(groups):
        error = group.std(0) / np.sqrt(len(group))
        assert (abs(mixture.means_[k] - group.mean(0)) < 0.2 * error).all()
        np.testing.assert_allclose(draws["means"][:, k].std(0), error, rtol=0.2)
        np.testing.assert_allclose(mixture.scales_[k], group.std(0), rtol=0.03)
        assert mixture.weights_[k] == pytest.approx(len(group) / total, abs=0.005)
        assert (mixture.predict(group) == k).mean() > 0.99
    assert mixture.weights_[len(groups) :].sum() < 3 / total


@pytest.mark.parametrize("batch_size", [None, 200])
def test_surplus_components_stay_empty_in_any_units(batch_size, device):
    groups = clusters((800, [1e9, 3e-6], [500, 1e-6]), (200, [1e9 + 4000, -3e-6], [300, 5e-7]))
    mixture = advi.GaussianMixture(6, batch_size=batch_size, random_state=0, device=device)
    assert_recovers(mixture.fit(np.vstack(groups)), groups)


def test_narrow_clusters_far_apart():
    groups = clusters((300, [0.0], 1.0), (200, [5000.0], 2.0), (100, [5100.0], 0.5))
    assert_recovers(advi.GaussianMixture(3, random_state=0).fit(np.vstack(groups)), groups)


@pytest.mark.parametrize("full", [False, True])
def test_likelihood_and_gradient_across_tiles_and_draws(full, monkeypatch):
    monkeypatch.setattr(_mixture_math, "CPU_TILE", 1)
    x, counts = torch.randn(700, 3, dtype=torch.float64), torch.rand(700, dtype=torch.float64)
    shapes = (20, 4), (20, 4, 3), (20, 4, 6 if full else 3)
    parameters = [torch.randn(s, dtype=torch.float64, requires_grad=True) for s in shapes]
    log_weights, means, entries = parameters
    whiteners = lower_triangle(entries / 2) if full else entries.exp()
    matrices = whiteners if full else whiteners.diag_embed()
    normal = MultivariateNormal(means, precision_matrix=matrices.mT @ matrices)
    want = counts @ (normal.log_prob(x[:, None, None]) + log_weights).logsumexp(-1)

    def likelihood(*components):
        table = _mixture_math.coefficients(*components)
        return _mixture_math.LogLikelihood.apply(table, _mixture_math.features(x, full), counts)[0]

    got, mix = torch.vmap(likelihood)(log_weights, means, whiteners), torch.randn_like(want)
    torch.testing.assert_close(got, want)
    torch.testing.assert_close(
        *(torch.autograd.grad(y @ mix, parameters, retain_graph=True) for y in (got, want))
    )


TWO = np.vstack(clusters((300, [0.0], 1.0), (200, [6.0], 1.0)))


@pytest.mark.parametrize("covariance_type", ["full", "diag"])
@pytest.mark.parametrize("extra", [np.full((500, 1), 7.0), np.zeros((500, 9)), 1e12 + 0 * TWO])
def test_constant_columns_do_not_merge_clusters(extra, covariance_type):
    mixture = advi.GaussianMixture(2, covariance_type=covariance_type, random_state=0)
    np.testing.assert_allclose(mixture.fit(np.c_[TWO, extra]).weights_, [0.6, 0.4], atol=0.01)
    np.testing.assert_allclose(mixture.means_[:, 1], extra[0, 0], atol=1e-5)


def test_a_code_for_missing_values_gets_its_own_component():
    x = np.vstack([*clusters((300, [0.0], 1.0), (200, [8.0], 1.0)), np.full((10, 1), -9999)])
    mixture = advi.GaussianMixture(5, random_state=0).fit(x)
    np.testing.assert_allclose(mixture.weights_, [0.588, 0.392, 0.02, 0, 0], atol=0.003)


@pytest.mark.parametrize("wild", [60, 1e12, 9.97e36])
def test_one_wild_cell_does_not_merge_clusters(wild):
    x = TWO.copy()
    x[3] = wild
    roomy = advi.GaussianMixture(4, random_state=0).fit(x)
    with pytest.warns(UserWarning, match="1 rows .* left out"):
        tight = advi.GaussianMixture(2, random_state=0).fit(x)
    for mixture in roomy, tight:
        np.testing.assert_allclose(mixture.weights_[:2], [0.6, 0.4], atol=0.01)
        np.testing.assert_allclose(
            mixture.scales_[:2, 0], [TWO[:300].std(), TWO[300:].std()], atol=0.1
        )
    assert roomy.means_[2, 0] == pytest.approx(wild, rel=0.01)


def test_a_wild_cell_is_found_among_more_rows_than_are_searched(monkeypatch):
    monkeypatch.setattr("sbnp_fast.advi._mixture_start.SEARCHED_ROWS", 100)
    mixture = advi.GaussianMixture(4, random_state=0).fit(np.r_[TWO, [[-9999]]])
    np.testing.assert_allclose(mixture.weights_[:2], [0.6, 0.4], atol=0.01)


def test_a_tilted_cluster_is_one_component():
    x = clusters((1000, [0, 0], 1.0))[0] @ [[1, 100], [0, 20]]
    mixture = advi.GaussianMixture(5, random_state=0).fit(x)
    assert mixture.weights_[0] > 0.999
    np.testing.assert_allclose(mixture.covariances_[0], np.cov(x.T), rtol=0.01)
    np.testing.assert_allclose(mixture.scales_[0], x.std(0), rtol=0.01)
    draws = mixture.sample_posterior(4000, seed=0)["means"][:, 0]
    np.testing.assert_allclose(np.cov(draws.T), np.cov(x.T) / 1000, rtol=0.1)


@pytest.mark.parametrize("unit", [1, 1e-6, 1000])
def test_sample_weight(unit):
    x = np.vstack(clusters((300, [0.0], 1.0), (200, [10.0], 1.0)))
    weights = unit * np.r_[np.ones(300), np.full(200, 6)]
    mixture = advi.GaussianMixture(4, random_state=0).fit(x, sample_weight=weights)
    np.testing.assert_allclose(mixture.weights_, [0.8, 0.2, 0, 0], atol=0.002)


@pytest.mark.parametrize(
    ("prior", "want"),
    [
        ("dirichlet", np.array([32, 22, 2, 2]) / 58),
        # The fractions are Beta(31, 22), Beta(21, 2) and Beta(1, 2).
        ("dirichlet_process", np.array([31, 22 * 21 / 23, 88 / 69, 44 / 69]) / 53),
    ],
)
def test_weights_have_their_exact_posterior_means(prior, want):
    x = np.vstack(clusters((30, [0.0], 1.0), (20, [20.0], 1.0)))
    mixture = advi.GaussianMixture(4, weight_prior=prior, weight_concentration=2, random_state=0)
    np.testing.assert_allclose(mixture.fit(x).weights_, want, atol=0.005)
    draws = mixture.sample_posterior(20_000, seed=0)["weights"]
    np.testing.assert_allclose(draws.mean(0), want, atol=0.005)


def test_scikit_learns_checks():
    check_estimator(advi.GaussianMixture(2, steps=2, tol=0), on_skip=None)


def quick(count, **options):
    return advi.GaussianMixture(count, **{"steps": 10, "tol": 0, "random_state": 0} | options)


@pytest.mark.parametrize("covariance_type", ["full", "diag"])
def test_densities_are_those_of_the_attributes(covariance_type):
    x = np.vstack(clusters((60, [0, 50], [1, 10]), (40, [4, 0], [1, 10])))
    mixture = pickle.loads(pickle.dumps(quick(3, covariance_type=covariance_type).fit(x)))
    normals = map(stats.multivariate_normal, mixture.means_, mixture.covariances_)
    joint = np.stack([normal.logpdf(x) for normal in normals], 1)
    joint += np.log(mixture.weights_)
    np.testing.assert_allclose(mixture.score_samples(x), special.logsumexp(joint, 1))
    np.testing.assert_allclose(mixture.predict_proba(x), special.softmax(joint, 1), atol=1e-9)
    wider = clone(mixture).fit(8 * x)
    assert wider.elbo_[-1] == pytest.approx(mixture.elbo_[-1] - x.size * np.log(8))


@pytest.mark.parametrize(
    "x", [[[1.0, 2.0]], [[0.1]] * 30, [[0, 7], [1, 7]] * 20, np.arange(4.0)[:, None]], ids=str
)
@pytest.mark.parametrize("count", [1, 5])
def test_few_repeated_or_constant_values(x, count):
    mixture = quick(count).fit(x)
    assert np.isfinite(mixture.score(x))
    np.testing.assert_allclose(mixture.weights_ @ mixture.means_, np.mean(x, 0), atol=0.1)


def test_rounded_data_is_still_one_cluster():
    x = np.random.default_rng(0).normal(0, 2, (1000, 1)).round()
    assert quick(8).fit(x).weights_[0] > 0.99


def test_scikit_learn_habits():
    x = np.vstack(clusters((60, [0, 0], 1), (40, [9, 9], 1)))
    mixture = clone(quick(5)).set_params(n_components=2, random_state=np.random.RandomState(0))
    labels = make_pipeline(StandardScaler(), mixture).fit(x).predict(x)
    assert labels.tolist() == [0] * 60 + [1] * 40
    assert np.array_equal(quick(2).fit(x).means_, quick(2).fit(x).means_)
    assert repr(advi.GaussianMixture(3, tol=0)) == "GaussianMixture(n_components=3, tol=0)"


def test_bad_input():
    table = pd.DataFrame({"a": [1.0, 2.0], "b": [3, 5]})
    fitted = quick(1).fit(table)
    for call, message in [
        (lambda: quick(2).predict(table), "not fitted"),
        (lambda: quick(0).fit(table), "n_components must be"),
        (lambda: quick(2, weight_concentration=0).fit(table), "weight_concentration must be"),
        (lambda: quick(2).fit([1.0, 2.0]), "Expected 2D array"),
        (lambda: quick(2).fit([[np.nan]]), "NaN"),
        (lambda: fitted.predict(table[["a"]]), "missing:\n- b"),
        (lambda: fitted.predict(table[["b", "a"]]), "same order"),
        (lambda: fitted.set_params(k=1), "Invalid parameter"),
        (lambda: quick(2, covariance_type="tied").fit(table), "covariance_type must be one of"),
        (lambda: quick(2).fit(table, sample_weight=[1, -1]), "sample_weight must be finite"),
        (lambda: quick(2).fit(np.ma.array([[1.0], [2.0]], mask=[0, 1])), "masked"),
        (lambda: quick(2).fit(np.r_[TWO, [[1e300]]]), "over 1e100"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
