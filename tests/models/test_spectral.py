"""What the default networks promise. A few short fits serve all of it."""

import copy
import math
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

from sbnp_fast.models import SBNP, _spectral, fit

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def waves(tasks, x):
    """A cos(x + φ), where A cos φ and A sin φ are standard normal."""
    first, second = torch.randn(2, tasks, 1, 1)
    return first * x.cos() + second * x.sin()


def noisy(y, noise=0.1):
    return y + noise * torch.randn_like(y)


@pytest.fixture(scope="module")
def model():
    """Fitted on [0, 6]. Its second output is the first, doubled, and is mostly missing."""
    torch.manual_seed(0)
    x = 6 * torch.rand(300, 20, 1)
    y = noisy(waves(300, x) * torch.tensor([1, 2]))
    y[..., 1][torch.rand(300, 20) < 0.6] = torch.nan
    model = SBNP(1, 2, sticks=15)
    fit(model, (x, y), 400)
    return model


def first_only(y):
    return torch.cat([y, torch.full_like(y, torch.nan)], -1)


def covered(draws, truth):
    low, high = draws.quantile(torch.tensor([0.05, 0.95]), dim=0)
    return ((low < truth) & (truth < high)).float().mean()


@pytest.mark.parametrize(("level", "noise"), [(0, 0.1), (10, 0.1), (0, 3)])
def test_gradients_in_the_context_are_those_of_the_prediction(model, level, noise):
    wide, x = copy.deepcopy(model).double(), 6 * torch.rand(1, 8, 1, dtype=torch.float64)

    def moments(x, y):
        torch.manual_seed(0)
        predictive = wide(x, first_only(y), torch.tensor([1.0, 3.0]), draws=2)
        return predictive.mean, predictive.stddev

    with torch.enable_grad():
        y = (level + noisy(waves(1, x), noise)).requires_grad_()
        assert torch.autograd.gradcheck(moments, (x.requires_grad_(), y), fast_mode=True)


def test_gradients_stay_finite_beside_an_empty_context(model):
    x, y = 6 * torch.rand(2, 8, 1), torch.randn(2, 8, 2)
    with torch.enable_grad():
        mask = torch.tensor([[True], [False]]).expand(2, 8)
        predictive = model(x, y.requires_grad_(), x, context_mask=mask, draws=2)
        loss = predictive.log_prob(y.detach()).sum()
        gradients = torch.autograd.grad(loss, [y, *model.parameters()], materialize_grads=True)
    assert all(gradient.isfinite().all() for gradient in gradients)


def test_one_output_tells_of_the_other(model):
    x = 6 * torch.rand(100, 20, 1)
    y = waves(100, x)
    score = model(x[:, :10], first_only(noisy(y[:, :10])), x[:, 10:], draws=16).score(
        noisy(y[:, 10:] * torch.tensor([1, 2]))
    )
    assert score.rmse < 0.2 and 0.85 < score.coverage < 0.98


def test_function_draws_cover_points_and_averages(model):
    x = 6 * torch.rand(300, 12, 1)
    y = waves(300, x)
    draws = model.sample_functions(x[:, :1], first_only(noisy(y[:, :1])), x[:, 1:], 100)[..., :1]
    assert 0.8 < covered(draws, y[:, 1:]) < 0.98
    assert 0.8 < covered(draws.mean(2), y[:, 1:].mean(1)) < 0.98


def test_joint_samples_and_likelihoods_know_that_points_and_outputs_go_together(model):
    x = torch.tensor([1.0, 1.1])
    draws = model.sample(None, None, x, 500).flatten(1)
    assert draws.T.corrcoef().min() > 0.9
    y = torch.tensor([[1.0, 2.0], [1.0, 2.0]])
    separate = model(None, None, x).log_prob(y).sum()
    assert model.log_likelihood(None, None, x, y) > separate + 4
    assert model.log_likelihood(None, None, x, y * torch.tensor([1, -1])) < separate - 10


def test_bands_return_to_the_datas_spread_away_from_the_training_inputs(model):
    x = torch.cat([torch.linspace(0, 6, 10), torch.arange(7.0, 23)]).expand(300, -1)[..., None]
    y = noisy(waves(300, x))
    predictive = model(x[:, :10], first_only(y[:, :10]), x[:, 10:], draws=16)
    inside = (predictive.cdf(y[:, 10:])[..., 0] - 0.5).abs() < 0.45
    assert inside.float().mean(0).min() > 0.8
    assert_close(
        predictive.stddev[:, 1:].mean((0, 1)), model.summary.y.scale.float(), rtol=0.1, atol=0
    )


