"""Loads and saves safetensors files, each in one batch."""

from __future__ import annotations

import contextlib
import errno
import io
import itertools
import os
import stat
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path

import torch

import weft
from weft.torch import _header
from weft.torch._files import AnyFile, PlainFile, created, read_whole, sync_directory, taken
from weft.torch._tensors import alignment, allocate, packed, ranges_of, reachable


def _read_header(file: AnyFile, path: object) -> tuple[int, list[_header.Entry]]:
    """Where the tensors start, and their entries."""
    def read(offset: int, length: int) -> bytes:
        buffer = bytearray(length)
        read_whole(file, path, [weft.Range(buffer, offset)])
        return bytes(buffer)

    size = file.size()
    try:
        length = _header.length(read(0, min(size, _header.LENGTH_BYTES)), size)
        start = _header.LENGTH_BYTES + length
        return start, _header.decode(read(_header.LENGTH_BYTES, length), size - start)
    except ValueError as error:
        raise ValueError(f"{path} is not a valid safetensors file: {error}") from None


def _share(entry: _header.Entry, dim: int | Callable[[str], int | None], rank: int,
           world_size: int) -> tuple[list[int], list[int]]:
    """The first index and the shape of this rank's part."""
    corner, shape = [0] * len(entry.shape), list(entry.shape)
    chosen = dim(entry.name) if callable(dim) else dim
    if chosen is not None and -len(shape) <= chosen < len(shape):
        each = -(-shape[chosen] // world_size)
        corner[chosen] = min(rank * each, shape[chosen])
        shape[chosen] = min(each, shape[chosen] - corner[chosen])
    elif chosen is not None and callable(dim):
        raise ValueError(f"{entry.name!r} of shape {entry.shape} has no dimension {chosen}")
    return corner, shape


def load_slice(filename: str | os.PathLike[str], rank: int, world_size: int,
               dim: int | Callable[[str], int | None] = 0,
               device: str | int | torch.device = "cpu", *, strict: bool = False,
               cluster: weft.Cluster | None = None) -> dict[str, torch.Tensor]:
    """Loads one rank's part of each tensor, as torch.chunk() cuts it, and reads no other.

    `dim` is the dimension to cut, and a tensor that lacks it comes whole. Or it is a function
    from a tensor's name to its dimension, or to None for the whole. The rest is as in load_file().
    """
    if not 0 <= rank < world_size:
        raise ValueError(f"there is no rank {rank} among {world_size}")
    target = torch.device(f"cuda:{device}" if isinstance(device, int) else device)
    if strict and not reachable(target):
        raise OSError(errno.ENOTSUP, f"there is no direct path to the device {target}")
    landing = target if reachable(target) else torch.device("cpu")

    source: contextlib.AbstractContextManager[AnyFile]
    by_kernel = None
    if cluster:
        source = weft.open(filename, cluster=cluster, strict=strict)
    else:
        plain = io.FileIO(filename)
        source = taken(plain, filename, strict)
        # A process's first transfer waits for libfabric to load. If the header does not, the
        # tensors' pages are faulted in meanwhile. But the kernel reads ahead, past a slice's bytes.
        if world_size == 1 and not strict:
            by_kernel = PlainFile(plain.fileno())
    with source as file:
        start, entries = _read_header(by_kernel or file, filename)
        tensors, ranges = {}, []
        for entry in entries:
            corner, shape = _share(entry, dim, rank, world_size)
            tensors[entry.name] = allocate(shape, entry.dtype, landing)
            ranges += ranges_of(tensors[entry.name], corner, entry.shape, start + entry.begin)
        read_whole(file, filename, ranges)
    return {name: tensor.to(target) for name, tensor in tensors.items()}


def load_file(filename: str | os.PathLike[str], device: str | int | torch.device = "cpu", *,
              strict: bool = False, cluster: weft.Cluster | None = None) -> dict[str, torch.Tensor]:
    """Loads a safetensors file straight into new tensors on the device.

    With `strict`, it fails rather than stage bytes for a GPU or read a file that is not on Weft.
    With `cluster`, the path starts at that cluster's root.
    """
    return load_slice(filename, 0, 1, device=device, strict=strict, cluster=cluster)


def _check_savable(tensors: Mapping[str, torch.Tensor]) -> None:
    """Refuses what safetensors refuses, with the same types of exception."""
    if not isinstance(tensors, Mapping):
        raise ValueError(f"expected a dict of tensors, not {type(tensors).__name__}")
    for name, tensor in tensors.items():
        if not isinstance(name, str) or not isinstance(tensor, torch.Tensor):
            raise ValueError(f"expected a name and a tensor, not {name!r} and {type(tensor)}")
        if tensor.layout != torch.strided:
            raise ValueError(f"{name!r} is sparse; save its to_dense()")
        if not tensor.is_contiguous():
            raise ValueError(f"{name!r} is not contiguous; save its contiguous()")
    spans = sorted((str(tensor.device), tensor.data_ptr(), tensor.nbytes, name)
                   for name, tensor in tensors.items() if tensor.nbytes and tensor.data_ptr())
    for (device, address, size, name), following in itertools.pairwise(spans):
        if following[0] == device and following[1] < address + size:
            raise RuntimeError(f"{name!r} and {following[3]!r} share memory, and would not once "
                               "they are loaded; save only one of them, or a clone()")


def save_file(tensors: Mapping[str, torch.Tensor], filename: str | os.PathLike[str],
              metadata: Mapping[str, str] | None = None, *, strict: bool = False) -> None:
    """Saves a safetensors file, which takes its name only once it is whole and durable."""
    _check_savable(tensors)
    # The widest types go first, so that every tensor is aligned for those who map the file.
    names = sorted(tensors, key=lambda name: (-tensors[name].itemsize, name))
    ordered = {name: packed(tensors[name], strict) for name in names}
    sizes = [tensor.nbytes for tensor in ordered.values()]
    header = _header.encode(ordered, metadata, alignment(sum(sizes)))
    offsets = itertools.accumulate([0, len(header), *sizes])

    path = Path(os.path.realpath(filename))
    if path.exists() and not path.is_file():
        raise OSError(errno.EISDIR if path.is_dir() else errno.EINVAL,
                      "only a regular file can be replaced", os.fspath(filename))
    mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else None
    draft = path.with_name(f".weft-{uuid.uuid4().hex}.tmp")
    try:
        with created(draft, strict, mode) as file:
            file.write_batch(map(weft.Range, [header, *ordered.values()], offsets))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_directory(path.parent)
