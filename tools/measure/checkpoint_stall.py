#!/usr/bin/env python3
"""How long a checkpoint stalls the example training loop, blocking and in the background.

Each storage server is behind a limited link. A stall is the time in Saver.save(), the wait for the
save before included. A blocking save also commits, which reads the checkpoint back, so the stall is
compared with a bare write and fsync of as many bytes too. Needs root, and a Python with PyTorch.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from experiment import Row, Table, conduct, positive
from link_scaling import behind_links
from scratch_cluster import MIB, Cluster, parser
from workloads import WorkloadError, write_blocks

PACKAGE = Path(__file__).resolve().parents[2] / "client/python"
STEPS_BETWEEN = 8


def train(options: argparse.Namespace, cluster: Cluster, name: str, *flags: object) -> Row:
    command = [options.python, PACKAGE / "examples/train.py", cluster.mount / name,
               "--width", options.width, "--every", STEPS_BETWEEN,
               "--steps", STEPS_BETWEEN * options.checkpoints,
               "--step-seconds", options.seconds / STEPS_BETWEEN, *flags]
    environment = {**os.environ, "PYTHONPATH": str(PACKAGE),
                   "WEFT_BIN": str(options.weft.absolute())}
    began = time.monotonic()
    done = subprocess.run([str(word) for word in command], env=environment, check=True,
                          stdout=subprocess.PIPE)
    return {**json.loads(done.stdout), "seconds": time.monotonic() - began}


def compare(options: argparse.Namespace) -> list[Table]:
    with behind_links(options, options.servers) as cluster:
        cluster.run("setstripe", "-c", -1, cluster.mount)
        runs = {"blocking": train(options, cluster, "blocking", "--blocking"),
                "background": train(options, cluster, "background")}
        latest = cluster.run("ckpt", "latest", cluster.mount / "background/run", "--verify",
                             "--json")
        mib = max(json.loads(latest)["bytes"] // MIB, 1)
        began = time.monotonic()
        write_blocks(cluster.mount / "bare", range(mib))
        bare = time.monotonic() - began
    if len({run["weights_sha256"] for run in runs.values()}) != 1:
        raise WorkloadError("the two runs ended with different weights")
    rows = [{"save": name, "stall_ms": run["mean_stall_seconds"] * 1000,
             "blocking_share": run["mean_stall_seconds"] / runs["blocking"]["mean_stall_seconds"],
             "bare_write_share": run["mean_stall_seconds"] / bare, "run_s": run["seconds"]}
            for name, run in runs.items()]
    method = (f"{options.servers} servers behind links of {options.mbit} Mbit/s. The mean of "
              f"{options.checkpoints} checkpoints of {mib} MiB, at least {options.seconds} s "
              f"apart. A bare write takes {bare * 1000:.0f} ms.")
    return [Table("checkpoint_stall", method, rows)]


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--python", default=sys.executable, help="one that has PyTorch")
    arguments.add_argument("--servers", type=positive, default=2)
    arguments.add_argument("--mbit", type=positive, default=400, help="each link's rate")
    arguments.add_argument("--width", type=positive, default=32768, help="the model's")
    arguments.add_argument("--checkpoints", type=positive, default=5)
    arguments.add_argument("--seconds", type=positive, default=3, help="of idling between two")
    conduct(arguments, compare)


if __name__ == "__main__":
    main()