def test_a_context_away_from_the_training_inputs_is_followed(model):
    x = torch.linspace(20, 23, 15)
    predictive = model(x, first_only(x.cos()[:, None]), [21.1, 40.0])
    assert predictive.mean[0, 0].item() == pytest.approx(math.cos(21.1), abs=0.15)
    assert predictive.stddev[0, 0] < 0.4 and predictive.stddev[1, 0] > 0.8


def test_a_later_fit_makes_its_inputs_familiar():
    model, x = SBNP(sticks=3), torch.linspace(0, 1, 20)
    for inputs, familiar in [(x, [1, 0]), (x + 2, [1, 1])]:
        fit(model, [(inputs, x)], 0)
        standard = model.summary.x(torch.tensor([[[0.5], [2.5]]]))
        assert model.summary.region.familiarity(standard)[0].round().tolist() == familiar


@pytest.mark.parametrize("level", [10.0, -1000.0])
def test_the_mean_follows_an_unseen_level(model, level):
    x = 6 * torch.rand(20, 1)
    predictive = model(x, noisy(torch.full((20, 2), level)), torch.linspace(0.5, 5.5, 6))
    assert (predictive.mean - level).abs().max() < 0.25 and predictive.stddev.max() < 0.25


def test_bands_follow_an_unseen_noise(model):
    x = 6 * torch.rand(20, 100, 1)
    y = noisy(waves(20, x) * torch.tensor([1, 2]), 1.0)
    assert model(x[:, :50], y[:, :50], x[:, 50:], draws=16).score(y[:, 50:]).coverage > 0.8


def test_a_large_context_counts_in_full(model):
    x = 6 * torch.rand(20_000, 1)
    y = first_only(noisy(x.cos()))
    few, many = (
        model.sample_functions(x[:n], y[:n], [3.0], 16)[:, 0, 0].std() for n in (20, 20_000)
    )
    assert many < few / 4


def test_effective_sticks_and_the_spectrum_show_the_dimension(model):
    x = 6 * torch.rand(100, 20, 1)
    y = noisy(waves(100, x) * torch.tensor([1, 2]))
    assert model.effective_sticks(x, y).float().mean() == pytest.approx(2, abs=0.3)
    assert model.effective_sticks(x[:, :1], first_only(y[:, :1, :1])).max() == 1
    shares = model.spectrum(x, y)
    assert_close(shares.sum(1), torch.ones(100))
    assert shares[:, :2].sum(1).mean() > 0.98 and shares[:, 1].mean() > 0.1


def test_noise_options_are_in_the_datas_units():
    x, y = torch.linspace(0, 1, 30), torch.linspace(0, 100, 30)
    for options, most in [({"noise": 7.0}, 7.5), ({"min_noise": 7.0}, 20)]:
        model = SBNP(sticks=3, **options)
        fit(model, [(x, y)], 40)
        scale = model(x.repeat(50), y.repeat(50), x, draws=4).scale
        assert scale.min() >= 7 and scale.max() < most


def test_a_hundred_thousand_points_fit_in_a_gigabyte():
    """Beyond what importing torch takes, which depends on its build."""
    script = """
import resource, torch
from sbnp_fast.models import SBNP
torch.set_num_threads(1)
x, start = torch.rand(100_000), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
for model, n in [(SBNP(), 100_000), (SBNP(attention=True, width=8), 300)]:
    model.adapt([(x[:500], x[:500])])
    with torch.no_grad():
        assert model(x[:n], x[:n], x, draws=2).mean.isfinite().all()
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - start)
"""
    added = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    assert int(added) * 1024 < 1e9


def test_a_context_read_in_parts_is_the_same_context(model, predict, monkeypatch):
    x = 7 * torch.rand(300, 1)
    y = first_only(noisy(x.cos()))
    want = predict(model, x, y, x, draws=2)
    monkeypatch.setattr(_spectral, "POINTS_AT_ONCE", 70)
    got = predict(model, x, y, x, draws=2)
    assert_close((got.loc, got.scale), (want.loc, want.scale), rtol=1e-3, atol=1e-4)
