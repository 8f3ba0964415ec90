"""Repeats the ops' kernel calls on a test library and compares: replay.py LIBRARY."""

import sys
from pathlib import Path

import torch
from op_cases import CASES, VIEWS, KernelCalls, assert_agree, some_cotangent

import sbnp_fast as sf

library = Path(sys.argv[1])
torch.ops.load_library(library)
operators = getattr(torch.ops, library.stem.removeprefix("lib"))
torch.set_num_threads(2)
torch.manual_seed(0)
replayed = 0


def replay(case, inputs, cotangent=None):
    global replayed
    with KernelCalls() as recorded:
        case.evaluate(sf, inputs, cotangent)
    for operator, arguments in recorded.calls:
        results = getattr(operators, operator._opname)(*arguments), operator(*arguments)
        got, want = ([x] if torch.is_tensor(x) else x for x in results)
        assert [x is None for x in got] == [x is None for x in want]
        got, want = ([x for x in side if x is not None] for side in (got, want))
        assert_agree(got, want)
        replayed += 1


def noise_is_identical(dtype):
    a, key = torch.ones(5, 77, dtype=dtype), torch.tensor(-(2**62) + 12345)
    u = sf.reference.noise.uniform(key, a.shape, dtype)
    # The latent's rows start in the middle of a run of noise.
    for name, inputs, options in [
        ("kumaraswamy_rsample_log", (a, a), ([], False)),
        ("stick_breaking_latent", (a, a, a, a), ([], False, 0, False, True)),
    ]:
        keyed, given = (getattr(operators, name)(*inputs, x, *options, dtype) for x in (key, u))
        torch.testing.assert_close(keyed, given, rtol=0, atol=0)


# A warp's tile holds 128 elements, and a CPU thread's 1024.
shapes = [(1, 1), (23, 7), (9, 33), (2, 129), (6, 18, 2)]
if "sanitized" in library.name:
    shapes += [(3, 1025), (2100, 3), (67, 130), (5000, 15)]
with torch.no_grad():
    for dtype in torch.float32, torch.float64:
        noise_is_identical(dtype)
for number, case in enumerate(CASES):
    for shape in shapes:
        replay(case, case.inputs(shape, torch.float32))
    replay(case, case.inputs((3, 70), torch.float64))
    replay(case, case.inputs((3, 5), (torch.float16, torch.bfloat16)[number % 2]))
    replay(case, case.inputs((0, 5), torch.float32))
    for view in VIEWS.values():
        inputs = [view(x) for x in case.inputs((2, 3, 6), torch.float32)]
        replay(case, inputs, lambda y, view=view: view(some_cotangent(y)))
    if case.name == "kl":  # the table's corners, and beyond them
        edges = torch.tensor([1e-9, 2.0**-20, 1.0, 2.0**28 - 16, 2.0**28, 1e12])
        replay(case, [edges[:, None], edges, torch.tensor(1.0), torch.tensor(5.0)])
print(f"{replayed} calls agree")
