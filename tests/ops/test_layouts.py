"""Every op against the float64 reference, over dtypes, shapes and strides."""

import pytest
import torch
from op_cases import DETOURS, VIEWS, assert_agree, some_cotangent

import sbnp_fast as sf

DTYPES = [torch.float32, torch.float64]


def check(case, inputs, cotangent=None):
    got = case.evaluate(sf, inputs, cotangent)
    # A key gives float32 fewer bits of noise, which moves draws near 1 by more than rounding.
    exact = inputs if case.draws else [x.double() for x in inputs]
    assert_agree(got, case.evaluate(sf.reference, exact, cotangent))
    return got


# Either side of a register, a pack, a warp and a CPU's tile, and beyond a GPU's largest tile.
LENGTHS = [1, 2, 7, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 511, 513, 1024, 1025, 2100]
LENGTHS += [3700]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.slow
def test_row_lengths(case, dtype, device):
    for length in LENGTHS:
        shape = (length, 3) if "dim0" in case.name else (2 + 100 // length, length)
        check(case, case.inputs(shape, dtype, device))


@pytest.mark.parametrize(
    "shape", [(5,), (180, 7), (70, 33), (35, 2, 17), (3, 64), (1, 1, 1)], ids=str
)
def test_shapes(case, shape, device):
    check(case, case.inputs(shape, torch.float32, device))


@pytest.mark.parametrize("shape", [(3, 40, 70), (5, 6, 4), (2, 70, 16)], ids=str)
def test_middle_axis(shape, device):
    v = torch.rand(shape, device=device, requires_grad=True)
    for name in "stick_breaking", "cumprod":
        got, want = getattr(sf, name)(v, 1), getattr(sf.reference, name)(v.double(), 1)
        gradients = [torch.autograd.grad(y, v, some_cotangent(y))[0] for y in (got, want)]
        assert_agree([got, gradients[0]], [want, gradients[1]])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_rounds_float32_arithmetic(case, dtype, device, linear_pairs):
    inputs = case.inputs((37, 19), dtype, device)
    got = case.evaluate(sf, inputs)
    assert {x.dtype for x in got} == {dtype}
    assert_agree(got, case.evaluate(sf, [x.float() for x in inputs]))


@pytest.mark.parametrize("view", VIEWS)
def test_strided_inputs_and_cotangents(case, view, device):
    inputs = [VIEWS[view](x) for x in case.inputs((9, 3, 21), torch.float64, device)]
    check(case, inputs, lambda y: VIEWS[view](some_cotangent(y)))


@pytest.mark.parametrize("detour", DETOURS)
def test_dense_and_general_paths_agree(case, detour, device):
    first, *rest = case.inputs((2, 2, 2, 5, 29), torch.float32, device)
    want = case.evaluate(sf, [first, *rest])
    assert_agree(case.evaluate(sf, [DETOURS[detour](first), *rest]), want)


@pytest.mark.parametrize(
    "shape", [(9000, 20), (3, 500, 40), (60, 300), (2500, 4), (2, 1100, 7), (900, 3, 9)], ids=str
)
def test_long_and_wide_scans_across_rows(shape, device):
    x = (torch.rand(shape, device=device) / shape[-2]).requires_grad_()
    for scan in (lambda ops, x: ops.stick_breaking(x, -2), lambda ops, x: ops.cumprod(1 - x, -2)):
        got, want = scan(sf, x), scan(sf.reference, x.double())
        gradients = [torch.autograd.grad(y, x, torch.ones_like(y))[0] for y in (got, want)]
        # Each factor is rounded to float32, and a gradient is a difference of terms near 1.
        error = shape[-2] ** 0.5 * 2**-21
        torch.testing.assert_close(got, want.float(), rtol=error, atol=0)
        torch.testing.assert_close(*gradients, rtol=error, atol=error)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
def test_cumprod_is_torchs_in_shapes_drawn_at_random(dtype, device):
    """The CPU has several ways through it, which the lengths of three axes choose between."""
    for sizes in (2 ** (torch.rand(150, 3) * torch.tensor([2.5, 10.5, 5.5]))).int().tolist():
        x = (1 + torch.randn(sizes, device=device) / 100).to(dtype).requires_grad_()
        got, want = sf.cumprod(x, 1), x.double().cumprod(1)
        assert_agree(*[[y, *torch.autograd.grad(y, x, torch.ones_like(y))] for y in (got, want)])


@pytest.mark.parametrize("step", [2, 3, 4, 5])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
def test_interleaved_parameters(step, dtype, device):
    """As from `encoder(x).unbind(-1)`."""
    *_, a, b = (torch.rand(3, 700, step, dtype=dtype, device=device) + 0.5).unbind(-1)
    got = sf.kumaraswamy_log_prob(0.3, a, b)
    assert torch.equal(got, sf.kumaraswamy_log_prob(0.3, a.contiguous(), b.contiguous()))


def test_broadcasting_sums_gradients(case, device):
    shapes = [(4, 1, 6), (5, 6), (6,), ()][: len(case.kinds) - case.takes_u]
    shapes += [torch.broadcast_shapes(*shapes)] * case.takes_u
    inputs = [case.inputs(shape, device=device)[i] for i, shape in enumerate(shapes)]
    assert [x.shape for x in check(case, inputs)[-len(shapes) :]] == shapes


def test_many_dimensions_that_do_not_merge(device):
    a = torch.rand((2, 1) * 5, device=device) + 1
    b = torch.rand((1, 2) * 5, device=device) + 1
    got, want = (ops.kl_kumaraswamy_beta(a, b, 1, 5) for ops in (sf, sf.reference))
    assert_agree([got], [want])


@pytest.mark.parametrize("shape", [(0, 5), (3, 0), (0, 0), (3, 1)], ids=str)
def test_empty(case, shape, device):
    inputs = case.inputs(shape, device=device)
    if case.name == "from_simplex" and shape[-1] == 0:
        with pytest.raises(ValueError, match="at least one entry"):
            case.evaluate(sf, inputs)
    else:
        check(case, inputs)


def test_zero_dimensional(ops, case, device):
    inputs = case.inputs((), device=device)
    if any(word in case.name for word in ("sticks", "latent", "simplex")):
        with pytest.raises(ValueError, match="at least one dimension"):
            case.evaluate(ops, inputs)
    else:
        check(case, inputs)


def test_no_samples_still_gives_the_kl(ops, device):
    a = torch.rand(4, 3, device=device, requires_grad=True)
    weights, kl = ops.stick_breaking_latent(a, 2.0, 1.0, 5.0, (0, 2))
    want = ops.kl_kumaraswamy_beta(a, 2.0, 1.0, 5.0).sum(-1)
    assert weights.shape == (0, 2, 4, 4)
    torch.testing.assert_close(kl, want)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), a) for y in (kl, want)))


