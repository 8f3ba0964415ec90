"""Scoring a draw from its exact logs: when it must happen, and when it must not."""

import copy
import gc
import io
import pickle
import weakref

import pytest
import torch
from torch.distributions import Independent, Normal, TransformedDistribution, kl_divergence
from torch.testing import assert_close

import sbnp_fast as sf
from sbnp_fast.distributions import (
    GEM,
    Kumaraswamy,
    KumaraswamyStickBreaking,
    StickBreakingTransform,
)

PAIRS = {
    "fractions": lambda a, b, c: (Kumaraswamy(a, b), Kumaraswamy(1.0, c)),
    "independent": lambda a, b, c: (
        Independent(Kumaraswamy(a, b), 1),
        Independent(Kumaraswamy(0.5, c.expand(3)), 1),
    ),
    "weights": lambda a, b, c: (KumaraswamyStickBreaking(a, b), GEM(c, 3)),
    "gem": lambda a, b, c: (GEM(b[0], 3), KumaraswamyStickBreaking(a, c)),
}


@pytest.fixture(params=[Kumaraswamy, KumaraswamyStickBreaking])
def family(request):
    return request.param


@pytest.fixture
def q(family):
    """Most fractions round to 1, and most weights underflow."""
    return family(torch.full((40, 6), 0.5, requires_grad=True), 0.01, validate_args=False)


@pytest.mark.parametrize("b", [0.01, 0.1, 2.0])
@pytest.mark.parametrize("pair", PAIRS)
def test_monte_carlo_kl_and_its_gradient(pair, b, device):
    parameters = [
        torch.tensor(value, device=device, requires_grad=True)
        for value in ([0.5] * 3, [b] * 3, 5.0)
    ]
    q, p = PAIRS[pair](*parameters)
    x = q.rsample((30_000,))
    estimate, exact = (q.log_prob(x) - p.log_prob(x)).mean(0).sum(), kl_divergence(q, p).sum()
    assert_close(estimate, exact, rtol=0.02, atol=0.02)
    gradients = [torch.autograd.grad(kl, parameters, retain_graph=True) for kl in (estimate, exact)]
    assert_close(*gradients, rtol=0.03, atol=0.06)


def test_each_draw_matches_the_ops_on_its_logs_to_second_order():
    a, b = torch.logspace(-2, 2, 400).requires_grad_(), torch.logspace(-2, 1, 400).requires_grad_()
    v = Kumaraswamy(a, b).rsample()
    torch.manual_seed(0)
    logs = sf.kumaraswamy_rsample_log(a, b, u=torch.rand(400))
    results = []
    for score in (Kumaraswamy(2.0, 5.0).log_prob(v), sf.kumaraswamy_log_prob(logs, 2.0, 5.0)):
        first = torch.autograd.grad(score.sum(), (a, b), create_graph=True)
        results.append((score, first, torch.autograd.grad(first[1].sum(), b)))
    assert_close(*results, rtol=1e-3, atol=1e-4)


def test_cdf_of_a_draw_is_its_noise():
    q = Kumaraswamy(torch.logspace(-3, 3, 300), 0.02)
    v = q.sample()
    torch.manual_seed(0)
    assert_close(q.cdf(v), 1 - torch.rand(300))


def test_gradients_pass_through_the_draw(family):
    a = torch.full((8, 3), 1.5, dtype=torch.float64, requires_grad=True)
    p, x = family(a.detach() + 1, 3.0), family(a, 2.0).rsample()
    free = x.detach().requires_grad_()
    assert_close(*[torch.autograd.grad(p.log_prob(y).sum(), y) for y in (x, free)])
    x.register_hook(torch.zeros_like)
    assert not torch.autograd.grad(p.log_prob(x).sum(), a)[0].any()


def test_several_draws_keep_their_own_logs(q):
    first = q.rsample()
    score = q.log_prob(first)
    second = q.rsample()
    assert not torch.equal(q.log_prob(second), score)
    assert torch.equal(q.log_prob(first), score)
    assert not torch.allclose(q.log_prob(first.clone()), score, rtol=0.1)


def test_logs_outlive_a_parameter_update(family):
    b = torch.full((20, 4), 0.01)
    p, x = family(b.clone(), 1.0), family(1.0, b).sample()
    score = p.log_prob(x)
    b.mul_(2)
    assert torch.equal(p.log_prob(x), score)


