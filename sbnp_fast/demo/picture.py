"""A held-out year predicted from more and more of its months, with the stick weights."""

import torch
from matplotlib.figure import Figure

from ..models import SBNP
from .elnino import MONTHS, Split

CONTEXTS = ([2], [2, 6, 10], [0, 2, 4, 6, 8, 10])  # months, from 0
BLUE = "#1f6fb2"


@torch.no_grad()
def draw(model: SBNP, split: Split) -> Figure:
    climatology = split.train.mean(0)
    year, temperatures = split.held_out_years[-1], split.held_out[-1]

    figure = Figure(figsize=(10, 5), dpi=100, layout="constrained")
    figure.suptitle(f"Sea temperature off Peru in {year}, a year that the SB-NP has not seen")
    panels = figure.subplots(2, len(CONTEXTS), sharey="row", height_ratios=[2.2, 1])
    for (top, bottom), months in zip(panels.T, CONTEXTS, strict=True):
        x, y = MONTHS[months], temperatures[months]
        predictive = model(x, y, MONTHS, draws=512)
        low, median, high = predictive.quantiles([0.05, 0.5, 0.95])[..., 0].cpu()
        top.fill_between(MONTHS, low, high, color=BLUE, alpha=0.18, lw=0, label="90% interval")
        top.plot(MONTHS, predictive.loc[:12, :, 0].T.cpu(), color=BLUE, lw=0.5, alpha=0.45)
        top.plot(MONTHS, median, color=BLUE, lw=2, label="median, draws")
        top.plot(MONTHS, climatology, "--", color="grey", lw=1, label="climatology")
        top.plot(MONTHS, temperatures, "o", color="black", mfc="white", ms=4, label="unseen")
        top.plot(x, y, "o", color="crimson", ms=6, label="given")
        top.set_xticks(MONTHS, "JFMAMJJASOND")
        top.set_title(f"from {len(months)} month{'s' * (len(months) > 1)}", fontsize=11)

        weights = model.posterior(x, y).sample(torch.Size([2000])).cpu()
        low, median, high = weights.quantile(torch.tensor([0.05, 0.5, 0.95]), dim=0).numpy()
        sticks = range(1, len(median) + 1)
        bottom.bar(sticks, median, color=BLUE, alpha=0.8, label="median and 90% interval")
        bottom.vlines(sticks, low, high, color="black", lw=0.8)
        bottom.set(xlabel="stick", xticks=sticks[::3])
    panels[0, 0].set_ylabel("°C")
    panels[1, 0].set_ylabel("posterior weight")
    for panel in panels.flat:
        panel.spines[["top", "right"]].set_visible(False)
    for panel, corner in zip(panels[:, -1], ("lower left", "upper right"), strict=True):
        panel.legend(frameon=False, fontsize=9, loc=corner)
    return figure
