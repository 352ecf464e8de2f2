#!/usr/bin/env python3
"""How far the simulator's rates are from those of real processes under the same limits.

It runs link_scaling.py and shard_scaling.py, and simulates each of their points with `weft sweep`.
For the links, the model has the links' rate and is otherwise stock. For the shards, it has their
quota and the machine's cores, and CPU times from real runs on one shard. So the rows of one shard
calibrate, and the others are predictions. Needs root.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import link_scaling
import shard_scaling
from commands import run
from experiment import Row, Table, conduct, medians, positive
from scratch_cluster import parser, started

MBIT, MIB_PER_SERVER = 400, 256
CLIENTS, PERCENT = 16, 10
FILES = 2000  # For each simulated client. Enough to outweigh the start, which real runs leave out.
KERNEL_REQUESTS_PER_CREATE = 5
WORKLOADS = {"separate": "create", "shared": "shared-create"}


class Run(NamedTuple):
    layout: str
    shards: int
    clients: int = CLIENTS


def simulate(options: argparse.Namespace, figure: str, trial: Row, model: Row) -> float:
    keys = trial | {f"model.{key}": value for key, value in model.items()}
    with tempfile.TemporaryDirectory(dir=options.work, prefix="weft-measure-") as directory:
        grid = Path(directory, "grid.toml")
        grid.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items()))
        report = run(options.weft, "sweep", grid, "--out", grid.with_suffix(""), "--json", "-q")
    return float(json.loads(report)["points"][0][figure]["median"])


def compared(real: float, simulated: float) -> Row:
    return {"real": real, "simulated": simulated, "error_share": simulated / real - 1}


def with_settings(options: argparse.Namespace, **settings: Any) -> argparse.Namespace:
    return argparse.Namespace(**vars(options) | settings)


def compare_links(options: argparse.Namespace) -> Table:
    settings = with_settings(options, mbit=MBIT, mib=MIB_PER_SERVER, rounds=1, drop_behind=True)
    model = {"server_link": f"{MBIT}Mb/s", "client_link": "unlimited"}
    rows = []
    for servers in options.servers:
        real = link_scaling.measure_size(settings, servers)
        for way, workload in (("write", "checkpoint"), ("read", "read")):
            trial = {"repeats": 1, "workload": workload, "clients": 1, "servers": servers,
                     "shards": link_scaling.SHARDS, "bytes": f"{servers * MIB_PER_SERVER}M"}
            simulated = simulate(options, "mib_per_s", trial, model)
            rows.append({"way": way, "servers": servers,
                         **compared(real[f"{way}_mib_per_s"], simulated)})
    return Table("links", f"MiB/s of one thread, with servers behind links of {MBIT} Mbit/s.", rows)


def determinant(rows: list[list[float]]) -> float:
    (a, b, c), (d, e, f), (g, h, i) = rows
    return a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)


def calibrate(alone: Row, separate: Row, shared: Row) -> Row:
    """The model's CPU times, from three runs on one shard.

    A lone client wakes the shard for every create, and many do not. In a shared directory a create
    takes two calls. That makes three equations for the times of a wake, a message and a change.
    """
    runs = (alone, separate, shared)
    counts = [[each["wakes_per_create"], each["calls_per_create"], 1] for each in runs]
    times = {"client_wake": 0, "client_message": 0,
             "client_call": separate["other_us_per_create"] / KERNEL_REQUESTS_PER_CREATE}
    for column, name in enumerate(("shard_wake", "shard_message", "shard_change")):
        replaced = [[*row[:column], each["shard_us_per_create"], *row[column + 1:]]
                    for row, each in zip(counts, runs)]
        times[name] = max(0, determinant(replaced) / determinant(counts))
    return {name: f"{round(time)}us" for name, time in times.items()}


def measure_creates(options: argparse.Namespace, runs: list[Run]) -> dict[Run, Row]:
    """The runs take turns, so that a machine whose speed drifts is the same to all of them."""
    settings = with_settings(options, percent=PERCENT)
    rounds: dict[Run, list[Row]] = {each: [] for each in runs}
    with contextlib.ExitStack() as stack:
        clusters = {shards: stack.enter_context(started(options, "--shards", shards))
                    for shards in {each.shards for each in runs}}
        mounts = {shards: [stack.enter_context(cluster.new_mount()) for _ in range(CLIENTS)]
                  for shards, cluster in clusters.items()}
        for number, each in enumerate(runs * options.rounds):
            cluster = clusters[each.shards]
            directories = shard_scaling.make_directories(cluster, str(number), each.clients,
                                                         each.layout)
            rounds[each].append(shard_scaling.measure_round(
                settings, cluster, mounts[each.shards][:each.clients], directories))
    return {each: medians(rows) for each, rows in rounds.items()}


def compare_shards(options: argparse.Namespace) -> Table:
    points = [Run(layout, shards) for layout in WORKLOADS
              for shards in sorted({1, *options.shards})]
    alone = Run("separate", 1, clients=1)
    real = measure_creates(options, [alone, *points])
    times = calibrate(real[alone], real[Run("separate", 1)], real[Run("shared", 1)])
    model = times | {"shard_percent": PERCENT, "cores": os.cpu_count(), "link_latency": "0"}
    rows = []
    for point in points:
        trial = {"repeats": 1, "workload": WORKLOADS[point.layout], "clients": point.clients,
                 "shards": point.shards, "files": FILES, "spread": True}
        simulated = simulate(options, "ops_per_s", trial, model)
        rows.append({"directories": point.layout, "shards": point.shards,
                     "role": "calibrates" if point.shards == 1 else "predicted",
                     **compared(real[point]["creates_per_s"], simulated)})
    found = ", ".join(f"{name} {time}" for name, time in times.items())
    return Table("shards", f"Creates/s of {CLIENTS} clients, with each shard held to {PERCENT}% of "
                 f"a core. Rounds: {options.rounds}. Calibrated: {found}.", rows)


PARTS = {"links": compare_links, "shards": compare_shards}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--parts", choices=PARTS, nargs="+", default=[*PARTS])
    arguments.add_argument("--servers", type=positive, nargs="+", default=[1, 2, 4, 8])
    arguments.add_argument("--shards", type=positive, nargs="+", default=[4])
    arguments.add_argument("--seconds", type=positive, default=2, help="of each round of creates")
    arguments.add_argument("--rounds", type=positive, default=7)
    conduct(arguments, lambda options: [PARTS[part](options) for part in options.parts])


if __name__ == "__main__":
    main()
