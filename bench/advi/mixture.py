"""ADVI on a Gaussian mixture beside NumPyro, PyMC and Pyro, each in a new process on one core.

    python bench/advi/mixture.py

Every library fits the same model to the same standardised data, from one draw per step:
weights ~ Dirichlet(0.1), means ~ Normal(0, 3), log-scales ~ Normal(-1, 2), assignments summed out.
The peers keep their default precision (float32; float64 for PyMC), and GaussianMixture is float64.
"""

import argparse
import json
import os
import subprocess
import sys
import time

import numpy as np

# The peers have no stopping rule, so their whole fit is this many steps of a decaying Adam.
PEER_STEPS = 1500
FIRST_RATE, DECAY = 0.1, 0.997


def clusters(rows):
    """The poster's data, standardised, and the label of each row."""
    rng = np.random.default_rng(0)
    labels = rng.random(rows) < 0.8
    x = np.where(labels[:, None], [1.0, 1.5], [-1.0, -1.5]) + rng.normal(size=(rows, 2)) * 0.4
    return (x - x.mean(0)) / x.std(0), labels


def starting_means(count):
    return np.linspace(-1, 1, count)[:, None].repeat(2, 1)


# Each of these returns a function from a number of steps (None: a whole fit) to the fitted means.


def gaussian_mixture(x, count):
    from sbnp_fast import advi

    def run(steps):
        options = {} if steps is None else {"steps": steps, "tol": 0}
        return advi.GaussianMixture(count, random_state=0, **options).fit(x).means_

    return run


def advi_function(x, count):
    import torch
    from torch.distributions import Dirichlet, Normal

    from sbnp_fast import advi

    torch.distributions.Distribution.set_default_validate_args(False)
    start = torch.tensor(starting_means(count))

    def model(m, x):
        log_weights = m.latent("weights", Dirichlet(torch.full((count,), 0.1)), log=True)
        means = m.latent("means", Normal(torch.zeros(count, 2), 3.0), init=start)
        log_scales = m.latent("log_scales", Normal(-torch.ones(count, 2), 2.0))
        joint = Normal(means, log_scales.exp()).log_prob(x[:, None]).sum(-1) + log_weights
        m.add_likelihood(joint.logsumexp(-1))

    def run(steps):
        options = {} if steps is None else {"steps": steps, "tol": 0}
        return advi.fit(model, x, seed=0, dtype=torch.float32, **options).loc["means"].numpy()

    return run


def pyro_svi(x, count):
    import pyro
    import pyro.distributions as dist
    import torch
    from pyro.infer.autoguide import AutoNormal, init_to_value

    pyro.enable_validation(False)
    x = torch.tensor(x, dtype=torch.float32)
    start = {
        "weights": torch.ones(count) / count,
        "means": torch.tensor(starting_means(count), dtype=torch.float32),
        "log_scales": -torch.ones(count, 2),
    }

    def model():
        weights = pyro.sample("weights", dist.Dirichlet(torch.full((count,), 0.1)))
        means = pyro.sample("means", dist.Normal(torch.zeros(count, 2), 3.0).to_event(2))
        log_scales = pyro.sample("log_scales", dist.Normal(-torch.ones(count, 2), 2.0).to_event(2))
        joint = dist.Normal(means, log_scales.exp()).log_prob(x[:, None]).sum(-1) + weights.log()
        pyro.factor("x", joint.logsumexp(-1).sum())

    def run(steps):
        pyro.clear_param_store()
        pyro.set_rng_seed(0)
        guide = AutoNormal(model, init_loc_fn=init_to_value(values=start))
        adam = pyro.optim.ClippedAdam({"lr": FIRST_RATE, "lrd": DECAY, "clip_norm": np.inf})
        svi = pyro.infer.SVI(model, guide, adam, pyro.infer.Trace_ELBO())
        for _ in range(steps or PEER_STEPS):
            svi.step()
        return guide.median()["means"].numpy()

    return run


