"""That the models learn. The full measurements are in bench/models."""

import re
import runpy
from functools import partial
from pathlib import Path

import pytest
import torch

from sbnp_fast import demo
from sbnp_fast.demo import elnino, timing
from sbnp_fast.models import BNN, LVBNN, SBNP, fit
from sbnp_fast.models._latents import Sticks

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def paper():
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / "paper.py"))


def test_the_main_job(tmp_path, capsys):
    demo.main(["--picture", str(tmp_path / "picture.png")])
    printed = capsys.readouterr().out
    rows = {
        name: [float(figure) for figure in re.search(rf"{name} +(\S+) +(\S+)", printed).groups()]
        for name in ("SB-NP", "climatology", "fitted Gaussian")
    }
    assert rows["SB-NP"][0] >= -0.76 and 0.85 <= rows["SB-NP"][1] <= 0.95
    assert rows["climatology"][0] == pytest.approx(-1.30, abs=0.01)
    assert rows["fitted Gaussian"][0] == pytest.approx(-0.75, abs=0.02)
    assert "backend" in printed and "plain PyTorch" in printed
    assert (tmp_path / "picture.png").read_bytes().startswith(b"\x89PNG")


def test_the_split():
    split = elnino.split()
    assert split.held_out_years == list(range(1954, 2010, 5)) and split.train.shape == (49, 12)


def test_the_timed_plain_latent_is_the_same_model():
    offsets = torch.randn(2, 10) / 3
    latents = (cls(5, 5.0, False, False) for cls in (Sticks, timing.PlainSticks))
    (fused, fused_kl), (plain, plain_kl) = (latent(*offsets, (20_000,)) for latent in latents)
    torch.testing.assert_close(plain.mean(0), fused.mean(0), atol=0.04, rtol=0)
    assert plain_kl.item() == pytest.approx(fused_kl.item(), abs=0.01)


@pytest.mark.parametrize(
    ("make", "least_band", "least_score"),
    [
        (SBNP, 0.65, -3.35),
        (partial(SBNP, networks="modulated"), 0.85, -3.15),
        (BNN, 0.7, -3.5),
        (LVBNN, 0.75, -3.9),
    ],
)
def test_one_small_data_set_leaves_honest_doubt(paper, make, least_band, least_score):
    """Twenty points are few, so these are means over three sets, and hold for any three of 18."""
    steps = 300 if make is SBNP else 1000
    runs = [paper["measure"](*paper["train"](make, seed, steps)[:2], seed) for seed in range(3)]
    figures = {name: sum(run[name] for run in runs) / len(runs) for name in runs[0]}
    assert figures["Curve in band"] >= least_band  # draws that collapse hold 0.1 of it
    assert figures["Spread outside"] > 1.5 * figures["Spread inside"]
    assert figures["Log-likelihood"] > least_score  # a flat fit scores -4.3, and the truth -2.5


def test_the_papers_experiments_run(paper, tmp_path, capsys):
    paper["main"](["--seeds", "1", "--steps", "5", "--out", str(tmp_path)])
    assert len(list(tmp_path.glob("*.png"))) == 3
    printed = capsys.readouterr().out
    assert all(f"| {name} |" in printed for name in paper["MODELS"])


def test_attention_follows_local_detail_and_its_draws_cover():
    def waves(generator, tasks=8):
        x = torch.rand(tasks, 24, 1, generator=generator)
        frequency = 5 + 15 * torch.rand(tasks, 1, 1, generator=generator)
        return x, torch.sin(frequency * x + 7 * torch.rand(tasks, 1, 1, generator=generator))

    scores, (x, y) = [], waves(torch.Generator().manual_seed(0), 100)
    for attention in (False, True):
        model = SBNP(width=24, networks="modulated", attention=attention)
        fit(model, waves, 300)
        scores.append(model(x[:, :18], y[:, :18], x[:, 18:], draws=16).score(y[:, 18:]))
    assert scores[1].log_likelihood > scores[0].log_likelihood + 0.2

    with torch.no_grad():
        draws = model.sample_functions(x[:, :4], y[:, :4], x[:, 4:], 40)
    for sampled, truth in [(draws, y[:, 4:]), (draws.mean(2), y[:, 4:].mean(1))]:
        low, high = sampled.quantile(torch.tensor([0.05, 0.95]), dim=0)
        assert 0.7 < ((low < truth) & (truth < high)).float().mean() < 0.99


def test_the_optimisation_example_runs(capsys):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "optimise.py"))
    example["main"](["--steps", "100"])
    thompson, random = map(float, re.findall(r"is (\S+) short", capsys.readouterr().out))
    assert 0 <= thompson < random + 0.05  # the figure itself needs the whole fit
