"""The two ways into a model: fitting it, and drawing from its prior."""

import contextlib
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from tqdm.auto import tqdm

from .. import _options
from .._random import seeded
from ._batching import replay
from ._data import Data, Minibatches, needs_float64
from ._density import OUT_OF_RANGE, LogJoint, blaming_missing_values
from ._gaussians import START_SCALE, Full, Gaussian, LowRank
from ._importance import FIRST_DRAWS, Importance
from ._posterior import Posterior
from ._program import Model, Program
from ._restarts import RESTARTS
from ._schedule import Run, optimise
from ._steps import Adam, Newton

FAMILIES = "full", "low_rank", "mean_field"
MAX_DEFAULT_FULL = 256  # coordinates; a step takes two draws for each
MAX_NEWTON = 5000  # beyond which a step's hundred draws cost more than they save
MAX_FULL = 8192  # where one matrix takes half a gigabyte
ADVICE = {
    "full": "Write hierarchies non-centred (mu + tau * z), tighten vague priors, or use MCMC",
    "low_rank": "Try family='full' or a higher rank, non-centred hierarchies, or MCMC",
    "mean_field": "Try family='full', or centre the features",
}


class ConvergenceWarning(UserWarning):
    """A fit used all its steps while the posterior was still moving."""


class ApproximationWarning(UserWarning):
    """The fitted Gaussian is far from the true posterior."""


def fit(
    model: Callable[..., object],
    *data: Any,
    family: str | None = None,
    rank: int = 20,
    steps: int | None = None,
    batch_size: int | None = None,
    lr: float = 0.1,
    module_lr: float = 3e-3,
    tol: float = 0.05,
    check: bool = True,
    seed: int | None = None,
    device: torch.device | str | None = None,
    dtype: torch.dtype | None = None,
    progress: bool | None = None,
    **named_data: Any,
) -> Posterior:
    """Fit a Gaussian posterior to `model(m, *data, **named_data)`, where `m` is a `Trace`.

    Args:
        data: Tensors, arrays, tables or sparse matrices. The model receives them as tensors.
        family: The covariance: "full", "low_rank" (plus diagonal) or "mean_field". By default it
            is full up to 256 global coordinates, and of low rank beyond.
        rank: That of the "low_rank" family.
        steps: The most steps to take.
        batch_size: The most rows that the model sees at once, from the first axis of all data.
        lr: The first learning rate of global latents, where Adam's steps are taken.
        module_lr: The first learning rate of encoders and other networks.
        tol: Stop once the posterior moves by less than this many of its standard deviations
            between two windows of steps. 0 takes all the steps.
        check: Whether to compare the result with the true posterior, by importance sampling.
        seed: Fixes the result and leaves torch's generator alone. None draws from that generator.
        device: By default that of the data.
        dtype: Of the latents and floating data. By default float64 if the data need it.
        progress: Whether to show a bar. None shows it in terminals and notebooks only.
    """
    counts = {"steps": steps, "batch_size": batch_size, "rank": rank}
    for name, value in counts.items():
        if value is not None:
            _options.count(name, value)
    if family is not None:
        _options.choice("family", family, FAMILIES)
    lr, module_lr = _options.positive("lr", lr), _options.positive("module_lr", module_lr)
    if not tol >= 0:
        raise ValueError(f"tol must be at least 0, got {tol!r}")
    given, device = _read(model, data, named_data, device)
    count = 1 if batch_size is None else math.ceil(given.count_rows() / batch_size)

    with seeded(seed, device), torch.enable_grad():
        with blaming_missing_values(given):
            program, given, example = _first_run(model, given, count, dtype, device)
            log_joint = LogJoint(program, example, count)
            q = _starting_gaussian(program, family, rank)
            networks = bool(log_joint.weights) or program.names != program.start.keys()
            most = MAX_DEFAULT_FULL if count > 1 else MAX_NEWTON
            by_adam = networks or (isinstance(q, LowRank) and len(q.loc) > most)
            steps = steps or (10_000 + 20 * (count - 1) if by_adam else 1000)
            hidden = None if progress is None else not progress
            with tqdm(desc="ADVI", total=steps, disable=hidden) as bar:
                if by_adam:
                    run = optimise(Adam(log_joint, given, lr, module_lr), q, steps, tol, bar)
                else:
                    run = _by_newton(log_joint, given, q, steps, tol, bar)
        q, verdict = run.gaussian, None
        # With networks, a fit may take fewer passes over the data than the check would.
        if check and (not networks or len(run.elbo) >= FIRST_DRAWS * count):
            importance = Importance(log_joint, Minibatches(given, count), q)
            verdict = importance.verdict
            q = q if networks or family == "mean_field" else importance.corrected(q)
    posterior = Posterior(program, q, run.elbo, run.converged, given, count, example, verdict)
    if tol > 0 and not run.converged:
        message = f"ADVI had not converged to tol={tol} after {steps} steps; raise steps"
        if by_adam and count > 1:
            message += " or batch_size"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    elif run.converged and not networks and verdict and verdict.poor:
        warnings.warn(f"{verdict}. {ADVICE[posterior.family]}", ApproximationWarning, stacklevel=2)
    return posterior


