"""Every op in each of its modes, as a function of tensors, for the tests that all ops share."""

import mmap
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

import sbnp_fast as sf
from sbnp_fast._operators import definitions
from sbnp_fast._operators.calls import call

RANGES = {"positive": (0.4, 4.0), "unit": (0.05, 0.95), "real": (-1.5, 1.5), "near 1": (0.8, 1.2)}
P, U, R = "positive", "unit", "real"


class Case(NamedTuple):
    name: str
    kinds: tuple[str, ...]
    call: Callable
    takes_u: bool = False  # as its last input, which does not broadcast
    draws: bool = False  # from torch's generator

    def inputs(self, shape, dtype=torch.float64, device="cpu"):
        return [
            torch.empty(shape, dtype=torch.float64).uniform_(*RANGES[kind]).to(device, dtype)
            for kind in self.kinds
        ]

    def outputs(self, ops, *inputs):
        result = self.call(ops, *inputs)
        return result if isinstance(result, tuple) else (result,)

    def evaluate(self, ops, inputs, cotangent=None):
        """The outputs and then the gradients, for the same noise and cotangents on each call."""
        inputs = [x.detach().requires_grad_() for x in inputs]
        torch.manual_seed(1)
        outputs = self.outputs(ops, *inputs)
        cotangents = [(cotangent or some_cotangent)(y) for y in outputs]
        gradients = torch.autograd.grad(outputs, inputs, cotangents, materialize_grads=True)
        return [y.detach() for y in outputs] + list(gradients)


def some_cotangent(output):
    """Of both signs, and exact in every dtype."""
    values = (torch.arange(output.numel(), device=output.device) * 37 % 101 - 40.5) / 32
    return values.view(output.shape).to(output.dtype)


def logs_of(v):
    return v.log(), (-v).log1p()


def pair(v):
    return logs_of(v)  # looked up on each call, so that a test can replace it


def latent(samples=(), **options):
    return lambda ops, a, b, alpha, beta, u=None: ops.stick_breaking_latent(
        a, b, alpha, beta, samples, u=u, **options
    )


def sticks(dim=-1, source=lambda v: v, **options):
    return lambda ops, v: ops.stick_breaking(source(v), dim, **options)


def keeping_slopes(ops, a, b, u):
    """The sampler that large CPU tensors get."""
    if ops is sf:
        return call(definitions.rsample_keeping_slopes, {"a": a, "b": b, "u": u}, (), False)
    return ops.kumaraswamy_rsample(a, b, u=u)


CASES = [
    Case("rsample", (P, P, U), lambda ops, a, b, u: ops.kumaraswamy_rsample(a, b, u=u), True),
    Case(
        "rsample-keyed",
        (R, R),
        lambda ops, a, b: ops.kumaraswamy_rsample(a, b, (2,), log_params=True),
        draws=True,
    ),
    Case("rsample-slopes", (P, P, U), keeping_slopes, True),
    Case(
        "rsample_log", (P, P, U), lambda ops, a, b, u: ops.kumaraswamy_rsample_log(a, b, u=u), True
    ),
    Case("log_prob", (U, P, P), lambda ops, x, a, b: ops.kumaraswamy_log_prob(x, a, b)),
    Case("log_prob-pair", (U, P, P), lambda ops, x, a, b: ops.kumaraswamy_log_prob(pair(x), a, b)),
    Case("kl", (P, P, P, P), lambda ops, *p: ops.kl_kumaraswamy_beta(*p)),
    Case(
        "kl-terms",
        (R, R, P, P),
        lambda ops, *p: ops.kl_kumaraswamy_beta(*p, terms=3, log_params=True),
    ),
    Case("kl_kumaraswamy", (P, P, P, P), lambda ops, *p: ops.kl_kumaraswamy(*p)),
    Case("cumprod", ("near 1",), lambda ops, x: ops.cumprod(x, -1)),
    Case("cumprod-dim0", ("near 1",), lambda ops, x: ops.cumprod(x, 0)),
    Case("sticks", (U,), sticks()),
    Case("sticks-dim0", (U,), sticks(0)),
    Case("sticks-replace", (U,), sticks(last="replace")),
    Case("sticks-none", (U,), sticks(last="none")),
    Case("sticks-log", (U,), sticks(log=True)),
    Case("sticks-log-replace-dim0", (U,), sticks(0, log=True, last="replace")),
    Case("sticks-pair-dim0", (U,), sticks(0, pair)),
    Case("sticks-pair-replace", (U,), sticks(source=pair, last="replace")),
    Case("sticks-pair-log-none", (U,), sticks(source=pair, log=True, last="none")),
    Case("latent", (P, P, P, P, U), latent(), True),
    Case(
        "latent-gem-keyed",
        (R, R),
        lambda ops, a, b: latent(log_params=True)(ops, a, b, 1, 5.0),
        draws=True,
    ),
    Case("latent-samples", (P, P, P, P), latent((3,), terms=2), draws=True),
    Case(
        "latent-kumaraswamy-log",
        (R, R, R, R, U),
        latent(prior="kumaraswamy", log_params=True, log=True),
        True,
    ),
    Case("to_simplex", (R,), lambda ops, x: ops.logits_to_simplex(x)),
    Case("to_simplex-log", (R,), lambda ops, x: ops.logits_to_simplex(x, log=True)),
    Case("from_simplex", (U,), lambda ops, y: ops.simplex_to_logits(y)),
]


