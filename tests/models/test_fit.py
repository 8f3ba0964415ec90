import copy
import functools
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from sbnp_fast.models import BNN, SBNP, fit, load
from sbnp_fast.models._graph import pad_to_power_of_two
from sbnp_fast.models._group import Group
from sbnp_fast.models._points import Axis, Batch
from sbnp_fast.models._step import Step
from sbnp_fast.models._tasks import TaskList

pytestmark = pytest.mark.slow

ALONE = Group(torch.device("cpu"), distributed=False)


def small(**options):
    return SBNP(width=8, sticks=3, **options)


def modulated():
    return small(networks="modulated")


def lines(generator):
    x = torch.rand(4, int(torch.randint(3, 9, (), generator=generator)), 1, generator=generator)
    return x, x * torch.randn(4, 1, 1)  # torch's own generator too


@pytest.fixture(params=["sequence", "callable"])
def source(request, tasks):
    return tasks if request.param == "sequence" else lines


def test_the_seed_alone_fixes_the_result(source, same_weights, device):
    models, state = [small().to(device) for _ in range(3)], torch.get_rng_state()
    history = fit(models[0], source, 10, seed=1)
    assert torch.equal(torch.get_rng_state(), state)
    torch.manual_seed(5)
    assert fit(models[1], source, 10, seed=1, callback=lambda _: torch.rand(3)) == history
    fit(models[2], source, 10, seed=2)
    assert same_weights(models[0], models[1]) and not same_weights(models[0], models[2])


def test_an_interrupted_run_resumes_to_the_same_result(source, tasks, tmp_path, same_weights):
    options = {"steps": 12, "validation": tasks[:2], "validate_every": 6}
    whole, resumed, seen = small(), small(), []
    history = fit(whole, source, **options)

    def interrupt(step):
        if step == 8:
            raise KeyboardInterrupt

    options |= {"checkpoint": tmp_path / "runs" / "run.pt", "checkpoint_every": 7}
    with pytest.raises(KeyboardInterrupt):
        fit(small(), source, callback=interrupt, **options)
    assert fit(resumed, source, callback=seen.append, **options) == history
    assert seen == [8, 9, 10, 11, 12]
    assert same_weights(resumed, whole) and same_weights(load(options["checkpoint"]), whole)


def test_another_runs_file_is_not_overwritten(tasks, tmp_path):
    path = tmp_path / "run.pt"
    fit(small(), tasks, 2, checkpoint=path)
    before, frozen, trained = path.read_bytes(), small(), small()
    fit(trained, tasks, 1)
    frozen.networks.basis.noise.requires_grad_(False)
    for model, data, seed, cause in [
        (small(), tasks, 1, "seed"),
        (small(), tasks[1:], 0, "tasks"),
        (small(), [tuple(map(torch.cat, zip(*tasks, strict=True)))], 0, "tasks"),
        (small(), lines, 0, "tasks"),
        (frozen, tasks, 0, "whether networks.basis.noise is frozen"),
        (SBNP(width=8, sticks=4), tasks, 0, "sticks"),
        (small(seed=7), tasks, 0, "its starting weights"),
        (trained, tasks, 0, "its starting weights"),
    ]:
        with pytest.raises(ValueError, match=f"differs in {cause}"):
            fit(model, data, 2, seed, checkpoint=path)
    assert path.read_bytes() == before
    small().save(path)
    with pytest.raises(ValueError, match="not a checkpoint"):
        fit(small(), tasks, 2, checkpoint=path)


def test_a_checkpoint_tells_callables_apart_but_allows_for_rounding(tmp_path):
    def resume(gain, steps):
        def scaled(generator):
            x, y = lines(generator)
            return x, 1e9 + gain * y.double()

        return fit(small(), scaled, steps, checkpoint=tmp_path / "run.pt").loss

    assert resume(1, 2) == resume(1 + 1e-6, 3)[:2]
    for gain in (1.05, -1, 1e4):
        with pytest.raises(ValueError, match="differs in tasks"):
            resume(gain, 3)


def test_a_callable_with_a_state_of_its_own_can_resume(tmp_path):
    random = np.random.default_rng(0)
    first, second = (
        fit(small(), lambda _: tuple(random.random((2, 4, 5))), steps, checkpoint=tmp_path / "run")
        for steps in (2, 3)
    )
    assert first.loss == second.loss[:2]


def test_more_patience_revives_a_run_that_stopped_early(tasks, tmp_path):
    x, y = tasks[-1]
    options = {"validation": [(x, y.flip(0))], "validate_every": 2, "checkpoint": tmp_path / "run"}
    stopped = fit(SBNP.paper(), [(x, y)], 500, patience=1, **options)
    assert stopped.stopped_early
    assert fit(SBNP.paper(), [(x, y)], 500, patience=1, **options) == stopped
    steps = len(stopped.loss) + 4
    revived = fit(SBNP.paper(), [(x, y)], steps, patience=50, **options)
    assert len(revived.loss) == steps and not revived.stopped_early


