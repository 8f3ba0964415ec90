"""What the distributions on (0, 1) share: scoring draws exactly, and refusing rounded copies."""

import traceback
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributions import Distribution, TransformedDistribution

from .._arguments import FLOATING, LogPair, Parameter, compute_dtype, log_pair, result_type
from .._math.draws import reconcile
from .._modes import is_eager
from .._torch_private import all_true
from ._draws import FRACTIONS
from ._parameters import NEGLIGIBLE_MASS, as_value, lost_logs, refuses_copies
from ._recall import recall


class FractionDistribution(Distribution):
    """Its density goes as x^(concentration1 - 1) near 0, (1 - x)^(concentration0 - 1) near 1."""

    concentration1: Tensor
    concentration0: Tensor

    def rsample_with_logs(self, sample_shape: Sequence[int] = ()) -> tuple[Tensor, LogPair]:
        """A draw v, and the pair (log v, log(1 - v)), which `log_prob` takes in its place."""
        raise NotImplementedError

    def _log_prob(self, x: Tensor | LogPair) -> Tensor:
        raise NotImplementedError

    def _log_prob_of_draw(self, inputs: dict[str, Tensor]) -> Tensor:
        """By one kernel, which checks the logs against the value."""
        raise NotImplementedError

    def _tails(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The mass below x, if x is near 0, and the mass above, if it is near 1."""
        raise NotImplementedError

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.rsample_with_logs(sample_shape)[0]

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with torch.no_grad():
            return self.rsample(sample_shape)

    def log_prob(self, value: Parameter | LogPair) -> Tensor:
        if isinstance(value, tuple | list):
            log_pair("value", value)
            return self._log_prob(value)
        a, b = self.concentration1, self.concentration0
        value = as_value(value, a)
        logs = recall(value, FRACTIONS)
        if not logs:
            if refuses_copies(self, value):
                self._validate(value)
            return self._log_prob(value)
        # The kernel takes the value to have been rounded to the dtype that it works in.
        dtype = a.dtype if value.dtype is a.dtype else result_type({"value": value, "a": a})[0]
        if value.dtype is compute_dtype(dtype):
            inputs = {"value": value, "log_x": logs[0], "log1m_x": logs[1], "a": a, "b": b}
            return self._log_prob_of_draw(inputs)
        return self._like_result(self._log_prob(reconcile(value, *logs)), value)

    def _like_result(self, x: Tensor, value: Tensor) -> Tensor:
        dtype, device = result_type({"value": value, "concentration1": self.concentration1})
        return x.to(device, dtype)

    def _validate(self, value: Tensor) -> None:
        if value.dtype in FLOATING and value.numel() and is_eager():
            least, greatest = value.detach().aminmax()  # one quick pass clears most values
            info = torch.finfo(value.dtype)
            if least.item() > info.tiny and greatest.item() < 1 - info.eps / 2:
                return
        if self._validate_args:
            self._validate_sample(value)
        if value.dtype in FLOATING:
            self._refuse_rounded(value)

    def _refuse_rounded(self, value: Tensor) -> None:
        info = torch.finfo(value.dtype)
        first, last = info.tiny * info.eps, 1 - info.eps / 2
        # Where subnormal numbers are flushed, the least normal one is the first.
        low, high = ((value == first) | (value == info.tiny)) & (value > 0), value == last
        if not all_true(~(low | high)):
            below, above = self._tails(value.detach())
            if not all_true(~(low & (below > NEGLIGIBLE_MASS) | high & (above > NEGLIGIBLE_MASS))):
                raise lost_logs(f"a value is the last {value.dtype} before 0 or 1")
        poles = (value == 0) & (self.concentration1 < 1) | (value == 1) & (self.concentration0 < 1)
        if not all_true(~poles) and _scoring_a_transform():
            raise ValueError(
                "a transform's inverse has rounded a value to 0 or 1, where the density of "
                f"{type(self).__name__} is infinite. Give each transform cache_size=1, so that "
                "its inverse returns the draw itself."
            )


def _scoring_a_transform() -> bool:
    """Only the caller tells such an end from a true one, whose score is the density's limit."""
    code = TransformedDistribution.log_prob.__code__
    return any(frame.f_code is code for frame, _ in traceback.walk_stack(None))
