"""The El Niño data, from NOAA (ERSST v3b, public domain)."""

from importlib.resources import files

import numpy as np


def elnino() -> tuple[np.ndarray, np.ndarray]:
    """The years 1950 to 2010, and their monthly sea temperatures in °C, of shape `[61, 12]`."""
    with (files(__name__) / "elnino.csv").open() as file:
        table = np.loadtxt(file, delimiter=",", skiprows=1)
    return table[:, 0].astype(int), table[:, 1:]
