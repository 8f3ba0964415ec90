"""Seeds torch's generators: the CPU's, and that of the GPU a model is on."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ._options import count

CPU = torch.device("cpu")


def reseed(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


@contextmanager
def seeded(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Seeds the generators for a while, and then puts them back."""
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        reseed(count("seed", seed, 0), device)
        yield
