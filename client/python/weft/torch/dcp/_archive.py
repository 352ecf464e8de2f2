"""What torch.save() puts around the bytes of one tensor, as a distributed checkpoint stores it."""

from __future__ import annotations

import functools
from typing import NamedTuple

import torch


class Frame(NamedTuple):
    head: bytes
    tail: bytes


class _Recorder:
    """A file that keeps what is written before and after each gap."""

    def __init__(self) -> None:
        self.pieces = [b""]

    def write(self, data: bytes) -> int:
        self.pieces[-1] += data
        return len(data)

    def seek(self, *_: int) -> None:
        self.pieces.append(b"")

    def flush(self) -> None:
        pass


@functools.lru_cache(maxsize=4096)
def frame(shape: tuple[int, ...], dtype: torch.dtype) -> Frame:
    """The frame of a contiguous tensor that is not empty. PyTorch itself makes it.

    The archive's CRC of the tensor stays 0. torch.load() ignores it, and Weft has checksums.
    """
    recorder = _Recorder()
    with torch.serialization.skip_data():
        torch.save(torch.empty(shape, dtype=dtype, device="cpu"), recorder)
    return Frame(*recorder.pieces)


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether a shape, a dtype and some bytes are all that there is to this detached tensor."""
    return bool(type(tensor) is torch.Tensor and tensor.layout == torch.strided
                and not tensor.is_quantized and tensor.numel())