def private(operator, *options, source=lambda x: (x,)):
    """An operator that has no public function. Its definition is its reference."""

    def run(ops, first, *rest):
        tensors = *source(first), *rest
        if ops is sf:
            inputs = dict(zip(operator.kernels.spec.inputs, tensors, strict=True))
            return call(operator, inputs, *options)
        return operator.definition(*tensors, *options, first.dtype)

    return run


def with_logs(x):
    return x, *pair(x)


# The distribution classes' own operators, which take float32 and float64.
DRAW_CASES = [
    Case("rsample_with_logs", (P, P, U), private(definitions.rsample_with_logs, ()), True),
    Case("log_prob_of_draw", (U, P, P), private(definitions.log_prob_of_draw, source=with_logs)),
    Case("beta_terms", (U, P, P), private(definitions.beta_terms_of_draw, source=with_logs)),
]

# The two sides of a KL that crosses posteriors with priors.
KL_PARTS = [
    Case("kl_of_posterior", (P, P), private(definitions.kl_of_posterior, 0, False)),
    Case("kl_of_posterior-terms", (R, R), private(definitions.kl_of_posterior, 3, True)),
    Case("kl_of_prior", (P, P), private(definitions.kl_of_prior)),
]


VIEWS = {
    "transposed": lambda x: x.transpose(0, -1).contiguous().transpose(0, -1),
    "spaced": lambda x: torch.stack([x, x], -1)[..., 1],
    "sliced": lambda x: torch.cat([x, x], -1)[..., 1 : x.shape[-1] + 1],
    "expanded-rows": lambda x: x[:1].expand(x.shape),
    "expanded-columns": lambda x: x[..., :1].expand(x.shape),
    "constant": lambda x: x.flatten()[0].expand(x.shape),
}


def unaligned(x):
    return torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape)


def far_apart(x):
    """x, whose first dimension is 2, with its halves more than 2³¹ elements apart."""
    count = 2**31 + x.numel()
    if x.is_cpu:  # pages that are never touched are never allocated
        storage = torch.frombuffer(mmap.mmap(-1, count * x.element_size()), dtype=x.dtype)
    else:
        storage = x.new_empty(count)
    return storage.as_strided(x.shape, (2**31, *x[0].contiguous().stride())).copy_(x)


def scattered(x):
    """x with its dimensions in reverse order in memory, so that none merges with another."""
    order = [*reversed(range(x.dim()))]
    return x.permute(order).contiguous().permute(order)


# Views of a [2, 2, 2, rows, K] tensor that leave the dense paths: for accesses of single elements,
# for 64-bit offsets, and for contiguous copies.
DETOURS = {"unaligned": unaligned, "far": far_apart, "scattered": scattered}


class KernelCalls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        if operator.namespace == "sbnp_fast":
            self.calls.append((operator, arguments))
        return operator(*arguments, **(keywords or {}))


def assert_agree(got, want):
    """To rounding. Results are sums of terms of order 1 or more, and may cancel far below those.

    The float64 KL's gradient is good to 256 ε times the sum of its terms (docs/numerics.md).
    """
    for index, (x, y) in enumerate(zip(got, want, strict=True)):
        tolerance = torch.finfo(x.dtype).eps * {2: 0.5, 4: 32, 8: 1024}[x.element_size()]
        largest = max(1, y.nan_to_num(0, 0, 0).abs().max().item() if y.numel() else 0)
        torch.testing.assert_close(
            x.double().cpu(),
            y.double().cpu(),
            rtol=tolerance,
            atol=tolerance * largest,
            msg=lambda message, index=index: f"result {index}: {message}",
        )
