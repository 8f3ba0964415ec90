"""Builds the tables of S(a, b) = -E[log(1 - v)] that csrc/math/series.h evaluates.

    python csrc/table/build.py

Each pair of octaves of (a, b) is a cell, with S = S0 * 2^P(x, y), where x and y are log2 of the
mantissas, less 1/2. A cell holds P's coefficients in Horner order, by falling power of y and then
of x, with S0 in place of the constant term, padded to 16 bytes. Needs an extended long double.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

OCTAVES = range(-20, 28)
POINTS = 16  # Chebyshev points per octave
NODES_PER_UNIT = 128  # of log t; the integrand's narrowest peak is 0.01 wide


class Format(NamedTuple):
    dtype: str
    degree: int
    negligible: float  # cells that stay below this hold zeros

    @property
    def path(self) -> Path:
        return Path(__file__).with_name(f"series_{np.dtype(self.dtype).name}.bin")


FORMATS = (Format("<f4", 7, 2.0**-60), Format("<f8", 13, 2.0**-110))


def series(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """S on the grid a × b, as the integral of (1 - e^-t)^b s / (e^s - 1) over log t, s = t / a."""
    step = np.longdouble(1) / NODES_PER_UNIT
    t = np.exp(np.arange(-60 * NODES_PER_UNIT, 24 * NODES_PER_UNIT) * step)
    s = np.minimum(t / a[:, None], 1e4)
    log_cdf = np.where(t < 1, np.log(-np.expm1(-t)), np.log1p(-np.exp(-np.maximum(t, 1))))
    power = np.exp(np.maximum(b[:, None] * log_cdf, -1e3))
    # Left of the first node the integrand is t^b, whose nodes sum as a geometric series.
    left = power[:, 0] * np.exp(-b * step) / -np.expm1(-b * step)
    return step * (np.inner(np.maximum(s / np.expm1(s), 1e-300), power) + left)


def sample_cells(a_octaves: Sequence[int], b_octaves: Sequence[int]) -> tuple[np.ndarray, ...]:
    """log2 S at each cell's Chebyshev points, [a, b, x, y], and the map to Chebyshev series."""
    angles = (np.arange(POINTS) + np.longdouble(0.5)) * np.arccos(np.longdouble(-1)) / POINTS
    a, b = (
        np.exp2(np.add.outer(octaves, (1 + np.cos(angles)) / 2)).ravel()
        for octaves in (a_octaves, b_octaves)
    )
    log2_s = np.log2(series(a, b)).reshape(len(a_octaves), POINTS, len(b_octaves), POINTS)
    transform = np.cos(np.outer(np.arange(POINTS), angles)) * 2 / POINTS
    transform[0] /= 2
    return log2_s.swapaxes(1, 2), transform


def fit_cells(log2_s: np.ndarray, transform: np.ndarray, form: Format) -> np.ndarray:
    order = np.arange(POINTS)
    kept = np.add.outer(order, order) <= form.degree
    to_monomials = np.zeros((POINTS, POINTS), np.longdouble)
    for n in order:
        # The Chebyshev variable is 2x.
        to_monomials[: n + 1, n] = chebyshev.cheb2poly([0] * n + [1]) * 2.0 ** order[: n + 1]
    monomials = to_monomials @ (transform @ log2_s @ transform.T * kept) @ to_monomials.T
    monomials[..., 0, 0] = np.exp2(monomials[..., 0, 0])
    monomials[log2_s.max((-2, -1)) < np.log2(form.negligible)] = 0
    columns = [
        monomials[..., i, j]
        for j in range(form.degree, -1, -1)
        for i in range(form.degree - j, -1, -1)
    ]
    padding = -len(columns) % (16 // np.dtype(form.dtype).itemsize)
    return np.pad(np.stack(columns, -1), [(0, 0), (0, 0), (0, padding)]).astype(form.dtype)


if __name__ == "__main__":
    samples = sample_cells(OCTAVES, OCTAVES)
    for form in FORMATS:
        fit_cells(*samples, form).tofile(form.path)
