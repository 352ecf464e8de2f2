"""Reads just the parts of tensors that a rank needs, straight into its state dict."""

from __future__ import annotations

import contextlib
import dataclasses
import errno
import io
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.distributed.checkpoint import (FileSystemReader, LoadPlan, LoadPlanner, Metadata,
                                          ReadItem)
from torch.distributed.checkpoint.filesystem import FileSystem
from torch.distributed.checkpoint.planner import LoadItemType

import weft
from weft.torch._files import AnyFile, opened, read_whole
from weft.torch._tensors import allocate, ranges_of, reachable, refuse_staging
from weft.torch.dcp._archive import frame, is_plain

_BATCH_BYTES = 256 << 20  # Bounds the memory of tensors that cannot be read in place.


class _Stream(io.RawIOBase):
    def __init__(self, file: AnyFile) -> None:
        self._file = file
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence != os.SEEK_SET:
            offset += self._position if whence == os.SEEK_CUR else self._file.size()
        self._position = offset
        return offset

    def readinto(self, buffer: Any) -> int:
        done, = self._file.read_batch([weft.Range(buffer, self._position)])
        self._position += done
        return done


class _Streams(FileSystem):
    """Sends FileSystemReader's own reads through libweft."""

    def __init__(self, strict: bool) -> None:
        self._strict = strict

    @contextlib.contextmanager
    def create_stream(self, path: Path, mode: str) -> Iterator[io.BufferedReader]:
        with opened(path, self._strict) as file:
            yield io.BufferedReader(_Stream(file))


class _Stored(NamedTuple):
    """An item, and the contiguous tensor in a file that it is a part of."""

    item: ReadItem
    shape: tuple[int, ...]
    dtype: torch.dtype
    offset: int


def _landing(target: torch.Tensor, dtype: torch.dtype, strict: bool) -> torch.Tensor:
    """The target itself if the stored bytes can go straight into it, or else a new tensor."""
    if not reachable(target.device):
        refuse_staging(strict, target, "there is no direct path to that device")
        return allocate(target.shape, dtype, torch.device("cpu"))
    fits = (is_plain(target) and target.dtype == dtype and target.is_contiguous()
            and not target.is_conj() and not target.is_neg())
    return target if fits else allocate(target.shape, dtype, target.device)


def _read_tensors(file: AnyFile, path: Path, tensors: list[_Stored], planner: LoadPlanner,
                  strict: bool) -> None:
    ranges: list[weft.Range] = []
    pending: dict[int, tuple[ReadItem, torch.Tensor, torch.Tensor]] = {}  # By target's address.
    pending_bytes = 0

    def flush() -> None:
        read_whole(file, path, ranges)
        for item, target, landing in pending.values():
            if landing is not target:
                target.copy_(landing)
            planner.commit_tensor(item, target)
        ranges.clear()
        pending.clear()

    for item, shape, dtype, offset in tensors:
        target = planner.resolve_tensor(item).detach()
        if target.shape != item.lengths:
            raise ValueError(f"{item.dest_index.fqn!r} has room for {tuple(target.shape)}, but "
                             f"the checkpoint gives {tuple(item.lengths)}")
        # Tied weights are one target, and two reads must not race for it.
        if target.data_ptr() in pending or pending_bytes >= _BATCH_BYTES:
            flush()
            pending_bytes = 0
        landing = _landing(target, dtype, strict)
        ranges += ranges_of(landing, item.storage_offsets, shape, offset)
        pending[target.data_ptr()] = item, target, landing
        pending_bytes += landing.nbytes
    flush()


class WeftReader(FileSystemReader):
    """A storage reader for load(), of what WeftWriter or PyTorch's FileSystemWriter wrote."""

    def __init__(self, path: str | os.PathLike[str], *, strict: bool = False) -> None:
        super().__init__(path)
        self.fs = _Streams(strict)
        self._strict = strict

    def set_up_storage_reader(self, metadata: Metadata, is_coordinator: bool, *args: Any,
                              **kwargs: Any) -> None:
        super().set_up_storage_reader(metadata, is_coordinator, *args, **kwargs)
        self._tensors = metadata.state_dict_metadata

    def _locate(self, file: AnyFile, items: list[ReadItem]) -> tuple[list[_Stored], list[ReadItem]]:
        """The items whose archive starts just as ours would, and the others."""
        candidates, heads, others = [], [], []
        for item in items:
            index, place = item.storage_index, self.storage_data[item.storage_index]
            tensor = self._tensors.get(index.fqn)
            shape = next((tuple(chunk.sizes) for chunk in getattr(tensor, "chunks", ())
                          if chunk.offsets == index.offset), None)
            if shape is None or place.transform_descriptors:
                others.append(item)
                continue
            head = frame(shape, tensor.properties.dtype).head
            candidates.append(_Stored(item, shape, tensor.properties.dtype,
                                      place.offset + len(head)))
            heads.append(weft.Range(bytearray(len(head)), place.offset))
        file.read_batch(heads)
        located = []
        for stored, found in zip(candidates, heads):
            if found.buffer == frame(stored.shape, stored.dtype).head:
                located.append(stored)
            else:
                others.append(stored.item)
        return located, others

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> torch.futures.Future[None]:
        by_file, rest = defaultdict(list), []
        for item in plan.items:
            if item.type == LoadItemType.BYTE_IO or 0 in item.lengths:
                rest.append(item)
            else:
                by_file[self.storage_data[item.storage_index].relative_path].append(item)
        for name, items in by_file.items():
            with opened(self.path / name, self._strict) as file:
                located, others = self._locate(file, items)
                if others and self._strict:
                    raise OSError(errno.ENOTSUP, f"{others[0].storage_index.fqn!r} cannot be read "
                                  "in place: it is strided, compressed, damaged, or from another "
                                  "version of PyTorch", str(self.path / name))
                _read_tensors(file, self.path / name, located, planner, self._strict)
            rest += others
        return super().read_data(dataclasses.replace(plan, items=rest), planner)
