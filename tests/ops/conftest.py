import pytest

import sbnp_fast as sf


@pytest.fixture(params=[sf, sf.reference], ids=["kernels", "reference"])
def ops(request):
    return request.param
