"""How many sticks an SB-NP uses, on functions with a known number of degrees of freedom.

python bench/models/sticks.py
"""

from functools import partial

import torch

from sbnp_fast.models import SBNP, fit


def cosine_sums(terms, generator, tasks=16):
    x = torch.rand(tasks, 24, 1, generator=generator)
    weights = torch.randn(tasks, terms, 1, generator=generator) / terms**0.5
    noise = 0.1 * torch.randn(x.shape, generator=generator)
    return x, torch.cos(torch.pi * x * torch.arange(terms)) @ weights + noise


if __name__ == "__main__":
    print(
        "| Degrees of freedom | Effective sticks, of 15 | Their information, nats |\n|---|---|---|"
    )
    for terms in (0, 1, 2, 4):
        model = SBNP()
        fit(model, partial(cosine_sums, terms))
        context = cosine_sums(terms, torch.Generator().manual_seed(1), 500)
        sticks = model.effective_sticks(*context).float().mean()
        nats = model.stick_information(*context).sum(-1).mean()
        print(f"| {terms} | {sticks:.1f} | {nats:.1f} |", flush=True)
