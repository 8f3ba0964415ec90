"""The forms that tasks come in, missing values, outliers and counts."""

import datetime
import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

from sbnp_fast.models import BNN, SBNP, _reading, fit, load, score
from sbnp_fast.models._counts import ENDLESS

X = np.arange(6.0)
Y = np.random.default_rng(0).normal(size=(5, 6))
TASKS = [(X, y) for y in Y]
LONG = pd.DataFrame({"task": np.repeat(range(5), 6), "x": np.tile(X, 5), "y": Y.ravel()})
STACKED = TensorDataset(torch.tensor(X).expand(5, 6)[..., None], torch.tensor(Y)[..., None])


def small(*dims, **options):
    return SBNP(*dims, width=8, sticks=3, **options)


def losses(tasks, *dims):
    return fit(small(*dims), tasks, 2).loss


class NeverRaises(Dataset):
    def __len__(self):
        return 5

    def __getitem__(self, index):
        return TASKS[index % 5]


@pytest.mark.parametrize(
    "tasks",
    [
        (X, Y),
        (X[:, None], Y[..., None]),
        (np.tile(X, (5, 1)), Y),
        (X, pd.DataFrame(Y)),
        STACKED.tensors,
        STACKED,
        DataLoader(STACKED, 2),
        DataLoader(STACKED, None),
        DataLoader([(X, y, np.ones(6, bool)) for y in Y], 3),
        NeverRaises(),
        tuple(TASKS),
        LONG.groupby("task"),
        LONG.assign(note="a").groupby("task")[["x", "y"]],
        LONG.set_index("x").groupby("task")["y"],
        LONG.set_index(["task", "x"]).groupby(level=0)["y"],
        LONG.set_index(["x", "task"]).rename_axis([None, None]).groupby(level=1)["y"],
        LONG.set_index("task").groupby(level="task"),
        [group[["x", "y"]] for _, group in LONG.groupby("task")],
    ],
    ids=lambda tasks: type(tasks).__name__,
)
def test_every_form_gives_the_same_fit(tasks):
    assert losses(tasks) == losses(TASKS)


def test_a_shuffling_loader_gives_a_repeatable_fit():
    loader = DataLoader(STACKED, 2, shuffle=True)
    assert losses(loader) == losses(loader)


def test_an_endless_dataset_is_refused(monkeypatch):
    class Endless(IterableDataset):
        def __iter__(self):
            return itertools.cycle(TASKS)

    monkeypatch.setattr(_reading, "MOST_STREAMED", 20)
    for tasks in (Endless(), DataLoader(Endless(), 4)):
        with pytest.raises(ValueError, match="has not ended after 20 tasks"):
            losses(tasks)


DAYS = pd.date_range("2024-02-27", periods=6)


@pytest.mark.parametrize(
    "dates",
    [
        DAYS,
        DAYS.to_numpy().astype("datetime64[D]"),
        DAYS.to_series(),
        DAYS.to_frame(),
        DAYS.to_period("D"),
        DAYS.tz_localize("UTC").tz_convert("Asia/Tokyo").to_series(),
        [day.date() for day in DAYS],
        [datetime.timedelta(19780 + day) for day in range(6)],
    ],
    ids=lambda dates: type(dates).__name__,
)
def test_dates_are_days(dates, predict):
    model, days, y = small(), X + 19780, Y[0].astype(np.float32)
    assert fit(model, [(dates, y) for y in Y], 2).loss == losses([(days, y) for y in Y])
    got = predict(model, dates, y, dates, draws=2).loc
    assert_close(got, predict(model, days, y, days, draws=2).loc.float())


def test_columns_are_read_by_name(predict, tmp_path):
    table = pd.DataFrame({"day": DAYS, "a": X**2, "u": Y[0], "v": Y[1]})
    x, y, model = table[["day", "a"]], table[["u", "v"]], small(2, 2)
    mixed = fit(model, [(x, y), (x[["a", "day"]], y[["v", "u"]])], 2).loss
    assert mixed == losses([(x, y)] * 2, 2, 2)
    model.save(tmp_path / "model.pt")
    want = predict(model, x, y, x, draws=2)
    got = predict(load(tmp_path / "model.pt"), x[["a", "day"]], y[["v", "u"]], table, draws=2)
    assert_close(got.log_prob(y[["v", "u"]]), want.log_prob(y.to_numpy()))
    with pytest.raises(ValueError, match=r"x_target must have the columns \['day', 'a'\]"):
        model(x, y, y)


