"""One step of training: eager, under DistributedDataParallel, or replayed from a CUDA graph."""

from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.nn.parallel import DistributedDataParallel
from torch.optim.adam import adam

from ._base import Model
from ._points import Batch

Step = Callable[[Batch], tuple[Tensor, Tensor]]

MAX_GRADIENT_NORM = 1.0


class Objective(nn.Module):
    """The losses as a module's `forward`, which is what DistributedDataParallel follows."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        return self.model._losses(Batch(x, y, mask))


class Adam:
    """Clipped Adam that never waits for the device, and skips a gradient that is not finite.

    It calls torch's fused kernel directly: the bookkeeping of `torch.optim.Adam` and of
    `clip_grad_norm_` takes longer than a small model's forward pass.
    """

    def __init__(self, model: Model, distributed: bool) -> None:
        self.parameters = [p for p in model.parameters() if p.requires_grad]
        self.device = self.parameters[0].device
        self.rate = torch.zeros((), dtype=torch.float32, device=self.device)
        self.state = {
            "means": [torch.zeros_like(p) for p in self.parameters],
            "squares": [torch.zeros_like(p) for p in self.parameters],
            "steps": [torch.zeros_like(self.rate) for _ in self.parameters],
        }
        self.objective: nn.Module = Objective(model)
        if distributed:
            self.objective = DistributedDataParallel(self.objective, find_unused_parameters=True)

    def __call__(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Returns each task's loss, and 1 if the step was skipped or else 0."""
        for parameter in self.parameters:
            parameter.grad = None
        with torch.enable_grad():
            losses = self.objective(*batch)
            losses.backward(torch.full_like(losses, 1 / len(losses)))
        with torch.no_grad():
            used = [(i, p, p.grad) for i, p in enumerate(self.parameters) if p.grad is not None]
            parameters: list[Tensor] = [parameter for _, parameter, _ in used]
            gradients = [gradient for _, _, gradient in used]
            means, squares, steps = ([s[i] for i, _, _ in used] for s in self.state.values())
            norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients))).float()
            skipped = (norm * 0).ne_(0)  # only infinity and NaN stay other than zero
            adam(
                parameters,
                gradients,
                means,
                squares,
                [],
                steps,
                fused=True,
                grad_scale=(norm / MAX_GRADIENT_NORM).clamp_(min=1),
                found_inf=skipped,
                lr=self.rate,
                beta1=0.9,
                beta2=0.99,
                eps=1e-8,
                weight_decay=0.0,
                amsgrad=False,
                maximize=False,
            )
        return losses.detach(), skipped

    def load(self, state: dict[str, list[Tensor]]) -> None:
        for name, tensors in self.state.items():
            for own, saved in zip(tensors, state[name], strict=True):
                own.copy_(saved)


class GraphedStep:
    """Replays a step from a CUDA graph, recording one for each shape of batch."""

    WARM_UP_STEPS = 3

    def __init__(self, step: Step, device: torch.device) -> None:
        self.step, self.device = step, device
        self.stream = torch.cuda.Stream(device)
        self.seen: Counter[torch.Size] = Counter()
        self.graphs: dict[
            torch.Size, tuple[torch.cuda.CUDAGraph, Batch, tuple[Tensor, Tensor]]
        ] = {}

    def __call__(self, batch: Batch) -> tuple[Tensor, Tensor]:
        batch = pad_to_power_of_two(batch)
        shape = batch.mask.shape
        self.seen[shape] += 1
        with torch.cuda.device(self.device):
            if self.seen[shape] <= self.WARM_UP_STEPS:
                return self._warm_up(batch)
            if shape not in self.graphs:
                graph, inputs = torch.cuda.CUDAGraph(), self._copy(batch)
                with torch.cuda.graph(graph, stream=self.stream):
                    self.graphs[shape] = (graph, inputs, self.step(inputs))
            graph, inputs, (losses, skipped) = self.graphs[shape]
            for own, given in zip(inputs, batch, strict=True):
                own.copy_(given, non_blocking=True)
            graph.replay()
            return losses.clone(), skipped.clone()

    def _copy(self, batch: Batch) -> Batch:
        return Batch(*(part.to(self.device, copy=True) for part in batch))

    def _warm_up(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """A real step on the recording stream, where libraries make their workspaces."""
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):
            result = self.step(self._copy(batch))
        torch.cuda.synchronize()
        return result


def pad_to_power_of_two(batch: Batch) -> Batch:
    """Adds masked points, so that a callable's batches come in few shapes."""
    x, y, mask = batch
    extra = (1 << (mask.shape[1] - 1).bit_length()) - mask.shape[1]
    return Batch(pad(x, (0, 0, 0, extra)), pad(y, (0, 0, 0, extra)), pad(mask, (0, extra)))
