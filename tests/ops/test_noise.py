"""The noise, and the distribution of draws."""

import pytest
import torch
from scipy import stats

import sbnp_fast as sf
from sbnp_fast._math.noise import philox, uniform

DTYPES = [torch.float32, torch.float64]


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def test_philox_gives_the_published_answers():
    """The known-answer vectors of Random123."""

    def words(counter, key):
        return [int(x) for x in philox([*torch.tensor(counter)], torch.tensor(key))]

    assert words([0] * 4, 0) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    assert words([0xFFFFFFFF] * 4, -1) == [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]
    digits_of_pi = [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344], 0x299F31D0A4093822
    assert words(*digits_of_pi) == [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("threads", [1, 2, 5])
def test_a_key_gives_the_reference_noise_bit_for_bit(dtype, threads, device, set_threads):
    set_threads(threads)
    a, key = torch.rand(1301, 49, dtype=dtype, device=device) + 1, torch.tensor(-(2**61) + 7)
    noises = key.to(device), uniform(key, (2, *a.shape), dtype).to(device)
    kernels = torch.ops.sbnp_fast
    draws = [kernels.kumaraswamy_rsample_log(a, a, u, [2], False, dtype) for u in noises]
    torch.testing.assert_close(*draws, rtol=0, atol=0)
    latents = [
        kernels.stick_breaking_latent(a, a, a, a, u, [2], False, 0, False, True, dtype)
        for u in noises
    ]
    torch.testing.assert_close(*latents, rtol=0, atol=0)
    torch.testing.assert_close(latents[0][0], sf.stick_breaking(draws[0], log=True))


def test_results_do_not_depend_on_the_thread_count(case, set_threads):
    inputs, results = case.inputs((2500, 49), torch.float32), []
    for threads in 1, 3:
        set_threads(threads)
        results.append(case.evaluate(sf, inputs))  # every output and every gradient
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(("a", "b"), [(2, 5), (0.5, 0.1), (1, 1), (30, 0.02), (0.2, 6e4)])
def test_draws_follow_the_distribution(a, b, dtype, device):
    log_v, log1m_v = sf.kumaraswamy_rsample_log(
        torch.tensor(a, dtype=dtype, device=device), b, (200_000,)
    )
    # 1 - v^a is a (1 - v) where v is too near 1 for log v to tell.
    power = (-(a * log_v.double()).expm1()).log()
    log_survival = b * torch.where(log1m_v < -30, log1m_v + torch.tensor(a).log(), power)
    assert stats.kstest(log_survival.exp().cpu(), "uniform").pvalue > 1e-3


def test_draws_are_uncorrelated(device):
    v = sf.kumaraswamy_rsample(torch.ones(2**18, device=device), 1.0)
    again = sf.kumaraswamy_rsample(torch.ones(2**18, device=device), 1.0)
    others = [again] + [v.roll(lag) for lag in (1, 32, 128, 1024)]
    assert torch.stack([v, *others]).corrcoef()[0, 1:].abs().max() < 4 * 2**-9


def test_seeds_and_generators(ops, device):
    a = torch.ones(100, device=device)
    torch.manual_seed(3)
    first, second = ops.kumaraswamy_rsample(a, 2), ops.kumaraswamy_rsample(a, 2)
    assert not torch.equal(first, second)
    torch.manual_seed(3)
    private = ops.kumaraswamy_rsample(a, 2, generator=torch.Generator(device).manual_seed(3))
    assert torch.equal(private, first)
    assert torch.equal(ops.kumaraswamy_rsample(a, 2), first)


def test_one_value_of_u_serves_every_element(ops, device):
    a, b = (torch.rand(2, 4, 3, dtype=torch.float64, device=device) + 0.5).unbind()
    u = torch.tensor(0.3, dtype=a.dtype, requires_grad=True)
    want = (1 - u ** (1 / b)) ** (1 / a)
    torch.testing.assert_close(ops.kumaraswamy_rsample(a, b, (2,), u=0.3), want.expand(2, 4, 3))
    got, want = ops.stick_breaking_latent(a, b, 1, 5, u=u)[0], ops.stick_breaking(want)
    torch.testing.assert_close(*[(y, torch.autograd.grad(y[:, 1].sum(), u)) for y in (got, want)])


@pytest.mark.parametrize("dtype", [*DTYPES, torch.bfloat16], ids=str)
def test_draws_stay_inside_where_subnormals_are_flushed(ops, dtype, set_threads):
    set_threads(2)
    a = torch.tensor(0.002, dtype=dtype)
    ops.kumaraswamy_rsample(a, 1.0, (100_000,))  # starts threads that do not flush
    torch.set_flush_denormal(True)
    try:
        assert ops.kumaraswamy_rsample(a, 1.0, (100_000,)).min() > 0
    finally:
        torch.set_flush_denormal(False)


def test_expanded_parameters_get_independent_noise(device):
    a = torch.tensor(2.0, device=device).expand(30, 4)
    assert sf.kumaraswamy_rsample(a, a).unique().numel() == 120
    assert sf.stick_breaking_latent(a[0], 3.0, a[:, :1], 5.0)[0][:, 0].unique().numel() == 30