def numpyro_svi(x, count, expanded=False):
    import jax
    import jax.numpy as jnp
    import numpyro
    import numpyro.distributions as dist
    from numpyro.infer import SVI, Trace_ELBO, autoguide, init_to_value

    start = {
        "weights": jnp.ones(count) / count,
        "means": jnp.array(starting_means(count)),
        "log_scales": -jnp.ones((count, 2)),
    }

    def model(x):
        weights = numpyro.sample("weights", dist.Dirichlet(jnp.full(count, 0.1)))
        means = numpyro.sample("means", dist.Normal(0, 3).expand([count, 2]).to_event(2))
        log_scales = numpyro.sample("log_scales", dist.Normal(-1, 2).expand([count, 2]).to_event(2))
        normal = dist.Normal(means, jnp.exp(log_scales))
        if expanded:  # the matrix product that GaussianMixture uses
            precision = jnp.exp(-2 * log_scales)
            joint = jnp.hstack([means * precision, -precision / 2]) @ jnp.hstack([x, x**2]).T
            joint += (normal.log_prob(0.0).sum(-1) + jnp.log(weights))[:, None]
            numpyro.factor("x", jax.nn.logsumexp(joint, 0).sum())
        else:
            joint = normal.log_prob(x[:, None]).sum(-1) + jnp.log(weights)
            numpyro.factor("x", jax.nn.logsumexp(joint, -1).sum())

    x = jnp.array(x)
    guide = autoguide.AutoNormal(model, init_loc_fn=init_to_value(values=start))
    svi = SVI(model, guide, numpyro.optim.Adam(lambda i: FIRST_RATE * DECAY**i), Trace_ELBO())
    first = svi.init(jax.random.key(0), x)

    @jax.jit
    def loop(steps, x):
        return jax.lax.fori_loop(0, steps, lambda _, state: svi.update(state, x)[0], first)

    return lambda steps: np.array(svi.get_params(loop(steps or PEER_STEPS, x))["means_auto_loc"])


def pymc_advi(x, count):
    import pymc as pm
    import pytensor

    with pm.Model() as model:
        weights = pm.Dirichlet("weights", np.full(count, 0.1))
        means = pm.Normal("means", 0, 3, shape=(count, 2), initval=starting_means(count))
        log_scales = pm.Normal("log_scales", -1, 2, shape=(count, 2))
        normal = pm.Normal.dist(means, pm.math.exp(log_scales))
        joint = pm.logp(normal, x[:, None]).sum(-1) + pm.math.log(weights)
        pm.Potential("x", pm.math.logsumexp(joint, axis=-1).sum())
        scales = {name: np.full(z.size, 0.1) for name, z in model.initial_point().items()}
        inference = pm.ADVI(random_seed=0, start_sigma=scales)  # as the other peers start
        rate = pytensor.shared(np.float64(FIRST_RATE))
        adam = pm.adam(learning_rate=rate)
        step = inference.objective.step_function(obj_optimizer=adam, score=True)  # as in pm.fit
    where = inference.approx.ordering["means"][1]

    def run(steps):
        for index in range(steps or PEER_STEPS):
            rate.set_value(FIRST_RATE * DECAY**index)
            step()
        return inference.approx.mean.eval()[where].reshape(count, 2)

    return run


LIBRARIES = {
    "GaussianMixture": gaussian_mixture,
    "advi.fit, plain likelihood": advi_function,
    "NumPyro": numpyro_svi,
    "NumPyro, matrix-product likelihood": lambda x, count: numpyro_svi(x, count, expanded=True),
    "PyMC": pymc_advi,
    "Pyro": pyro_svi,
}


def measure(library, rows, count, whole_fit):
    """CPU seconds, compilers' included, so that other load on the machine matters little."""

    def now():
        return time.process_time() + sum(os.times()[2:4])

    def seconds(steps):
        start = now()
        run(steps)
        return now() - start

    x, labels = clusters(rows)
    run = LIBRARIES[library](x, count)
    result = {}
    if whole_fit:
        means = run(None)
        result["whole"] = now()
        errors = [
            abs(means - group.mean(0)).max(1).min() / (group.std(0).mean() / len(group) ** 0.5)
            for group in (x[labels], x[~labels])
        ]
        result["error"] = float(max(errors))
    run(2)
    overhead = min(seconds(2), seconds(2))
    steps = 20
    while (elapsed := seconds(2 + steps)) < 1.0 + 2 * overhead:
        steps *= 3
    result["rate"] = steps / (min(elapsed, seconds(2 + steps)) - overhead)
    return result


def table(rows, count, whole_fit, libraries, environment):
    print(f"\nN = {rows:,}, K = {count}, full batch\n")
    extra = " Whole fit with start-up, s | Error of the means, sd |" if whole_fit else ""
    print(f"| Library | Steps/s |{extra}\n|---|---|{'---|---|' if whole_fit else ''}")
    for library in libraries:
        command = [
            sys.executable,
            __file__,
            "--child",
            json.dumps([library, rows, count, whole_fit]),
        ]
        child = subprocess.run(command, env=environment, capture_output=True, text=True)
        if child.returncode:
            print(f"| {library} | failed: {child.stderr.splitlines()[-1]} |")
            continue
        result = json.loads(child.stdout.splitlines()[-1])
        extra = f" {result['whole']:.1f} | {result['error']:.2f} |" if whole_fit else ""
        print(f"| {library} | {result['rate']:,.0f} |{extra}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("libraries", nargs="*", default=list(LIBRARIES), help=str(list(LIBRARIES)))
    parser.add_argument("--child", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        print(json.dumps(measure(*json.loads(arguments.child))))
        return
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    environment = os.environ | {"OMP_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu"}
    table(1000, 2, True, arguments.libraries, environment)
    table(100_000, 10, False, arguments.libraries, environment)


if __name__ == "__main__":
    main()
