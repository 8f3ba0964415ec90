import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special, stats
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch.distributions import Normal

from sbnp_fast import advi
from sbnp_fast.advi import _mixture_math

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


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


def test_likelihood_and_gradient_across_tiles(monkeypatch):
    monkeypatch.setattr(_mixture_math, "CPU_TILE", 1)
    for columns in (1, 3):
        x = torch.randn(700, columns, dtype=torch.float64)
        shapes = (4,), (4, columns), (4, columns)
        parameters = [torch.randn(s, dtype=torch.float64, requires_grad=True) for s in shapes]
        log_weights, means, log_scales = parameters
        joint = Normal(means, log_scales.exp()).log_prob(x[:, None]).sum(-1) + log_weights
        want = 3 * joint.logsumexp(1).sum()
        got = 3 * _mixture_math.LogLikelihood.apply(*parameters, _mixture_math.features(x))
        torch.testing.assert_close(got, want)
        torch.testing.assert_close(*(torch.autograd.grad(y, parameters) for y in (got, want)))


def quick(count, **options):
    return advi.GaussianMixture(count, **{"steps": 50, "tol": 0, "random_state": 0} | options)


def test_densities_are_those_of_the_attributes():
    x = np.vstack(clusters((60, [0, 50], [1, 10]), (40, [4, 0], [1, 10])))
    mixture = pickle.loads(pickle.dumps(quick(3).fit(x)))
    joint = stats.norm(mixture.means_, mixture.scales_).logpdf(x[:, None]).sum(-1)
    joint += np.log(mixture.weights_)
    np.testing.assert_allclose(mixture.score_samples(x), special.logsumexp(joint, 1))
    np.testing.assert_allclose(mixture.predict_proba(x), special.softmax(joint, 1), atol=1e-9)
    assert quick(3).fit(10 * x).elbo_[0] == pytest.approx(mixture.elbo_[0] - x.size * np.log(10))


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
        (lambda: quick(2).fit([1.0, 2.0]), r"rows by features, got shape \(2,\)"),
        (lambda: quick(2).fit([[np.nan]]), "X has 1 NaN"),
        (lambda: fitted.predict([[1.0]]), r"shape \(rows, 2\)"),
        (lambda: fitted.predict(table[["b", "a"]]), "X has the columns"),
        (lambda: fitted.set_params(k=1), "no parameter"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
