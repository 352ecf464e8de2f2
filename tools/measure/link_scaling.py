#!/usr/bin/env python3
"""One thread's rate on one file, as storage servers behind limited links are added.

Each server has a network namespace of its own. The coordinator, the shards and the clients share
one whose link has no limit. The write's time includes fsync. The read goes through another mount,
from cold caches, and checks every byte. Layout and settings are stock. Needs root.

A virtual machine may give its free memory back to its host. Filling the page cache then costs the
reader a fault in the host for each page, and that can be slower than the links. With --drop-behind
the reader frees the pages that it has read, so the same few serve again.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from commands import uninterrupted
from experiment import Row, Table, check_file, conduct, medians, positive
from link_plot import plot
from namespaces import BURST_BYTES, MTU, Host, Network
from scratch_cluster import MIB, Cluster, parser, unstarted
from workloads import WorkloadError, byte_rate, measure, write_blocks

SHARDS = 2


def config(home: Host, servers: int) -> str:
    lines = ["format_version = 1", 'cluster = "links"', 'provider = "tcp"',
             "[coordinator]", f'listen = "{home.address}:7400"', 'dir = "coordinator"']
    for i in range(SHARDS):
        lines += ["[[meta]]", f"id = {i}", f'dir = "meta{i}"']
    for i in range(servers):
        lines += ["[[storage]]", f"id = {i}", f'targets = [{{ id = {i}, dir = "target{i}" }}]']
    return "\n".join(lines) + "\n"


def start_service(options: argparse.Namespace, cluster: Cluster, host: Host, role: str,
                  *flags: object) -> None:
    """Returns once the service is ready. It runs until the cluster is taken down."""
    log = cluster.directory / f"{role}-{host.address}.log"
    ready, tell = os.pipe()
    command = [*host.wrapper, options.weft, role, cluster.config, *flags,
               "--log", log, "--ready-fd", tell]
    with uninterrupted(), open(ready) as pipe:
        subprocess.Popen([str(word) for word in command], pass_fds=[tell], start_new_session=True)
        os.close(tell)
        if (answer := pipe.read()) != "ready":
            raise WorkloadError(f"{role} on {host.address} did not start: {answer}")


@contextlib.contextmanager
def behind_links(options: argparse.Namespace, servers: int) -> Iterator[Cluster]:
    with Network() as network:
        home = network.add_host()
        with unstarted(options, *home.wrapper) as cluster:
            cluster.config.write_text(config(home, servers))
            subprocess.run([options.weft, "key", "init", "--cluster", cluster.config], check=True)
            start_service(options, cluster, home, "coordinator")
            for i in range(servers):
                host = network.add_host(options.mbit)
                start_service(options, cluster, host, "storage", "--id", i)
            cluster.up()  # It starts the rest: the shards and the mount.
            yield cluster


def measure_round(written: Path, read: Path, mib: int, drop_behind: bool) -> Row:
    tasks = {"write": partial(write_blocks, written, range(mib)),
             "read": partial(check_file, read, read.name, range(mib), drop_behind=drop_behind)}
    figures: Row = {}
    for way, task in tasks.items():
        result = byte_rate(mib * MIB, measure([task]))
        figures |= {f"{way}_mib_per_s": result.rate, f"{way}_cpu_s_per_gib": result.cpu}
    return figures


def measure_size(options: argparse.Namespace, servers: int) -> Row:
    with behind_links(options, servers) as cluster, cluster.new_mount() as reader:
        figures = medians([measure_round(cluster.mount / name, reader / name,
                                         servers * options.mib, options.drop_behind)
                           for name in map(str, range(options.rounds))])
    links = servers * options.mbit * 1e6 / 8 / MIB
    shares = {f"{way}_share": figures[f"{way}_mib_per_s"] / links for way in ("write", "read")}
    return {"servers": servers, "links_mib_per_s": links, **figures, **shares}


def scale(options: argparse.Namespace) -> list[Table]:
    rows = [measure_size(options, servers) for servers in sorted(set(options.servers))]
    if options.plot:
        options.plot.write_text(plot(rows, options.mbit))
    method = (f"Links of {options.mbit} Mbit/s each way, MTU {MTU}, bursts of {BURST_BYTES >> 10} "
              f"KiB. A file has {options.mib} MiB for each server. Rounds: {options.rounds}.")
    if options.drop_behind:
        method += " The reader drops the pages that it has read."
    return [Table("link_scaling", method, rows)]


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--servers", type=positive, nargs="+", default=[1, 2, 4, 8])
    arguments.add_argument("--mbit", type=positive, default=400, help="each link's rate")
    arguments.add_argument("--mib", type=positive, default=256, help="of the file, for each server")
    arguments.add_argument("--rounds", type=positive, default=1)
    arguments.add_argument("--drop-behind", action="store_true")
    arguments.add_argument("--plot", type=Path, metavar="FILE", help="also writes an SVG")
    conduct(arguments, scale)


if __name__ == "__main__":
    main()
