"""Fused CPU and CUDA kernels for stick-breaking latents."""

from . import reference
from .reference import *  # noqa: F403


def build_info() -> dict[str, object]:
    return {"version": "0.1.0", "simd": "reference", "cuda": False}
