"""Writes a file for each rank, and publishes the metadata once all of them are durable."""

from __future__ import annotations

import contextlib
import io
import os
import re
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import torch
from torch.distributed.checkpoint import FileSystemWriter, Metadata, SavePlan, SavePlanner
from torch.distributed.checkpoint.filesystem import FileSystem, _StorageInfo
from torch.distributed.checkpoint.storage import WriteResult

import weft
from weft.torch._files import created, sync_directory
from weft.torch._tensors import alignment, packed, refuse_staging
from weft.torch.dcp._archive import frame, is_plain

_BATCH_BYTES = 256 << 20  # Bounds the copies that a planner or a strided tensor makes us hold.


def _files_named_by(metadata: Path) -> set[str]:
    """Found in the pickle's bytes, since a save must not run what an old checkpoint holds."""
    try:
        pickled = metadata.read_bytes()
    except FileNotFoundError:
        return set()
    return {name.decode() for name in re.findall(rb"__\d+_[0-9a-f]+\.distcp", pickled)}


class _Publisher(FileSystem):
    """Lets FileSystemWriter.finish() replace the metadata atomically and durably.

    Other files in the directory may be those of a save that is under way, so only the ones that
    the replaced metadata names are removed.
    """

    @contextlib.contextmanager
    def create_stream(self, path: Path, mode: str) -> Iterator[IO[Any]]:
        self._draft = path.with_name(f".weft-{uuid.uuid4().hex}.tmp")  # Saves share `path`.
        with open(self._draft, mode) as stream:
            yield stream
            stream.flush()  # PyTorch syncs without it.
            os.fsync(stream.fileno())

    def rm_file(self, path: Path) -> None:
        """The old metadata stays, until the rename replaces it."""

    def rename(self, path: Path, new_path: Path) -> None:
        directory = path.parent
        # Readers prefer the metadata of all ranks, so that of a single rank replaces it too.
        replaced = {new_path, directory / ".metadata"}
        unused = set().union(*map(_files_named_by, replaced)) - _files_named_by(self._draft)
        sync_directory(directory)  # For the names of the ranks' files.
        self._draft.replace(new_path)
        for other in replaced - {new_path}:
            other.unlink(missing_ok=True)
        sync_directory(directory)
        for name in unused:
            (directory / name).unlink(missing_ok=True)


def _tensors_in(state: object) -> Iterator[torch.Tensor]:
    if isinstance(state, torch.Tensor):
        yield state
    elif isinstance(state, (Mapping, list, tuple)):
        for value in state.values() if isinstance(state, Mapping) else state:
            yield from _tensors_in(value)


def _pieces(data: torch.Tensor | io.BytesIO, offset: int, strict: bool) -> tuple[int, list[Any]]:
    """The padding that an item needs at this offset, and its pieces, which all have `nbytes`."""
    if isinstance(data, io.BytesIO):
        return 0, [memoryview(data.getvalue())]
    tensor = data.detach()
    if not is_plain(tensor):
        refuse_staging(strict, tensor, "it is sparse, quantized or of a subclass")
        archive = io.BytesIO()
        torch.save(tensor.cpu(), archive)
        return _pieces(archive, offset, strict)
    head, tail = frame(tuple(tensor.shape), tensor.dtype)
    padding = -(offset + len(head)) % alignment(tensor.nbytes)
    return padding, [memoryview(bytes(padding) + head), packed(tensor, strict), memoryview(tail)]


class WeftWriter(FileSystemWriter):
    """A storage writer for save() and async_save(). PyTorch's FileSystemReader reads its output.

    A checkpoint that is already in the directory stays whole until the new one replaces it.
    """

    def __init__(self, path: str | os.PathLike[str], *, strict: bool = False,
                 overwrite: bool = True, cache_staged_state_dict: bool = False) -> None:
        super().__init__(path, sync_files=False, overwrite=overwrite,
                         cache_staged_state_dict=cache_staged_state_dict)
        self.fs = _Publisher()
        self._strict = strict

    def stage(self, state_dict: dict[str, Any]) -> Any:
        for tensor in _tensors_in(state_dict):
            refuse_staging(self._strict, tensor, "async_save() copies it to the host; use save()")
        return super().stage(state_dict)

    def write_data(self, plan: SavePlan,
                   planner: SavePlanner) -> torch.futures.Future[list[WriteResult]]:
        name = f"{plan.storage_data.prefix}{uuid.uuid4().hex}.distcp"
        results = []
        if plan.items:
            with created(self.path / name, self._strict) as file:
                batch, written, end = [], 0, 0
                for item in plan.items:
                    padding, pieces = _pieces(planner.resolve_data(item), end, self._strict)
                    start = end + padding
                    for piece in pieces:
                        batch.append(weft.Range(piece, end))
                        end += piece.nbytes
                    results.append(WriteResult(item.index, end - start,
                                               _StorageInfo(name, start, end - start)))
                    if end - written >= _BATCH_BYTES:
                        file.write_batch(batch)
                        batch, written = [], end
                file.write_batch(batch)
        future = torch.futures.Future()
        future.set_result(results)
        return future

    def finish(self, metadata: Metadata, results: list[list[WriteResult]]) -> None:
        sync_directory(self.path.resolve().parent)  # The checkpoint's own directory may be new.
        super().finish(metadata, results)
