"""Inputs on which the usual PyTorch code goes wrong, with their right values."""

import math
from fractions import Fraction

import mpmath
import pytest
import torch
from op_cases import assert_agree

import sbnp_fast as sf

ALL_DTYPES = [torch.float32, torch.float64, torch.float16, torch.bfloat16]


@pytest.fixture
def tensor(device):
    def make(values, dtype=torch.float32):
        return torch.tensor(values, dtype=dtype, device=device, requires_grad=True)

    return make


def gradients(output, *inputs):
    return torch.autograd.grad(output.sum(), inputs, retain_graph=True)


@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
@pytest.mark.parametrize(("a", "b"), [(0.5, 0.1), (0.001, 3.0), (50.0, 0.001)])
def test_draws_stay_inside_and_score_finitely(ops, a, b, dtype, tensor):
    v = ops.kumaraswamy_rsample(tensor(a, dtype), b, (20_000,))
    assert v.min() > 0
    assert v.max() < 1
    assert ops.kumaraswamy_log_prob(v, a, b).isfinite().all()


def test_a_draw_that_rounds_to_an_end_keeps_its_gradient(ops, each_sampler, tensor):
    a, b, u = tensor(0.5), tensor(0.1), tensor(0.01)
    v = ops.kumaraswamy_rsample(a, b, u=u)
    assert v.item() == 1 - 2**-24
    assert gradients(v, a)[0].item() == pytest.approx(4e-20, rel=1e-4, abs=0)


def test_noise_at_the_ends_is_usable_and_beyond_them_is_nan(ops, tensor):
    a = tensor([2.0] * 4)
    log_v, log1m_v = ops.kumaraswamy_rsample_log(a, 3.0, u=tensor([0, 1, -0.1, 1.1]))
    for result in log_v, log1m_v, *gradients(log_v + log1m_v, a):
        assert result.isfinite().tolist() == [True, True, False, False]


def test_a_gradient_survives_where_the_slope_of_the_draw_underflows(each_sampler, tensor):
    b = tensor(1e25)
    v = sf.kumaraswamy_rsample(1.0, b, u=tensor(0.5))
    assert gradients(v.log(), b)[0].item() == pytest.approx(-1e-25, rel=1e-5, abs=0)


def test_the_median_at_huge_b(ops, each_sampler, tensor):
    a, b = tensor(2.0), tensor(1e8)
    v = ops.kumaraswamy_rsample(a, b, u=tensor(0.5))
    got = [x.item() for x in (v, *gradients(v, a, b))]
    assert got == pytest.approx([8.325546e-5, 3.910341e-4, -4.162773e-13], rel=3e-6, abs=0)


@pytest.mark.parametrize(
    ("x", "a", "b", "want"),
    [
        (0.75, 2, 200, -158.8052536),
        (0, 1, 3, math.log(3)),
        (1, 3, 1, math.log(3)),
        (0, 2, 3, -math.inf),
        (1, 2, 3, -math.inf),
        (0, 0.5, 3, math.inf),
        (1, 2, 0.5, math.inf),
    ],
)
def test_log_prob(ops, x, a, b, want, tensor):
    x, a, b = tensor(x), tensor(a), tensor(b)
    logs = [y.detach().requires_grad_() for y in (x.log(), (-x).log1p())]
    for point, leaves in (x, [x]), (logs, logs):
        log_prob = ops.kumaraswamy_log_prob(point, a, b)
        assert log_prob.item() == pytest.approx(want, rel=1e-6)
        assert all(g.isfinite() for g in gradients(log_prob, a, b, *leaves))


