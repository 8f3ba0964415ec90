import pytest
import torch


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    return torch.device(request.param)


@pytest.fixture(autouse=True)
def torch_defaults():
    torch.manual_seed(0)
    # The first use of torch.compile turns this off for the whole process.
    torch.distributions.Distribution.set_default_validate_args(True)
