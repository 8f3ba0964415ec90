"""Repeats the ops' kernel calls on a test library and compares: replay.py LIBRARY PART..."""

import sys
from pathlib import Path

import torch
from op_cases import (
    CASES,
    DETOURS,
    DRAW_CASES,
    KL_PARTS,
    VIEWS,
    KernelCalls,
    assert_agree,
    some_cotangent,
)

import sbnp_fast as sf
from sbnp_fast._math.noise import uniform

library = Path(sys.argv[1])
torch.ops.load_library(library)
operators = getattr(torch.ops, library.stem.removeprefix("lib"))
torch.manual_seed(0)
NAMED = {case.name: case for case in CASES}
replayed = 0


def replay(case, inputs, cotangent=None):
    """Returns what the test library gave."""
    global replayed
    with KernelCalls() as recorded:
        case.evaluate(sf, inputs, cotangent)
    given = []
    for operator, arguments in recorded.calls:
        results = getattr(operators, operator._opname)(*arguments), operator(*arguments)
        got, want = ([x] if torch.is_tensor(x) else x for x in results)
        assert [x is None for x in got] == [x is None for x in want]
        got, want = ([x for x in side if x is not None] for side in (got, want))
        assert_agree(got, want)
        given += got
        replayed += 1
    return given


def replay_shape(case, shape, dtype=torch.float32):
    replay(case, case.inputs(shape, dtype))


def one_call():
    replay_shape(NAMED["sticks"], (3, 200))


def every_case():
    for case in CASES + DRAW_CASES + KL_PARTS:
        replay_shape(case, (23, 49))


def small():
    for number, case in enumerate(CASES):
        for shape in (1, 1), (23, 7), (6, 18, 2), (0, 5):
            replay_shape(case, shape)
        replay_shape(case, (3, 70), torch.float64)
        replay_shape(case, (4, 64), (torch.float16, torch.bfloat16)[number % 2])
        for view in VIEWS.values():
            inputs = [view(x) for x in case.inputs((2, 3, 6), torch.float32)]
            replay(case, inputs, lambda y, view=view: view(some_cotangent(y)))
    at = NAMED["kl"].inputs((3, 50), torch.float32)
    at[0][0], at[1][1] = 1e-8, 1e10
    for name, extra in ("kl_slopes", ()), ("kl_slopes_backward", (*at, 15)):
        arguments = *at, 0, False, torch.float32, *extra
        with torch.no_grad():
            assert_agree(*(getattr(x, name)(*arguments) for x in (operators, torch.ops.sbnp_fast)))
    edges = torch.tensor([1e-9, 2.0**-20, 1.0, 2.0**28 - 16, 2.0**28, 1e12])  # of the KL's table
    replay(NAMED["kl"], [edges[:, None], edges, torch.tensor(1.0), torch.tensor(5.0)])


def detours():
    for case in CASES:
        first, *rest = case.inputs((2, 2, 2, 2, 8), torch.float32)
        dense = replay(case, [first, *rest])
        for detour in DETOURS.values():
            assert_agree(replay(case, [detour(first), *rest]), dense)


def long_rows():
    """Those that fill a GPU's block, and those that take several."""
    for name in "sticks", "sticks-log", "latent-gem-keyed", "to_simplex", "from_simplex":
        replay_shape(NAMED[name], (1, 3700))
    replay_shape(NAMED["sticks"], (1, 2000))
    replay_shape(NAMED["sticks-dim0"], (200, 17))
    for length in 9, 2600:
        wild = torch.ones(1, length)
        wild[0, :4], wild[0, -4:] = 2.0**-100, 2.0**100
        replay(NAMED["cumprod"], [wild])


def cpu_tiles():
    """A CPU thread's tile holds 1024 elements."""
    torch.set_num_threads(2)
    for case in CASES:
        for shape in (3, 1025), (2100, 3), (67, 130), (5000, 15):
            replay_shape(case, shape)
    for shape in (1100, 2), (1101, 3), (1100, 4), (1101, 7), (65, 5), (365, 4):
        replay_shape(NAMED["cumprod-dim0"], shape)


def noise():
    for dtype in torch.float32, torch.float64:
        a, key = torch.ones(19, 77, dtype=dtype), torch.tensor(-(2**62) + 12345)
        u = uniform(key, a.shape, dtype)
        # The latent's tiles start in the middle of a run of noise.
        for name, inputs, options in [
            ("kumaraswamy_rsample_log", (a, a), ([], False)),
            ("stick_breaking_latent", (a, a, a, a), ([], False, 0, False, True)),
        ]:
            with torch.no_grad():
                results = [getattr(operators, name)(*inputs, x, *options, dtype) for x in (key, u)]
            torch.testing.assert_close(*results, rtol=0, atol=0)


for part in sys.argv[2:]:
    globals()[part]()
print(f"{replayed} calls agree")
