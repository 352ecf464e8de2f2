"""Memory for tensors, and where their bytes lie in a file."""

from __future__ import annotations

import contextlib
import errno
import itertools
import math
import mmap
import operator
from collections.abc import Sequence

import torch

from weft._batch import Range
from weft._memory import memory_of

_HUGE_PAGE = 2 << 20
_BLOCK = 4096  # Checksums cover blocks of this size, so a read that straddles two moves both.


def alignment(size: int) -> int:
    """What the offset of this many bytes of tensors should be a multiple of."""
    return _BLOCK if size >= 64 * _BLOCK else 8


def reachable(device: torch.device) -> bool:
    return device.type in ("cpu", "cuda")


def refuse_staging(strict: bool, tensor: torch.Tensor, reason: str) -> None:
    """For a tensor whose bytes are about to pass through host memory."""
    if strict and not tensor.is_cpu and tensor.numel():
        raise OSError(errno.ENOTSUP, f"strict mode does not stage a tensor that is on "
                      f"{tensor.device}: {reason}")


def allocate(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Like torch.empty(), but in huge pages: faulting small ones in costs more than the read."""
    size = math.prod(shape) * dtype.itemsize
    if device.type != "cpu" or size < _HUGE_PAGE:
        return torch.empty(shape, dtype=dtype, device=device)
    # A mapping for each tensor, so that each is freed alone. The slack is never touched.
    pages = mmap.mmap(-1, size + _HUGE_PAGE, mmap.MAP_PRIVATE)
    start = -memory_of(pages).address % _HUGE_PAGE
    with contextlib.suppress(OSError):  # The kernel may have none.
        pages.madvise(mmap.MADV_HUGEPAGE, start, size)
    return torch.frombuffer(pages, dtype=torch.uint8, count=size, offset=start).view(dtype).view(
        tuple(shape))


def packed(tensor: torch.Tensor, strict: bool) -> torch.Tensor:
    """The tensor itself if libweft can write from it, or else a copy."""
    tensor = tensor.detach().resolve_conj().resolve_neg().contiguous()
    if reachable(tensor.device):
        return tensor
    refuse_staging(strict, tensor, "there is no direct path to that device")
    return tensor.cpu()


def ranges_of(part: torch.Tensor, corner: Sequence[int], shape: Sequence[int],
              offset: int) -> list[Range]:
    """The ranges of `part`, which starts at the index `corner` of a tensor stored at `offset`."""
    if not part.numel():
        return []
    cut = [dim for dim, size in enumerate(shape) if part.shape[dim] != size]
    if not cut:
        return [Range(part, offset)]
    steps = [part.itemsize * math.prod(shape[dim + 1:]) for dim in range(len(shape))]
    offset += sum(map(operator.mul, corner, steps))
    # A piece spans the last dimension that is cut. Pieces are evenly spaced back to the cut before
    # that one, and each index of the dimensions further out needs a range of its own.
    outer, last = ([0] + cut)[-2:]
    count, stride = math.prod(part.shape[outer:last]), shape[last] * steps[last]
    return [Range(part[index], offset + sum(map(operator.mul, index, steps)), count, stride)
            for index in itertools.product(*map(range, part.shape[:outer]))]
