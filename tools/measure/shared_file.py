#!/usr/bin/env python3
"""Unaligned records in one file, interleaved by rank as in IOR-hard, against a file per process.

Ranks alternate between two mounts, so neighbouring records come from different clients. The time
includes open, fsync and close. A third mount then checks every byte. Each figure is the median of
the rounds. Needs root.
"""

from __future__ import annotations

import argparse
import os
from functools import partial
from pathlib import Path

from experiment import Row, Table, check_file, conduct, medians, positive
from scratch_cluster import parser, started
from workloads import block, byte_rate, measure, write_all

RECORD = 47_008


def write_records(path: Path, records: range, shared: bool) -> None:
    fd = os.open(path, os.O_WRONLY | os.O_CREAT, 0o644)
    for place, record in enumerate(records):
        write_all(fd, block(path.name, record, RECORD), (record if shared else place) * RECORD)
    os.fsync(fd)
    os.close(fd)


def measure_round(options: argparse.Namespace, writers: list[Path], checker: Path, number: int,
                  shared: bool) -> Row:
    everything = range(options.ranks * options.records)
    shares = [everything[rank::options.ranks] for rank in range(options.ranks)]
    names = [f"{number}.{'shared' if shared else rank}" for rank in range(options.ranks)]
    timing = measure([
        partial(write_records, writers[rank % len(writers)] / name, shares[rank], shared)
        for rank, name in enumerate(names)])
    for name, records in [(names[0], everything)] if shared else zip(names, shares):
        check_file(checker / name, name, records, RECORD)
    result = byte_rate(len(everything) * RECORD, timing)
    return {"mib_per_s": result.rate, "cpu_s_per_gib": result.cpu}


def compare(options: argparse.Namespace) -> list[Table]:
    # Files stay until the end, so that no round pays for freeing another's, or reuses its space.
    with started(options) as cluster, cluster.new_mount() as second, cluster.new_mount() as third:
        rounds = [[measure_round(options, [cluster.mount, second], third, number, shared)
                   for shared in (False, True)] for number in range(options.rounds)]
    apart, together = map(medians, zip(*rounds))
    method = (f"{options.ranks} ranks on two mounts write {options.records:,} records of "
              f"{RECORD:,} bytes each. Rounds: {options.rounds}.")
    return [Table("shared_file", method, [
        {"files": name, **row, "ratio": row["mib_per_s"] / apart["mib_per_s"]}
        for name, row in (("per process", apart), ("shared", together))])]


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--ranks", type=positive, default=4)
    arguments.add_argument("--records", type=positive, default=4000, help="for each rank")
    arguments.add_argument("--rounds", type=positive, default=3)
    conduct(arguments, compare)


if __name__ == "__main__":
    main()