@pytest.mark.parametrize(
    "form",
    [
        lambda y: np.where(X == 2, np.nan, y),
        lambda y: np.ma.masked_where(X == 2, y),
        lambda y: list(np.ma.masked_where(X == 2, y)),
        lambda y: list(np.ma.masked_where(X == 2, y)[:, None]),
        lambda y: pd.Series(y, dtype="Float64").mask(X == 2),
    ],
)
def test_a_missing_value_is_a_point_left_out(form):
    tasks = [(X, form(y)) for y in Y] + [(X, np.nan * X)]
    assert losses(tasks) == losses([(X[X != 2], y[X != 2]) for y in Y])


def test_a_missing_output_costs_nothing_and_the_other_still_counts(make_model, ready):
    model, (x, y) = ready(make_model(1, 2)), torch.randn(2, 1, 30, 2)
    y[:, :, 1] = torch.nan
    y.requires_grad_()
    model.loss(x[..., :1], y).backward()
    assert y.grad.isfinite().all() and y.grad[..., 0].any() and not y.grad[..., 1].any()


@pytest.mark.parametrize("tasks", [1, 100])
def test_one_wild_value_is_as_good_as_missing(tasks, predict):
    x, y = np.random.default_rng(0).normal(size=(2, tasks, 2000 // tasks))
    wild, missing, model = y.copy(), y.copy(), small()
    wild[0, 3], missing[0, 3] = -999, np.nan
    with pytest.warns(UserWarning, match="1 of the values of y"):
        fit(model, (x, wild), 2)
    assert model.summary.y.scale.item() == pytest.approx(np.nanstd(missing))
    assert max(fit(model, lambda _: (x[:1, :20], wild[:1, :20]), 3).loss) < 10
    with pytest.warns(UserWarning, match="keep_outliers=True"):
        got = predict(model, x[0], wild[0], x[0, :5], draws=2)
    assert_close(got.loc, predict(model, x[0], missing[0], x[0, :5], draws=2).loc)

    kept = small(keep_outliers=True)
    kept.adapt((x, wild))
    assert kept.summary.y.scale.item() == pytest.approx(wild.std())


@pytest.mark.filterwarnings("error")
def test_heavy_tails_rare_events_and_far_tasks_are_not_outliers():
    random = np.random.default_rng(0)
    x, far = random.random((2, 200, 20))
    far[7] += 1000
    for y in (np.exp(2 * random.normal(size=x.shape)), 500.0 * (x > 0.998), far):
        fit(small(), (x, y), 0)


def test_the_same_points_count_the_same_in_any_form():
    x, y = torch.randn(2, 1, 20, 1)

    def shuffled(generator):
        order = torch.randperm(20, generator=generator)
        return x[:, order], y[:, order]

    models = [SBNP(networks="modulated", width=4) for _ in range(4)] + [BNN()]
    for model, tasks in zip(
        models[1:], ([(x[0], y[0])], lambda _: (x, y), shuffled, shuffled), strict=True
    ):
        model.adapt(tasks)
    for _ in range(2):
        models[0].loss(x.expand(4, -1, -1), y.expand(4, -1, -1))
    assert {model.summary.counts for model in models} == {(1, 20, 20)}


def test_a_callable_or_a_loop_over_fixed_data_is_not_endless():
    x, y = torch.randn(2, 50, 8, 1)

    def some_tasks(generator):
        chosen = torch.randint(50, (16,), generator=generator)
        return x[chosen], y[chosen]

    def some_points(generator):
        chosen = torch.randperm(400, generator=generator)[None, :100]
        return x.view(400, 1)[chosen], y.view(400, 1)[chosen]

    def coin_flips(generator):
        return torch.arange(64).expand(16, -1), torch.randint(2, (16, 64), generator=generator)

    for tasks, want in [
        (some_tasks, (50, 400)),
        (some_points, (4, 400)),
        (coin_flips, (ENDLESS,) * 2),
    ]:
        (model := small()).adapt(tasks)
        assert model.summary.counts[:2] == want
    model = small()
    for batch in [*zip(x.split(10), y.split(10), strict=True)] * 2:
        model.loss(*batch)
    assert model.summary.counts == (50, 400, 8)


def test_adapt_learns_what_fit_does(same_weights):
    tasks, adapted, fitted = [tuple(torch.randn(2, 1000))], small(), small()
    adapted.adapt(tasks)
    fit(fitted, tasks, 0)
    assert same_weights(adapted, fitted) and adapted.summary.counts.longest == 128


def test_score_is_that_of_the_values_left_to_predict(predict):
    model, y = small(), np.where(X == 4, np.nan, Y)
    fit(model, TASKS, 2)
    x = np.tile(X[X != 4], (5, 1))[..., None]
    known = y[:, X != 4, None]
    predictive = predict(model, x[:, :2], known[:, :2], x[:, 2:])
    inside = (predictive.cdf(known[:, 2:]) - 0.5).abs() < 0.45
    error = (predictive.mean - torch.tensor(known[:, 2:])).square().mean().sqrt()
    want = (
        predictive.log_prob(known[:, 2:]).mean().item(),
        inside.double().mean().item(),
        error.item(),
    )
    assert score(model, (X, y), 2, in_order=True) == pytest.approx(want, rel=1e-4)
    assert score(model, TASKS, repeats=2, draws=2) == score(model, (X, Y), repeats=2, draws=2)
    with pytest.raises(ValueError, match="no task has a point left"):
        score(model, TASKS, 6)


def test_a_model_fitted_on_an_index_goes_on_reading_it(tmp_path):
    table, model = LONG.assign(price=1.0, note="text").set_index("x"), small()
    fit(model, table.groupby("task")[["y"]], 2)
    model.save(tmp_path / "model.pt")
    model = load(tmp_path / "model.pt")
    want = score(model, TASKS, 2)
    assert score(model, table.groupby("task")[["price", "y"]], 2) == want
    assert score(model, table.groupby("task"), 2) == want
    assert score(model, LONG.set_index(["task", "x"]).groupby("task"), 2) == want
    assert "x=the index, y=['y']" in repr(model)
    with pytest.raises(ValueError, match="fitted with x in the index"):
        score(model, LONG.groupby("task"), 2)


def test_the_levels_of_an_index_are_inputs(same_weights):
    table, models = LONG.assign(z=LONG.x**2), (SBNP(2, sticks=3), SBNP(2, sticks=3))
    fit(models[0], table.set_index(["task", "x", "z"]).groupby("task"), 2)
    fit(models[1], table.groupby("task")[["x", "z", "y"]], 2)
    assert same_weights(*(model.networks for model in models))


def test_each_output_can_be_scored_alone():
    groups = LONG.assign(big=1000 * LONG.y).groupby("task")[["x", "y", "big"]]
    model = SBNP(1, 2, sticks=3)
    fit(model, groups, 2)
    both, first, second = (score(model, groups, 2, output=each) for each in (None, 0, "big"))
    assert second.rmse > 100 * first.rmse
    assert both.log_likelihood == pytest.approx((first.log_likelihood + second.log_likelihood) / 2)
    with pytest.raises(ValueError, match=r"output must be one of \[0, 1, 'y', 'big'\]"):
        score(model, groups, 2, output=2)


def test_columns_that_cannot_be_meant_are_refused():
    keyed = LONG.set_index("task").groupby("task")
    listed = [group[["y"]] for _, group in LONG.groupby("task")]
    for groups in LONG.groupby("task")[["y"]], LONG.groupby("task")["y"], keyed["y"], listed:
        with pytest.raises(ValueError, match="row numbers"):
            fit(small(), groups, 2)
    with pytest.raises(ValueError, match=r"levels \['task', 'x'\]"):
        fit(small(), [group for _, group in LONG.set_index(["task", "x"]).groupby("task")], 2)
    with pytest.raises(TypeError, match="the groupby itself"):
        fit(small(), list(LONG.groupby("task")), 2)
    dated = LONG.assign(x=pd.to_datetime(LONG.x, unit="D"))
    with pytest.raises(ValueError, match=r"dates \['x'\] among y"):
        fit(small(), dated.groupby("task")[["y", "x"]], 2)
    model = small()
    fit(model, LONG.groupby("task"), 2)
    assert score(model, LONG.set_index("x").groupby("task"), 2) == score(model, TASKS, 2)
    with pytest.raises(ValueError, match=r"must have the columns \['x', 'y'\]"):
        score(model, LONG.groupby("task")[["y"]])