EDITS = {
    "clamp_": lambda x: x.clamp_(0.01, 0.99),
    "copy_ of the same values": lambda x: x.copy_(x.detach().clone()),
    "through a view": lambda x: x[0].fill_(0.125),
    "through data": lambda x: x.data.mul_(0.5),
    "through numpy": lambda x: x.detach().numpy().fill(0.125),
    "new data": lambda x: setattr(x, "data", x.data[:1]),
    "detach_": lambda x: x.detach_(),
    "a new leaf": lambda x: x.detach_().requires_grad_(),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_draw_is_scored_as_it_stands(q, edit):
    x = q.rsample()
    EDITS[edit](x)
    assert_close(q.log_prob(x), q.log_prob(x.detach().clone()), rtol=1e-4, atol=1e-4)


def test_inference_mode(q):
    with torch.inference_mode():
        x = q.rsample()
        assert not torch.allclose(q.log_prob(x), q.log_prob(x.clone()), rtol=0.1)
        x.clamp_(0.01, 0.99)
        assert_close(q.log_prob(x), q.log_prob(x.clone()))


def test_a_detached_draw_gives_no_gradient(q, family):
    p = family(torch.ones(6), 2.0)
    assert p.log_prob(q.rsample()).requires_grad
    for x in (q.rsample().detach(), q.sample(), q.rsample().detach_()):
        assert not p.log_prob(x).requires_grad
        assert p.log_prob(x).isfinite().all()


def test_a_sample_can_become_a_variable(family):
    q = family(torch.full((5, 3), 2.0), 3.0)
    x = q.sample().requires_grad_()
    assert_close(*[torch.autograd.grad(q.log_prob(y).sum(), x) for y in (x, x.clone())])


def test_copies_are_plain_tensors(q):
    x, file = q.sample(), io.BytesIO()
    torch.save(x, file)
    file.seek(0)
    for other in (torch.load(file), pickle.loads(pickle.dumps(x)), copy.deepcopy(x)):
        assert torch.equal(other, x)
        assert torch.equal(q.log_prob(other), q.log_prob(x.clone()))
    assert len(pickle.dumps(x)) < len(pickle.dumps(x.clone())) + 200


def test_logs_are_freed_with_the_draw_without_the_collector(q):
    gc.disable()
    try:
        x = q.rsample()
        q.log_prob(x).sum().backward()
        (record,) = vars(x).values()
        alive = [weakref.ref(item) for item in (x, record, record.values, *record.logs)]
        kept = x.detach()
        del x, record
        assert [ref() for ref in alive] == [None] * 5
        assert not vars(kept)
    finally:
        gc.enable()


def test_weights_are_not_mistaken_for_fractions():
    weights = GEM(2.0, 4).sample((3,))
    assert torch.equal(*[Kumaraswamy(2, 3).log_prob(x) for x in (weights, weights.clone())])


def test_underflowed_weights_from_the_transform():
    transform, base = StickBreakingTransform(), Normal(torch.zeros(6), 100.0)
    logits = base.sample((50,))
    weights, original = transform(logits), logits.clone()
    logits.zero_()
    transform.inv(weights).zero_()
    assert torch.equal(transform.inv(weights), original)
    want = base.log_prob(original).sum(-1) - transform.log_abs_det_jacobian(original, weights)
    assert_close(TransformedDistribution(base, transform).log_prob(weights), want)
    # GEM(c)'s density is c^K times the last weight to the c, over every remainder.
    logs, _ = sf.logits_to_simplex(original.double(), log=True)
    remainders = logs.flip(-1).logcumsumexp(-1).sum(-1)
    assert_close(GEM(1.0, 6).log_prob(weights), (logs[:, -1] - remainders).float())


@pytest.mark.parametrize(
    "change",
    [lambda x: x, lambda x: x + 1, lambda x: x.add_(1), lambda x: x.requires_grad_()],
    ids=["none", "other logits", "edited logits", "logits that now need a gradient"],
)
def test_the_log_determinant_is_that_of_the_logits_given(change):
    transform, logits = StickBreakingTransform(), torch.randn(3, 4)
    weights = transform(logits)
    transform.log_abs_det_jacobian(logits, weights).zero_()
    logits = change(logits)
    log_det = transform.log_abs_det_jacobian(logits, weights)
    assert torch.equal(log_det, sf.logits_to_simplex(logits)[1])
    assert log_det.requires_grad == logits.requires_grad


def test_the_log_determinant_sees_an_edit_through_numpy():
    transform, logits = StickBreakingTransform(), torch.zeros(3)
    weights = transform(logits)
    logits.numpy()[:] = 3
    assert_close(transform.log_abs_det_jacobian(logits, weights), sf.logits_to_simplex(logits)[1])
