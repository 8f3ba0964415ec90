"""A stick-breaking VAE (Nalisnick and Smyth, 2017) on scikit-learn's 8×8 digits.

python examples/sbvae.py [--epochs 200] [--terms 10] [--device cuda]
"""

import argparse

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, softplus
from tqdm import trange

import sbnp_fast as sf


class StickBreakingVAE(nn.Module):
    """Encodes an image as `sticks + 1` weights under a GEM(concentration) prior."""

    def __init__(
        self, sticks: int = 19, concentration: float = 5.0, terms: int | None = None
    ) -> None:
        super().__init__()
        self.concentration, self.terms = concentration, terms
        self.encoder = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 2 * sticks))
        self.decoder = nn.Sequential(nn.Linear(sticks + 1, 128), nn.ReLU(), nn.Linear(128, 64))

    def latent(self, a: Tensor, b: Tensor, u: Tensor | None) -> tuple[Tensor, Tensor]:
        """Sampling, stick-breaking and the KL, in one kernel each way."""
        return sf.stick_breaking_latent(a, b, 1.0, self.concentration, u=u, terms=self.terms)

    def forward(self, images: Tensor, u: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Each image's reconstruction loss and KL, in nats."""
        a, b = softplus(self.encoder(images)).chunk(2, dim=-1)
        weights, kl = self.latent(a, b, u)
        # Weights average 1/(sticks + 1); the decoder learns faster from inputs of order 1.
        logits = self.decoder(weights * weights.shape[-1])
        return binary_cross_entropy_with_logits(logits, images, reduction="none").sum(-1), kl


def binary_digits() -> Tensor:
    return torch.from_numpy(load_digits().data >= 8).float()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=200)
    parser.add_argument("--terms", type=int, help="cut the KL's series, as published code does")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()

    torch.manual_seed(0)
    images = binary_digits()
    held_out, train = images[torch.randperm(len(images))].to(options.device).tensor_split([300])
    model = StickBreakingVAE(terms=options.terms).to(options.device)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for _ in trange(options.epochs, unit="epoch", disable=None):
        for batch in train[torch.randperm(len(train))].split(100):
            reconstruction, kl = model(batch)
            optimizer.zero_grad()
            (reconstruction + kl).mean().backward()
            optimizer.step()

    with torch.no_grad():
        reconstruction, kl = (term.mean() for term in model(held_out))
    pixel_means = (train.sum(0) + 1) / (len(train) + 2)
    baseline = -torch.distributions.Bernoulli(pixel_means).log_prob(held_out).sum(-1).mean()
    print("Held-out nats per image (lower is better)")
    print(f"  negative ELBO       {reconstruction + kl:.2f}, of which KL {kl:.2f}")
    print(f"  independent pixels  {baseline:.2f}")


if __name__ == "__main__":
    main()
