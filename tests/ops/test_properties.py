"""What holds for any parameters from 1e-6 to 1e8."""

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from op_cases import assert_agree

import sbnp_fast as sf
from sbnp_fast._math import special
from sbnp_fast._math.special import harmonic

quick = settings(
    max_examples=60,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
parameter = st.floats(-6, 8).map(lambda exponent: 10**exponent)
noise = st.floats(0, 1, width=32)
pytestmark = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)


def rows_of(*columns):
    return st.lists(st.tuples(*columns), min_size=1, max_size=40)


def leaves(rows, dtype, device):
    return [x.requires_grad_() for x in torch.tensor(rows, dtype=dtype, device=device).T]


@quick
@given(rows=rows_of(parameter, parameter, noise))
def test_weights_are_a_distribution(rows, dtype, device):
    a, b, u = leaves(rows, dtype, device)
    fused, _ = sf.stick_breaking_latent(a, b, 1, 5, u=u)
    for weights in fused, sf.stick_breaking(u), sf.stick_breaking(u, last="replace"):
        assert weights.min() >= 0
        assert weights.sum().item() == pytest.approx(1, abs=8 * torch.finfo(dtype).eps)


@quick
@given(rows=rows_of(parameter, parameter, parameter, parameter))
def test_the_kl_is_the_references_and_not_negative(rows, dtype, device):
    a, b, alpha, beta = leaves(rows, dtype, device)
    kl = sf.kl_kumaraswamy_beta(a, b, alpha, beta)
    want = sf.reference.kl_kumaraswamy_beta(*(x.double() for x in (a, b, alpha, beta)))
    log_beta = special.log_beta(alpha.double(), beta.double()).abs()
    terms = want.abs() + (alpha / a + 1) * harmonic(b) + 1 / b + log_beta + 40
    rounding = 64 * torch.finfo(dtype).eps * terms
    assert (kl >= -rounding).all()
    if dtype == torch.float32:  # in float64 the reference is the less accurate of the two
        assert ((kl - want).abs() <= rounding).all()


@quick
@given(rows=rows_of(parameter, parameter, parameter, parameter, noise), log=st.booleans())
def test_everything_is_finite(rows, log, dtype, device):
    a, b, alpha, beta, u = leaves(rows, dtype, device)
    pair = sf.kumaraswamy_rsample_log(a, b, u=u)
    for result in [
        *pair,
        sf.kumaraswamy_rsample(a, b, u=u),
        sf.kumaraswamy_log_prob(pair, a, b),
        sf.kumaraswamy_log_prob(u.clamp(1e-30, 1 - 1e-7), a, b),
        sf.stick_breaking(pair, log=log),
        sf.kl_kumaraswamy_beta(a, b, alpha, beta, terms=10),
        sf.kl_kumaraswamy(a, b, alpha, beta),
        *sf.stick_breaking_latent(a, b, alpha, beta, u=u, log=log),
    ]:
        assert result.isfinite().all()
        cotangent = torch.linspace(1, 2, result.numel()).view(result.shape).to(result)
        slopes = torch.autograd.grad(
            result, (a, b, alpha, beta), cotangent, retain_graph=True, materialize_grads=True
        )
        assert all(slope.isfinite().all() for slope in slopes)


@quick
@given(rows=st.lists(st.tuples(st.floats(-8, 8, width=32)), min_size=1, max_size=9))
def test_the_inverse_undoes_the_simplex_map(rows, dtype, device):
    (logits,) = leaves(rows, dtype, device)
    weights, log_det = sf.logits_to_simplex(logits)
    assert_agree([weights, log_det], sf.reference.logits_to_simplex(logits.double()))
    assert_agree([sf.simplex_to_logits(weights)], [logits])
