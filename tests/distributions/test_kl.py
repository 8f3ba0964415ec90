"""The registered KL divergences."""

import math

import pytest
import torch
from scipy import integrate
from torch import distributions as td
from torch.distributions import kl_divergence
from torch.testing import assert_close

from sbnp_fast.distributions import GEM, Kumaraswamy, KumaraswamyStickBreaking


def double(*values):
    return torch.tensor(values, dtype=torch.float64)


@pytest.mark.filterwarnings("error")  # torch warns of ambiguous registrations
@pytest.mark.parametrize("family", [Kumaraswamy, td.Kumaraswamy])
@pytest.mark.parametrize(
    "prior",
    [
        td.Beta(*double(1.5, 4)),
        td.Kumaraswamy(*double(0.7, 1.2)),
        Kumaraswamy(*double(0.7, 1.2)),
        td.Uniform(*double(-1, 2)),
    ],
    ids=repr,
)
def test_kl_is_the_integral(family, prior):
    def integrand(x):
        density = 6 * x * (1 - x * x) ** 2
        return density * (math.log(density) - prior.log_prob(double(x)).item())

    want, _ = integrate.quad(integrand, 0, 1)
    assert kl_divergence(family(*double(2, 3)), prior).item() == pytest.approx(want, rel=1e-7)


@pytest.mark.parametrize(("a", "b", "want"), [(0.05, 0.05, 81.893866), (1, 0.1, 45.087977)])
def test_kl_where_the_series_fails(a, b, want):
    assert kl_divergence(Kumaraswamy(a, b), td.Beta(1.0, 5.0)).item() == pytest.approx(want, 2e-6)


def test_kl_from_a_narrower_uniform_is_infinite():
    kl = kl_divergence(Kumaraswamy(2, 3), td.Uniform(double(0.1, 0, 0), double(1, 0.9, 1)))
    assert kl.isinf().tolist() == [True, True, False]


def test_kl_of_weights_sums_the_fractions_and_broadcasts(device):
    a, b = torch.rand(2, 4, 3, device=device) + 0.5
    c = torch.rand(5, 1, device=device) + 1
    q = KumaraswamyStickBreaking(a, b)
    want = kl_divergence(Kumaraswamy(a, b), td.Beta(1.0, c[..., None])).sum(-1)
    assert_close(kl_divergence(q, GEM(c, 3)), want)
    want = kl_divergence(Kumaraswamy(a, b), Kumaraswamy(b[0], a[0])).sum(-1)
    assert_close(kl_divergence(q, KumaraswamyStickBreaking(b[0], a[0])), want)


def test_kl_between_gems():
    want = 4 * kl_divergence(td.Beta(1.0, 2.0), td.Beta(1.0, 5.0))
    assert_close(kl_divergence(GEM(2.0, 4), GEM(5.0, 4)), want)


def test_a_prior_made_of_numbers_serves_any_device_and_dtype(device):
    q = KumaraswamyStickBreaking(torch.ones(2, 3, dtype=torch.float64, device=device), 5.0)
    assert_close(kl_divergence(q, GEM(5.0, 3)), torch.zeros_like(q.a[:, 0]))
    weights = q.sample()
    assert_close(GEM(5.0, 3).log_prob(weights), q.log_prob(weights))
    assert GEM(5.0, 3).log_prob(weights).dtype == torch.float64


def test_the_prior_does_not_widen_the_result():
    q = KumaraswamyStickBreaking(torch.ones(2, 3, dtype=torch.bfloat16), 5.0)
    assert kl_divergence(q, GEM(5.0, 3)).dtype == torch.bfloat16


def test_a_scalar_gem_suits_any_device_on_either_side():
    ones = torch.ones(3, 2, device="meta")
    q = KumaraswamyStickBreaking(ones, ones, validate_args=False)
    for kl in kl_divergence(GEM(2.0, 2), q), kl_divergence(q, GEM(2.0, 2)):
        assert kl.is_meta
        assert kl.shape == (3,)
