"""Holds a process to a share of one core, with a cgroup of version 1 or 2. Needs root."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

PERIOD_US = 100_000  # The kernel's default.


def cpu_hierarchy() -> tuple[Path, bool]:
    """Where the cpu controller is mounted, and whether that is version 2."""
    for line in Path("/proc/mounts").read_text().splitlines():
        _, path, kind, flags, *_ = line.split()
        if kind == "cgroup" and "cpu" in flags.split(","):
            return Path(path), False
        if kind == "cgroup2" and "cpu" in Path(path, "cgroup.subtree_control").read_text().split():
            return Path(path), True
    raise OSError("no cgroup has the cpu controller; with version 2, write +cpu to "
                  "/sys/fs/cgroup/cgroup.subtree_control")


def group_of(pid: int, controller: str) -> str:
    lines = (line.split(":", 2) for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines())
    return next(path for _, names, path in lines if controller in names.split(","))


@contextlib.contextmanager
def limited(pid: int, percent: int) -> Iterator[None]:
    root, unified = cpu_hierarchy()
    home = root / group_of(pid, "" if unified else "cpu").lstrip("/")
    group = root / f"weft-measure-{pid}"
    quota = PERIOD_US * percent // 100
    settings = ({"cpu.max": f"{quota} {PERIOD_US}"} if unified else
                {"cpu.cfs_period_us": f"{PERIOD_US}", "cpu.cfs_quota_us": f"{quota}"})
    group.mkdir()
    try:
        for name, value in (*settings.items(), ("cgroup.procs", str(pid))):
            (group / name).write_text(value)
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            (home / "cgroup.procs").write_text(str(pid))
        group.rmdir()
