"""k-means, for the starting points of the mixture and of LDA."""

import torch
from torch import Tensor


def nearest_seeds(x: Tensor, count: int) -> Tensor:
    """Label rows by k-means++ seeds (Arthur and Vassilvitskii 2007), fewer if rows run out."""
    labels = x.new_zeros(len(x), dtype=torch.int64)
    distance = (x - x[torch.randint(len(x), ())]).square().sum(1)
    for label in range(1, count):
        if not distance.any():
            break
        to_seed = (x - x[torch.multinomial(distance, 1)]).square().sum(1)
        labels[to_seed < distance] = label
        distance = distance.minimum(to_seed)
    return labels


def k_means(x: Tensor, count: int, restarts: int = 10, sweeps: int = 10) -> Tensor:
    """Each row's label in the best of several runs."""
    runs = []
    for _ in range(restarts):
        labels = nearest_seeds(x, count)
        for _ in range(sweeps):
            sums = x.new_zeros(count, x.shape[1]).index_add_(0, labels, x)
            centers = sums / labels.bincount(minlength=count).clamp_min(1)[:, None]
            distance, labels = torch.cdist(x, centers).min(1)
        runs.append((distance.square().sum().item(), labels))
    return min(runs, key=lambda run: run[0])[1]
