#!/usr/bin/env python3
"""What the statistics and a full trace cost, as shares of the CPU time of cheap operations."""

from __future__ import annotations

import collections
import contextlib
import json
import math
import os
import signal
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from commands import run
from scratch_cluster import MIB, Cluster, cpu_seconds, parser, started

FILE_MIB = 256
SETTLE_SECONDS = 0.03  # For the last closes, and for the reader to take the last records.


class Workload(NamedTuple):
    name: str
    path: Path
    operations: int  # In one run. Many short runs even out a noisy machine.


class Cost(NamedTuple):
    """Microseconds of CPU time for one operation, in user space and in the kernel."""

    program: float
    mount: float
    servers: float
    reader: float


class Bench:
    def __init__(self, cluster: Cluster, loops: Path, programs: int) -> None:
        self.cluster = cluster
        self.loops = loops
        self.programs = programs
        self.trace = cluster.directory / "trace.jsonl"
        self.last_trace = ""
        self.mount = [cluster.stats(cluster.mount)["pid"]]
        self.servers = [service["pid"] for service in cluster.services()]

    @contextlib.contextmanager
    def traced(self) -> Iterator[int]:
        command = [*self.cluster.program, "trace", self.cluster.mount, "--calls", "-o", self.trace]
        with subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True) as reader:
            assert reader.stderr is not None
            try:
                reader.stderr.readline()
                yield reader.pid
            finally:
                reader.send_signal(signal.SIGINT)
            if not (summary := reader.stderr.read()).endswith(" 0 dropped\n"):
                raise SystemExit(f"the trace is not whole: {summary}")
        self.last_trace = self.trace.read_text()
        self.trace.unlink()  # Or the next run would pay for writing it back.

    def cost(self, workload: Workload, reader: list[int]) -> Cost:
        groups = (self.mount, self.servers, reader)
        before = [cpu_seconds(pids) for pids in groups]
        command = [str(self.loops), workload.name, str(workload.path),
                   str(workload.operations // self.programs)]
        programs = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(self.programs)]
        program = sum(float(each.communicate()[0]) for each in programs)
        time.sleep(SETTLE_SECONDS)
        spent = [cpu_seconds(pids) - earlier for pids, earlier in zip(groups, before)]
        return Cost(*(seconds * 1e6 / workload.operations for seconds in (program, *spent)))

    def traced_cost(self, workload: Workload) -> Cost:
        with self.traced() as reader:
            return self.cost(workload, [reader])

    def pair(self, workload: Workload, traced_first: bool) -> tuple[Cost, Cost]:
        if traced_first:
            on = self.traced_cost(workload)
            return self.cost(workload, []), on
        return self.cost(workload, []), self.traced_cost(workload)

    def statistics_us(self, workload: Workload, ns: dict[str, float]) -> float:
        """The last trace tells how often each statistic is kept. A call has a meter at each end."""
        counts: collections.Counter[str] = collections.Counter()
        for record in map(json.loads, self.last_trace.splitlines()):
            if record["kind"] == "op":
                counts.update(meter=1)
            else:
                counts.update(meter=2, reply=1, ledger=record["server"].startswith("target"))
        return sum(ns[kind] * count for kind, count in counts.items()) / workload.operations / 1e3


def prepare(mount: Path) -> list[Workload]:
    directory = mount / "datasets/train/shard-0001"
    directory.mkdir(parents=True)
    file = directory / "sample-000001.bin"
    with file.open("wb") as writer:
        for _ in range(FILE_MIB):
            writer.write(os.urandom(MIB))
        os.fsync(writer.fileno())
    (mount / "datasets/new").mkdir()
    return [Workload("stat", file, 8_000), Workload("read", file, 800),
            Workload("create", mount / "datasets/new", 200)]


def spread(shares: list[float]) -> str:
    """The median, and its 95% confidence interval by ranks."""
    ranked = sorted(shares)
    outside = max(int(len(ranked) / 2 - math.sqrt(len(ranked))), 0)
    return f"{statistics.median(ranked):.1%} ({ranked[outside]:.1%} to {ranked[-1 - outside]:.1%})"


def report(bench: Bench, workload: Workload, rounds: int, ns: dict[str, float]) -> None:
    bench.cost(workload, [])
    pairs = [bench.pair(workload, number % 2 == 1) for number in range(rounds)]
    print(f"{workload.name}:")
    for label, costs in zip(("off", "on"), zip(*pairs)):
        medians = map(statistics.median, zip(*costs))
        parts = (f"{part} {us:.2f}" for part, us in zip(Cost._fields, medians))
        print(f"  trace {label}: {statistics.median(map(sum, costs)):.2f} us ({', '.join(parts)})")
    kept = bench.statistics_us(workload, ns)
    whole = statistics.median(sum(off) for off, _ in pairs)
    print(f"  statistics: {kept:.3f} us, {kept / whole:.2%}")
    print("  tracing with the reader:", spread([sum(on) / sum(off) - 1 for off, on in pairs]))
    print("  without the reader:",
          spread([(sum(on) - on.reader) / sum(off) - 1 for off, on in pairs]), flush=True)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--rounds", type=int, default=100, help="pairs of runs")
    arguments.add_argument("--programs", type=int, default=4,
                           help="at once; with one, the mount spends much of its time polling")
    arguments.add_argument("--only", choices=("stat", "read", "create"))
    options = arguments.parse_args()
    loops = options.weft.with_name("overhead")
    ns = {kind: float(cost) for kind, cost in map(str.split, run(loops, "statistics").splitlines())}
    print("nanoseconds for each:", ns)
    with started(options, "--provider", "tcp") as cluster:
        bench = Bench(cluster, loops, options.programs)
        for workload in prepare(cluster.mount):
            if options.only in (None, workload.name):
                report(bench, workload, options.rounds, ns)


if __name__ == "__main__":
    main()
