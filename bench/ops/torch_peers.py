"""The plain ops, with each workload's arguments. Every form is timed eager and compiled."""

import torch

from sbnp_fast import _plain

from .ours import class_calls, slopes_of
from .workloads import KUMARASWAMY_PRIOR, PRIOR, SMALL


def rsample(a, b, sample_shape=()):
    return _plain.rsample(a, b, torch.rand(sample_shape + a.shape, dtype=a.dtype, device=a.device))


def sampled_kl(a, b):
    v, (a0, b0) = rsample(a, b), KUMARASWAMY_PRIOR
    return _plain.log_prob(v, a, b) - _plain.log_prob(v, a.new_full((), a0), b0)


def kl(a, b, alpha=PRIOR[0], beta=PRIOR[1]):
    return _plain.kl(a, b, alpha, beta)


def kl_kumaraswamy(a, b):
    return _plain.kl(a / KUMARASWAMY_PRIOR[0], b, 1.0, KUMARASWAMY_PRIOR[1])


def cumprod(x, dim=-1):
    return torch.cumprod(x, dim)


def sticks_by_cumprod(v, dim=-1):
    return _plain.stick_breaking(v, dim)


def sticks_by_cumsum(v, dim=-1):
    return _plain.stick_breaking_in_logs(v, dim)


def latent_by_cumprod(a, b, sample_shape=()):
    return sticks_by_cumprod(rsample(a, b, sample_shape)), kl(a, b).sum(-1)


def latent_by_cumsum(a, b, sample_shape=()):
    return sticks_by_cumsum(rsample(a, b, sample_shape)), kl(a, b).sum(-1)


FUNCTIONS = {
    "latent": [latent_by_cumprod, latent_by_cumsum],
    "kl": [kl],
    "rsample": [rsample],
    "sticks": [sticks_by_cumprod, sticks_by_cumsum],
    "simplex": [_plain.logits_to_simplex],
    "log_prob": [_plain.log_prob],
    "cumprod": [cumprod],
    "rsample_log": [_plain.rsample_log],
    "kl_kumaraswamy": [kl_kumaraswamy],
    "simplex_inverse": [_plain.simplex_to_logits],
    "sampled_kl": [sampled_kl],
    "kl_curvature": [slopes_of(kl)],
}


def compiles(function, workload):
    """Torch 2.11 traces cumprod's backward as a scan for each stick, and 2.13 does not."""
    if workload.op == "kl_curvature":  # compiled code has no double backward
        return False
    unrolled = torch.__version__ < "2.13" and workload.backward and "cumprod" in function.__name__
    return not unrolled or workload.shape == SMALL


CLASSES = class_calls(torch.distributions.Kumaraswamy, torch.distributions.StickBreakingTransform())
