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
import statistics
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import link_scaling
import shard_scaling
from commands import run
from experiment import Row, Table, conduct, medians, positive
from scratch_cluster import parser, started
from workloads import WorkloadError

MBIT, MIB_PER_SERVER = 400, 256
CLIENTS, PERCENT = 16, 10
FILES = 2000  # For each simulated client. Enough to outweigh the start, which real runs leave out.
KERNEL_REQUESTS_PER_CREATE = 5
WORKLOADS = {"separate": "create", "shared": "shared-create"}


class Run(NamedTuple):
    layout: str
    shards: int
    clients: int = CLIENTS
    mean_pause: float = 0  # In seconds, after each create.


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


def slope(figure: str, over: str, base: Row, other: Row) -> float:
    """How much the figure grows for each one of something that the other run has more of."""
    if other[over] <= base[over]:
        raise WorkloadError(f"cannot calibrate: two runs do not differ in {over}")
    return max(0.0, float(other[figure] - base[figure]) / float(other[over] - base[over]))


def calibrate(separate: Row, shared: Row, alone: Row, pausing: Row) -> Row:
    """The model's CPU times, from four runs on one shard.

    Busy clients seldom let the shard sleep, and both a lone one and many that pause wake it for
    every create. The lone one finds its caches warm and the others cold, so the two prices of a
    wake lie far apart, and the model has their mean. A shared directory gives that of a message,
    since a create there takes two.
    """
    wake = statistics.mean(slope("shard_us_per_create", "wakes_per_create", separate, each)
                           for each in (alone, pausing))
    separate, shared = (
        each | {"awake_us": each["shard_us_per_create"] - wake * each["wakes_per_create"]}
        for each in (separate, shared))
    request = slope("awake_us", "calls_per_create", separate, shared)
    reply = slope("other_us_per_create", "calls_per_create", separate, shared)
    calls = separate["calls_per_create"]
    times = {"shard_wake": wake, "shard_message": request,
             "shard_change": separate["awake_us"] - request * calls,
             "client_wake": 0, "client_message": reply,
             "client_call": (separate["other_us_per_create"] - reply * calls)
             / KERNEL_REQUESTS_PER_CREATE}
    return {name: f"{max(0, round(time))}us" for name, time in times.items()}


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
                settings, cluster, mounts[each.shards][:each.clients], directories,
                each.mean_pause))
    return {each: medians(rows) for each, rows in rounds.items()}


def compare_shards(options: argparse.Namespace) -> Table:
    points = [Run(layout, shards) for layout in WORKLOADS
              for shards in sorted({1, *options.shards})]
    waking = [Run("separate", 1, clients=1), Run("separate", 1, mean_pause=0.05)]
    real = measure_creates(options, [*waking, *points])
    times = calibrate(*(real[each] for each in (Run("separate", 1), Run("shared", 1), *waking)))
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
    arguments.add_argument("--rounds", type=positive, default=15)
    conduct(arguments, lambda options: [PARTS[part](options) for part in options.parts])


if __name__ == "__main__":
    main()
