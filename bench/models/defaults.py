"""The defaults beside their alternatives, on held-out real data. Needs statsmodels and sklearn.

python bench/models/defaults.py

A cell is the log-likelihood, and in brackets the coverage of 90% intervals.
"""

from functools import partial

import numpy as np
import torch
from sklearn.datasets import load_diabetes, load_digits
from statsmodels.datasets import fertility

from sbnp_fast.demo import elnino
from sbnp_fast.demo.scores import score
from sbnp_fast.models import NP, SBNP, fit

VARIANTS = {
    "`SBNP()`": SBNP,
    "`NP()`": NP,
    '`objective="np"`': partial(SBNP, objective="np"),
    "`bayesian=False`": partial(SBNP, bayesian=False),
    '`networks="plain"`': partial(SBNP, networks="plain"),
    "`SBNP.paper()`": SBNP.paper,
    "`attention=True`": partial(SBNP, attention=True),
}


def across_tasks(tasks, given, repeats):
    """Holds out every fifth task, and predicts the rest of each from `given` random points."""
    random, cases = np.random.default_rng(0), []
    for x, y in tasks[1::5] * repeats:
        context, targets = np.split(random.permutation(len(x)), [given])
        cases.append((x[context], y[context], x[targets], y[targets]))
    return [task for i, task in enumerate(tasks) if i % 5 != 1], cases


def sea_temperatures():
    years = elnino.elnino()[1]
    return across_tasks([(np.arange(1, 13), year) for year in years], 3, 20)


def fertility_rates():
    """World Bank: births per woman by year. A country is a task, and some years are missing."""
    countries = [row.dropna() for _, row in fertility.load().data.iloc[:, 4:].iterrows()]
    tasks = [(row.index.to_numpy(int), row.to_numpy()) for row in countries if len(row) > 5]
    return across_tasks(tasks, 3, 5)


def digits():
    """UCI's 8×8 handwritten digits, with noise that fills the gaps between the 17 grey levels."""
    images = load_digits().data
    images = images + np.random.default_rng(0).random(images.shape)
    return across_tasks([(np.indices((8, 8)).reshape(2, 64).T, y) for y in images], 16, 1)


def diabetes():
    """Efron et al.'s ten measurements of each patient: one data set, of which 100 rows train."""
    x, y = load_diabetes(return_X_y=True)
    return [(x[:100], y[:100])], [(x[:100], y[:100], x[100:], y[100:])]


def cell(make, tasks, cases):
    x = tasks[0][0]
    model = make(x.size // len(x))
    fit(model, tasks)
    torch.manual_seed(0)
    with torch.no_grad():
        scores = [score(model(*case[:3]), case[3]) for case in cases]
    return "{:.2f} ({:.2f})".format(*np.mean(scores, 0))


if __name__ == "__main__":
    data = [load() for load in (sea_temperatures, fertility_rates, digits, diabetes)]
    print("| | El Niño | Fertility | Digits | Diabetes |\n" + "|---" * 5 + "|")
    for name, make in VARIANTS.items():
        print(f"| {name} | " + " | ".join(cell(make, *each) for each in data) + " |", flush=True)
