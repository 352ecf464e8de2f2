"""Files and clusters."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterable
from typing import NoReturn, TypeAlias, TypeVar

from weft._batch import Range, transfer
from weft._library import READ, WRITE, call, fetch, unsigned

AnyPath: TypeAlias = "str | bytes | os.PathLike[str] | os.PathLike[bytes]"
_Self = TypeVar("_Self", bound="_Handle")

_FLAGS = {
    "r": os.O_RDONLY,
    "r+": os.O_RDWR,
    "w": os.O_WRONLY | os.O_CREAT | os.O_TRUNC,
    "w+": os.O_RDWR | os.O_CREAT | os.O_TRUNC,
    "x": os.O_WRONLY | os.O_CREAT | os.O_EXCL,
    "x+": os.O_RDWR | os.O_CREAT | os.O_EXCL,
}


def _c_string(path: AnyPath) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise ValueError(f"the path {path!r} holds a null byte")
    return encoded


class _Handle:
    def __init__(self, handle: int, closer: str) -> None:
        self._handle = handle
        self._close = weakref.finalize(self, call, closer, handle)
        self._close.atexit = False  # A daemon thread may still be using it then.

    def close(self) -> None:
        self._close()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        # In another process, the same number would mean something else.
        raise TypeError(f"a weft.{type(self).__name__} cannot be pickled; a forked process "
                        "inherits it, and any other opens its own")


class Cluster(_Handle):
    """A connection that needs no mount. weft.connect() makes one."""


class File(_Handle):
    """An open file, which threads and forked processes may share. weft.open() makes one.

    A buffer is anything contiguous: an object with the buffer protocol or the CUDA array
    interface, a NumPy array or a tensor. Once a call has ended, nothing touches its buffers.
    """

    def __init__(self, handle: int, cluster: Cluster | None, strict: bool) -> None:
        super().__init__(handle, "weft_close")
        self._cluster = cluster  # Keeps it connected.
        self._strict = strict

    def read_into(self, buffer: object, offset: int = 0) -> int:
        """Fills the buffer, and gives the number of bytes: fewer only at the end of the file."""
        return self.read_batch([Range(buffer, offset)])[0]

    def write(self, buffer: object, offset: int) -> int:
        """Writes all of the buffer. Every node then sees it, and sync() makes it durable."""
        return self.write_batch([Range(buffer, offset)])[0]

    def read_batch(self, ranges: Iterable[Range]) -> list[int]:
        """Reads the ranges at once, in no order, and gives the number of bytes of each."""
        return transfer(READ, self._handle, ranges, self._strict)

    def write_batch(self, ranges: Iterable[Range]) -> list[int]:
        """Writes the ranges at once, in no order, and gives the number of bytes of each."""
        return transfer(WRITE, self._handle, ranges, self._strict)

    def size(self) -> int:
        return call("weft_size", self._handle)

    def truncate(self, size: int) -> None:
        call("weft_truncate", self._handle, unsigned("size", size))

    def sync(self) -> None:
        call("weft_sync", self._handle)


def connect(config: AnyPath) -> Cluster:
    """Connects to the cluster that this cluster.toml describes."""
    return Cluster(fetch("weft_connect", _c_string(config)), "weft_disconnect")


def open(file: AnyPath | int, mode: str = "r", *, cluster: Cluster | None = None,
         strict: bool = False) -> File:
    """Opens a path on a Weft mount, or a path from the root of `cluster`, or a descriptor.

    The mode is r, w or x, with or without +. A descriptor stays the caller's, and keeps the mode
    that it has. With `strict`, GPU memory that cannot be reached directly is an error.
    """
    flags = _FLAGS.get(mode.replace("b", "", 1))
    if flags is None:
        raise ValueError(f"the mode must be one of {', '.join(_FLAGS)}, not {mode!r}")
    if not isinstance(file, int):
        handle = fetch("weft_open", cluster._handle if cluster else 0, _c_string(file),
                       flags | os.O_CLOEXEC, 0o666)
    elif cluster is None:
        handle = fetch("weft_open_fd", unsigned("descriptor", file, bits=31))
    else:
        raise ValueError("a descriptor belongs to a mount, and takes no cluster")
    return File(handle, cluster, strict)