@pytest.mark.parametrize("sticks", [0, 1, 5])
@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("last", ["replace", "none"])
def test_the_latent_ends_the_stick_as_its_parts_do(ops, last, log, sticks, device):
    a, b, u = torch.rand(3, 4, sticks, dtype=torch.float64, device=device) * 0.8 + 0.1
    a.requires_grad_()
    fused = ops.stick_breaking_latent(a, b, 1, 5, u=u, last=last, log=log)
    parts = (
        sf.stick_breaking(sf.kumaraswamy_rsample_log(a, b, u=u), last=last, log=log),
        sf.kl_kumaraswamy_beta(a, b, 1, 5).sum(-1),
    )
    assert_agree(
        *[[*y, *torch.autograd.grad(y, a, [*map(some_cotangent, y)])] for y in (fused, parts)]
    )


def test_an_invalid_row_leaves_the_others_right(case, device):
    inputs = case.inputs((6, 6), torch.float32, device)
    before = case.evaluate(sf, inputs)
    inputs[0][2, 2] = torch.nan
    after = case.evaluate(sf, inputs)
    assert any(x.isnan().any() for x in after)
    for x, y in zip(before, after, strict=True):
        axis = -1 if "dim0" in case.name or x.dim() == 1 else -2
        others = torch.tensor([0, 1, 3, 4, 5], device=device)
        assert torch.equal(x.index_select(axis, others), y.index_select(axis, others))


