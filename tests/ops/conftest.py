import pytest
from op_cases import CASES

import sbnp_fast as sf


@pytest.fixture(params=[sf, sf.reference], ids=["kernels", "reference"])
def ops(request):
    return request.param


@pytest.fixture(params=CASES, ids=lambda case: case.name)
def case(request):
    return request.param
