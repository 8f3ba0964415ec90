"""The KL's series beyond its table, and its second and third derivatives."""

import itertools

import pytest
import torch
from op_cases import assert_agree

import sbnp_fast as sf
from sbnp_fast._math import kumaraswamy, special

A = [1e-12, 9e-7, 0.02, 0.6, 1.7, 4.0, 30.0, 1e4, 3e8, 1e15]
B = [1e-12, 9e-7, 0.01, 0.08, 1.0, 1e4, 2.7e8, 1e12, 1e30]


@pytest.fixture(scope="module")
def beyond():
    """a, b, and S = -E[log(1 - v)] with its slopes in their logs, on a fine grid of the noise."""
    pairs = [p for p in itertools.product(A, B) if min(p) < 2**-20 or max(p) > 2**28]
    a, b = (x.requires_grad_() for x in torch.tensor(pairs).double().T)  # exact in float32
    w = (torch.arange(-70 * 128, 6 * 128).double() / 128).exp()
    log1m_v = kumaraswamy.log_fractions(-w / b[:, None], a[:, None])[1]
    series = -(log1m_v * w * (-w).exp()).sum(-1) / 128
    by_a, by_b = torch.autograd.grad(series.sum(), (a, b))
    return a.detach(), b.detach(), torch.stack([series, a * by_a, b * by_b]).detach()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_the_series_on_every_side_of_the_table(beyond, dtype, device):
    a, b, (s, s_by_log_a, s_by_log_b) = beyond
    # A prior for which the series counts as much as the other terms, where the dtype has one.
    others = (1 / a + 1) * special.harmonic(b) + 1 / b + a.log().abs() + b.log().abs()
    beta = (others / s).clamp(2, 1e15).float().double()
    leaves = [x.clone().requires_grad_() for x in (a, b)]
    without = sf.reference.kl_kumaraswamy_beta(*leaves, 1.0, 1.0, terms=1)
    slopes = torch.autograd.grad(without.sum(), leaves)
    want = [without - beta.log(), slopes[0] * a, slopes[1] * b]
    want = [x + (beta - 1) * y for x, y in zip(want, (s, s_by_log_a, s_by_log_b), strict=True)]

    leaves = [x.to(device, dtype).requires_grad_() for x in (a, b)]
    kl = sf.kl_kumaraswamy_beta(*leaves, 1.0, beta.to(device, dtype))
    got = [kl, *(g * x for g, x in zip(torch.autograd.grad(kl.sum(), leaves), leaves, strict=True))]
    for x, y, part in zip(got, want, (s, s_by_log_a, s_by_log_b), strict=True):
        error = (x.cpu() - y).abs() / (others + beta.log() + beta * (s + part.abs()))
        assert error.max() < (1e-10 if dtype == torch.float64 else 1e-5), error.argmax()


def hessian_times(ops, parameters, direction, **options):
    leaves = [x.detach().requires_grad_() for x in parameters]
    kl = ops.kl_kumaraswamy_beta(*leaves, **options)
    slopes = torch.autograd.grad(kl.sum(), leaves, create_graph=True)
    return torch.autograd.grad(slopes, leaves, direction)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float64, 1e-8)])
@pytest.mark.parametrize("options", [{}, {"terms": 3}, {"log_params": True}], ids=str)
def test_second_derivatives_over_the_whole_range(dtype, tolerance, options, device):
    a, b = 10 ** torch.empty(2, 400).uniform_(-8, 10).double()
    alpha, beta = 10 ** torch.empty(2, 400).uniform_(-1, 2).double()
    alpha[::2] = 1
    terms = (alpha / a + 1) * special.harmonic(b) + beta * (1 / b + 30)
    units = [a, b, alpha, beta]
    parameters = list(units)
    if options.get("log_params"):
        parameters[:2], units[:2] = (a.log().float().double(), b.log().float().double()), (1, 1)
    direction = [unit * torch.empty_like(a).uniform_(-1, 1) for unit in units]
    want = hessian_times(sf.reference, parameters, direction, **options)
    narrow = [[x.to(device, dtype) for x in group] for group in (parameters, direction)]
    for x, y, unit in zip(hessian_times(sf, *narrow, **options), want, units, strict=True):
        assert ((x.cpu() - y).abs() * unit / terms).max() < tolerance


def test_third_derivatives_in_every_mode(device):
    point = torch.tensor([1.3, 0.7, 2.0, 3.0], dtype=torch.float64, device=device)
    reverse, forward = torch.func.jacrev, torch.func.jacfwd
    want = reverse(reverse(reverse(lambda p: sf.reference.kl_kumaraswamy_beta(*p))))(point)
    for first, second, third in itertools.product((reverse, forward), repeat=3):
        got = third(second(first(lambda p: sf.kl_kumaraswamy_beta(*p))))(point)
        assert_agree([got], [want])


@pytest.mark.parametrize("op", [sf.kl_kumaraswamy_beta, sf.stick_breaking_latent])
def test_second_derivatives_keep_little_for_each_element(op, device):
    a, b = (torch.rand(2, 100, 10, device=device) + 0.5).double().requires_grad_()
    kept = {}

    def keep(x):
        kept[x.untyped_storage().data_ptr()] = x.untyped_storage()
        return x

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda x: x):
        result = op(a, b, 1.0, 5.0)
        torch.autograd.grad(result[0].square().sum(), (a, b), create_graph=True)
    assert sum(storage.nbytes() for storage in kept.values()) < 100 * a.nbytes
