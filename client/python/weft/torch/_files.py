"""Files of tensors: through libweft where they are on Weft, and through the kernel elsewhere."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

import torch

import weft
from weft._memory import memory_of


class PlainFile:
    """The part of weft.File that this package uses, for any other filesystem."""

    def __init__(self, fd: int) -> None:
        self._fd = fd

    def _move(self, call: Callable[[int, list[memoryview], int], int], buffer: object,
              where: weft.Range) -> int:
        memory = memory_of(buffer)
        view = memoryview((ctypes.c_char * memory.size).from_address(memory.address)).cast("B")
        length, done = memory.size // where.count, 0
        while done < memory.size:
            piece, within = divmod(done, length)
            moved = call(self._fd, [view[done:done + length - within]],
                         where.offset + piece * where.stride + within)
            if not moved:
                break
            done += moved
        return done

    def _read(self, part: weft.Range) -> int:
        if not isinstance(part.buffer, torch.Tensor) or part.buffer.is_cpu:
            return self._move(os.preadv, part.buffer, part)
        staged = torch.empty_like(part.buffer, device="cpu")
        done = self._move(os.preadv, staged, part)
        part.buffer.copy_(staged)
        return done

    def _write(self, part: weft.Range) -> int:
        source = part.buffer.cpu() if isinstance(part.buffer, torch.Tensor) else part.buffer
        return self._move(os.pwritev, source, part)

    def read_batch(self, ranges: Iterable[weft.Range]) -> list[int]:
        return [self._read(part) for part in ranges]

    def write_batch(self, ranges: Iterable[weft.Range]) -> list[int]:
        return [self._write(part) for part in ranges]

    def size(self) -> int:
        return os.fstat(self._fd).st_size

    def sync(self) -> None:
        os.fsync(self._fd)


AnyFile: TypeAlias = "weft.File | PlainFile"


@contextlib.contextmanager
def taken(plain: io.FileIO, path: str | os.PathLike[str], strict: bool) -> Iterator[AnyFile]:
    """The same file, through libweft where it can be. In the end both are closed."""
    with contextlib.ExitStack() as cleanup:
        fd = cleanup.enter_context(plain).fileno()
        file: AnyFile
        try:
            file = cleanup.enter_context(weft.open(fd, strict=strict))
        except OSError as error:
            if strict or error.errno != errno.EXDEV:
                raise OSError(error.errno, error.strerror, os.fspath(path)) from None
            file = PlainFile(fd)
        yield file


@contextlib.contextmanager
def opened(path: str | os.PathLike[str], strict: bool) -> Iterator[AnyFile]:
    with taken(io.FileIO(path), path, strict) as file:
        yield file


@contextlib.contextmanager
def created(path: Path, strict: bool, mode: int | None = None) -> Iterator[AnyFile]:
    """A new file, which in the end is either durable or gone. It is never more open than `mode`."""
    fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666 if mode is None else mode)
    try:
        with taken(io.FileIO(fd, "r+"), path, strict) as file:
            if mode is not None:
                os.fchmod(fd, mode)  # The umask has had its share.
            yield file
            file.sync()
    except BaseException:
        with contextlib.suppress(OSError):
            path.unlink()
        raise


def read_whole(file: AnyFile, path: object, ranges: Sequence[weft.Range]) -> None:
    """Reads ranges that must all lie within the file."""
    for part, done in zip(ranges, file.read_batch(ranges)):
        if done != memory_of(part.buffer).size:
            raise OSError(errno.EIO, f"{path} was cut short: it lacks bytes from {part.offset} on")


def sync_directory(path: Path) -> None:
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
