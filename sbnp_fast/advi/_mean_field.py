"""The Gaussian over all global latents, as one vector, and its optimiser."""

from collections.abc import Callable

import torch
from torch import Tensor

from ._trace import HALF_LOG_2PI

# A scale starts from 1e-12 to 1e-3, and can grow tenfold in 25 steps.
START_DECADES = range(-12, -3)
# A steady slope compounds the step at rates over 0.02, mere noise only over 0.2.
TRAVEL_DECAY = 0.98
MAX_ROTATED = 256  # latents; beyond this, the matrices cost more than a typical model's step
AXES_EVERY = 100  # steps
MAX_STRETCH = 1000  # the longest ridge, in mean-field standard deviations


class MeanField:
    """Adam, made indifferent to the units of the latents and to correlations between them.

    Plain Adam moves every coordinate by about the learning rate, which is too little to reach a
    mean of 10⁶ and too much to settle within a standard deviation of 10⁻⁴. Here Adam picks only
    the direction. The step's length is measured in posterior standard deviations, plus the
    distance travelled lately, so that it grows geometrically on a long approach. The coordinates
    are the gradients' principal axes, along which a narrow ridge is no slower than any other slope.
    """

    def __init__(self, start: Tensor, max_step: Tensor, max_scale: Tensor) -> None:
        size = len(start)
        self.state = start.new_zeros(2, size, dtype=torch.float64)
        self.loc, self.log_scale = self.state
        self.loc.copy_(start)
        self._dtype = start.dtype
        self._step = torch.zeros_like(self.state)
        self._step.grad = torch.zeros_like(self.state)
        self._loc_step, self._log_scale_step = self._step
        self._loc_gradient, self._log_scale_gradient = self._step.grad
        self._adam = torch.optim.Adam([self._step], maximize=True, fused=True)
        self._travel = torch.zeros_like(self.loc)
        self._max_step, self._max_log_scale = max_step.double(), max_scale.double().log()
        small = 0 < size <= MAX_ROTATED
        self._hessian = -torch.ones_like(self.loc).diag() if small else None
        self._axes: Tensor | None = None
        self._scatter = self.loc.new_zeros(size, size) if small else None
        self._scattered = 0

    def choose_scales(self, gradient_at: Callable[[Tensor], Tensor]) -> None:
        """Start each scale below the posterior's, where no draw can overflow, as in exp(10⁵·z)."""
        at_start = gradient_at(self.loc.to(self._dtype))
        scale = torch.full_like(self.loc, 10.0**START_DECADES.start)
        for _ in START_DECADES:
            z = self.loc + scale * torch.randn_like(scale).sign()
            curvature = (gradient_at(z.to(self._dtype)) - at_start).abs() * scale
            scale = torch.where(curvature < 0.01, 10 * scale, scale)
        self.log_scale.copy_(scale.log())

    def set_rate(self, rate: float, span: int) -> None:
        """Set the learning rate, and the fewest steps over which to measure the gradient's size.

        A short memory forgets the huge first gradients. A long one is needed near the end, or
        Adam would clip rare large gradients, such as a rare word's, and so bias the result.
        """
        self._span = span
        forget = min(0.1, 10 * rate**2, 1 / span)
        self._adam.param_groups[0].update(lr=rate, betas=(0.9, 1 - forget))

    def draw(self, mirror: bool) -> tuple[Tensor, float]:
        """A draw, and −log q there. With `mirror`, the noise is that of the last draw, negated."""
        if mirror:
            self._noise: Tensor = -self._noise
        else:
            self._noise = torch.randn_like(self.loc, dtype=self._dtype).double()
        self._scale = self.log_scale.exp()
        z = torch.addcmul(self.loc, self._scale, self._noise).to(self._dtype)
        surprise = self.log_scale.sum().item() + 0.5 * self._noise.dot(self._noise).item()
        return z, surprise + len(z) * HALF_LOG_2PI

    def update(self, gradient: Tensor, mirror: bool) -> None:
        """Step along the gradient of the log joint density at the last draw."""
        gradient = gradient.double()
        if mirror:
            # The pair's difference is free of minibatch noise and of the slope at the mean.
            self._estimate_scale_gradient(
                (gradient - self._first_of_pair).mul_(self._scale).mul_(0.5)
            )
        self._first_of_pair: Tensor = gradient
        if self._scatter is not None:
            self._scatter.addr_(gradient, gradient)
            self._scattered += 1
            if self._scattered >= max(AXES_EVERY, self._span):
                self._realign(self._scatter / self._scattered)
                self._scatter.zero_()
                self._scattered = 0
        self._loc_gradient.copy_(
            gradient * self._scale if self._axes is None else gradient @ self._axes
        )

        self._step.zero_()
        self._adam.step()
        if self._axes is None:
            step = self._travel.abs().add_(self._scale).mul_(self._loc_step)
        else:
            lengths = (self._travel @ self._inverse_axes).abs_().add_(1)
            step = self._axes @ lengths.mul_(self._loc_step)
        limit = self._scale.clamp_min(1).mul_(self._max_step)
        step.clamp_(-limit, limit)
        self._travel.mul_(TRAVEL_DECAY).add_(step)
        self.loc += step
        self.log_scale.add_(self._log_scale_step).clamp_max_(self._max_log_scale)

    def standardise(self, shift: Tensor) -> Tensor:
        """A change of `state`, with that of the locs in posterior standard deviations."""
        loc = shift[0] / self._scale if self._axes is None else shift[0] @ self._inverse_axes
        return torch.stack([loc, shift[1]])

    def _estimate_scale_gradient(self, change: Tensor) -> None:
        """The gradient is 1 + change·noise, where `change` is about the Hessian times the noise.

        Subtracting what a guess at the Hessian predicts, and adding back its expectation, removes
        variance and adds no bias. The guess −I is the path derivative (Roeder et al. 2017).
        """
        noise, hessian = self._noise, self._hessian
        if hessian is None:
            torch.mul(change.add_(noise), noise, out=self._log_scale_gradient)
            return
        residual = change.addmv_(hessian, noise, alpha=-1)
        torch.addcmul(hessian.diagonal() + 1, residual, noise, out=self._log_scale_gradient)
        # Least mean squares. At the optimum the diagonal is −1, and no other entry is larger.
        hessian.addr_(residual, noise, alpha=0.3 / len(noise)).clamp_(-1, 1)

    def _realign(self, second_moment: Tensor) -> None:
        sizes, directions = torch.linalg.eigh(second_moment * self._scale.outer(self._scale))
        # Along an axis of curvature λ the draws alone give a size of λ², so the posterior's
        # deviation there, 1/√λ, is at least size^(−1/4). Too few draws would make up flat axes.
        longest = MAX_STRETCH if self._scattered >= 8 * len(sizes) else 1
        stretch = sizes.abs().pow(-0.25).clamp(1, longest)
        self._axes = directions * self._scale[:, None] * stretch
        self._inverse_axes: Tensor = directions / self._scale[:, None] / stretch
        state = self._adam.state[self._step]
        state["exp_avg"][0] = 0
        state["exp_avg_sq"][0] = sizes.abs() * stretch**2
