"""The timings of a run, and how each cell stands against its target."""

from dataclasses import asdict, dataclass, field

from .sides import PEERS, Side
from .workloads import LARGE, SMALL, TARGETS, Workload

# On a GPU these meet their target also by reaching this share of the copy limit.
MEMORY_BOUND, ENOUGH_OF_LIMIT = ("rsample", "sticks", "simplex", "log_prob", "cumprod"), 0.8
LATENT_MEMORY_SHARE = 1 / 5  # of eager's peak


@dataclass
class Timing:
    runner: str
    form: str
    seconds: float
    peak_bytes: int
    least_bytes: int | None


@dataclass
class Cell:
    """One of our forms on one workload, with the fastest form of each peer."""

    workload: Workload
    ours: Timing
    peers: dict[str, Timing]
    share_of_limit: float | None
    ratio: float | None = None  # to the fastest peer
    target: str = ""
    reached: float | None = None  # the ratio to the peers that the target names
    met: bool | None = None  # None without a target, or without the peers that it names

    @property
    def name(self) -> str:
        return self.workload.op + ("" if self.ours.form == "function" else f" {self.ours.form}")

    def ratio_to(self, peers: tuple[str, ...]) -> float:
        return min(self.peers[p].seconds for p in peers if p in self.peers) / self.ours.seconds

    def judge(self, device: str) -> None:
        w, gpu = self.workload, device == "cuda"
        large = w.elements >= LARGE[device]
        if self.peers:
            self.ratio = self.ratio_to(PEERS)
        if w.op == "cumprod" and not w.backward and w.elements < LARGE["cpu"]:
            return  # a Python call costs more than torch's whole op
        multiples = TARGETS.get(self.name, TARGETS.get(w.op))
        multiple, against, self.target = 1, ("eager",), "1× eager"
        if multiples and w.dtype == "float32" and w.backward and (large or w.shape == SMALL):
            multiple = multiples[2 * gpu + (not large)]
            against = PEERS if large else ("eager", "compile")
            self.target = f"{multiple}×" if large else f"{multiple}× PyTorch"
        if not set(against) - {"jax"} <= self.peers.keys():
            return
        self.reached = self.ratio_to(against)
        self.met = self.reached >= multiple
        if gpu and against == PEERS and w.op in MEMORY_BOUND:
            self.target += f" or {ENOUGH_OF_LIMIT:.0%}"
            self.met |= (self.share_of_limit or 0) >= ENOUGH_OF_LIMIT
        if self.name == "latent":
            self.target += ", ⅕ memory"
            self.met &= self.ours.peak_bytes <= LATENT_MEMORY_SHARE * self.peers["eager"].peak_bytes


@dataclass
class Run:
    device: str
    seed: int
    bandwidth: float | None = None  # bytes per second, read and written
    timings: dict[Workload, list[Timing]] = field(default_factory=dict)

    def add(self, workload: Workload, side: Side, seconds: float, peak: int, least: int | None):
        timing = Timing(side.runner, side.form, seconds, peak, least)
        self.timings.setdefault(workload, []).append(timing)

    def cells(self) -> list[Cell]:
        return [
            self._cell(workload, ours)
            for workload, timings in self.timings.items()
            for ours in timings
            if ours.runner == "ours"
        ]

    def _cell(self, workload: Workload, ours: Timing) -> Cell:
        slowest_first = sorted(self.timings[workload], key=lambda timing: -timing.seconds)
        peers = {timing.runner: timing for timing in slowest_first if timing.runner != "ours"}
        if ours.form == "class":  # in eager code, the class that ours replaces
            peers |= {
                t.runner: t for t in slowest_first if (t.runner, t.form) == ("eager", "class")
            }
        share = ours.least_bytes / self.bandwidth / ours.seconds if self.bandwidth else None
        cell = Cell(workload, ours, peers, share)
        cell.judge(self.device)
        return cell

    def as_dict(self) -> dict:
        return {
            "seed": self.seed,
            "copy_bytes_per_second": self.bandwidth,
            "cells": [asdict(cell) for cell in self.cells()],
            "timings": {str(w): [asdict(t) for t in ts] for w, ts in self.timings.items()},
        }