def test_a_fit_that_cannot_start_leaves_the_model_as_it_was(tasks, tmp_path, same_weights):
    model = small()
    (tmp_path / "file").touch()
    with pytest.raises(OSError):
        fit(model, lines, 2, checkpoint=tmp_path / "file" / "run.pt")
    assert same_weights(model, small())
    assert fit(model, tasks, 2) == fit(small(), tasks, 2)


def test_every_step_under_autocast_sees_the_current_weights(tasks, device):
    model, (x, y) = modulated().to(device), tasks[-1]
    want = fit(modulated().to(device), tasks, 60).loss
    model.adapt(tasks)
    with torch.autocast(torch.device(device).type, torch.bfloat16):
        model(x, y, x)  # fills autocast's cache
        got = fit(model, tasks, 60, callback=lambda _: model(x, y, x, draws=1)).loss
        torch.manual_seed(0)
        inside = model(x, y, x).loc
        torch.clear_autocast_cache()
        torch.manual_seed(0)
        assert torch.equal(inside, model(x, y, x).loc)
    assert got != want and np.mean(got[-20:]) == pytest.approx(np.mean(want[-20:]), abs=0.1)


def test_fit_under_inference_mode(source):
    model, want = small(), fit(small(), source, 3)
    with torch.inference_mode():
        assert fit(model, source, 3) == want
        with pytest.raises(ValueError, match=r"made under torch\.inference_mode"):
            fit(small(), source, 3)


def test_early_stopping_keeps_the_best_weights(same_weights):
    x = y = torch.linspace(-1, 1, 20)  # the better it learns this line, the worse its mirror image
    model, snapshots = SBNP.paper(), {}
    history = fit(
        model,
        [(x, y)],
        500,
        validation=[(x, y.flip(0))],
        validate_every=5,
        patience=3,
        callback=lambda step: snapshots.setdefault(step, copy.deepcopy(model)),
    )
    assert history.stopped_early and len(history.loss) == history.best_step + 15
    assert same_weights(model, snapshots[history.best_step])


def test_a_loss_that_turns_infinite_names_its_task_and_spares_the_weights(tasks):
    model = small(networks="modulated", keep_outliers=True)
    fit(model, tasks, 2)
    tasks[13] = (tasks[13][0], tasks[13][1] * 1e30)
    with pytest.raises(FloatingPointError, match=r"loss is not finite at step \d+, where task 13"):
        fit(model, tasks, 10)
    assert all(parameter.isfinite().all() for parameter in model.parameters())


def test_a_second_fit_keeps_the_scaling_and_frozen_weights(tasks):
    model = small()
    fit(model, tasks, 2)
    shift, head = (
        model.summary.y.shift.clone(),
        model.networks.encoder.network.requires_grad_(False),
    )
    before = head[0].weight.clone()
    with torch.no_grad():
        fit(model, [(x, y + 1) for x, y in tasks], 2)
    assert torch.equal(model.summary.y.shift, shift) and torch.equal(head[0].weight, before)


def test_new_tasks_alone_change_no_prediction(source, tasks, predict):
    """Fewer or shorter tasks, or endless ones, leave the decoder and the cap on evidence alone."""
    model, (x, y) = modulated(), tasks[-1]
    fit(model, source, 3)
    want, size = predict(model, x, y, x).loc, model.summary.counts
    fit(model, tasks[:2], 0)
    assert model.summary.counts == size
    fit(model, lines, 0)
    assert torch.equal(predict(model, x, y, x).loc, want)


def test_learning_about_data_freezes_and_thaws_nothing(tasks):
    model = modulated()
    model.networks.last.requires_grad_(False)
    for data, bayesian in [(lines, False), (tasks, True)]:
        model.adapt(data)
        assert not any(p.requires_grad for p in model.networks.last.parameters())
        assert all(p.requires_grad for p in model.networks.hidden.parameters())
        assert ("networks.hidden.mixing" in model.trained_parameters()) == bayesian


def test_the_cap_on_evidence_follows_the_batches_only_without_adapt(tasks):
    guessed, adapted = small(), small()
    adapted.adapt(tasks)
    for points in (3, 30, 5):
        for model in (guessed, adapted):
            model.loss(*torch.rand(2, 4, points, 1))
    assert guessed.summary.counts.longest == 30 and adapted.summary.counts.longest == 22


def test_a_callable_on_the_models_device_is_seeded(device, same_weights):
    models = [small().to(device) for _ in range(2)]
    for seed, model in enumerate(models):
        torch.manual_seed(seed)
        want = torch.rand(3, device=device)
        torch.manual_seed(seed)
        model.adapt(lambda _: tuple(torch.rand(2, 4, 5, 1, device=device)))
        assert torch.equal(torch.rand(3, device=device), want)
    assert same_weights(*models)


def test_attention_trains_in_bfloat16(tasks):
    exact, rounded = (
        fit(SBNP(width=8, attention=True).to(dtype), tasks, 20).loss
        for dtype in (torch.float32, torch.bfloat16)
    )
    assert np.mean(rounded) == pytest.approx(np.mean(exact), abs=0.2)


