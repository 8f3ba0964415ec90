"""The ops in plain, numerically careful PyTorch, with the same signatures and the same noise.

They are the readable definition and the tests' oracle, and they serve higher derivatives, forward
mode and devices that have no kernel.
"""

from .kl import kl_kumaraswamy, kl_kumaraswamy_beta
from .kumaraswamy import kumaraswamy_log_prob, kumaraswamy_rsample, kumaraswamy_rsample_log
from .latent import stick_breaking_latent
from .sticks import cumprod, logits_to_simplex, simplex_to_logits, stick_breaking

__all__ = [
    "cumprod",
    "kl_kumaraswamy",
    "kl_kumaraswamy_beta",
    "kumaraswamy_log_prob",
    "kumaraswamy_rsample",
    "kumaraswamy_rsample_log",
    "logits_to_simplex",
    "simplex_to_logits",
    "stick_breaking",
    "stick_breaking_latent",
]
