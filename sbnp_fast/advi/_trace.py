"""One run of a model function: the `m` that it receives."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from .._math.special import HALF_LOG_2PI
from ._data import Data, check_finite, model_input, needs_float64
from ._support import Support

Module = TypeVar("Module", bound=nn.Module)
Draws = Mapping[str, Tensor] | Literal["start", "prior"]


class Latent(NamedTuple):
    support: Support
    z: Tensor  # this run's value, in real space
    density: Tensor  # the prior's there
    noise: Tensor | None  # what an encoded latent was drawn from


class Term(NamedTuple):
    label: str
    log_density: Tensor
    per_row: bool
    key: str | None = None  # a likelihood's name among results
    observed: Tensor | None = None


class Trace:
    """What a model declares its latents and observations on. `fit` makes one for each run."""

    def __init__(
        self,
        draws: Draws,
        batch: Data,
        dtype: torch.dtype,
        device: torch.device,
        simulate: bool = False,
        follow_transforms: bool = True,
    ) -> None:
        """`draws` gives the global latents in real space, or says where to take them from.

        With `simulate`, observations are drawn, and not scored.
        """
        self._draws = draws
        self._batch = batch
        self._dtype = dtype
        self._device = device
        self._simulate = simulate
        self._follow_transforms = follow_transforms
        self._latents: dict[str, Latent] = {}
        self._terms: list[Term] = []
        self._recorded: dict[str, Tensor] = {}  # deterministics, and latents drawn from the prior
        self._simulated: dict[str, Tensor] = {}
        self._modules: dict[nn.Module, None] = {}  # an ordered set
        self._labels: list[str] = []
        self._keys: set[str] = set()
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
        self._check_new(name)
        support = Support(name, prior, self._follow_transforms)
        if log and not support.is_simplex:
            raise ValueError(f"log=True is for simplex latents, and {name!r} is not one")
        if inputs is not None if encoder is None else init is not None:
            raise ValueError(f"{name!r}: inputs= needs an encoder, and init= cannot have one")
        encoded = None if encoder is None else self._encode(name, support, encoder, inputs)
        if self._draws == "prior":
            if encoded is not None:
                event_axes = len(support.shape) - len(prior.batch_shape)
                prior = prior.expand(encoded[0].shape[: encoded[0].ndim - event_axes])
            value = self._recorded[name] = prior.sample().to(self._device, self._dtype)
            return value.log() if log else value
        if encoded is None:
            z, noise = self._global_draw(name, support, init), None
        else:
            loc, log_scale = encoded
            noise = torch.randn_like(loc)
            z = torch.addcmul(loc, log_scale.exp(), noise)
        try:
            value, density = support.constrain(z, log)
        except ValueError as error:
            raise ValueError(f"the prior of {name!r}: {error}") from None
        self._latents[name] = Latent(support, z, density, noise)
        if encoded is not None:  # its entropy
            density = density + (log_scale.sum() + loc.numel() * (0.5 + HALF_LOG_2PI))
        self._terms.append(Term(f"the latent {name!r}", density, per_row=encoder is not None))
        return value

    def deterministic(self, name: str, value: Tensor) -> Tensor:
        """Record a function of the latents, so that draws and summaries have it, and return it."""
        self._check_new(name)
        if not isinstance(value, Tensor):
            raise TypeError(f"the deterministic {name!r} must be a tensor, got {type(value)}")
        self._recorded[name] = value
        return value

    def observe(self, distribution: Distribution, value: Any, *, name: str | None = None) -> None:
        """Add the log-likelihood of `value`. It belongs to rows, so minibatches scale it.

        Results call it `name`, or else as the data argument that `value` is.
        """
        label = self._label("observation", name)
        key = self._key(label, name or self._argument_name(value))
        if not isinstance(distribution, Distribution):
            raise TypeError(f"{label} needs a torch distribution first, got {type(distribution)}")
        if value is not None and not isinstance(value, Tensor):
            value = model_input(label, value).to(self._device)
            check_finite(label, value)
        if self._simulate:
            self._simulated[key] = _draw_like(distribution, value)
            return
        if value is None:
            raise ValueError(f"{label} is None, which only predictions allow")
        value = value.to_dense() if value.is_sparse else value
        if self._draws == "start" and self._dtype != torch.float64:
            self._observes_wider_data |= needs_float64(value)
        floats = value if value.is_floating_point() else value.to(self._dtype)
        try:
            log_prob = distribution.log_prob(floats)
        except ValueError as error:
            raise ValueError(f"{label}: {error}") from None
        if value.ndim and log_prob.numel() * distribution.event_shape.numel() > value.numel():
            shape = distribution.batch_shape + distribution.event_shape
            raise ValueError(
                f"{label} has shape {tuple(value.shape)} and its distribution {tuple(shape)}: "
                "broadcasting would count each value more than once"
            )
        self._terms.append(Term(label, log_prob, per_row=True, key=key, observed=value))

    def add_likelihood(self, log_density: Tensor, *, name: str | None = None) -> None:
        """Add a log-density of the rows, summed or not. Minibatches scale it."""
        label = self._label("likelihood", name)
        self._terms.append(Term(label, log_density, per_row=True, key=self._key(label, name)))

    def add_prior(self, log_density: Tensor, *, name: str | None = None) -> None:
        """Add a log-density of global latents alone, such as a penalty. It is never scaled."""
        label = self._label("prior term", name)
        if self._draws == "prior":
            raise ValueError(
                f"the prior cannot be drawn from, since add_prior changes it ({label})"
            )
        self._terms.append(Term(label, log_density, per_row=False))

    def module(self, module: Module) -> Module:
        """Train a network's weights as point estimates, as for a decoder, and return it."""
        if isinstance(self._draws, str):
            module.to(self._device, self._dtype)
        self._modules[module] = None
        return module

    def _total(self, row_weight: int) -> Tensor:
        """The log joint density, plus the entropy of encoded latents."""
        total = torch.zeros((), dtype=torch.float64, device=self._device)
        for term in self._terms:
            density = term.log_density.sum() if term.log_density.ndim else term.log_density
            total = total.add(density, alpha=row_weight if term.per_row else 1)
        return total

    def _values(self, rows: bool) -> dict[str, Tensor]:
        """The deterministics and the constrained latents; those of rows only if asked for."""
        sites = {name: site for name, site in self._latents.items() if rows or site.noise is None}
        return {
            name: site.support.transform(site.z) for name, site in sites.items()
        } | self._recorded

    def _log_ratio(self, row_weight: int) -> Tensor:
        """`_total`, with the encoded latents' −log q in place of its mean, the entropy."""
        noises = [site.noise for site in self._latents.values() if site.noise is not None]
        return self._total(row_weight) + row_weight * sum(
            (e.square() - 1).sum() / 2 for e in noises
        )

    def _check_new(self, name: str) -> None:
        if name in self._latents or name in self._recorded:
            raise ValueError(f"the name {name!r} is declared twice")

    def _label(self, kind: str, name: str | None) -> str:
        if name is not None:
            return f"the {kind} {name!r}"
        self._labels.append(kind)
        return f"{kind} {self._labels.count(kind)}"

    def _argument_name(self, value: Any) -> str | None:
        names = (name for name, x in self._batch.arguments.items() if x is value)
        return next((name for name in names if name not in self._keys), None)

    def _key(self, label: str, name: str | None) -> str:
        key = first = name or label.replace(" ", "_")
        repeats = 1
        while key in self._keys:
            repeats += 1
            key = f"{first}_{repeats}"
        self._keys.add(key)
        return key

    def _global_draw(self, name: str, support: Support, init: Any) -> Tensor:
        if not isinstance(self._draws, str):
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
        value = model_input(f"the init of {name!r}", init).to(self._device, self._dtype)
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
        output = self.module(encoder)(*(self._batch.tensors.values() if inputs is None else inputs))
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


def _draw_like(distribution: Distribution, value: Tensor | None) -> Tensor:
    """A draw for each observed value, or just one of the distribution's shape."""
    if value is not None:
        rows = value.shape[: value.ndim - len(distribution.event_shape)]
        if _broadcasts_to(distribution.batch_shape, rows):
            distribution = distribution.expand(rows)
    return distribution.sample()


def _broadcasts_to(shape: torch.Size, target: torch.Size) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(size in (1, wanted) for size, wanted in pairs)
