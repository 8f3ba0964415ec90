"""The Gaussian-process benchmark of the Bootstrapping and Transformer Neural Process papers.

    python bench/models/gp.py --steps 100000 [--gaussian] [--attention] [--floor]

A model is trained on RBF functions, and scored on RBF and Matérn ones.
"""

import argparse
import math
import resource
import time

import torch
from torch.distributions import Normal

from sbnp_fast.demo.scores import score
from sbnp_fast.models import NP, SBNP, fit

TASKS, POINTS, NOISE = 16, 49, 0.02


def rbf(r):
    return (-r.square() / 2).clamp(min=-40).exp()  # the clamp avoids slow subnormal numbers


def matern(r):
    r = math.sqrt(5) * r
    return (1 + r + r.square() / 3) * (-r).clamp(min=-40).exp()


def functions(generator, points=POINTS, kernel=rbf):
    def uniform(low, high, n=1):
        return low + (high - low) * torch.rand(TASKS, n, 1, generator=generator)

    x, length, scale = uniform(-2, 2, points), uniform(0.1, 0.6), uniform(0.1, 1)
    covariance = scale**2 * kernel((x - x.mT).abs() / length) + NOISE**2 * torch.eye(points)
    y = torch.linalg.cholesky(covariance) @ torch.randn(TASKS, points, 1, generator=generator)
    return x, y, covariance


def exact(covariance, y_context):
    """The marginals of the process that made the data, given its true length and scale."""
    n, covariance = y_context.shape[1], covariance.double()
    gain = torch.linalg.solve(covariance[:, :n, :n], covariance[:, :n, n:]).mT
    variance = (covariance[:, n:, n:] - gain @ covariance[:, :n, n:]).diagonal(dim1=1, dim2=2)
    return Normal(gain @ y_context.double(), variance.sqrt()[..., None])


@torch.no_grad()
def evaluate(model, kernel, batches, context=None):
    """Means over batches: the model's score, the exact one, the KL and the spread of draws."""
    generator, rows = torch.Generator().manual_seed(1), []
    torch.manual_seed(1)
    for _ in range(batches):
        n = context or int(torch.randint(3, POINTS - 2, (), generator=generator))
        targets = int(torch.randint(3, POINTS + 1 - n, (), generator=generator))
        x, y, covariance = functions(generator, n + targets, kernel)
        predictive = model(x[:, :n], y[:, :n], x[:, n:], draws=50)
        kl = torch.distributions.kl_divergence(
            model.posterior(x, y), model.posterior(x[:, :n], y[:, :n])
        )
        rows.append(
            [
                *score(predictive, y[:, n:]),
                score(exact(covariance, y[:, :n]), y[:, n:]).log_likelihood,
                kl.mean().item(),
                predictive.loc.std(0).mean().item(),
                predictive.stddev.mean().item(),
            ]
        )
    return torch.tensor(rows).mean(0).tolist()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--batches", type=int, default=3000, help="to score on")
    parser.add_argument("--gaussian", action="store_true", help="NP in place of SBNP")
    parser.add_argument("--attention", action="store_true")
    parser.add_argument("--floor", action="store_true", help="noise of at least 0.1, as published")
    parser.add_argument("--checkpoint")
    options = parser.parse_args()

    def report_memory(step):
        if step % max(options.steps // 10, 1) == 0:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            print(f"step {step}: peak memory {peak:.0f} MiB", flush=True)

    cls = NP if options.gaussian else SBNP
    model = cls(attention=options.attention, min_noise=0.1 if options.floor else None)
    start = time.process_time()
    fit(
        model,
        lambda generator: functions(generator)[:2],
        options.steps,
        checkpoint=options.checkpoint,
        checkpoint_every=5000,
        callback=report_memory,
    )
    print(f"{options}: {time.process_time() - start:.0f} s of CPU time\n")
    print("| Data | Context | Log-likelihood | Coverage | Exact GP | KL | Spread of draws | Std |")
    print("|---" * 8 + "|")
    cases = [(rbf, None), (matern, None), *((rbf, n) for n in (1, 2, 5, 10, 20, 40))]
    for kernel, context in cases:
        batches = max(options.batches // 20, 1) if context else options.batches
        figures = " | ".join(f"{value:.3f}" for value in evaluate(model, kernel, batches, context))
        print(f"| {kernel.__name__} | {context or '3 to 46'} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
