#!/usr/bin/env python3
"""libweft on a local cluster, beside fio on the bare disk under it. They take turns."""

from __future__ import annotations

import json
import statistics
from pathlib import Path

from commands import run
from scratch_cluster import MIB, Cluster, parser, started

# Each phase of `weft bench --native`, and the same work for fio.
PHASES = {"native_write": ("write", "1M"), "native_read": ("read", "1M"),
          "native_random_read_4k": ("randread", "4k")}


def on_disk(path: Path, size: int) -> dict[str, float]:
    """Like the benchmark, it writes a new file, syncs it, and reads each block once."""
    rates = {}
    for phase, (pattern, block) in PHASES.items():
        output = run("fio", "--name=disk", f"--filename={path}", f"--size={size}", f"--bs={block}",
                     f"--rw={pattern}", "--iodepth=32", "--ioengine=io_uring", "--direct=1",
                     "--end_fsync=1", "--output-format=json")
        result = json.loads(output)["jobs"][0][pattern.removeprefix("rand")]
        rates[phase] = result["iops"] if pattern == "randread" else result["bw_bytes"] / MIB
    path.unlink()
    return rates


def through_libweft(cluster: Cluster, scale: float) -> dict[str, float]:
    output = cluster.run("bench", "--native", "--json", "--quiet", "--repeats", 1, "--scale", scale,
                         cluster.mount)
    return {each["phase"]: each["rate"]["median"] for each in json.loads(output)["results"]}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--rounds", type=int, default=5)
    arguments.add_argument("--gib", type=int, default=1, help="the size of each file")
    arguments.add_argument("--servers", type=int, default=4)
    options = arguments.parse_args()
    with started(options, "--servers", options.servers) as cluster:
        rounds = [(on_disk(cluster.directory / "fio", options.gib << 30),
                   through_libweft(cluster, options.gib)) for _ in range(options.rounds)]

    print(f"{'Median of ' + str(len(rounds)):22} {'Disk':>8} {'libweft':>8} {'Unit':>6}  Ratio")
    for phase, (pattern, _) in PHASES.items():
        ratios = [ours[phase] / disk[phase] for disk, ours in rounds]
        disk, ours = (statistics.median(each[phase] for each in side) for side in zip(*rounds))
        unit = "IOPS" if pattern == "randread" else "MiB/s"
        print(f"{phase:22} {disk:8.0f} {ours:8.0f} {unit:>6}"
              f"  {statistics.median(ratios):.0%} ({min(ratios):.0%} to {max(ratios):.0%})")


if __name__ == "__main__":
    main()
