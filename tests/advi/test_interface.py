"""Options, kinds of data, results, and the errors that name their cause."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from torch import nn
from torch.distributions import Bernoulli, Dirichlet, HalfNormal, Normal, Poisson, Uniform

from sbnp_fast import advi

X = np.linspace(0, 4, 20)


def normal_model(m, x):
    mu, sigma = m.latent("mu", Normal(0.0, 10.0)), m.latent("sigma", HalfNormal(5.0))
    m.observe(Normal(mu, sigma), x)


def quick_fit(model, *data, **options):
    return advi.fit(model, *data, **{"steps": 10, "tol": 0, "seed": 0} | options)


def test_seed_fixes_the_fit_and_leaves_the_global_generator_alone(device):
    state = torch.get_rng_state()
    a, b, c = (quick_fit(normal_model, X, batch_size=6, seed=s, device=device) for s in (1, 1, 2))
    assert torch.equal(a.elbo, b.elbo) and not torch.equal(a.elbo, c.elbo)
    assert torch.equal(a.sample(3, seed=0)["mu"], b.sample(3, seed=0)["mu"])
    assert a.sample(3, seed=0)["mu"].device.type == device.type
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("steps", [1, 2, 7])
def test_running_out_of_steps_takes_them_all_and_warns(steps):
    with pytest.warns(advi.ConvergenceWarning, match=f"after {steps} steps"):
        posterior = advi.fit(normal_model, X, steps=steps, batch_size=3, seed=0)
    assert len(posterior.elbo) == steps and not posterior.converged


def test_convergence_stops_early_even_under_no_grad():
    with torch.no_grad():
        posterior = advi.fit(normal_model, X, seed=0)
    assert posterior.converged and len(posterior.elbo) < 100


@pytest.mark.parametrize("progress", [True, False])
def test_progress_bar(progress, capsys):
    quick_fit(normal_model, X, progress=progress)
    assert ("10/10" in capsys.readouterr().err) == progress


@pytest.mark.parametrize(
    "data",
    [
        X.tolist(),
        X[::-1],
        X.astype(">f8"),
        scipy.sparse.coo_array(X),
        torch.tensor(X[:, None]).to_sparse(1),
        np.broadcast_to(X, (20,)),
        pd.Series(X, dtype="Float64"),
        pd.DataFrame({"x": X}),
        torch.tensor(X, requires_grad=True),
        scipy.sparse.csc_matrix(X[:, None]),
        torch.tensor(X).to_sparse(),
    ],
    ids=lambda data: type(data).__name__,
)
def test_data_as_users_hold_it(data):
    def model(m, x):
        values = x.to_dense().flatten().sort().values
        assert not x.requires_grad and torch.equal(values, torch.tensor(X))
        normal_model(m, x)

    assert advi.fit(model, data, check=False, seed=0).loc["mu"].item() == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (X, torch.float64),
        (X.astype(np.float16), torch.float32),
        (X.astype(np.uint16), torch.float32),
    ],
)
def test_latents_follow_the_datas_precision(data, dtype):
    assert quick_fit(normal_model, data).sample(1)["mu"].dtype == dtype


@pytest.mark.parametrize(
    "groups",
    [pd.Categorical(list("bab")).codes, torch.tensor([1, 0, 1], dtype=torch.uint8)],
    ids=["int8", "uint8"],
)
def test_narrow_integers_index(groups):
    def model(m, groups):
        effects = m.latent("effects", Normal(torch.zeros(3), 1.0))
        assert torch.equal(effects[groups], effects[[1, 0, 1]])

    quick_fit(model, groups)


@pytest.mark.parametrize("with_network", [False, True])
def test_each_pass_visits_each_row_once_with_arguments_aligned(with_network):
    seen, network = [], nn.Linear(1, 1)

    def model(m, index, sparse):
        assert torch.equal(sparse.to_dense(), table[index])
        if index.tolist() not in seen[-1:]:
            seen.append(index.tolist())
        if with_network:
            m.module(network)
        m.observe(Bernoulli(logits=m.latent("logit", Normal(0.0, 1.0))), index[index > 7] > 9)

    table = torch.poisson(torch.full((11, 3), 0.4))
    sparse = scipy.sparse.coo_array(table.numpy())
    quick_fit(model, np.arange(11), sparse=sparse, batch_size=4, steps=6, check=False)
    assert sorted(row for batch in seen[-3:] for row in batch) == list(range(11))
    assert sorted(map(len, seen[-3:])) == [3, 4, 4]


def test_data_by_keyword():
    def model(m, x, *, shift, scale=1.0):
        normal_model(m, (x - shift) / scale)

    assert advi.fit(model, shift=1.0, x=X, check=False, seed=0).loc["mu"].item() == pytest.approx(
        1, abs=0.05
    )
    with pytest.raises(TypeError, match=r"do not fit the model.*'step'"):
        quick_fit(model, X, shift=1.0, step=3)


def test_draws_are_batched_through_the_model():
    runs = []

    def model(m, x):
        runs.append(None)
        normal_model(m, x)

    quick_fit(model, X)
    assert len(runs) < 100


def test_a_posterior_that_reaches_where_the_model_is_undefined_is_refused(monkeypatch):
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", True)

    def model(m, x):
        m.observe(Uniform(-1.0, m.latent("top", HalfNormal(50.0), init=9.0)), x)

    with pytest.raises(ValueError, match="observation 1: Expected value"):
        advi.fit(model, X, seed=0)


def test_deep_copy_with_a_moving_support():
    posterior = quick_fit(lambda m: m.latent("a", Uniform(0.0, m.latent("s", HalfNormal(1.0)))))
    torch.testing.assert_close(
        *(p.sample(5, seed=0) for p in (posterior, copy.deepcopy(posterior)))
    )


def test_scikit_learn_is_imported_only_for_the_estimators():
    code = "import sys, sbnp_fast.advi as a; print('sklearn' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["False"]


def test_init_is_in_the_constrained_space():
    def model(m):
        m.latent("weights", Dirichlet(torch.ones(2, 3)), init=[0.7, 0.2, 0.1], log=True)
        m.latent("far", Normal(500.0, 1.0))

    draws = quick_fit(model, steps=1).sample(1)
    want = torch.tensor([0.7, 0.2, 0.1]).expand(1, 2, 3)
    torch.testing.assert_close(draws["weights"], want, atol=0.01, rtol=0)
    assert draws["far"].item() == pytest.approx(500, abs=0.01)


def test_summary_and_pickle():
    posterior = pickle.loads(pickle.dumps(quick_fit(normal_model, X, steps=30)))
    summary = posterior.summary()
    exact = torch.distributions.LogNormal(posterior.loc["sigma"], posterior.scale["sigma"])
    quantiles = exact.icdf(torch.tensor([0.05, 0.5, 0.95]))
    want = torch.stack([exact.mean, exact.stddev, *quantiles])
    torch.testing.assert_close(
        torch.stack(list(summary["sigma"].values())), want, rtol=0.03, atol=0
    )
    assert [line.split()[0] for line in str(summary).splitlines()] == [
        "mean",
        "mu",
        "sigma",
        "Pareto",
    ]
    assert "sigma" in repr(posterior)


def test_a_network_that_would_not_be_trained_is_pointed_out():
    network = nn.Linear(1, 1).double()

    def model(m, x):
        m.observe(Normal(network(m.latent("z", Normal(torch.zeros(1), 1.0))), 1.0), x)

    with pytest.warns(UserWarning, match=r"\[\(1,\), \(1, 1\)\] .* m.module"):
        quick_fit(model, X)
    assert network.weight.grad is None


class Encoder(nn.Linear):
    def forward(self, x):
        return super().forward(x[:, None]).chunk(2, 1)


class Rotation(torch.distributions.Distribution):
    support = torch.distributions.constraints.square


ENCODER = Encoder(1, 2)
UNIT = Normal(0.0, 1.0)
BAD_MODELS = {
    "'k', Poisson, is discrete": lambda m, x: m.latent("k", Poisson(3.0)),
    "'w', Rotation, has the support": lambda m, x: m.latent("w", Rotation(validate_args=False)),
    "prior of 'a' must be a torch distribution": lambda m, x: m.latent("a", 1.0),
    "'a' is declared twice": lambda m, x: (m.latent("a", UNIT), m.latent("a", UNIT)),
    "'a' is not one": lambda m, x: m.latent("a", UNIT, log=True),
    "init of 's' must": lambda m, x: m.latent("s", HalfNormal(1.0), init=-1.0),
    "init of 'p' must": lambda m, x: m.latent("p", Dirichlet(torch.ones(2)), init=[0.5, 0.9]),
    "init of 'a' must broadcast": lambda m, x: m.latent("a", UNIT, init=[1.0, 2.0]),
    "latents are torch.float64: convert": lambda m, x: x.long() @ m.latent("w", UNIT.expand([5])),
    "declares no latent": lambda m, x: m.observe(UNIT, x),
    "observation 'y': Expected value": lambda m, x: m.observe(Poisson(1.0), x, name="y"),
    "observation 1 has 1 NaN": lambda m, x: m.observe(UNIT, [np.nan]),
    "more than once": lambda m, x: m.observe(Normal(x[:, None], 1.0), x),
    "'z' is new or has changed shape": lambda m, x: m.latent("z", UNIT.expand(x.shape)),
    "observation 1 is not sliced": lambda m, x: m.observe(Normal(m.latent("a", UNIT), 1.0), X),
    "encoder of 'z' must be an nn.Module": lambda m, x: m.latent("z", UNIT, encoder=lambda x: x),
    "encoder of 'z' must return": lambda m, x: m.latent("z", UNIT, encoder=nn.Identity()),
    "encoder of 'z' returned shapes": lambda m, x: m.latent(
        "z", Dirichlet(torch.ones(3)), encoder=ENCODER
    ),
    "create networks once": lambda m, x: m.latent("z", UNIT, encoder=Encoder(1, 2).double()),
    "likelihood 'edge' has log-density -inf": lambda m, x: m.add_likelihood(
        m.latent("a", UNIT) - torch.inf, name="edge"
    ),
    "gradient of 'a' is NaN": lambda m, x: m.add_prior(
        m.latent("b", UNIT) + (0 * m.latent("a", UNIT)).sqrt()
    ),
}


@pytest.mark.parametrize("message", BAD_MODELS)
def test_bad_models(message, monkeypatch):
    # The first use of torch.compile turns torch's argument checks off for the whole process.
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", True)
    with pytest.raises((ValueError, TypeError, FloatingPointError), match=message):
        quick_fit(BAD_MODELS[message], X, batch_size=5)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([1.0, np.nan], {}, "data argument 'x' has 1 NaN"),
        (pd.Series([1.0, None], dtype="Float64"), {}, "data argument 'x'"),
        (np.ma.array([1.0, 2.0], mask=[0, 1]), {}, "'x' has masked values"),
        (["a"], {}, "'x' must be an array of real numbers"),
        ([1j], {}, "'x' must be an array of real numbers"),
        (3.0, {"batch_size": 1}, "same, non-empty first axis"),
        (X, {"batch_size": 0}, "batch_size must be an integer of at least 1"),
        (X, {"steps": 1e3}, "steps must be an integer of at least 1"),
        (np.array([2**63], np.uint64), {}, "'x' has integers beyond int64"),
        (torch.tensor([2**63], dtype=torch.uint64), {}, "'x' has integers beyond int64"),
        (None, {}, "observation 1 is None"),
        (X, {"family": "diagonal"}, "family must be one of"),
        (X, {"lr": -1}, "lr must be a positive"),
        (X, {"dtype": torch.float16}, "float32 or float64"),
    ],
)
def test_bad_arguments(data, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        quick_fit(normal_model, data, **options)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "uint16", "uint32", "uint64"])
def test_sparse_integers_are_widened_before_repeats_are_summed(dtype):
    def model(m, counts):
        assert counts.dtype == torch.int64 and counts.to_dense().tolist() == [[3, 300]]
        m.latent("mu", Normal(0.0, 1.0))

    repeated = scipy.sparse.csr_array(
        (np.array([100, 100, 100, 3], dtype), [1, 1, 1, 0], [0, 4]), (1, 2)
    )
    assert advi.sample_prior(model, 1, repeated)["mu"].shape == (1,)
