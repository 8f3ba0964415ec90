import numpy as np
import pytest
import torch
from scipy import stats
from torch.distributions import Categorical, MixtureSameFamily, Normal
from torch.testing import assert_close

from sbnp_fast.models import Predictive


@pytest.fixture
def parameters():
    return 3 * torch.randn(5, 2, 4, 1).double(), torch.rand(5, 2, 4, 1).double() + 0.2


def test_matches_torchs_mixture(parameters):
    ours = Predictive(*parameters)
    components = Normal(*(p.movedim(0, -1) for p in parameters))
    mixture = MixtureSameFamily(Categorical(torch.ones(2, 4, 1, 5).double()), components)
    y = torch.randn(3, 2, 4, 1).double()
    assert ours.batch_shape == (2, 4, 1)
    assert_close(ours.log_prob(y), mixture.log_prob(y))
    assert_close(ours.cdf(y), mixture.cdf(y))
    assert_close(ours.mean, mixture.mean)
    assert_close(ours.variance, mixture.variance)
    assert_close(ours.expand((3, 2, 4, 1)).log_prob(y), mixture.log_prob(y))


def test_quantiles_invert_the_cdf_into_the_tails(parameters):
    predictive = Predictive(*parameters)
    p = torch.tensor([1e-30, 1e-6, 0.05, 0.5, 0.95, 1 - 1e-9], dtype=torch.float64)
    quantiles = predictive.quantiles(p)
    assert_close(
        predictive.cdf(quantiles), p.view(-1, 1, 1, 1).expand_as(quantiles), rtol=1e-9, atol=0
    )
    assert_close(predictive.icdf(0.95), quantiles[4])
    assert predictive.quantiles([0.0, 1.0])[:, 0, 0, 0].tolist() == [-np.inf, np.inf]
    with pytest.raises(ValueError, match=r"lie in \[0, 1\]"):
        predictive.icdf(95)


def test_quantiles_have_gradients(parameters):
    p = torch.tensor([0.1, 0.8], dtype=torch.float64)
    inputs = [tensor.requires_grad_() for tensor in (*(t[:, 0, :2] for t in parameters), p)]
    assert torch.autograd.gradcheck(lambda m, s, p: Predictive(m, s).quantiles(p), inputs)


def test_samples_follow_the_cdf(parameters):
    predictive = Predictive(*parameters)
    assert (
        stats.kstest(predictive.cdf(predictive.sample((500,))).flatten(), "uniform").pvalue > 0.01
    )


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_stddev_outlives_its_square(parameters, unit):
    scaled = Predictive(*((p * unit).float() for p in parameters))
    assert_close(scaled.stddev / unit, Predictive(*parameters).stddev.float())


def test_outputs_without_their_last_axis_pair_with_their_points(parameters):
    predictive, y = Predictive(*parameters), torch.randn(2, 4).double()
    assert_close(predictive.log_prob(y.numpy()), predictive.log_prob(y[..., None]))
    assert_close(predictive.cdf(y[0]), predictive.cdf(y[0, :, None]))


def test_outputs_pair_with_their_tasks_when_each_has_one_target(parameters):
    predictive, y = Predictive(*(p[:, :, :1] for p in parameters)), torch.randn(2, 1).double()
    assert_close(predictive.log_prob(y), predictive.log_prob(y[..., None]))
    assert_close(predictive.cdf(y), predictive.cdf(y[..., None]))


def test_a_score_never_spreads_values_over_points_or_outputs():
    y = torch.tensor([[1.0, 500], [3, 700]])
    predictive = Predictive(y[None] + torch.tensor([1, 10]), torch.ones(()), ["small", "large"])
    for given in y, y[:, 1], y[:, 1:]:
        assert predictive.score(given, output="large").rmse == 10
    for given in y[:, 0], y[:, :1], y[:1]:
        with pytest.raises(ValueError, match=r"shape \[2, 2\]"):
            predictive.score(given)