@pytest.mark.parametrize("bad", [0.0, -1.0, torch.nan, torch.inf])
def test_invalid_parameters_give_nan(ops, bad, device):
    good = torch.full((3,), 2.0, device=device)
    mixed = torch.tensor([2.0, bad, 2.0], device=device)
    results = [
        ops.kl_kumaraswamy_beta(*[mixed if i == j else good for i in range(4)]) for j in range(4)
    ]
    results += [
        ops.kl_kumaraswamy(*[mixed if i == j else good for i in range(4)]) for j in range(4)
    ]
    for a, b in (mixed, good), (good, mixed):
        results += [ops.kumaraswamy_rsample(a, b), *ops.kumaraswamy_rsample_log(a, b)[1:]]
        results += [ops.kumaraswamy_log_prob(x, a, b) for x in (0.0, 0.3, 1.0)]
        results += [ops.kl_kumaraswamy_beta(a, b, 1, 5, terms=10)]
    for index, result in enumerate(results):
        assert result.isnan().tolist() == [False, True, False], index


@pytest.mark.parametrize(
    ("a", "b", "want"),
    [
        (((3,), torch.float32), ((3,), torch.float64), torch.float64),
        (((3,), torch.float16), ((3,), torch.bfloat16), torch.float32),
        (((3,), torch.bfloat16), ((), torch.float64), torch.bfloat16),
        (((), torch.float32), ((), torch.float64), torch.float64),
        (((3,), torch.int64), ((), torch.float64), torch.float64),
        (((3,), torch.int32), ((3,), torch.int64), torch.float32),
    ],
)
def test_type_promotion(ops, a, b, want, device):
    a, b = (torch.full(shape, 2, dtype=dtype, device=device) for shape, dtype in (a, b))
    leaves = [x.requires_grad_() for x in (a, b) if x.is_floating_point()]
    kl = ops.kl_kumaraswamy_beta(a, b, 1, 70000.0)  # beyond float16
    assert kl.dtype == want
    assert_agree([kl], [sf.reference.kl_kumaraswamy_beta(a.double(), b.double(), 1, 70000.0)])
    if leaves:
        assert [g.dtype for g in torch.autograd.grad(kl.sum(), leaves)] == [x.dtype for x in leaves]


def test_numbers_alone(ops):
    kl = ops.kl_kumaraswamy_beta(0.5, 3, 1, 5)
    assert kl.dtype == torch.float32
    assert kl.item() == pytest.approx(0.449, abs=5e-4)


def test_summed_gradients_of_half_tensors_are_accumulated_in_float32(device):
    a = torch.ones(1, dtype=torch.float16, device=device, requires_grad=True)
    b = torch.full((4096,), 2.0, dtype=torch.float16, device=device)
    tiny = torch.full_like(b, 2.0**-24)
    (got,) = torch.autograd.grad(sf.kumaraswamy_log_prob(0.5, a, b), a, tiny)
    assert got.item() == pytest.approx(4096 * 2.0**-24, rel=1e-3)
    (got,) = torch.autograd.grad(sf.kumaraswamy_log_prob(0.5, a, b - 1), a, tiny)
    assert got.item() == pytest.approx(4096 * 2.0**-24 * 0.30685, rel=1e-3)


def test_offsets_beyond_32_bits(case, device):
    # Pages that are never touched are never allocated.
    storage = torch.empty(2**32 + 64, dtype=torch.bfloat16, device=device)
    inputs = case.inputs((3, 5), torch.bfloat16, device)
    spread = storage.as_strided((3, 5), (2**31 + 8, 1)).copy_(inputs[0])
    got = case.evaluate(sf, [spread, *inputs[1:]])
    torch.testing.assert_close(got, case.evaluate(sf, inputs), rtol=0, atol=0)
