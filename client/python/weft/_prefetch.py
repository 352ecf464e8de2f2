"""Reading files in the background, before the program asks for them."""

from __future__ import annotations

import contextlib
import itertools
import os
import queue
import stat
import threading
from collections.abc import Iterable

from weft._file import AnyPath

_THREADS = 8
_MAX_WAITING = 4096
_STEP = 1 << 20

# A mount lets the first open of a file this large read past the page cache.
_LEAST_STREAMED = 64 << 20


def _read(path: bytes, limit: int, buffer: memoryview) -> None:
    found = os.stat(path)
    if not stat.S_ISREG(found.st_mode):
        return
    if found.st_size >= _LEAST_STREAMED:
        open(path, "rb", buffering=0).close()
    left = min(limit, found.st_size)
    with open(path, "rb", buffering=0) as file:
        while left > 0 and (count := file.readinto(buffer[:left])):
            left -= count


class _Readers:
    def __init__(self) -> None:
        self._waiting: queue.SimpleQueue[tuple[bytes, int]] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._threads = 0

    def add(self, path: bytes, limit: int) -> bool:
        with self._lock:
            if self._waiting.qsize() >= _MAX_WAITING:
                return False
            self._waiting.put((path, limit))
            if self._threads < _THREADS:
                threading.Thread(target=self._work, name="weft-prefetch", daemon=True).start()
                self._threads += 1
        return True

    def _work(self) -> None:
        buffer = memoryview(bytearray(_STEP))
        while True:
            path, limit = self._waiting.get()
            # Whoever reads the file later hears what is wrong with it.
            with contextlib.suppress(OSError, ValueError):
                _read(path, limit, buffer)


_readers = _Readers()


def _start_afresh() -> None:
    global _readers
    _readers = _Readers()


os.register_at_fork(after_in_child=_start_afresh)  # The threads stay with the parent.


def prefetch(paths: AnyPath | Iterable[AnyPath], *, max_bytes: int = 64 << 20) -> int:
    """Hints that these files will be read soon, in this order, and returns at once.

    The first `max_bytes` of each are brought into the page cache, and into the mount's cache drive
    if it has one. It gives the number of paths taken: fewer than all once 4,096 are waiting.
    """
    if max_bytes < 0:
        raise ValueError(f"max_bytes must not be negative, and is {max_bytes}")
    if isinstance(paths, (str, bytes, os.PathLike)):
        paths = [paths]
    taken = 0
    for path in itertools.islice(paths, _MAX_WAITING):
        name = os.fsencode(path)
        if not _readers.add(name if os.path.isabs(name) else os.path.join(os.getcwdb(), name),
                            max_bytes):
            break
        taken += 1
    return taken
