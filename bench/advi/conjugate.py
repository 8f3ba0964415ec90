"""ADVI with default settings against exact posteriors: the worst errors over five seeds.

python bench/advi/conjugate.py
"""

import torch
from torch.distributions import Categorical, Dirichlet, Gamma, Normal, Poisson

from sbnp_fast import advi

ROWS, BATCH_SIZE, SEEDS = 1000, 50, range(5)


def normal_mean():
    x = Normal(300.0, 2.0).sample((ROWS,)).double()
    precision = ROWS / 2.0**2 + 1000.0**-2
    exact = Normal(x.sum() / 2.0**2 / precision, precision**-0.5)
    return Normal(0.0, 1000.0), lambda mean: Normal(mean, 2.0), x, exact


def gamma_poisson():
    x = Poisson(4.0).sample((ROWS,))
    return Gamma(2.0, 1.0), Poisson, x, Gamma(2 + x.sum(), 1.0 + ROWS)


def dirichlet_multinomial(first=1.0):
    x = Categorical(torch.arange(first, first + 10)).sample((ROWS,))
    return Dirichlet(torch.ones(10)), Categorical, x, Dirichlet(1.0 + x.bincount(minlength=10))


def errors(case, batch_size, seed):
    torch.manual_seed(seed)
    prior, likelihood, x, exact = case()

    def model(m, x):
        m.observe(likelihood(m.latent("theta", prior)), x)

    posterior = advi.fit(model, x, batch_size=batch_size, seed=seed, progress=False)
    draws = posterior.sample(100_000)["theta"].double()
    mean_error = ((draws.mean(0) - exact.mean) / exact.stddev).abs().max()
    return mean_error, (draws.std(0) / exact.stddev - 1).abs().max(), len(posterior.elbo)


def main():
    torch.set_num_threads(1)
    print("| Model | Rows per step | Error of the mean, sd | Error of the sd | Steps |")
    print("|---|---|---|---|---|")
    for name, case in {
        "Normal mean": normal_mean,
        "Gamma–Poisson": gamma_poisson,
        "Dirichlet–multinomial, 10 categories": dirichlet_multinomial,
        "The same, one category never observed": lambda: dirichlet_multinomial(first=0.0),
    }.items():
        for size in (ROWS, BATCH_SIZE):
            runs = [errors(case, size, seed) for seed in SEEDS]
            mean, std, steps = map(max, zip(*runs, strict=True))
            print(f"| {name} | {size:,} | {mean:.3f} | {std:.1%} | {steps:,} |", flush=True)


if __name__ == "__main__":
    main()
