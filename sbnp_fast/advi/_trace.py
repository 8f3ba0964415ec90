"""One run of a model function: the `m` that it receives."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from ._data import as_tensor, needs_float64
from ._support import Support

Module = TypeVar("Module", bound=nn.Module)
HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


class Latent(NamedTuple):
    support: Support
    z: Tensor  # this run's value, in real space
    encoded: tuple[Tensor, Tensor] | None  # an encoder's loc and log-scale


class Term(NamedTuple):
    label: str
    log_density: Tensor  # summed
    per_row: bool
    size: int | None = None  # how many observations it scores


class Trace:
    """What a model declares its latents and observations on. `fit` makes one for each run."""

    def __init__(
        self,
        draws: Mapping[str, Tensor] | None,
        batch: Sequence[Tensor],
        dtype: torch.dtype,
        device: torch.device,
    ) -> None:
        # Without draws this is the first run, which finds the latents and their starting points.
        self._draws = draws
        self._batch = batch
        self._dtype = dtype
        self._device = device
        self._latents: dict[str, Latent] = {}
        self._terms: list[Term] = []
        self._modules: dict[nn.Module, None] = {}  # an ordered set
        self._observes_wider_data = False

    def latent(
        self,
        name: str,
        prior: Distribution,
        *,
        log: bool = False,
        init: Any = None,
        encoder: nn.Module | None = None,
        inputs: Sequence[Any] | None = None,
    ) -> Tensor:
        """Declare a latent of the prior's shape, and return a draw from its posterior.

        Args:
            log: Return a simplex latent's log-weights, which never underflow.
            init: Where a global latent starts, in the constrained space.
            encoder: Makes the latent per-row. It returns `(loc, log_scale)` in real space, with
                rows on the first axis. A simplex of K weights has K − 1 coordinates there.
            inputs: The encoder's arguments. The default is the model's data arguments.
        """
        if name in self._latents:
            raise ValueError(f"the latent {name!r} is declared twice")
        support = Support(name, prior)
        if log and not support.is_simplex:
            raise ValueError(f"log=True is for simplex latents, and {name!r} is not one")
        if inputs is not None if encoder is None else init is not None:
            raise ValueError(f"{name!r}: inputs= needs an encoder, and init= cannot have one")
        if encoder is None:
            z, encoded, entropy = self._global_draw(name, support, init), None, None
        else:
            encoded = loc, log_scale = self._encode(name, support, encoder, inputs)
            noise = torch.randn_like(loc)
            z = torch.addcmul(loc, log_scale.exp(), noise)
            entropy = log_scale.sum() + loc.numel() * (0.5 + HALF_LOG_2PI)
        try:
            value, density = support.constrain(z, log)
        except ValueError as error:
            raise ValueError(f"the prior of {name!r}: {error}") from None
        self._latents[name] = Latent(support, z, encoded)
        if entropy is not None:
            density = density + entropy
        self._terms.append(Term(f"the latent {name!r}", density, per_row=encoder is not None))
        return value

    def observe(self, distribution: Distribution, value: Any, *, name: str | None = None) -> None:
        """Add the log-likelihood of `value`. It belongs to rows, so minibatches scale it."""
        label = self._label("observation", name)
        if not isinstance(distribution, Distribution):
            raise TypeError(f"{label} needs a torch distribution first, got {type(distribution)}")
        if not isinstance(value, Tensor):
            value = as_tensor(label, value).to(self._device)
        value = value.to_dense() if value.is_sparse else value
        if self._draws is None and self._dtype != torch.float64:
            self._observes_wider_data |= needs_float64(value)
        if not value.is_floating_point():
            value = value.to(self._dtype)
        try:
            log_prob = distribution.log_prob(value)
        except ValueError as error:
            raise ValueError(f"{label}: {error}") from None
        if value.ndim and log_prob.numel() * distribution.event_shape.numel() > value.numel():
            shape = distribution.batch_shape + distribution.event_shape
            raise ValueError(
                f"{label} has shape {tuple(value.shape)} and its distribution {tuple(shape)}: "
                "broadcasting would count each value more than once"
            )
        self._terms.append(Term(label, log_prob.sum(), per_row=True, size=value.numel()))

    def add_likelihood(self, log_density: Tensor, *, name: str | None = None) -> None:
        """Add a log-density of the rows, summed or not. Minibatches scale it."""
        self._terms.append(Term(self._label("likelihood", name), log_density.sum(), per_row=True))

    def add_prior(self, log_density: Tensor, *, name: str | None = None) -> None:
        """Add a log-density of global latents alone, such as a penalty. It is never scaled."""
        self._terms.append(Term(self._label("prior term", name), log_density.sum(), per_row=False))

    def module(self, module: Module) -> Module:
        """Train a network's weights as point estimates, as for a decoder, and return it."""
        if self._draws is None:
            module.to(self._device, self._dtype)
        self._modules[module] = None
        return module

    def _total(self, row_weight: int) -> Tensor:
        """The log joint density, plus the entropy of encoded latents."""
        first, *others = self._terms
        total = first.log_density * row_weight if first.per_row else first.log_density
        for term in others:
            total = total.add(term.log_density, alpha=row_weight if term.per_row else 1)
        return total

    def _label(self, kind: str, name: str | None) -> str:
        if name is not None:
            return f"the {kind} {name!r}"
        return f"{kind} {1 + sum(term.label.startswith(kind) for term in self._terms)}"

    def _global_draw(self, name: str, support: Support, init: Any) -> Tensor:
        if self._draws is not None:
            if name not in self._draws or self._draws[name].shape != support.shape:
                raise ValueError(
                    f"the latent {name!r} is new or has changed shape since the model's first "
                    "run. If it belongs to rows, give it an encoder"
                )
            return self._draws[name]
        z = support.default_start() if init is None else self._given_start(name, support, init)
        return z.detach().to(self._device, self._dtype).clone().requires_grad_()

    def _given_start(self, name: str, support: Support, init: Any) -> Tensor:
        shape = support.prior.batch_shape + support.prior.event_shape
        value = as_tensor(f"the init of {name!r}", init).to(self._device, self._dtype)
        if _broadcasts_to(value.shape, shape):
            value = value.expand(shape)
            z = support.transform.inv(value)
            if support.transform.codomain.check(value).all() and z.isfinite().all():
                return z
        raise ValueError(
            f"the init of {name!r} must broadcast to {tuple(shape)} and lie strictly inside "
            f"{support.prior.support}"
        )

    def _encode(
        self, name: str, support: Support, encoder: nn.Module, inputs: Sequence[Any] | None
    ) -> tuple[Tensor, Tensor]:
        if not isinstance(encoder, nn.Module):
            raise TypeError(f"the encoder of {name!r} must be an nn.Module, so that it is trained")
        if isinstance(inputs, Tensor):
            inputs = [inputs]
        output = self.module(encoder)(*(self._batch if inputs is None else inputs))
        if not isinstance(output, tuple | list) or len(output) != 2:
            raise TypeError(f"the encoder of {name!r} must return the pair (loc, log_scale)")
        loc, log_scale = output
        event = support.shape[len(support.prior.batch_shape) :]
        if not (
            _broadcasts_to(support.shape, loc.shape)
            and _broadcasts_to(log_scale.shape, loc.shape)
            and loc.shape[loc.ndim - len(event) :] == event
        ):
            raise ValueError(
                f"the encoder of {name!r} returned shapes {tuple(loc.shape)} and "
                f"{tuple(log_scale.shape)}, but its prior has shape {tuple(support.shape)} in "
                "real space"
            )
        return loc, log_scale.expand_as(loc)


def _broadcasts_to(shape: torch.Size, target: torch.Size) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(size in (1, wanted) for size, wanted in pairs)
