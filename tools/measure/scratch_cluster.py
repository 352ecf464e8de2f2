"""A local cluster that lasts for one measurement."""

from __future__ import annotations

import argparse
import contextlib
import json
import multiprocessing
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from commands import run

MIB = 1 << 20


def parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("--weft", type=Path, default=Path("build/bin/weft"))
    arguments.add_argument("--work", type=Path, help="where clusters keep their data")
    return arguments


def peak_mib(pid: int) -> float:
    """The most memory that the process has had resident."""
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").open())
    return int(fields["VmHWM"].split()[0]) / 1024


def cpu_seconds(pids: list[int]) -> float:
    threads = [thread for pid in pids for thread in Path(f"/proc/{pid}/task").iterdir()]
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def unmount(path: Path) -> None:
    """Ends a mount, if there is one, and the workers that an interruption left on it."""
    for worker in multiprocessing.active_children():
        worker.kill()
        worker.join()
    # Asking the path itself would miss a mount whose process has died.
    if f"/{path.parent.name}/{path.name} " in Path("/proc/mounts").read_text():
        run("fusermount3", "-uz", path)


class Cluster:
    def __init__(self, program: Sequence[object], directory: Path) -> None:
        self.program = program
        self.directory = directory
        self.config = directory / "cluster.toml"
        self.mount = directory / "mnt"
        self.start_seconds = 0.0

    def run(self, *arguments: object) -> str:
        return run(*self.program, *arguments)

    def up(self, *flags: object) -> None:
        began = time.monotonic()
        self.run("up", self.directory, *flags)
        self.start_seconds = time.monotonic() - began

    def services(self, role: str | None = None) -> list[dict[str, Any]]:
        status = json.loads(self.run("status", self.directory, "--json"))
        return [service for service in status["services"] if role in (None, service["role"])]

    def stats(self, mount: Path) -> dict[str, Any]:
        return dict(json.loads(self.run("stats", mount, "--json")))

    @contextlib.contextmanager
    def new_mount(self) -> Iterator[Path]:
        """Another client, with nothing cached."""
        path = Path(tempfile.mkdtemp(dir=self.directory))
        try:
            self.run("mount", self.config, path)
            yield path
        finally:
            unmount(path)


@contextlib.contextmanager
def unstarted(options: argparse.Namespace, *wrapper: object) -> Iterator[Cluster]:
    """An empty folder for a cluster, whose commands run under the wrapper."""
    with tempfile.TemporaryDirectory(dir=options.work, prefix="weft-measure-") as directory:
        cluster = Cluster([*wrapper, options.weft], Path(directory))
        try:
            yield cluster
        finally:
            unmount(cluster.mount)
            if cluster.config.exists():
                cluster.run("down", directory)


@contextlib.contextmanager
def started(options: argparse.Namespace, *flags: object) -> Iterator[Cluster]:
    with unstarted(options) as cluster:
        cluster.up(*flags)
        yield cluster
