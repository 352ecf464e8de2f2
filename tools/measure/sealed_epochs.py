#!/usr/bin/env python3
"""Shuffled epochs over small files, unsealed and sealed.

Each round reads each tree three times through a new mount: cold, warm, and after the kernel has
dropped its caches. Each figure is the median of the rounds. Needs root.
"""

from __future__ import annotations

import argparse
import random
import time
from pathlib import Path

from experiment import Row, Table, conduct, medians, positive
from scratch_cluster import Cluster, parser, started
from workloads import WorkloadError, block

CLASSES = 20
EPOCHS = ("first", "second", "after drop_caches")
TREES = ("unsealed", "sealed")
METADATA = ("lookup", "get_attributes", "list", "list_hashes", "hold_open")


def name_of(number: int) -> str:
    return f"class{number % CLASSES}/{number}"


def fill(tree: Path, options: argparse.Namespace) -> None:
    for number in range(options.files):
        path = tree / name_of(number)
        if number < CLASSES:
            path.parent.mkdir(parents=True)
        path.write_bytes(block("sample", number, options.size))


def metadata_requests(cluster: Cluster, mount: Path) -> int:
    calls = cluster.stats(mount)["calls"]
    return sum(calls.get(method, 0) for method in METADATA)


def epoch(cluster: Cluster, mount: Path, tree: str, options: argparse.Namespace) -> Row:
    order = random.sample(range(options.files), options.files)
    paths = [f"{mount}/{tree}/{name_of(number)}" for number in order]
    before = metadata_requests(cluster, mount)
    samples = []
    began = time.monotonic()
    for path in paths:
        with open(path, "rb", buffering=0) as file:
            samples.append(file.read())
    seconds = time.monotonic() - began
    for number, sample in zip(order, samples):
        if sample != block("sample", number, options.size):
            raise WorkloadError(f"{tree}/{name_of(number)} is wrong")
    return {"files_per_s": options.files / seconds,
            "metadata_requests": metadata_requests(cluster, mount) - before}


def measure_round(cluster: Cluster, tree: str, options: argparse.Namespace) -> list[Row]:
    with cluster.new_mount() as mount:
        rows = [epoch(cluster, mount, tree, options) for _ in range(2)]
        Path("/proc/sys/vm/drop_caches").write_text("3")
        return [*rows, epoch(cluster, mount, tree, options)]


def compare(options: argparse.Namespace) -> list[Table]:
    with started(options) as cluster:
        for tree in TREES:
            fill(cluster.mount / tree, options)
        cluster.run("dataset", "seal", cluster.mount / "sealed")
        rounds = [[measure_round(cluster, tree, options) for tree in TREES]
                  for _ in range(options.rounds)]
    rows = []
    for index, name in enumerate(EPOCHS):
        both = [medians([each[tree][index] for each in rounds]) for tree in range(len(TREES))]
        rows += [{"epoch": name, "tree": tree, **row,
                  "ratio": row["files_per_s"] / both[0]["files_per_s"]}
                 for tree, row in zip(TREES, both)]
    method = (f"One process reads {options.files:,} files of {options.size:,} bytes in random "
              f"order. Rounds: {options.rounds}.")
    return [Table("sealed_epochs", method, rows)]


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--files", type=positive, default=5000)
    arguments.add_argument("--size", type=positive, default=16384, help="of each, in bytes")
    arguments.add_argument("--rounds", type=positive, default=3)
    conduct(arguments, compare)


if __name__ == "__main__":
    main()
