#!/usr/bin/env python3
"""One directory of a million files on four shards, beside one of 10,000 in a cluster of its own.

The two take turns, and each figure is the median of the rounds.
"""

from __future__ import annotations

import multiprocessing
import os
import random
import statistics
import time
from collections.abc import Callable

from scratch_cluster import MIB, Cluster, parser, peak_mib, started

SMALL = 10_000
SAMPLE = 2000
ROUNDS = 5


def fill(cluster: Cluster, count: int) -> None:
    (cluster.mount / "data").mkdir()
    with multiprocessing.Pool(2) as pool:
        paths = (f"{cluster.mount}/data/{number:07}" for number in range(count))
        for _ in pool.imap_unordered(os.mknod, paths, chunksize=1000):
            pass


def microseconds_each(action: Callable[[str], object], paths: list[str]) -> float:
    began = time.monotonic()
    for path in paths:
        action(path)
    return (time.monotonic() - began) / len(paths) * 1e6


def create(path: str) -> None:
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL))


def measure_round(cluster: Cluster, count: int) -> dict[str, float]:
    new = [f"{cluster.mount}/data/new{random.getrandbits(64)}" for _ in range(SAMPLE)]
    figures = {"create, us": microseconds_each(create, new)}
    for path in new:
        os.unlink(path)
    with cluster.new_mount() as mount:
        old = [f"{mount}/data/{number:07}" for number in random.sample(range(count), SAMPLE)]
        figures["cold lookup, us"] = microseconds_each(os.stat, old)
    with cluster.new_mount() as mount:
        began = time.monotonic()
        with os.scandir(mount / "data") as listing:
            next(listing)
            figures["first entry, ms"] = (time.monotonic() - began) * 1e3
    return figures


def report_whole_listing(cluster: Cluster, count: int) -> None:
    with cluster.new_mount() as mount:
        began = time.monotonic()
        with os.scandir(mount / "data") as listing:
            if sum(1 for _ in listing) != count:
                raise SystemExit("the listing is wrong")
        print(f"whole listing: {time.monotonic() - began:.1f} s")
        for name, path in (("creating", cluster.mount), ("listing", mount)):
            stats = cluster.stats(path)
            print(f"{name} client: cache {stats['metadata_cache_bytes'] / MIB:.0f} MiB, "
                  f"process at most {peak_mib(stats['pid']):.0f} MiB")


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--files", type=int, default=1_000_000)
    options = arguments.parse_args()
    with started(options, "--shards", 4) as small, started(options, "--shards", 4) as huge:
        sizes = ((small, SMALL), (huge, options.files))
        for cluster, count in sizes:
            fill(cluster, count)
        calls = huge.stats(huge.mount)["calls"]
        print(f"calls while filling: {calls['create']} create, {calls['lookup']} lookup")

        rounds = [[measure_round(*size) for size in sizes] for _ in range(ROUNDS)]
        for name in rounds[0][0]:
            low, high = (statistics.median(both[i][name] for both in rounds) for i in (0, 1))
            print(f"{name}: {low:.1f} at {SMALL:,}, {high:.1f} at {options.files:,} "
                  f"({high / low:.2f}x)")
        report_whole_listing(huge, options.files)
        shards = huge.services("meta")
        print("entries on each shard:", [shard["entries"] for shard in shards])
        print("shards' memory at most, MiB:", [round(peak_mib(shard["pid"])) for shard in shards])


if __name__ == "__main__":
    main()
