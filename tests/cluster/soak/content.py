"""Files whose every byte follows from their names."""

import os
import zlib
from pathlib import Path

from harness.files import MIB, difference, noise, opened

LARGEST = 32 * MIB

# Each file is a window into this, so making and checking data costs next to nothing.
_POOL = memoryview(noise(LARGEST + 16 * MIB))


class Wrong(Exception):
    """Weft gave an answer, and it is not the right one."""


def content(name: str, size: int) -> memoryview:
    assert size <= LARGEST
    start = zlib.crc32(name.encode()) % (len(_POOL) - LARGEST)
    return _POOL[start:start + size]


def check(source: object, got: bytes | bytearray, want: memoryview) -> None:
    if len(got) != len(want) or not got.startswith(want):
        raise Wrong(f"{source}: {difference(bytes(got), bytes(want))}")


def write(path: Path, data: memoryview) -> None:
    with open(path, "xb") as file:
        for start in range(0, len(data), MIB):
            file.write(data[start:start + MIB])


def read_back(path: Path, want: memoryview) -> None:
    """Checks a whole file, and drops its pages, so that the next read reaches Weft too."""
    with opened(path) as fd:
        at = 0
        while got := os.read(fd, MIB):
            check(f"{path}, from byte {at}", got, want[at:at + len(got)])
            at += len(got)
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
    if at != len(want):
        raise Wrong(f"{path} ends after {at} of {len(want)} bytes")
