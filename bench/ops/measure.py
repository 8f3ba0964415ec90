"""Time and peak memory of one call."""

import itertools
import time

import torch
from torch.profiler import ProfilerActivity, profile

ROUND_SECONDS, TOTAL_SECONDS, LEAST_ROUNDS = 0.005, 0.3, 7


def torch_wait(device):
    return (lambda _: torch.cuda.synchronize()) if device == "cuda" else (lambda _: None)


def time_call(benchmark, call, wait):
    """Median seconds per call. A round is several calls and one wait, as in a training loop."""

    def run(calls):
        start = time.perf_counter()
        for _ in range(calls - 1):
            call()
        wait(call())
        return time.perf_counter() - start

    calls = 1
    while (seconds := run(calls)) < ROUND_SECONDS or (seconds := run(calls)) < ROUND_SECONDS:
        calls *= 2
    rounds = max(LEAST_ROUNDS, round(TOTAL_SECONDS / seconds))
    benchmark.pedantic(run, (calls,), rounds=rounds)
    benchmark.extra_info["calls_per_round"] = calls
    return benchmark.stats["median"] / calls


def prepare(function, workload, device):
    """A call of a torch function, with backward if asked, and the least bytes it must move."""
    inputs, options = workload.inputs(device), workload.options

    def forward():
        if workload.variant == "expanded":
            return function(*[x.expand(workload.shape) for x in inputs], **options)
        return function(*inputs, **options)

    outputs = forward()
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    read, written = (sum(x.nbytes for x in tensors) for tensors in (inputs, outputs))
    if not workload.backward:
        return forward, read + written
    incoming = [torch.ones_like(y, memory_format=torch.contiguous_format) for y in outputs]
    torch.autograd.grad(outputs, inputs, incoming)  # compiles the backward pass, if any
    # Backward reads the inputs again and the incoming gradients, and writes the inputs' gradients.
    return lambda: torch.autograd.grad(forward(), inputs, incoming), 3 * read + 2 * written


def peak_bytes(call, device):
    """The most that a call holds at once, beyond its inputs."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - before
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True, acc_events=True) as trace:
        call()
    events = [e for e in trace.profiler.kineto_results.events() if e.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(itertools.accumulate(event.nbytes() for event in events))
