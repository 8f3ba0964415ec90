"""Fused CPU and CUDA kernels for stick-breaking latents.

`sbnp_fast.distributions`, `sbnp_fast.models` and `sbnp_fast.advi` are imported on their own.
"""

from . import reference
from ._extension import build_info
from .ops import (
    cumprod,
    kl_kumaraswamy,
    kl_kumaraswamy_beta,
    kumaraswamy_log_prob,
    kumaraswamy_rsample,
    kumaraswamy_rsample_log,
    logits_to_simplex,
    simplex_to_logits,
    stick_breaking,
    stick_breaking_latent,
)

__version__ = str(build_info()["version"])
__all__ = [
    "build_info",
    "cumprod",
    "kl_kumaraswamy",
    "kl_kumaraswamy_beta",
    "kumaraswamy_log_prob",
    "kumaraswamy_rsample",
    "kumaraswamy_rsample_log",
    "logits_to_simplex",
    "reference",
    "simplex_to_logits",
    "stick_breaking",
    "stick_breaking_latent",
]
