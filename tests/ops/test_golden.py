"""Values and gradients against 60-digit tables, to within C·ε·M (docs/numerics.md gives each M)."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.special import digamma

import sbnp_fast as sf
from sbnp_fast._math import special

pytestmark = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)


def table(name):
    rows = np.genfromtxt(Path(__file__).parents[1] / "golden" / name, delimiter=",", names=True)
    return SimpleNamespace(**{column: rows[column] for column in rows.dtype.names})


def leaves(dtype, device, *columns):
    return [torch.tensor(x, dtype=dtype, device=device, requires_grad=True) for x in columns]


def gradients(output, inputs):
    return torch.autograd.grad(output.sum(), inputs, retain_graph=True)


def check(got, want, magnitude, c=8):
    floor = 1e-290 if got.dtype == torch.float64 else 1e-30
    error = np.abs(got.detach().cpu().double().numpy() - want)
    used = error / (c * torch.finfo(got.dtype).eps * magnitude + floor)
    assert used.max() <= 1, f"row {used.argmax()} is at {used.max():.3g} times its tolerance"


def check_kl(ops, rows, dtype, device, slack):
    inputs = leaves(dtype, device, rows.a, rows.b, rows.alpha, rows.beta)
    kl = ops.kl_kumaraswamy_beta(*inputs)
    d_a, d_b, d_alpha, d_beta = gradients(kl, inputs)
    check(kl, rows.kl, rows.scale, 8 * slack)
    c = (256 if dtype == torch.float64 else 8) * slack
    check(d_a, rows.dkl_da, rows.scale / rows.a, c)
    check(d_b, rows.dkl_db, rows.scale / rows.b, c)
    shared = 1 + abs(digamma(rows.alpha + rows.beta))
    for got, want, at in (
        (d_alpha, rows.dkl_dalpha, rows.alpha),
        (d_beta, rows.dkl_dbeta, rows.beta),
    ):
        check(got, want, shared + abs(want) + abs(digamma(at)), 8 * slack)


@pytest.mark.parametrize(("name", "slack"), [("kl.csv", 1), ("kl_wide.csv", 8)])
def test_converged_kl(name, slack, dtype, device):
    check_kl(sf, table(name), dtype, device, slack)


@pytest.mark.parametrize("name", ["kl.csv", "kl_wide.csv"])
def test_reference_kl(name, dtype, device):
    check_kl(sf.reference, table(name), dtype, device, 1 if name == "kl.csv" else 8)


@pytest.mark.parametrize("name", ["kl.csv", "kl_wide.csv"])
def test_ten_term_kl(ops, name, dtype, device):
    rows = table(name)
    inputs = leaves(dtype, device, rows.a, rows.b, rows.alpha, rows.beta)
    kl = ops.kl_kumaraswamy_beta(*inputs, terms=10)
    d_a, d_b, _, _ = gradients(kl, inputs)
    check(kl, rows.kl_terms10, rows.scale)
    c = 256 if dtype == torch.float64 else 8
    check(d_a, rows.dkl10_da, rows.scale / rows.a, c)
    check(d_b, rows.dkl10_db, rows.scale / rows.b, c)


def test_sampling(ops, each_sampler, dtype, device):
    rows = table("sample.csv")
    a, b, u = leaves(dtype, device, rows.a, rows.b, rows.u)
    v = ops.kumaraswamy_rsample(a, b, u=u)
    log_v, log1m_v = ops.kumaraswamy_rsample_log(a, b, u=u)
    kappa, s = 1 + abs(np.log(rows.u) / rows.b), -rows.log_v
    q = rows.a * abs(rows.dlog1m_v_da)
    check(v, rows.v, rows.v * (1 + s * kappa))
    check(log_v, rows.log_v, s * kappa)
    check(log1m_v, rows.log1m_v, abs(rows.log1m_v) + q * kappa)
    for name, output, factor in [
        ("v", v, kappa * (1 + s)),
        ("log_v", log_v, kappa),
        ("log1m_v", log1m_v, 1 + s * kappa),
    ]:
        for parameter, got in zip("ab", gradients(output, (a, b)), strict=True):
            want = getattr(rows, f"d{name}_d{parameter}")
            check(got, want, abs(want) * factor)


def test_density(ops, dtype, device):
    rows = table("density.csv")
    inputs = leaves(dtype, device, rows.x, rows.a, rows.b)
    log_prob = ops.kumaraswamy_log_prob(*inputs)
    d_x, d_a, d_b = gradients(log_prob, inputs)
    x, a, b, log_x = rows.x, rows.a, rows.b, np.log(rows.x)
    stretch = 1 - a * log_x
    tail = -special.log1mexp(torch.tensor(a * log_x)).numpy()
    w = abs(b - 1) * np.exp(a * log_x + tail) * stretch
    terms = abs(np.log(a)) + abs(np.log(b)) + abs((a - 1) * log_x) + stretch * abs(b - 1) * tail
    check(log_prob, rows.log_prob, terms)
    check(d_a, rows.dlogprob_da, 1 / a - log_x * (1 + w))
    check(d_b, rows.dlogprob_db, 1 / b + stretch * tail)
    check(d_x, rows.dlogprob_dx, (abs(a - 1) + a * w) / x)
