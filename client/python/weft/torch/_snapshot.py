"""Copies of a training state in host memory, which is used again for the next."""

from __future__ import annotations

import copy
import mmap
from collections.abc import Iterator, Mapping

import torch

_LEAST_MAPPED_BYTES = 1 << 20


def _plain_tensors_in(state: object) -> Iterator[torch.Tensor]:
    if isinstance(state, (Mapping, list, tuple)):
        for value in state.values() if isinstance(state, Mapping) else state:
            yield from _plain_tensors_in(value)
    elif isinstance(state, torch.Tensor) and type(state) in (torch.Tensor, torch.nn.Parameter):
        if state.layout == torch.strided and not (state.is_quantized or state.is_nested
                                                  or state.is_meta):
            yield state


def _buffer_for(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_cuda or tensor.nbytes < _LEAST_MAPPED_BYTES:
        return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu",
                           pin_memory=tensor.is_cuda)
    # Shared, or each fork of a data loader would cost the next snapshot a fault for every page.
    pages = mmap.mmap(-1, tensor.nbytes, mmap.MAP_SHARED)
    return torch.frombuffer(pages, dtype=torch.uint8).view(tensor.dtype).view(tensor.shape)


class Snapshots:
    def __init__(self) -> None:
        self._buffers: dict[object, list[torch.Tensor]] = {}

    def take(self, state: object) -> object:
        """A deep copy, which is good until the next is taken. Tied tensors stay tied."""
        tensors = list(_plain_tensors_in(state))
        spare, self._buffers = self._buffers, {}
        by_place: dict[object, torch.Tensor] = {}
        by_id: dict[int, object] = {}
        for tensor in tensors:
            kind = (tensor.shape, tensor.dtype, tensor.device)
            place = (kind, tensor.data_ptr(), tensor.stride(), tensor.is_conj(), tensor.is_neg())
            if place not in by_place:
                buffer = spare[kind].pop() if spare.get(kind) else _buffer_for(tensor)
                self._buffers.setdefault(kind, []).append(buffer)
                by_place[place] = buffer.copy_(tensor.detach(), non_blocking=tensor.is_cuda)
            by_id[id(tensor)] = by_place[place]
        for device in {tensor.device for tensor in tensors if tensor.is_cuda}:
            torch.cuda.current_stream(device).synchronize()
        return copy.deepcopy(state, by_id)
