"""Scoring a draw from its exact logs: when it must happen, and when it must not."""

import copy
import gc
import io
import pickle
import weakref

import pytest
import torch
from torch.distributions import (
    AffineTransform,
    Categorical,
    Independent,
    MixtureSameFamily,
    Normal,
    TransformedDistribution,
    kl_divergence,
)
from torch.testing import assert_close

import sbnp_fast as sf
from sbnp_fast.distributions import (
    GEM,
    Beta,
    Kumaraswamy,
    KumaraswamyStickBreaking,
    StickBreakingTransform,
)

PAIRS = {
    "fractions": lambda a, b, c: (Kumaraswamy(a, b), Kumaraswamy(1.0, c)),
    "beta prior": lambda a, b, c: (Kumaraswamy(a, b), Beta(torch.ones_like(c), c)),
    "beta": lambda a, b, c: (Beta(a, b), Beta(torch.full_like(c, 2), c)),
    "independent": lambda a, b, c: (
        Independent(Kumaraswamy(a, b), 1),
        Independent(Kumaraswamy(0.5, c.expand(3)), 1),
    ),
    "weights": lambda a, b, c: (KumaraswamyStickBreaking(a, b), GEM(c, 3)),
    "gem": lambda a, b, c: (GEM(b[0], 3), KumaraswamyStickBreaking(a, c)),
}


@pytest.fixture(params=[Kumaraswamy, Beta, KumaraswamyStickBreaking])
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


# Each keeps the last axis, and so serves weights too.
VIEWS = {
    "whole": lambda x: x[:],
    "slice": lambda x: x[1:, 3::2],
    "row": lambda x: x[2, 7],
    "reshape": lambda x: x.reshape(-1, x.shape[-1]),
    "transpose": lambda x: x.transpose(0, 1),
    "new axis": lambda x: x[:, None].expand(-1, 2, -1, -1),
    "unbind": lambda x: x.unbind()[1],
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_views_score_as_the_draw_does(family, view, dtype, device):
    b = torch.full((6,), 0.01, dtype=dtype, device=device, requires_grad=True)
    q = family(b.detach() * 50, b)
    x, logs = q.rsample_with_logs((3, 20))
    results = []
    for value in view(x), [view(log) for log in logs]:
        score = q.log_prob(value).to(dtype)
        results.append((score, *torch.autograd.grad(score.sum(), b, retain_graph=True)))
    tolerance = max(1e-4, 2 * torch.finfo(dtype).eps)
    assert_close(*results, rtol=tolerance, atol=tolerance)
    with torch.no_grad():
        without_graph = view(x)
    for detached in view(x).detach(), view(x.detach()), view(x.data), without_graph:
        assert_close(q.log_prob(detached), results[0][0], rtol=tolerance, atol=tolerance)


def test_the_sampled_kl_of_a_view():
    q, p = Kumaraswamy(0.5, 0.1), Kumaraswamy(1.0, 5.0)
    v = q.rsample((500, 400)).view(-1)
    assert (q.log_prob(v) - p.log_prob(v)).mean().item() == pytest.approx(42.0, abs=0.5)
    q, p = KumaraswamyStickBreaking(torch.ones(49), 0.3), GEM(5.0, 49)
    w = q.rsample((4000,))[:]
    assert (q.log_prob(w) - p.log_prob(w)).mean().item() == pytest.approx(630, abs=8)


def test_a_mixture_scores_a_draw_exactly():
    b = torch.tensor([0.01, 0.02])
    v, logs = Kumaraswamy(0.5, b[0]).rsample_with_logs((50,))
    mixture = MixtureSameFamily(Categorical(torch.ones(2)), Kumaraswamy(0.5, b))
    each = sf.kumaraswamy_log_prob([log[:, None] for log in logs], 0.5, b)
    assert_close(mixture.log_prob(v), (each - torch.tensor(2).log()).logsumexp(-1))


def test_a_view_that_splits_rows_of_weights_has_no_logs():
    q = GEM(0.01, 3, validate_args=False)
    weights = q.sample((4,))
    for view in weights.T, weights.view(-1)[2:6]:
        assert torch.equal(q.log_prob(view), q.log_prob(view.clone()))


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
    "through data": lambda x: x.data.copy_(torch.rand_like(x)),
    "through numpy": lambda x: x.detach().numpy().fill(0.125),
    "new data": lambda x: setattr(x, "data", x.data[:1].clone()),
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


def saved_and_loaded(x):
    file = io.BytesIO()
    torch.save(x, file)
    file.seek(0)
    return torch.load(file)


COPIES = {
    "clone": torch.clone,
    "index": lambda x: x[torch.arange(len(x))],
    "saved": saved_and_loaded,
    "pickled": lambda x: pickle.loads(pickle.dumps(x)),
    "deepcopy": copy.deepcopy,
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16], ids=str)
@pytest.mark.parametrize(("a", "b"), [(0.5, 0.002), (0.002, 1.0)])
@pytest.mark.parametrize("copied", COPIES.values(), ids=COPIES)
def test_a_rounded_copy_is_refused_and_its_logs_serve(family, copied, a, b, dtype):
    parameters = torch.full((6,), a, dtype=dtype), torch.tensor(b, dtype=dtype)
    q = family(*parameters, validate_args=True)
    x, logs = q.rsample_with_logs((40,))
    with pytest.raises(ValueError, match=r"biased.*copy.*rsample_with_logs"):
        q.log_prob(copied(x))
    kept = [copied(log) for log in logs]
    assert_close(q.log_prob(kept).to(dtype), q.log_prob(x), rtol=2e-3, atol=1e-3)
    assert not family(*parameters, validate_args=False).log_prob(copied(x)).isnan().any()


