"""The mixture of Taku Yoshioka's poster "Automatic variational inference in probabilistic
programming": two clusters in the plane, and the posterior of each mean. Needs matplotlib.

    python examples/gmm.py [picture.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

from sbnp_fast import advi

rng = np.random.default_rng(0)
x = np.vstack([rng.normal([1.0, 1.5], 0.4, (800, 2)), rng.normal([-1.0, -1.5], 0.4, (200, 2))])

mixture = advi.GaussianMixture(n_components=5, random_state=0).fit(x)
print("weights:", np.array2string(mixture.weights_, precision=4, suppress_small=True))
labels = mixture.predict(x)
draws = mixture.sample_posterior(500, seed=0)["means"]

figure, axes = plt.subplot_mosaic(
    [["data", 0], ["data", 1]], width_ratios=[2, 1], figsize=(8, 5.5), layout="constrained"
)
axes["data"].set(title="1,000 points, fitted with 5 components", xlabel="x₁", ylabel="x₂")
axes["data"].set_aspect("equal", adjustable="datalim")
for k in range(2):
    mean, spread = mixture.means_[k], draws[:, k].std(0).mean()
    print(f"mean {k}: {mean.round(3)} ± {spread:.3f}")
    axes["data"].scatter(*x[labels == k].T, s=6, alpha=0.4, color=f"C{k}", linewidths=0)
    axes["data"].plot(*mean, "k+", markersize=10)
    axes[k].scatter(*draws[:, k].T, s=4, alpha=0.6, color=f"C{k}", linewidths=0)
    axes[k].set(
        title=f"Posterior of the mean\nweight {mixture.weights_[k]:.2f}, sd {spread:.3f}",
        xlim=(mean[0] - 0.12, mean[0] + 0.12),
        ylim=(mean[1] - 0.12, mean[1] + 0.12),
        aspect="equal",
    )

path = sys.argv[1] if len(sys.argv) > 1 else "gmm.png"
figure.savefig(path, dpi=90)
print("wrote", path)
