"""One benchmark for each side of each workload. A missed target is reported, and is no failure."""

import torch

from . import measure
from .sides import jax_peers


def compiled(side):
    """Specialised to one shape, which is the fastest that torch.compile gets."""
    torch.compiler.reset()
    if not side.form.endswith("-graphs"):
        return torch.compile(side.function, fullgraph=True, dynamic=False)
    function = torch.compile(side.function, fullgraph=True, dynamic=False, mode="reduce-overhead")

    def step(*inputs, **options):
        torch.compiler.cudagraph_mark_step_begin()
        return function(*inputs, **options)

    return step


def test_copy(benchmark, run):
    """The limit: a copy too large for any cache."""
    source = torch.ones(2**28 if run.device == "cuda" else 2**27, device=run.device)
    target = source.clone()
    seconds = measure.time_call(
        benchmark, lambda: target.copy_(source), measure.torch_wait(run.device)
    )
    run.bandwidth = 2 * source.nbytes / seconds


def test_op(benchmark, run, workload, side):
    least = None
    if side.runner == "jax":
        call, peak = jax_peers.prepare(side.function, workload, run.device)
        seconds = measure.time_call(benchmark, call, jax_peers.wait)
    else:
        function = compiled(side) if side.runner == "compile" else side.function
        call, least = measure.prepare(function, workload, run.device)
        seconds = measure.time_call(benchmark, call, measure.torch_wait(run.device))
        peak = measure.peak_bytes(call, run.device)
    run.add(workload, side, seconds, peak, least)