def sample_prior(
    model: Callable[..., object],
    draws: int,
    *data: Any,
    seed: int | None = None,
    **named_data: Any,
) -> dict[str, Tensor]:
    """Draws of a model's latents, deterministics and observations, before it sees any values.

    The data are those of `fit`. Observed values give only their shape, and may be None.
    """
    _options.count("draws", draws)
    given, device = _read(model, data, named_data, None)
    runner = Model(model, _usual_dtype(given), device)
    given = given.to(runner.dtype, device)

    def simulate(_: Tensor) -> dict[str, Tensor]:
        trace = runner.trace("prior", given, simulate=True)
        return trace._recorded | trace._simulated

    with seeded(seed, device):
        return replay(runner, simulate, torch.empty(draws, 0))


def _by_newton(
    log_joint: LogJoint, data: Data, q: Gaussian, steps: int, tol: float, bar: tqdm
) -> Run:
    """Rough fits find where to start, and the last one is the result."""
    program, batches = log_joint.program, Minibatches(data, log_joint.batch_count)

    def roughly(start: Gaussian, batches: Sequence[Data]) -> Run:
        return optimise(Newton(log_joint, batches), start, min(steps, 100), 0.3, bar)

    # The approach takes most of the steps, and needs only enough rows to fix each coordinate.
    if len(batches) >= 16 and data.count_rows() >= 16 * 20 * len(q.loc):
        q = roughly(q, [batches[index] for index in range(len(batches) // 16)]).gaussian
    if program.group_scales or program.sticks:
        best = roughly(q, batches)
        for restart in RESTARTS:
            with contextlib.suppress(*OUT_OF_RANGE):  # the model may refuse a new start
                if start := restart(program, batches[0], best.gaussian):
                    best = max(best, roughly(start, batches), key=lambda run: run.level)
        q = best.gaussian
    return optimise(Newton(log_joint, batches), q, steps, tol, bar)


def _read(
    model: Callable[..., object], args: Any, kwargs: Any, device: torch.device | str | None
) -> tuple[Data, torch.device]:
    if not callable(model):
        raise TypeError(f"the first argument must be the model function, got {type(model)}")
    data = Data.read(model, args, kwargs)
    devices = (tensor.device for tensor in data.tensors.values() if not tensor.is_cpu)
    return data, torch.device(
        next(devices, torch.get_default_device()) if device is None else device
    )


def _usual_dtype(data: Data) -> torch.dtype:
    wide = any(map(needs_float64, data.tensors.values()))
    return torch.float64 if wide else torch.get_default_dtype()


def _first_run(
    model: Callable[..., object],
    data: Data,
    batch_count: int,
    dtype: torch.dtype | None,
    device: torch.device,
) -> tuple[Program, Data, Data]:
    """The program, the data in its dtype, and a batch of them."""
    if dtype not in (None, torch.float32, torch.float64):
        raise TypeError(f"dtype must be float32 or float64, got {dtype}")
    chosen = dtype or _usual_dtype(data)
    placed = data.to(chosen, device)
    example = Minibatches(placed, batch_count)[0]
    program = Program(model, example, chosen, device)
    if dtype is None and program.observes_wider_data:  # which the model holds in a closure
        return _first_run(model, data, batch_count, torch.float64, device)
    if batch_count > 1:
        program.check_rows(placed, torch.arange(example.count_rows()))
    return program, placed, example


def _starting_gaussian(program: Program, family: str | None, rank: int) -> Gaussian:
    loc = program.origin.double()
    scale = torch.full_like(loc, START_SCALE)
    family = family or ("full" if len(loc) <= MAX_DEFAULT_FULL else "low_rank")
    if family != "full" or not len(loc):
        return LowRank.independent(loc, scale, rank if family == "low_rank" and len(loc) else 0)
    if len(loc) > MAX_FULL:
        raise ValueError(f"family='full' takes up to {MAX_FULL} coordinates, got {len(loc)}")
    return Full(loc, scale.diag())
