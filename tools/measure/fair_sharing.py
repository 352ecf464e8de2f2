#!/usr/bin/env python3
"""A data loader beside a checkpoint that saturates throttled targets, with sharing on and off.

The loader's workers read samples from random places of a dataset, past the page cache, each at a
fixed pace that adds up to a third of the targets' rate. A worker that falls behind reads without a
pause. The checkpoint's ranks write a file each for as long as the loader runs. They are another
Slurm job on another mount, unless --together puts both in one job on one mount. Needs root.
"""

from __future__ import annotations

import argparse
import json
import mmap
import multiprocessing
import os
import random
import subprocess
import sys
import time
from pathlib import Path

from experiment import Row, Table, conduct, positive
from scratch_cluster import MIB, Cluster, parser, started
from workloads import WorkloadError, block, write_all, write_blocks

DATASET_MIB = 128
RANK_MIB = 64  # A rank then starts its file again, so that a run needs little space.
RAMP_SECONDS = 1.5
MB = 1e6


def read_samples(path: str, sample: int, pace: float, seconds: float, seed: int) -> list[float]:
    """The latency of each read that ended in time."""
    chance = random.Random(seed)
    buffer = mmap.mmap(-1, sample)
    fd = os.open(path, os.O_RDONLY | os.O_DIRECT)
    latencies: list[float] = []
    start = time.monotonic()
    due = start + chance.random() * pace
    while due < start + seconds:
        time.sleep(max(due - time.monotonic(), 0))
        index, offset = chance.randrange(DATASET_MIB), chance.randrange(MIB // sample) * sample
        began = time.monotonic()
        os.preadv(fd, [buffer], index * MIB + offset)
        ended = time.monotonic()
        if buffer[:] != bytes(block(Path(path).name, index)[offset:offset + sample]):
            raise WorkloadError(f"{path} is wrong at byte {index * MIB + offset}")
        if ended > start + seconds:
            break
        latencies.append(ended - began)
        due += pace
    os.close(fd)
    return latencies


def load(path: str, sample: int, pace: float, seconds: float, workers: int) -> None:
    with multiprocessing.Pool(workers) as pool:
        each = pool.starmap(read_samples,
                            [(path, sample, pace, seconds, seed) for seed in range(workers)], 1)
    print(json.dumps([latency for latencies in each for latency in latencies]))


def save(path: str, stop: str) -> None:
    fd = os.open(path, os.O_WRONLY | os.O_CREAT, 0o644)
    index = 0
    while not os.path.exists(stop):
        write_all(fd, block("checkpoint", index), index * MIB)
        index = (index + 1) % RANK_MIB
    os.fsync(fd)
    os.close(fd)


def start_in_job(job: int, function: str, *arguments: object) -> subprocess.Popen[bytes]:
    """A new program, since a mount sees only the environment that a program started with."""
    return subprocess.Popen(
        [sys.executable, "-c", f"import fair_sharing; fair_sharing.{function}(*{arguments!r})"],
        cwd=Path(__file__).parent, env={**os.environ, "SLURM_JOB_ID": str(job)},
        stdout=subprocess.PIPE)


def output_of(program: subprocess.Popen[bytes], seconds: float) -> bytes:
    output = program.communicate(timeout=seconds)[0]
    if program.returncode != 0:
        raise WorkloadError(f"the loader or a rank exited with status {program.returncode}")
    return output


def bytes_written(cluster: Cluster) -> tuple[int, float]:
    """By all jobs so far, as the targets count them, and when that was."""
    report = json.loads(cluster.run("share", cluster.directory, "--interval", "1ms", "--json"))
    return sum(job["written_bytes"] for job in report["jobs"]), time.monotonic()


def measure_run(options: argparse.Namespace, cluster: Cluster, second: Path, ranks: int) -> Row:
    sample = options.sample_kib << 10
    pace = options.workers * sample / (options.servers * options.throttle * MB / 3)
    job, mount = (1, cluster.mount) if options.together else (2, second)
    stop = cluster.directory.resolve() / "stop"
    stop.unlink(missing_ok=True)
    programs: list[subprocess.Popen[bytes]] = []
    try:
        for rank in range(ranks):
            path = mount.resolve() / f"run/rank{rank}"
            programs.append(start_in_job(job, "save", str(path), str(stop)))
        time.sleep(RAMP_SECONDS)
        before, began = bytes_written(cluster)
        programs.append(start_in_job(1, "load", str(cluster.mount.resolve() / "run/dataset"),
                                     sample, pace, options.seconds, options.workers))
        latencies = sorted(json.loads(output_of(programs[-1], options.seconds + 60)))
        after, ended = bytes_written(cluster)
        stop.touch()
        for program in programs[:-1]:
            output_of(program, 120)
    finally:
        for program in programs:
            program.kill()
            program.wait()
    if not latencies:
        raise WorkloadError("the loader read nothing; give it more --seconds")
    return {"loader_mb_per_s": len(latencies) * sample / options.seconds / MB,
            "p50_ms": latencies[len(latencies) // 2] * 1000,
            "p99_ms": latencies[len(latencies) * 99 // 100] * 1000,
            "checkpoint_mb_per_s": (after - before) / (ended - began) / MB}


def compare(options: argparse.Namespace) -> list[Table]:
    runs = {}
    with started(options, "--servers", options.servers, "--shards", 1) as cluster:
        (cluster.mount / "run").mkdir()
        cluster.run("setstripe", "-c", options.servers, "-S", "1M", cluster.mount / "run")
        write_blocks(cluster.mount / "run/dataset", range(DATASET_MIB))
        cluster.run("down", cluster.directory)
        text = cluster.config.read_text()
        text += "" if "\n[settings]\n" in text else "\n[settings]\n"
        cluster.config.write_text(f'{text}storage.throttle = "{options.throttle * MB:.0f}"\n')
        cluster.up()
        with cluster.new_mount() as second:
            runs["idle"] = measure_run(options, cluster, second, 0)
            runs["sharing on"] = measure_run(options, cluster, second, options.ranks)
            cluster.run("share", cluster.directory, "--off")
            runs["sharing off"] = measure_run(options, cluster, second, options.ranks)
    method = (f"{options.servers} targets of {options.throttle} MB/s. {options.workers} workers "
              f"read {options.sample_kib} KiB at a time for {options.seconds} s, beside "
              f"{options.ranks} ranks of {'their own' if options.together else 'another'} job.")
    idle = runs["idle"]
    return [Table("fair_sharing", method, [
        {"run": name, **row, "rate_share": row["loader_mb_per_s"] / idle["loader_mb_per_s"],
         "p99_ratio": row["p99_ms"] / idle["p99_ms"]} for name, row in runs.items()])]


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--servers", type=positive, default=2)
    arguments.add_argument("--throttle", type=positive, default=100, help="MB/s of each target")
    arguments.add_argument("--sample-kib", type=int, default=128,
                           choices=[4 << power for power in range(9)])
    arguments.add_argument("--workers", type=positive, default=8)
    arguments.add_argument("--ranks", type=positive, default=4)
    arguments.add_argument("--seconds", type=positive, default=10, help="of each run")
    arguments.add_argument("--together", action="store_true")
    conduct(arguments, compare)


if __name__ == "__main__":
    main()