def test_batches_hold_distinct_points_of_one_task_each():
    tasks = [(torch.arange(n), torch.full((n,), i)) for i, n in enumerate([1, 5, 8, 30])]
    source, seen = TaskList("task", tasks, (Axis(1), Axis(1)), 3, 8), set()
    for seed in range(60):
        batch, chosen = source.draw(seed)
        for x, y, mask, task in zip(batch.x, batch.y, batch.mask, chosen, strict=True):
            assert len(x[mask].unique()) == mask.sum() == min(len(tasks[task][0]), 8)
            assert (y[mask] == task).all()
            seen |= {(task, point) for point in x[mask].flatten().tolist()}
    assert len(seen) == 44


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_step_is_torchs_clipped_adam(dtype, ready):
    ours, theirs = ready(BNN().to(dtype)), ready(BNN().to(dtype))
    batch = Batch(*torch.randn(2, 1, 9, 1, dtype=dtype), torch.ones(1, 9, 1, dtype=torch.bool))
    step, adam = Step(ours, ALONE), torch.optim.Adam(theirs.parameters(), 2**-7, (0.9, 0.99))
    step.rate.fill_(2**-7)
    for seed in range(5):
        torch.manual_seed(seed)
        step(batch)
        torch.manual_seed(seed)
        adam.zero_grad()
        theirs.objective(batch).mean().backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 1.0)
        adam.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        shapes = [arg.shape for arg in args if isinstance(arg, torch.Tensor)]
        self.calls.append((str(operator), shapes))
        return operator(*args, **kwargs or {})


def test_a_step_could_be_replayed_from_a_graph(make_model, tasks):
    """It reads no value, and runs the same operators on the same shapes whatever the data."""
    model, traces = make_model(), []
    model.adapt(tasks[:1])
    step = Step(model, ALONE)
    step(Batch(*torch.randn(2, 1, 8, 1), torch.ones(1, 8, 1).bool()))  # makes Adam's state
    for n in (5, 7):
        batch = pad_to_power_of_two(Batch(*torch.randn(2, 1, n, 1), torch.ones(1, n, 1).bool()))
        with Operators() as trace:
            step(batch)
        traces.append(trace.calls)
    assert traces[0] == traces[1]
    reads = (
        "_local_scalar_dense",
        "nonzero",
        "masked_select",
        "is_nonzero",
        "lift_fresh",
        "_linalg_check_errors",
    )
    assert [name for name, _ in traces[0] if any(read in name for read in reads)] == []


@pytest.mark.parametrize(("make", "least_spread"), [(small, 0.1), (modulated, 10)])
def test_a_training_loop_of_ones_own(make, least_spread):
    model, generator = make(), torch.Generator().manual_seed(0)
    optimiser = torch.optim.Adam(model.parameters(), 0.02)
    losses = []
    for _ in range(150):
        x, y = lines(generator)
        loss = model.loss(2000 + x.double(), 1e9 + 100 * y.double())
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        losses.append(loss.item())
    assert math.log(least_spread) < sum(losses[-30:]) / 30 < sum(losses[:30]) / 30 - 0.3


def test_two_processes_under_torchrun(tmp_path, same_weights):
    script = Path(__file__).with_name("two_processes.py")
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    subprocess.run([*launch, *loopback, script, tmp_path], check=True, timeout=300)
    models = [load(path) for path in sorted(tmp_path.glob("model-*"))]
    assert len(models) == 4 and all(same_weights(model, models[0]) for model in models)
    assert not same_weights(models[0], load(tmp_path / "start.pt"))
    assert (tmp_path / "batch-0").read_text() != (tmp_path / "batch-1").read_text()


def test_the_model_that_wrote_a_checkpoint_may_go_on_from_it(tasks, tmp_path, same_weights):
    def interrupt(step):
        if step == 5:
            raise KeyboardInterrupt

    whole, model, options = (
        small(),
        small(),
        {"checkpoint": tmp_path / "run", "checkpoint_every": 3},
    )
    fit(whole, tasks, 6)
    with pytest.raises(KeyboardInterrupt):
        fit(model, tasks, 6, callback=interrupt, **options)
    fit(model, tasks, 6, **options)
    assert same_weights(model, whole)
    assert len(fit(load(tmp_path / "run"), tasks, 7, **options).loss) == 7
    fit(model, tasks, 1)  # which the file knows nothing of
    with pytest.raises(ValueError, match="its starting weights"):
        fit(model, tasks, 8, **options)


def test_the_spectral_networks_keep_their_precision_under_autocast(tasks):
    with torch.autocast("cpu", torch.bfloat16):
        inside = fit(small(), tasks, 3)
    assert inside == fit(small(), tasks, 3)


@pytest.mark.parametrize("make", [SBNP.paper, small])
def test_a_compiled_step_is_the_same_step(make, tasks, monkeypatch):
    """Traced whole, but not lowered, which takes a minute."""
    traced = []

    def backend(graph, inputs):
        traced.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=backend))
    assert fit(make(), tasks, 4, compile=True).loss == pytest.approx(fit(make(), tasks, 4).loss)
    assert len(traced) == 1
