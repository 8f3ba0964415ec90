"""A model function together with what its first run showed."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence

import torch
from torch import Tensor

from ._data import take_rows
from ._trace import Trace


class Program:
    """Runs a model, and holds it to the global latents and networks of its first run."""

    def __init__(
        self,
        model: Callable[..., object],
        batch: Sequence[Tensor],
        dtype: torch.dtype,
        device: torch.device,
    ) -> None:
        self.model, self.dtype, self.device = model, dtype, device
        try:
            first = self._trace(None, batch)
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
        latents = {name: site for name, site in first._latents.items() if site.encoded is None}
        self.start = {name: site.z.detach() for name, site in latents.items()}
        self.transforms = {name: site.support.transform for name, site in latents.items()}
        self._limits = {name: site.support.limits() for name, site in latents.items()}
        # As for Uniform(0, θ): the map to the support is then another one for every draw.
        self.has_moving_support = any(
            site.support.transform(site.z.detach()).requires_grad
            for site in first._latents.values()
        )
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

    def limits(self) -> tuple[Tensor, Tensor]:
        """`Support.limits` for each coordinate."""
        steps, scales = (
            self.join([torch.full_like(z, self._limits[name][i]) for name, z in self.start.items()])
            for i in range(2)
        )
        return steps, scales

    def run(self, draws: Mapping[str, Tensor], batch: Sequence[Tensor]) -> Trace:
        trace = self._trace(draws, batch)
        if changed := self.names ^ set(trace._latents):
            raise ValueError(f"the model must declare {sorted(changed)} in every run or in none")
        if trace._modules.keys() - self.modules:
            raise ValueError(
                "the model uses another encoder or module than in its first run; "
                "create networks once, outside the model function"
            )
        return trace

    def check_rows(self, data: Sequence[Tensor], rows: Tensor) -> None:
        """Run on some rows once and twice over, to find anything that would be scaled wrongly."""
        with torch.no_grad():
            one, two = (
                self.run(self.start, [take_rows(tensor, rows.repeat(times)) for tensor in data])
                for times in (1, 2)
            )
        for term, again in zip(one._terms, two._terms, strict=False):
            if term.size and term.size == again.size:
                raise ValueError(
                    f"{term.label} is not sliced into minibatches; pass its values to fit as a "
                    "data argument, or use add_prior if they do not belong to rows"
                )

    def _trace(self, draws: Mapping[str, Tensor] | None, batch: Sequence[Tensor]) -> Trace:
        trace = Trace(draws, batch, self.dtype, self.device)
        # The model's constants belong beside the data. The context slows every op, so not on CPU.
        device = contextlib.nullcontext() if self.device.type == "cpu" else self.device
        with device, _default_dtype(self.dtype):
            self.model(trace, *batch)
        return trace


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
