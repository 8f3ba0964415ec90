"""The models that the benchmarks compare, and the way they print a figure."""

from functools import partial

import torch

from sbnp_fast.models import NP, SBNP
from sbnp_fast.models._latents import Sticks


class FixedWeights(Sticks):
    """Every task has GEM(α₀)'s mean weights. It keeps its own scale and noise."""

    def log_weights(self, offsets, log_concentration):
        weights = self.typical_log_weights(offsets, log_concentration)
        return weights, torch.zeros_like(weights[..., 0])

    def typical_log_weights(self, offsets, log_concentration):
        return super().typical_log_weights(0 * offsets, log_concentration)


def fixed_weights(*dims, **options):
    model = SBNP(*dims, learn_concentration=False, **options)
    model.latent = FixedWeights(model.config["sticks"], model.config["concentration"], True, False)
    return model


VARIANTS = {
    "sticks": SBNP,
    "fixed": fixed_weights,
    "gaussian": NP,
    "modulated": partial(SBNP, networks="modulated"),
    "modulated-gaussian": partial(NP, networks="modulated"),
    "attention": partial(SBNP, attention=True),
    "attention-gaussian": partial(NP, attention=True),
}


def spread(figures, digits=2):
    """The mean over seeds, with the least and the greatest."""
    mean = f"{sum(figures) / len(figures):.{digits}f}"
    if len(figures) == 1:
        return mean
    return f"{mean} ({min(figures):.{digits}f} to {max(figures):.{digits}f})"
