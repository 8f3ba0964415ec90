"""Checks of options. Each returns a plain Python value, which a saved file can hold."""

import math
from collections.abc import Sequence
from numbers import Integral, Real

import torch


def is_integer(value: object) -> bool:
    kind = type(value)
    return kind is int or (kind is not bool and issubclass(kind, torch.SymInt | Integral))


def count(name: str, value: int, least: int = 1, most: float = math.inf) -> int:
    if not is_integer(value) or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, got {value!r}")
    if value > most:
        raise ValueError(f"{name} must be at most {most:,}, got {value:,}")
    return int(value)


def positive(name: str, value: float) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a positive finite number, got {value!r}")
    return float(value)


def flag(name: str, value: bool) -> bool:
    if value not in (False, True):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def choice(name: str, value: str, allowed: Sequence[str]) -> str:
    if value not in allowed:
        raise ValueError(f"{name} must be one of {tuple(allowed)}, got {value!r}")
    return str(value)
