#!/usr/bin/env python3
"""Epochs over a dataset through a mount's cache drive, with the servers behind limited links.

Each epoch reads and checks every file, in a new order and with the page cache dropped. The drive's
own rate is that of direct reads of the cache's files, 32 of 1 MiB at a time, in the same run. The
cache lies in --work. Needs root.
"""

from __future__ import annotations

import argparse
import contextlib
import mmap
import os
import random
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from experiment import Row, Table, check_file, conduct, positive
from link_scaling import behind_links
from scratch_cluster import MIB, Cluster, parser, unmount
from workloads import WorkloadError, byte_rate, measure, write_blocks

DRIVE_DEPTH = 32


@contextlib.contextmanager
def cached_mount(cluster: Cluster, mib: int) -> Iterator[tuple[Path, Path]]:
    mount, folder = cluster.directory / f"node{mib}", cluster.directory / f"cache{mib}"
    try:
        cluster.run("mount", cluster.config, mount, "--cache", folder, "--cache-size", f"{mib}M")
        if trouble := cluster.stats(mount)["cache"]["trouble"]:
            raise WorkloadError(f"the cache does not work: {trouble}")
        yield mount, folder
    finally:
        unmount(mount)
        shutil.rmtree(folder, ignore_errors=True)


def read_direct(places: list[tuple[Path, int]]) -> None:
    buffer = mmap.mmap(-1, MIB)
    files = {path: os.open(path, os.O_RDONLY | os.O_DIRECT) for path in dict(places)}
    for path, offset in places:
        os.preadv(files[path], [buffer], offset)


def drive_rate(folder: Path) -> float:
    """Over the whole MiBs that have been written, since a hole costs the drive nothing."""
    places = []
    for path in folder.glob("data.*"):
        with path.open("rb") as file:
            places += [(path, i * MIB) for i, block in enumerate(iter(partial(file.read, MIB), b""))
                       if len(block) == MIB and any(block[-64:])]
    timing = measure([partial(read_direct, places[i::DRIVE_DEPTH]) for i in range(DRIVE_DEPTH)])
    return byte_rate(len(places) * MIB, timing).rate


def read_files(paths: list[Path], mib: int) -> None:
    for path in paths:
        check_file(path, path.name, range(mib))


def epoch(options: argparse.Namespace, cluster: Cluster, mount: Path, number: int) -> Row:
    def counts() -> list[int]:
        stats = cluster.stats(mount)
        requests = stats["calls"].get("read", 0) + stats["calls"].get("read_small", 0)
        return [requests, stats["cache"]["hit_bytes"], stats["cache"]["miss_bytes"]]

    paths = [mount / str(i) for i in range(options.files)]
    random.Random(number).shuffle(paths)
    before = counts()
    timing = measure([partial(read_files, paths[i::options.workers], options.mib)
                      for i in range(options.workers)])
    requests, hit, miss = (now - then for now, then in zip(counts(), before))
    return {"epoch": number, "data_requests": requests, "hit_share": hit / (hit + miss),
            "mib_per_s": byte_rate(options.files * options.mib * MIB, timing).rate}


def epochs(options: argparse.Namespace) -> list[Table]:
    total = options.files * options.mib
    rows = []
    with behind_links(options, options.servers) as cluster:
        for i in range(options.files):
            write_blocks(cluster.mount / str(i), range(options.mib))
        for size in (total * 9 // 8, total // 2):
            with cached_mount(cluster, size) as (mount, folder):
                for number in range(1, options.epochs + 1):
                    row = epoch(options, cluster, mount, number)
                    drive = drive_rate(folder)
                    rows.append({"cache_mib": size, **row, "drive_mib_per_s": drive,
                                 "drive_share": row["mib_per_s"] / drive})
    method = (f"{options.files} files of {options.mib} MiB, read by {options.workers} processes. "
              f"{options.servers} servers behind links of {options.mbit} Mbit/s.")
    return [Table("dataset_cache", method, rows)]


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--servers", type=positive, default=2)
    arguments.add_argument("--mbit", type=positive, default=800, help="each link's rate")
    arguments.add_argument("--files", type=positive, default=8)
    arguments.add_argument("--mib", type=positive, default=128, help="of each file")
    arguments.add_argument("--workers", type=positive, default=2)
    arguments.add_argument("--epochs", type=positive, default=3)
    conduct(arguments, epochs)


if __name__ == "__main__":
    main()
