#!/usr/bin/env python3
"""Creates per second on one shard and on several, with each shard held to a sliver of a core.

The limit makes the shards the bottleneck on a small machine. It was so if each shard used its
quota while the machine had time to spare. Each client is one process on a mount of its own. They
create empty files in a directory each, or in one that is split over the shards. The limit and the
clock start once they have been at it for a second. Another mount then lists the names. Each figure
is the median of the rounds. Needs root.
"""

from __future__ import annotations

import argparse
import contextlib
import multiprocessing
import os
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from cpu_limit import PERIOD_US, limited
from experiment import Row, Table, conduct, medians, positive
from scratch_cluster import Cluster, cpu_seconds, parser, started
from workloads import WorkloadError, create_empty
from workloads import cpu_seconds as machine_cpu_seconds

LAYOUTS = ("separate", "shared")
METHODS = ("lookup", "get_attributes")  # What the kernel may ask around a create.
WARM_UP_SECONDS = 1


def make_directories(cluster: Cluster, name: str, clients: int, layout: str) -> list[str]:
    """Gives each client's directory."""
    if layout == "shared":
        cluster.run("mkdir", "-c", "-1", cluster.mount / name)
        return [name] * clients
    names = [f"{name}.{client}" for client in range(clients)]
    for each in names:
        (cluster.mount / each).mkdir()
    return names


def check_names(cluster: Cluster, directories: list[str], counts: list[int]) -> None:
    made = [f"{directory}/{client}.{number}" for client, directory in enumerate(directories)
            for number in range(counts[client])]
    found = [f"{directory}/{name}" for directory in set(directories)
             for name in os.listdir(cluster.mount / directory)]
    if sorted(found) != sorted(made):
        raise WorkloadError(f"the {len(found)} names listed are not the {len(made)} created")


@contextlib.contextmanager
def creating(cluster: Cluster, mounts: list[Path], directories: list[str],
             mean_pause: float) -> Iterator[Callable[[], int]]:
    """The clients create files for as long as this lasts. It gives a way to count them."""
    counts = multiprocessing.RawArray("q", len(mounts))
    done = multiprocessing.RawArray("b", 1)

    def create(client: int) -> None:
        prefix = f"{mounts[client]}/{directories[client]}/{client}"
        while not done[0]:
            create_empty(f"{prefix}.{counts[client]}")
            counts[client] += 1
            if mean_pause:
                time.sleep(random.uniform(0, 2 * mean_pause))

    workers = [multiprocessing.get_context("fork").Process(target=create, args=(client,))
               for client in range(len(mounts))]
    for worker in workers:
        worker.start()
    yield lambda: sum(counts)
    done[0] = True
    for worker in workers:
        worker.join()
    if any(worker.exitcode for worker in workers):
        raise WorkloadError("a client failed")
    check_names(cluster, directories, list(counts))


def wakes(pid: int) -> int:
    """How often the process's first thread has gone to sleep."""
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").open())
    return int(fields["voluntary_ctxt_switches"])


def read_meters(pids: list[int], creates: Callable[[], int]) -> Row:
    return {"seconds": time.monotonic(), "creates": creates(), "shard_cpu": cpu_seconds(pids),
            "wakes": sum(map(wakes, pids)), "machine_cpu": machine_cpu_seconds()}


def count_calls(cluster: Cluster, creates: Callable[[], int]) -> Row:
    calls = sum((Counter(shard["requests"]) for shard in cluster.services("meta")), Counter[str]())
    return {"creates": creates(), "all": calls.total(), **{name: calls[name] for name in METHODS}}


def growth(before: Row, after: Row) -> Row:
    return {key: value - before[key] for key, value in after.items()}


def measure_round(options: argparse.Namespace, cluster: Cluster, mounts: list[Path],
                  directories: list[str], mean_pause: float = 0) -> Row:
    pids = [shard["pid"] for shard in cluster.services("meta")]
    with (creating(cluster, mounts, directories, mean_pause) as creates,
          contextlib.ExitStack() as limits):
        time.sleep(WARM_UP_SECONDS)
        for pid in pids:
            limits.enter_context(limited(pid, options.percent))
        # Counting the calls starts a program, which must not take a core during the timed part.
        calls_before = count_calls(cluster, creates)
        before = read_meters(pids, creates)
        time.sleep(options.seconds)
        spent = growth(before, read_meters(pids, creates))
        calls = growth(calls_before, count_calls(cluster, creates))
    seconds, made = spent["seconds"], spent["creates"]
    if made == 0:
        raise WorkloadError(f"no file was created in {seconds:.0f} s")
    return {"creates_per_s": made / seconds, "calls_per_create": calls["all"] / calls["creates"],
            **{method: calls[method] / calls["creates"] for method in METHODS},
            "wakes_per_create": spent["wakes"] / made,
            "shard_us_per_create": spent["shard_cpu"] / made * 1e6,
            "other_us_per_create": (spent["machine_cpu"] - spent["shard_cpu"]) / made * 1e6,
            "quota_used_share": spent["shard_cpu"] / seconds / len(pids) / (options.percent / 100),
            "idle_share": 1 - spent["machine_cpu"] / seconds / (os.cpu_count() or 1)}


def measure_size(options: argparse.Namespace, shards: int) -> dict[str, Row]:
    with started(options, "--shards", shards) as cluster, contextlib.ExitStack() as clients:
        mounts = [clients.enter_context(cluster.new_mount()) for _ in range(options.clients)]
        figures = {layout: medians([
            measure_round(options, cluster, mounts,
                          make_directories(cluster, f"{layout}{number}", len(mounts), layout))
            for number in range(options.rounds)]) for layout in options.directories}
    return figures


def scale(options: argparse.Namespace) -> list[Table]:
    sizes = {shards: measure_size(options, shards) for shards in sorted(set(options.shards))}
    rows = [{"directories": layout, "shards": shards, **size[layout],
             "speedup": size[layout]["creates_per_s"] / sizes[min(sizes)][layout]["creates_per_s"]}
            for layout in options.directories for shards, size in sizes.items()]
    method = (f"{options.clients} clients create for {options.seconds} s. Each shard may run for "
              f"{options.percent}% of every {PERIOD_US // 1000} ms. Rounds: {options.rounds}.")
    return [Table("shard_scaling", method, rows)]


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--shards", type=positive, nargs="+", default=[1, 4])
    arguments.add_argument("--directories", choices=LAYOUTS, nargs="+", default=LAYOUTS)
    arguments.add_argument("--clients", type=positive, default=16)
    arguments.add_argument("--percent", type=positive, default=10, help="of a core, per shard")
    arguments.add_argument("--seconds", type=positive, default=3, help="of each round")
    arguments.add_argument("--rounds", type=positive, default=3)
    conduct(arguments, scale)


if __name__ == "__main__":
    main()
