"""A model function together with what its first run showed."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor
from torch.distributions import ExpTransform

from ..distributions import GEM
from ._data import Data
from ._trace import Draws, Trace


class Model:
    """Runs a model function in a dtype and on a device."""

    # These values are for a model pickled by 0.1.0, and give the draws that it gave then.
    follows_transforms = False
    vmap_modes: tuple[str, ...] = ()

    def __init__(
        self, model: Callable[..., object], dtype: torch.dtype, device: torch.device
    ) -> None:
        self.model, self.dtype, self.device = model, dtype, device
        self.modules = torch.nn.ModuleList()
        self.follows_transforms = True
        self.vmap_modes = "checked", "unchecked"  # those that have not failed yet

    def trace(self, draws: Draws, batch: Data, simulate: bool = False) -> Trace:
        trace = Trace(draws, batch, self.dtype, self.device, simulate, self.follows_transforms)
        # The model's constants belong beside the data. The context slows every op, so not on CPU.
        device = contextlib.nullcontext() if self.device.type == "cpu" else self.device
        with device, _default_dtype(self.dtype):
            batch.pass_to(self.model, trace)
        return trace

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        """With the networks in evaluation mode."""
        modes = {module: module.training for module in self.modules.modules()}
        self.modules.eval()
        try:
            yield
        finally:
            for module, mode in modes.items():
                module.training = mode


class Program(Model):
    """A model that is held to the global latents and networks of its first run."""

    has_deterministics = False

    def __init__(
        self, model: Callable[..., object], batch: Data, dtype: torch.dtype, device: torch.device
    ) -> None:
        super().__init__(model, dtype, device)
        try:
            first = self.trace("start", batch)
        except RuntimeError as error:
            if "same dtype" not in str(error):
                raise
            raise TypeError(
                f"{error}. The latents are {dtype}: convert integer data and the model's own "
                "tensors with x.to(latent), or give fit another dtype="
            ) from error
        if not first._latents:
            raise ValueError("the model declares no latent")
        self.modules = torch.nn.ModuleList(first._modules)
        latents = {name: site for name, site in first._latents.items() if site.noise is None}
        self.start = {name: site.z.detach() for name, site in latents.items()}
        self._kinds = {
            name: (site.support.has_units, torch.tensor(site.support.extra_precision))
            for name, site in latents.items()
        }
        self.sticks = [name for name, site in latents.items() if type(site.support.prior) is GEM]
        parents = {
            leaf
            for site in latents.values()
            if not site.support.is_simplex
            for leaf in _leaves(site.density) - {site.z}
        }
        self.group_scales = {
            name: site.support.typical_log(site.z)
            for name, site in latents.items()
            if site.z in parents and type(site.support.transform) is ExpTransform
        }
        # As for Uniform(0, θ): the map to the support is then another one for every draw.
        moving = {
            name
            for name, site in first._latents.items()
            if site.support.transform(site.z.detach()).requires_grad
        }
        self.has_moving_support = bool(moving)
        self.transforms = {
            name: site.support.transform for name, site in latents.items() if name not in moving
        }
        self.has_deterministics = bool(first._recorded)
        self.names = set(first._latents)
        self.observes_wider_data = first._observes_wider_data
        trained = {*self.modules.parameters(), *(site.z for site in latents.values())}
        if fixed := _leaves(first._total(row_weight=1)) - trained:
            warnings.warn(
                f"the model uses tensors of shapes {sorted(tuple(t.shape) for t in fixed)} that "
                "require gradients but will stay fixed; train a network with m.module(network), "
                "or freeze it with requires_grad_(False)",
                stacklevel=3,
            )

    @property
    def origin(self) -> Tensor:
        """The starting point, as one vector."""
        return self.join(list(self.start.values()))

    def split(self, vector: Tensor) -> dict[str, Tensor]:
        """Cut the last axis of `vector` into the global latents, in real space."""
        pieces = vector.split([z.numel() for z in self.start.values()], -1)
        return {
            name: piece.view(vector.shape[:-1] + z.shape)
            for (name, z), piece in zip(self.start.items(), pieces, strict=True)
        }

    def join(self, pieces: Sequence[Tensor]) -> Tensor:
        """The inverse of `split`, for one draw."""
        if not pieces:
            return torch.empty(0, dtype=self.dtype, device=self.device)
        return torch.cat([piece.reshape(-1) for piece in pieces])

    def kinds(self) -> tuple[Tensor, Tensor]:
        """Each coordinate's `Support.has_units` and `Support.extra_precision`."""
        units, precisions = (
            self.join([self._kinds[name][i].to(z).expand_as(z) for name, z in self.start.items()])
            for i in range(2)
        )
        return units.bool(), precisions.double()

    def run(self, vector: Tensor, batch: Data, simulate: bool = False) -> Trace:
        """Run with `vector` as the global latents, in real space."""
        trace = self.trace(self.split(vector.to(self.dtype)), batch, simulate)
        if changed := self.names ^ set(trace._latents):
            raise ValueError(f"the model must declare {sorted(changed)} in every run or in none")
        if trace._modules.keys() - self.modules:
            raise ValueError(
                "the model uses another encoder or module than in its first run; "
                "create networks once, outside the model function"
            )
        return trace

    def check_rows(self, data: Data, rows: Tensor) -> None:
        """Run on some rows once and twice over, to find anything that would be scaled wrongly."""
        with torch.no_grad():
            one, two = (self.run(self.origin, data.take(rows.repeat(times))) for times in (1, 2))
        for term, again in zip(one._terms, two._terms, strict=False):
            if term.observed is None or again.observed is None:
                continue
            if term.observed.numel() == again.observed.numel() > 0:
                raise ValueError(
                    f"{term.label} is not sliced into minibatches; pass its values to fit as a "
                    "data argument, or use add_prior if they do not belong to rows"
                )


def _leaves(result: Tensor) -> set[Tensor]:
    """The tensors that `result.backward()` would give gradients to."""
    seen, pending = set(), [result.grad_fn]
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending.extend(parent for parent, _ in node.next_functions)
    return {node.variable for node in seen if hasattr(node, "variable")}


@contextlib.contextmanager
def _default_dtype(dtype: torch.dtype) -> Iterator[None]:
    """Otherwise torch rounds the numbers in `Normal(1.7e9 + 20, 1.0)` to float32."""
    before = torch.get_default_dtype()
    with contextlib.ExitStack() as undo:
        if before != dtype:  # so that fits in several threads cannot leave it changed
            undo.callback(torch.set_default_dtype, before)
            torch.set_default_dtype(dtype)
        yield
