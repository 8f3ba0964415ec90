"""What only a GPU can show."""

import pytest
import torch
from op_cases import assert_agree, some_cotangent

import sbnp_fast as sf

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def step(case, inputs):
    outputs = case.outputs(sf, *inputs)
    return [*outputs, *torch.autograd.grad(outputs, inputs, [*map(some_cotangent, outputs)])]


def test_graph_capture_needs_no_synchronisation_and_draws_fresh_noise(case):
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        inputs = [x.requires_grad_() for x in case.inputs((40, 300), torch.float32, "cuda")]
        want = [x.detach() for x in step(case, inputs)]
    side.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        results = step(case, inputs)
    graph.replay()
    first = results[0].clone()
    graph.replay()
    assert torch.equal(first, results[0]) != case.draws
    if not case.draws:
        assert_agree(results, want)


def test_kernels_run_on_the_current_stream():
    v = torch.zeros(1000, 7, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        weights = sf.stick_breaking(v.fill_(0.5))
    torch.cuda.synchronize()
    assert (weights[:, 0] == 0.5).all()


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_device_that_is_not_current(case):
    inputs = case.inputs((4, 9), torch.float32, "cuda:1")
    assert_agree(case.evaluate(sf, inputs), case.evaluate(sf.reference, inputs))


def test_cpu_scalars_mix_with_cuda_tensors_and_other_cpu_tensors_do_not():
    a, beta = torch.rand(5, device="cuda"), torch.tensor(5.0, requires_grad=True)
    got, want = (sf.kl_kumaraswamy_beta(x, 2.0, 1.0, beta).sum() for x in (a, a.cpu()))
    assert_agree([got, *torch.autograd.grad(got, beta)], [want, *torch.autograd.grad(want, beta)])
    with pytest.raises(ValueError, match="b must be on cuda:0, got cpu"):
        sf.kumaraswamy_rsample(a, a.cpu())
