"""The kernels' uniform noise, bit for bit: Philox4x32-10 (Salmon et al., 2011)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

_WORD = 0xFFFFFFFF


def philox(counter: list[Tensor], key: Tensor) -> list[Tensor]:
    """Four 32-bit words from four and a 64-bit key, all held in int64."""
    c0, c1, c2, c3 = counter
    k0, k1 = key & _WORD, (key >> 32) & _WORD
    for _ in range(10):
        p0, p1 = c0 * 0xD2511F53, c2 * 0xCD9E8D57
        c0, c2 = ((p1 >> 32) ^ c1 ^ k0) & _WORD, ((p0 >> 32) ^ c3 ^ k1) & _WORD
        c1, c3 = p1 & _WORD, p0 & _WORD
        k0, k1 = k0 + 0x9E3779B9, k1 + 0xBB67AE85
    return [c0, c1, c2, c3]


def uniform(key: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Noise strictly inside (0, 1), in float32 or float64.

    Each run of 128 elements takes 32 counters and lays their words out word by word, which suits
    vectors and warps alike. Float64 takes its low bits from a second stream.
    """
    count = math.prod(shape)
    index = torch.arange((count + 127) // 128 * 32, device=key.device).view(-1, 32)
    zero = torch.zeros_like(index)

    def words(stream: int) -> Tensor:
        blocks = philox([index & _WORD, index >> 32, zero + stream, zero], key)
        return torch.stack(blocks, 1).flatten()[:count].view(tuple(shape))

    if dtype == torch.float64:
        return (((words(0) << 20) | (words(1) >> 12)).to(dtype) + 0.5) * 2.0**-52
    return (((words(0) >> 1).to(dtype) + 0.5) * 2.0**-31).clamp(max=1 - 2.0**-24)
