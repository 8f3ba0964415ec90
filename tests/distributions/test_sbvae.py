"""The example SB-VAE against the same model in plain PyTorch."""

import runpy
from pathlib import Path

import torch
from torch.testing import assert_close

from sbnp_fast import _plain

EXAMPLE = str(Path(__file__).parents[2] / "examples/sbvae.py")


def test_ten_terms_follow_the_plain_loss_curve(device):
    example = runpy.run_path(EXAMPLE)
    fused = example["StickBreakingVAE"]

    class Plain(fused):
        def latent(self, a, b, u):
            weights = _plain.stick_breaking(_plain.rsample(a, b, u))
            return weights, _plain.kl(a, b, 1.0, self.concentration).sum(-1)

    def loss_curve(family, terms):
        torch.manual_seed(0)
        model = family(sticks=7, terms=terms).to(device, torch.float64)
        optimizer, losses = torch.optim.Adam(model.parameters(), lr=3e-3), []
        for batch in example["binary_digits"]().to(device, torch.float64).split(18):
            # Below this the plain 1 - v cancels, and it is the plain curve that drifts.
            u = 0.02 + 0.98 * torch.rand_like(batch[:, :7])
            loss = sum(model(batch, u)).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return torch.tensor(losses, dtype=torch.float64)

    plain = loss_curve(Plain, None)
    assert plain[-1] < plain[0] / 2
    assert_close(loss_curve(fused, 10), plain, rtol=1e-10, atol=0)
    assert loss_curve(fused, None)[0] > plain[0] + 1


def test_the_example_beats_independent_pixels(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["sbvae.py", "--epochs", "25"])
    runpy.run_path(EXAMPLE, run_name="__main__")
    _, model, baseline = capsys.readouterr().out.replace(",", "").splitlines()
    assert float(model.split()[2]) < float(baseline.split()[2])