def test_a_copy_is_refused_after_compile_has_turned_validation_off(family, monkeypatch):
    torch.compile(torch.sin, backend="eager")(torch.ones(()))
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", False)
    parameters = torch.full((6,), 0.5), torch.tensor(0.002)
    q, unchecked = family(*parameters), family(*parameters, validate_args=False)
    copy = q.sample((40,)).clone()
    for each in q, q.expand((40, *q.batch_shape)):
        with pytest.raises(ValueError, match="biased"):
            each.log_prob(copy)
    assert not unchecked.expand((40, *q.batch_shape)).log_prob(copy).isnan().any()


def test_a_copy_is_refused_under_vmap():
    q = Kumaraswamy(0.5, 0.1, validate_args=True)
    v = q.sample((100,))
    assert_close(torch.vmap(q.log_prob)(v), q.log_prob(v))
    with pytest.raises(ValueError, match="biased"):
        torch.vmap(q.log_prob)(v.clone())


@pytest.mark.parametrize("family", [Kumaraswamy, Beta])
def test_the_last_float_is_refused_only_with_mass_beyond_it(family):
    # With a = 1 the mass is 2^(-24 b), which is 0.001 at b = 0.415. With b = 1 it is 2^(-149 a).
    for value, refused, taken in (
        (1 - 2**-24, (1, 0.41), (1, 0.42)),
        (2**-149, (0.066, 1), (0.068, 1)),
    ):
        value = torch.tensor(value)
        assert family(*map(float, taken), validate_args=True).log_prob(value).isfinite()
        with pytest.raises(ValueError, match=r"last torch\.float32"):
            family(*map(float, refused), validate_args=True).log_prob(value)
    ordinary = torch.tensor([0, 1e-40, 0.5, 1 - 2**-23, 1])
    scores = family(0.01, 0.01, validate_args=True).log_prob(ordinary)
    assert scores.isposinf().tolist() == [True, False, False, False, True]


def test_zero_weights_are_refused_only_where_they_are_likely():
    weights = torch.tensor([[0.5, 0.5, 0, 0], [0.5, 0, 0.25, 0.25]])
    assert GEM(2.0, 3, validate_args=True).log_prob(weights).isfinite().all()
    for a, b, row in (1.0, 0.05, 0), (0.05, 1.0, 1):
        q = KumaraswamyStickBreaking(torch.full((3,), a), b, validate_args=True)
        assert q.log_prob(weights[1 - row]).isfinite()
        with pytest.raises(ValueError, match="underflowed"):
            q.log_prob(weights[row])


def test_a_transform_that_rounds_a_draw_to_an_end_needs_its_cache():
    base = Kumaraswamy(0.2, 2.0, validate_args=True)
    plain, cached = (
        TransformedDistribution(base, AffineTransform(-1.0, 2.0, cache_size=size))
        for size in (0, 1)
    )
    assert cached.log_prob(cached.rsample((2000,))).isfinite().all()
    with pytest.raises(ValueError, match="cache_size=1"):
        plain.log_prob(plain.rsample((2000,)))


def test_logs_are_not_pickled(q):
    x = q.sample()
    assert len(pickle.dumps(x)) < len(pickle.dumps(x.clone())) + 200


def test_the_graph_is_freed_with_the_draw_and_the_logs_with_its_last_view(q):
    gc.disable()
    try:
        x, logs = q.rsample_with_logs()
        q.log_prob(x).sum().backward()
        attached = [weakref.ref(item) for item in (x, *logs)]
        numbers = [weakref.ref(log.untyped_storage()) for log in logs]
        kept, score = x.detach(), q.log_prob(x).detach()
        del x, logs
        assert [ref() for ref in attached] == [None] * 3
        assert_close(q.log_prob(kept), score)
        del kept
        assert [ref() for ref in numbers] == [None] * 2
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
