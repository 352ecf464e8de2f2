#!/usr/bin/env python3
"""What a stock cluster costs: to start, while idle, and with files of 1 GiB and 10 GiB."""

from __future__ import annotations

import os
import random
import time
from pathlib import Path

from scratch_cluster import MIB, Cluster, cpu_seconds, parser, peak_mib, started

IDLE_SECONDS = 20
BLOCK = random.Random(0).randbytes(MIB)


def disk_mib(cluster: Cluster) -> float:
    files = (file for service in cluster.services() for file in Path(service["dir"]).rglob("*"))
    return sum(file.stat().st_blocks for file in files) * 512 / MIB


def write_and_read(path: Path, mib: int) -> None:
    with path.open("wb", buffering=0) as writer:
        for _ in range(mib):
            writer.write(BLOCK)
        os.fsync(writer.fileno())
    with path.open("rb", buffering=0) as reader:
        if sum(reader.read(MIB) == BLOCK for _ in range(mib)) != mib:
            raise SystemExit(f"{path} reads back wrong")


def main() -> None:
    with started(parser(__doc__).parse_args()) as cluster:
        print(f"weft up: {cluster.start_seconds:.2f} s")
        pids = [service["pid"] for service in cluster.services()]
        pids.append(cluster.stats(cluster.mount)["pid"])
        before = cpu_seconds(pids)
        time.sleep(IDLE_SECONDS)
        print(f"idle: {(cpu_seconds(pids) - before) / IDLE_SECONDS:.2%} of a core, "
              f"{sum(map(peak_mib, pids)):.0f} MiB of memory, {disk_mib(cluster):.1f} MiB of disk")

        for gib in (1, 10):
            write_and_read(cluster.mount / f"{gib}-gib", gib * 1024)
            used = [round(server["used_bytes"] / MIB) for server in cluster.services("storage")]
            print(f"after a {gib} GiB file: at most {sum(map(peak_mib, pids)):.0f} MiB of memory, "
                  f"MiB on each server {used}")

        for number in range(1000):
            (cluster.mount / str(number)).mkdir()
        print("directories on each shard:",
              [shard["directories"] for shard in cluster.services("meta")])


if __name__ == "__main__":
    main()
