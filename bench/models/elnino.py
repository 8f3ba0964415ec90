"""The default SB-NP on El Niño: by seed, by the years held out, and by the size of the context.

python bench/models/elnino.py
"""

import torch

from sbnp_fast.demo import elnino
from sbnp_fast.models import SBNP, fit

if __name__ == "__main__":
    print("| Held out from | Seed | Months given | SB-NP | Climatology | Fitted Gaussian |")
    print("|---" * 6 + "|")
    for fold, seed in [(4, 0), (4, 1), (4, 2), (0, 0), (1, 0), (2, 0), (3, 0)]:
        split, model = elnino.split(fold), SBNP(seed=seed)
        fit(model, elnino.tasks(split.train), seed=seed)
        torch.manual_seed(seed)
        for known in (3, 1, 2, 6, 11) if (fold, seed) == (4, 0) else (3,):
            scores = elnino.compare(model, split, known).values()
            cells = " | ".join("{:.3f} ({:.2f})".format(*score) for score in scores)
            print(f"| {1950 + fold} | {seed} | {known} | {cells} |", flush=True)
