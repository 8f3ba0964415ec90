import op_cases
import pytest

import sbnp_fast as sf
from sbnp_fast._operators import definitions


@pytest.fixture(params=[sf, sf.reference], ids=["kernels", "reference"])
def ops(request):
    return request.param


@pytest.fixture(params=op_cases.CASES, ids=lambda case: case.name)
def case(request):
    return request.param


@pytest.fixture
def linear_pairs(monkeypatch):
    """Makes the cases' pairs without torch's `log`, which rounds and has its own NaN gradients."""
    monkeypatch.setattr(op_cases, "logs_of", lambda v: (-v, -2 * v))


@pytest.fixture(params=["rsample", "rsample_keeping_slopes"])
def each_sampler(request, monkeypatch):
    """Whatever the size and the device."""
    monkeypatch.setattr(sf.ops, "_sampler", lambda *_: getattr(definitions, request.param))
