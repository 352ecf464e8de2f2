#!/usr/bin/env python3
"""Many libweft clients write and verify at once, and what each costs a server in memory.

Each client is a process with a session of its own. It writes a file that lies on every target, and
an unaligned record of one shared file, and syncs both. It then checks every byte of the next
client's. A few clients first move as much, to fill the buffers and caches that do not depend on the
number of clients. What a server grows by after that is put down to the clients.
"""

from __future__ import annotations

import contextlib
import json
import multiprocessing
import os
import random
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from experiment import positive
from scratch_cluster import MIB, Cluster, parser, peak_mib, started

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "client/python"))
import weft  # noqa: E402

FILE_SIZE = 4 * MIB
RECORD_SIZE = 47_008
WARMING_CLIENTS = 4
PHASE_SECONDS = 300
PHASES = ("connect", "write", "verify")


def content(number: int, size: int) -> bytes:
    return random.Random(f"{number}:{size}").randbytes(size)


def check(file: weft.File, offset: int, want: bytes, name: str) -> None:
    got = bytearray(len(want))
    if file.read_into(got, offset) != len(want) or got != want:
        raise ValueError(f"{name} is wrong in the {len(want)} bytes from {offset}")


@dataclass(frozen=True)
class Job:
    config: Path
    directory: str  # From the cluster's root.
    clients: int
    files: int

    def phases(self, rank: int) -> Iterator[None]:
        """One client's work. It pauses after each of PHASES."""
        own = range(rank, self.files, self.clients)
        with weft.connect(self.config) as cluster, \
                weft.open(f"{self.directory}/shared", "r+", cluster=cluster) as shared:
            yield
            for number in own:
                with weft.open(f"{self.directory}/{number}", "x", cluster=cluster) as file:
                    file.write(content(number, FILE_SIZE), 0)
                    file.sync()
                shared.write(content(number, RECORD_SIZE), number * RECORD_SIZE)
            shared.sync()
            yield
            for number in ((each + 1) % self.files for each in own):
                with weft.open(f"{self.directory}/{number}", cluster=cluster) as file:
                    check(file, 0, content(number, FILE_SIZE), f"file {number}")
                check(shared, number * RECORD_SIZE, content(number, RECORD_SIZE), "the shared file")
            yield

    def serve(self, rank: int, pipe: Connection) -> None:
        try:
            for _ in self.phases(rank):
                pipe.send(None)
                pipe.recv()
            pipe.send(None)
        except Exception:
            pipe.send(f"client {rank}: {traceback.format_exc()}")


def await_all(pipes: list[Connection]) -> None:
    deadline = time.monotonic() + PHASE_SECONDS
    left = set(pipes)
    while left:
        ready = wait(list(left), max(deadline - time.monotonic(), 0))
        if not ready:
            raise SystemExit(f"{len(left)} clients took over {PHASE_SECONDS} s")
        for pipe in left.intersection(ready):
            left.remove(pipe)
            if failure := pipe.recv():
                raise SystemExit(failure)


def run_job(cluster: Cluster, clients: int, files: int) -> Iterator[tuple[str, float]]:
    """Gives each phase with its seconds, while all the clients are still connected."""
    directory = Path(tempfile.mkdtemp(dir=cluster.mount))
    cluster.run("setstripe", "-c", -1, "-S", "256K", directory)
    (directory / "shared").touch()
    job = Job(cluster.config, f"/{directory.name}", clients, files)
    context = multiprocessing.get_context("fork")
    pipes = []
    began = time.monotonic()
    try:
        for rank in range(clients):
            ours, theirs = context.Pipe()
            context.Process(target=job.serve, args=(rank, theirs), daemon=True).start()
            theirs.close()
            pipes.append(ours)
        for phase in PHASES:
            await_all(pipes)
            yield phase, time.monotonic() - began
            began = time.monotonic()
            for pipe in pipes:
                pipe.send(None)
        await_all(pipes)
    finally:
        for worker in multiprocessing.active_children():
            worker.kill()
            worker.join()


def resident_kib(pid: int) -> int:
    """Without files, whose pages all processes share."""
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").open())
    return int(fields["RssAnon"].split()[0])


def descriptors(pid: int) -> int:
    return len(os.listdir(f"/proc/{pid}/fd"))


def sessions(cluster: Cluster) -> set[str]:
    listed = json.loads(cluster.run("clients", cluster.directory, "--json"))["clients"]
    return {client["session"] for client in listed if client["mount_point"] is None}


def measure(cluster: Cluster, clients: int) -> dict[str, Any]:
    services = cluster.services()
    idle = {each["pid"]: descriptors(each["pid"]) for each in services}
    list(run_job(cluster, min(WARMING_CLIENTS, clients), clients))
    warm = {each["pid"]: resident_kib(each["pid"]) for each in services}
    earlier = sessions(cluster)

    seconds, seen, servers = {}, [], []
    for phase, seconds[phase] in run_job(cluster, clients, clients):
        seen.append(sessions(cluster) - earlier)
        servers = [{"role": each["role"], "id": each["id"],
                    "kib_per_client": (resident_kib(each["pid"]) - warm[each["pid"]]) / clients,
                    "descriptors_per_client":
                        (descriptors(each["pid"]) - idle[each["pid"]]) / clients,
                    "peak_mib": peak_mib(each["pid"])} for each in services]
    return {"clients": clients, "seconds": seconds, "servers": servers,
            "sessions_throughout": len(set.intersection(*seen))}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--clients", type=positive, default=200)
    arguments.add_argument("--cluster", type=Path, metavar="DIR",
                           help="the folder of a running local cluster, in place of a new one")
    arguments.add_argument("--json", action="store_true")
    options = arguments.parse_args()
    os.environ.setdefault("WEFT_LIBRARY", str(options.weft.resolve().parents[1] / "lib/libweft.so"))
    with contextlib.ExitStack() as stack:
        cluster = (Cluster([options.weft], options.cluster) if options.cluster
                   else stack.enter_context(started(options, "--provider", "tcp")))
        report = measure(cluster, options.clients)

    if options.json:
        print(json.dumps(report))
    else:
        print(f"{options.clients} clients:",
              ", ".join(f"{phase} {took:.1f} s" for phase, took in report["seconds"].items()))
        print(f"{'Server':14} {'KiB a client':>12} {'Descriptors a client':>21} {'Peak MiB':>9}")
        for each in report["servers"]:
            print(f"{each['role'] + ' ' + str(each['id']):14} {each['kib_per_client']:12.0f} "
                  f"{each['descriptors_per_client']:21.1f} {each['peak_mib']:9.0f}")
    if report["sessions_throughout"] != options.clients:
        raise SystemExit(f"only {report['sessions_throughout']} clients kept their sessions")


if __name__ == "__main__":
    main()
