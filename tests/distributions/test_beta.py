"""Beta, against torch's class and closed forms."""

import pytest
import torch
from scipy import stats
from torch.testing import assert_close

from sbnp_fast.distributions import Beta


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_agrees_with_torch_where_torch_is_right(dtype):
    a, b = torch.rand(2, 5, 3, dtype=dtype) * 2 + 1
    results = []
    for family in Beta, torch.distributions.Beta:
        torch.manual_seed(1)
        q = family(a, b[0])
        v, ends = q.rsample((4,)), torch.tensor([0.0, 1], dtype=dtype).view(2, 1, 1)
        results.append([v, q.expand((2, 5, 3)).sample(), q.log_prob(v), q.log_prob(ends), q.mode])
    assert_close(*results)


@pytest.mark.parametrize(("a", "b"), [(1e-4, 1.0), (1e-3, 2e-3), (2.0, 0.01)])
def test_logs_and_their_gradients_far_beyond_float64s_range(a, b, device):
    a, b = parameters = [torch.tensor(x, device=device, requires_grad=True) for x in (a, b)]
    v, logs = Beta(a, b).rsample_with_logs((500_000,))
    assert ((v > 0) & (v < 1)).all()
    got = sum(log.mean() for log in logs)
    want = a.digamma() + b.digamma() - 2 * (a + b).digamma()
    assert_close(got, want, rtol=0.03, atol=0)
    slopes = [torch.stack(torch.autograd.grad(y, parameters)) for y in (got, want)]
    assert_close(*slopes, rtol=0.06, atol=1e-3 * slopes[1].abs().max().item())


def test_the_deep_tail_has_the_right_distribution():
    _, (log_v, _) = Beta(1e-3, 1.0).rsample_with_logs((20_000,))
    assert stats.kstest((1e-3 * log_v).exp(), "uniform").pvalue > 1e-4
