#!/usr/bin/env python3
"""Whether rates and memory hold up under many writers, and under ten times the data and files.

"writers" has 4 and then 64 processes write the same total, a file each with fsync, and checks every
byte through another mount. "scale" runs workloads.py at two scales, each on the bare disk and on a
new cluster. The clusters are those of compare.py. Each rate is the median of the rounds.
Needs root, fio, and 3 GiB of disk for each unit of scale.
"""

from __future__ import annotations

import argparse
import contextlib
import re
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from compare import workloads
from experiment import Row, Table, check_file, conduct, medians, positive
from scratch_cluster import MIB, Cluster, parser, peak_mib, started
from workloads import WorkloadError, byte_rate, measure, write_blocks

FEW, MANY = 4, 64
REFERENCE = Path(__file__).resolve().parents[2] / "docs/configuration.md"
BUDGETS = {"meta": ["meta.memory"], "storage": ["storage.buffers", "storage.index_memory"],
           "mount": ["client.buffers", "client.metadata_cache"]}

# Each process's peak in MiB, by its role and number.
Peaks = dict[tuple[str, int], float]


def default_mib(setting: str) -> int:
    if found := re.search(rf"^\| `{setting}` \| (\d+) MiB \|", REFERENCE.read_text(), re.MULTILINE):
        return int(found[1])
    raise WorkloadError(f"{REFERENCE} gives no default in MiB for {setting}")


@contextlib.contextmanager
def watched(options: argparse.Namespace, peaks: Peaks) -> Iterator[tuple[Path, Path]]:
    """Gives two mounts of a new cluster, and then raises the peaks to those of its processes."""
    with started(options, "--servers", 2, "--shards", 2) as cluster, cluster.new_mount() as second:
        yield cluster.mount, second
        for process, pid in processes(cluster, second).items():
            peaks[process] = max(peaks.get(process, 0), peak_mib(pid))


def processes(cluster: Cluster, second: Path) -> dict[tuple[str, int], int]:
    pids = {(service["role"], service["id"]): service["pid"] for service in cluster.services()}
    return pids | {("mount", number): cluster.stats(mount)["pid"]
                   for number, mount in enumerate((cluster.mount, second))}


def write_round(options: argparse.Namespace, writers: int, peaks: Peaks) -> Row:
    blocks = range(options.mib * MANY // writers)
    names = [str(writer) for writer in range(writers)]
    with watched(options, peaks) as (first, second):
        timing = measure([partial(write_blocks, first / name, blocks) for name in names])
        for name in names:
            check_file(second / name, name, blocks)
    result = byte_rate(options.mib * MANY * MIB, timing)
    return {"mib_per_s": result.rate, "cpu_s_per_gib": result.cpu}


def compare_writers(options: argparse.Namespace, peaks: dict[str, Peaks]) -> Table:
    rounds = [[write_round(options, writers, peaks.setdefault(f"{writers}_writers", {}))
               for writers in (FEW, MANY)] for _ in range(options.rounds)]
    few, many = map(medians, zip(*rounds))
    method = f"{options.mib * MANY:,} MiB in all, through one mount. Rounds: {options.rounds}."
    return Table("writers", method, [
        {"writers": writers, **row, "share": row["mib_per_s"] / few["mib_per_s"]}
        for writers, row in ((FEW, few), (MANY, many))])


def scale_round(options: argparse.Namespace, scale: float, peaks: Peaks) -> list[Row]:
    with tempfile.TemporaryDirectory(dir=options.work, prefix="weft-measure-") as directory:
        disk = workloads((Path(directory), Path(directory)), options.only, scale)
    with watched(options, peaks) as mounts:
        return [disk, workloads(mounts, options.only, scale)]


def compare_scales(options: argparse.Namespace, peaks: dict[str, Peaks]) -> Table:
    rounds = [[rates for scale in options.scales
               for rates in scale_round(options, scale, peaks.setdefault(f"scale_{scale:g}", {}))]
              for _ in range(options.rounds)]
    small_disk, small_weft, large_disk, large_weft = map(medians, zip(*rounds))
    rows = []
    for name in small_disk:
        small, large = small_weft[name] / small_disk[name], large_weft[name] / large_disk[name]
        rows.append({"workload": name,
                     "small_disk": small_disk[name], "small_weft": small_weft[name],
                     "small_share": small,
                     "large_disk": large_disk[name], "large_weft": large_weft[name],
                     "large_share": large, "change": large / small - 1})
    method = (f"Rates in the units of workloads.py, at --scale {options.scales[0]:g} (small) and "
              f"{options.scales[1]:g} (large). Rounds: {options.rounds}.")
    return Table("scale", method, rows)


PARTS = {"writers": compare_writers, "scale": compare_scales}


def apply_load(options: argparse.Namespace) -> list[Table]:
    budgets = {role: sum(map(default_mib, settings)) for role, settings in BUDGETS.items()}
    peaks: dict[str, Peaks] = {}
    tables = [PARTS[part](options, peaks) for part in options.parts]
    return [*tables, Table("memory", "Peak resident memory, in MiB.", [
        {"process": f"{role} {number}", "budget": budgets.get(role),
         **{load: peak[role, number] for load, peak in peaks.items()}}
        for role, number in next(iter(peaks.values()))])]


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--parts", choices=PARTS, nargs="+", default=[*PARTS])
    arguments.add_argument("--mib", type=positive, default=32, help=f"for each of {MANY} writers")
    arguments.add_argument("--scales", type=float, nargs=2, default=[1, 10])
    arguments.add_argument("--only", metavar="NAME,...", help="the workloads to scale")
    arguments.add_argument("--rounds", type=positive, default=3)
    conduct(arguments, apply_load)


if __name__ == "__main__":
    main()
