"""The KL of a few posteriors from many priors, against the same pairs written out in full."""

import pytest
import torch
from op_cases import KL_PARTS, KernelCalls, assert_agree, some_cotangent

import sbnp_fast as sf
from sbnp_fast._math import special


def crossed(posteriors=(8, 1), priors=(4100,), dtype=torch.float64, decades=1):
    shapes = posteriors, posteriors, priors, priors
    return [(10 ** (decades * (2 * torch.rand(s) - 1))).to(dtype) for s in shapes]


def evaluate(parameters, expand, order=1, cotangent=some_cotangent, **options):
    leaves = [x.detach().requires_grad_() for x in parameters]
    given = torch.broadcast_tensors(*leaves) if expand else leaves
    kl = sf.kl_kumaraswamy_beta(*given, **options)
    slopes = torch.autograd.grad(kl, leaves, cotangent(kl), create_graph=order == 2)
    if order == 2:
        slopes += torch.autograd.grad(slopes, leaves, [some_cotangent(x) for x in slopes])
    return [x.detach() for x in (kl, *slopes)]


@pytest.mark.parametrize("case", KL_PARTS, ids=lambda case: case.name)
def test_each_side_agrees_with_its_definition(case, device):
    inputs = case.inputs((5, 37), device=device)
    assert_agree(case.evaluate(sf, inputs), case.evaluate(sf.reference, inputs))


def test_each_side_is_evaluated_at_its_own_size():
    with KernelCalls() as kernels:
        sf.kl_kumaraswamy_beta(*crossed())
    assert [(str(op), args[0].numel()) for op, args in kernels.calls] == [
        ("sbnp_fast.kl_of_posterior.default", 8),
        ("sbnp_fast.kl_of_prior.default", 4100),
    ]


@pytest.mark.parametrize("options", [{}, {"terms": 10, "log_params": True}], ids=str)
@pytest.mark.parametrize("shapes", [((8, 1), (4100,)), ((50, 1, 9), (80, 9)), ((), (33000,))])
def test_value_and_two_derivatives(shapes, options):
    parameters = crossed(*shapes, decades=0.5)
    got, want = (evaluate(parameters, expand, 2, **options) for expand in (False, True))
    for x, y in zip(got, want, strict=True):
        torch.testing.assert_close(x, y, rtol=1e-9, atol=1e-12 * y.abs().max().item())


def test_float32_is_within_the_stated_bound():
    a, b, alpha, beta = crossed((300, 1), (300,), torch.float32, decades=4)
    got = sf.kl_kumaraswamy_beta(a, b, alpha, beta)
    a, b, alpha, beta = (x.double() for x in (a, b, alpha, beta))
    terms = (
        (alpha / a - 1) * special.harmonic(b),
        a.log(),
        b.log(),
        special.log_beta(alpha, beta),
        1 / b,
        torch.tensor(-1.0),
    )
    want = sf.reference.kl_kumaraswamy_beta(a, b, alpha, beta)
    size = sum(x.abs() for x in terms) + (want - sum(terms)).abs()
    assert ((got - want).abs() / size).max() < 8 * 2**-23


def test_halves_and_numbers_keep_their_dtype():
    a, _, _, beta = crossed(dtype=torch.bfloat16)
    got = sf.kl_kumaraswamy_beta(a, 2, 1.5, beta)
    torch.testing.assert_close(got, sf.kl_kumaraswamy_beta(a.expand(8, 4100), 2, 1.5, beta))


def test_a_masked_invalid_posterior_leaves_the_priors_gradients_finite():
    parameters = crossed()
    parameters[0][3] = -1
    kl, *slopes = evaluate(parameters, False, cotangent=lambda kl: (~kl.isnan()).to(kl.dtype))
    assert kl.isnan().sum() == 4100
    assert all(x.isfinite().all() for x in slopes)


def test_shapes_that_do_not_broadcast_are_named():
    with pytest.raises(ValueError, match=r"must broadcast.*9000, 2"):
        sf.kl_kumaraswamy_beta(torch.ones(8, 1, 3), 1.0, 1.0, torch.ones(9000, 2))