@pytest.mark.parametrize(("a", "b"), [(1e-30, 1e-25), (1e30, 1e25), (1e-30, 1e30)])
def test_log_prob_where_the_product_of_the_parameters_leaves_the_range(a, b, tensor):
    inputs = tensor(0.5), tensor(a), tensor(b)
    want = sf.reference.kumaraswamy_log_prob(*[x.double() for x in inputs])
    assert sf.kumaraswamy_log_prob(*inputs).item() == pytest.approx(want.item(), rel=1e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_an_end_leaves_its_neighbours_log_prob_unchanged(dtype, device):
    x, a, b = torch.rand(3, 2000, 2, dtype=dtype, device=device) * 0.98 + 0.01
    results = []
    for points in x, x * x.new_tensor([1, 0]):
        inputs = [y.requires_grad_() for y in (points.clone(), a * 5, b * 5)]
        log_prob = sf.kumaraswamy_log_prob(*inputs)[:, 0]
        results.append([log_prob, *gradients(log_prob, *inputs)])
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_the_slope_of_log_prob_at_an_end(ops, tensor):
    x = tensor([0.0, 1.0])
    log_prob = ops.kumaraswamy_log_prob(x, tensor([1.0, 3.0]), tensor([3.0, 1.0]))
    assert gradients(log_prob, x)[0].tolist() == [-2, 2]


def test_a_pair_with_either_half_invalid_gives_nan(ops, tensor):
    pair = tensor([math.nan, -2, -2, 0.1, 0.1]), tensor([-2, math.nan, 3, -2, -math.inf])
    assert ops.kumaraswamy_log_prob(pair, 1, 2).isnan().all()
    assert ops.stick_breaking([half[:, None] for half in pair]).isnan().any(-1).all()


def test_numbers_of_any_size_and_kind(ops):
    kl = ops.kl_kumaraswamy_beta(Fraction(1, 2), 10**20, 1, 5)
    assert kl.item() == pytest.approx(ops.kl_kumaraswamy_beta(0.5, 1e20, 1, 5).item())
    assert ops.kl_kumaraswamy_beta(1, 1e39, 1, 5).isnan()  # infinite in float32


def test_log_prob_outside_the_support_is_nan(ops, tensor):
    assert ops.kumaraswamy_log_prob(tensor([-0.1, 1.1, math.nan]), 2, 3).isnan().all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(("a", "b"), [(0.5, 0.1), (2.0, 1e-3), (1e-3, 0.5), (1e4, 0.02)])
def test_the_pair_scores_draws_that_round_to_an_end(ops, a, b, dtype, tensor):
    a, b, u = tensor(a, dtype), tensor(b, dtype), tensor([1e-6, 0.01, 0.3, 0.9], dtype)
    got = ops.kumaraswamy_log_prob(ops.kumaraswamy_rsample_log(a, b, (4,), u=u), a, b)
    # At a draw, 1 - v^a is u^(1/b).
    ell = u.double().log() / b
    want = (a * b).log() + (1 - 1 / a) * (-ell.exp()).log1p() + (b - 1) * ell
    assert_agree([got, *gradients(got, a, b)], [want, *gradients(want, a, b)])


@pytest.mark.parametrize(
    ("a", "b", "terms", "want"),
    [
        (0.05, 0.05, None, 81.893866),
        (1, 0.1, None, 45.087977),
        (1, 5, None, 0),
        (1, 0.1, 10, 15.02),
    ],
)
def test_kl(ops, a, b, terms, want, tensor):
    kl = ops.kl_kumaraswamy_beta(tensor(a), b, 1, 5, terms=terms)
    assert kl.item() == pytest.approx(want, rel=1e-6, abs=5e-3 if terms else 2e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("b", [1e-12, 1e-8, 1e10, 1e15])
def test_the_kl_beyond_the_table(b, dtype, tensor):
    # At a = 1 the series is 1/b.
    b, beta = tensor(b, dtype), 3 * b
    kl = sf.kl_kumaraswamy_beta(1.0, b, 1.0, beta)
    (slope,) = gradients(kl, b)
    ratio = beta / b.item()
    tolerance = 400 * torch.finfo(dtype).eps * max(1, 1 / b.item())
    assert kl.item() == pytest.approx(ratio - 1 - math.log(ratio), abs=tolerance)
    assert slope.item() * b.item() == pytest.approx(1 - ratio, abs=tolerance)


@pytest.mark.parametrize(("a", "b"), [(1e-9, 0.05), (1e12, 0.7), (1e12, 1e12), (2.0**28, 3.0)])
def test_the_series_beyond_the_table(a, b, tensor):
    def integrand(log_t):
        t = mpmath.exp(log_t)
        return (-mpmath.expm1(-t)) ** b * (t / a) / mpmath.expm1(t / a)

    with mpmath.workdps(25):
        want = mpmath.quad(integrand, [-2000, -200, *range(-40, int(math.log(a)) + 8)])
    beta = tensor(1.0, torch.float64)
    (slope,) = gradients(sf.kl_kumaraswamy_beta(a, b, 1.0, beta), beta)
    assert slope.item() + 1 == pytest.approx(float(want), rel=1e-9)


def test_log_parameters_far_beyond_the_usual_range(device):
    logs = torch.tensor([-55.0, -25, -5, 0, 2.1, 28, 45, 55], device=device)

    def results(dtype):
        a, b = (x.to(dtype).requires_grad_() for x in torch.cartesian_prod(logs, logs).T)
        u = torch.full_like(a, 0.3)
        for y in (
            sf.kl_kumaraswamy_beta(a, b, 1, 5, log_params=True),
            sf.kumaraswamy_rsample_log(a, b, u=u, log_params=True)[1],
        ):
            yield from (y, *gradients(y, a, b))

    for got, want in zip(results(torch.float32), results(torch.float64), strict=True):
        torch.testing.assert_close(got, want.float(), rtol=1e-4, atol=1e-4)


def test_kl_between_kumaraswamies_matches_the_integral(ops, tensor):
    a, b, a0, b0 = 2.5, 3.0, 0.7, 4.0

    def log_density(x, a, b):
        return mpmath.log(a * b * x ** (a - 1) * (1 - x**a) ** (b - 1))

    want = mpmath.quad(
        lambda x: (
            mpmath.exp(log_density(x, a, b)) * (log_density(x, a, b) - log_density(x, a0, b0))
        ),
        [0, 0.5, 1 - 1e-12],
    )
    parameters = tensor([a, b, a0, b0], torch.float64)
    assert ops.kl_kumaraswamy(*parameters).item() == pytest.approx(float(want), rel=1e-10)
    logs = ops.kl_kumaraswamy(*parameters.log(), log_params=True)
    assert logs.item() == pytest.approx(float(want), rel=1e-10)


def test_the_log_determinant_at_a_large_logit(ops, tensor):
    assert ops.logits_to_simplex(tensor([18.0, 1.0]))[1].item() == pytest.approx(-36.240229)


def test_the_simplex_map_is_torchs(ops, device):
    logits = torch.randn(5, 9, dtype=torch.float64, device=device)
    transform = torch.distributions.StickBreakingTransform()
    weights = transform(logits)
    want = weights, transform.log_abs_det_jacobian(logits, weights)
    torch.testing.assert_close(ops.logits_to_simplex(logits), want)
    torch.testing.assert_close(ops.simplex_to_logits(weights), logits)


@pytest.mark.parametrize("length", [10_000, 100_000])
def test_long_rows_pass_torchs_simplex_check(length, device):
    logits = torch.randn(20, length, device=device)
    logits[0] = 0
    weights, _ = sf.logits_to_simplex(logits)
    assert torch.distributions.constraints.simplex.check(weights).all()
    torch.testing.assert_close(sf.simplex_to_logits(weights), logits, rtol=0, atol=1e-4)


def test_a_whole_fraction_in_a_long_row_of_log_weights(device):
    v = torch.full((3000,), 1e-3, device=device)
    v[1500] = 1
    logs = sf.stick_breaking(v, log=True)
    assert logs[1500].item() == pytest.approx(1500 * math.log1p(-1e-3), rel=1e-6)
    assert logs[1501:].isneginf().all()


def test_log_weights_outlast_underflow(ops, tensor):
    logs = ops.stick_breaking(tensor([0.9] * 49), log=True)
    assert logs[-1].item() == pytest.approx(-112.82667)


def test_the_remainder_in_bfloat16(ops, tensor):
    weights = ops.stick_breaking(tensor([0.001] * 200, torch.bfloat16))
    assert weights[-1].item() == pytest.approx(0.8187, abs=2**-9)


def test_stick_gradients_are_exact_at_zeros_and_ones(device):
    v = torch.randint(0, 3, (300, 20), device=device).div(2).requires_grad_()
    v.data[:, :12] *= torch.rand(300, 12, device=device) < 0.2
    cotangent = torch.randint(-4, 5, (300, 21), device=device).float()
    (got,) = torch.autograd.grad(sf.stick_breaking(v), v, cotangent)

    def loss(fractions, g):
        total, remaining = 0, Fraction(1)
        for fraction, g_k in zip([*fractions, 1], g, strict=True):
            total += Fraction(g_k) * Fraction(fraction) * remaining
            remaining *= 1 - Fraction(fraction)
        return total

    for row, g, slopes in zip(v.tolist()[:60], cotangent.tolist(), got.tolist(), strict=False):
        # The loss is linear in each fraction.
        ends = [[loss([*row[:k], x, *row[k + 1 :]], g) for x in (1, 0)] for k in range(20)]
        assert slopes == [high - low for high, low in ends]


def test_unused_infinite_log_weights_do_not_spoil_gradients(ops, tensor):
    v = tensor([0.0, 0.5, 1.0, 0.3])
    logs = ops.stick_breaking(v, log=True)
    assert logs.isneginf().tolist() == [True, False, False, True, True]
    assert gradients(logs[1], v)[0].tolist() == [-1, 2, 0, 0]


@pytest.mark.parametrize(
    "row",
    [
        [0, 1e30, 1e30, 0],
        [0, 1, 1e30, 1e30],
        [1e-30, 1, 1e30, 1e30, 1e-30],
        [1e-30, 1e-30, -1e30, 1e30],
        [2, 0, -3, 0, 5],
        [1e-40, 1e30, 3],
    ],
)
def test_cumprod_overflows_only_where_the_result_does(ops, row, tensor):
    x = tensor(row)
    exact = [Fraction(value) for value in x.tolist()]

    def rounded(factors):
        return torch.tensor([float(math.prod(f)) for f in factors], dtype=torch.float64).float()

    product = ops.cumprod(x, 0)
    want = rounded([exact[: k + 1] for k in range(len(row))])
    torch.testing.assert_close(product.cpu(), want, atol=0, rtol=1e-6)
    want = rounded([exact[:k] + exact[k + 1 :] for k in range(len(row))])
    torch.testing.assert_close(gradients(product[-1], x)[0].cpu(), want, atol=0, rtol=1e-6)


def test_cumprod_of_a_million_factors_is_as_accurate_as_torchs(device):
    x = (1 + 1e-4 * torch.randn(10**6, device=device)).requires_grad_()
    got, want = sf.cumprod(x, 0), x.double().cumprod(0)
    torch.testing.assert_close(got.double(), want, rtol=2**-23, atol=0)
    torch.testing.assert_close(*(gradients(y, x) for y in (got, want)), rtol=2**-22, atol=0)


@pytest.mark.parametrize("length", [8, 5000])
@pytest.mark.parametrize("dim", [0, 1])
def test_cumprod_leaves_the_range_of_a_double_and_comes_back(length, dim, device):
    x = torch.ones(17, length, dtype=torch.float64, device=device)
    x[3, :2], x[3, -3:-1], x[3, -1] = 2.0**-900, 2.0**900, 3
    x = x.movedim(1, dim).contiguous().requires_grad_()
    last = sf.cumprod(x, dim).select(dim, -1)
    assert last.tolist() == [1] * 3 + [3] + [1] * 13
    assert torch.equal(gradients(last, x)[0], last.unsqueeze(dim) / x)


@pytest.mark.parametrize("zeros", [0, 1, 2])
def test_second_derivatives_of_a_long_cumprod_take_few_steps(zeros, device):
    x = torch.ones(20_000, dtype=torch.float64, device=device)
    x[5], x[7 : 7 + zeros] = 3, 0
    x.requires_grad_()
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        (slopes,) = torch.autograd.grad(sf.cumprod(x, 0)[-1], x, create_graph=True)
    assert len(saved) < 200
    row = torch.autograd.grad(slopes[7], x)[0][5:10].tolist()
    assert row == ([0, 0, 0, 3, 0] if zeros == 2 else [1, 3, 0, 3, 3])


def test_cumprod_of_long_wild_rows_and_of_special_values(tensor):
    x = tensor([0.0] + [1e30] * 3000 + [0.0])
    product = sf.cumprod(x, 0)
    assert not product.any()
    assert not gradients(product[-1], x)[0].any()
    x = tensor([[2, math.inf, -1, 0, 1], [2, math.nan, 1, 0, 1], [-0.0, 1, -1, 2, 3]])
    got, want = sf.cumprod(x, 1), x.cumprod(1)
    torch.testing.assert_close(got, want, equal_nan=True)
    assert torch.equal(got[2].signbit(), want[2].signbit())
