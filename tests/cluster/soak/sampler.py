"""Reads each process's memory and descriptors, and the space on disk."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from soak.record import DESCRIPTORS, DISK, MEMORY, Sample


def memory_bytes(pid: int) -> int:
    """Without the pages of files, which the kernel takes back as it likes."""
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text()
                  .splitlines())
    return sum(int(fields[key].split()[0]) << 10 for key in ("RssAnon", "RssShmem", "VmSwap"))


def disk_bytes(tops: Iterable[Path]) -> int:
    total = 0
    for top in tops:
        for directory, _, files in os.walk(top):
            for name in files:
                with contextlib.suppress(FileNotFoundError):
                    total += os.lstat(f"{directory}/{name}").st_blocks * 512
    return total


def take(seconds: float, pids: Mapping[str, int], disk_users: Mapping[str, list[Path]]) -> Sample:
    sample = Sample(seconds, {}, {MEMORY: {}, DESCRIPTORS: {}, DISK: {
        name: disk_bytes(tops) for name, tops in disk_users.items()}})
    for name, pid in pids.items():
        with contextlib.suppress(OSError, KeyError):  # It has just been killed.
            memory, descriptors = memory_bytes(pid), len(os.listdir(f"/proc/{pid}/fd"))
            sample.pids[name] = pid
            sample.levels[MEMORY][name], sample.levels[DESCRIPTORS][name] = memory, descriptors
    return sample
