"""The main job from end to end, small enough for an emulated machine.

Usage: scenario.py [FLAG OF `weft up`...]

Prints the provider that the cluster used, as JSON. It needs no pytest, which is slow to load there.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

from harness.cluster import Cluster
from harness.files import KIB, MIB, assert_bytes, assert_holds, created, names, noise, opened, put
from harness.locks import EXCLUSIVE, can_lock, holder
from harness.processes import RANKS, on_ranks

FLAGS = ("--servers", 2, "--shards", 2)

# Bytes that travel in the inode, in a message, by one RMA, and by many to every server.
SIZES = (1000, 10 * KIB, 300 * KIB + 1, 9 * MIB + 3)
RECORD = 47008


def write_checkpoint(root, rank, barrier):
    with created(root / f"staging/rank{rank}") as fd:
        put(fd, noise(SIZES[rank], rank))
        os.fsync(fd)
    with created(root / "staging/shared") as fd:
        for record in range(rank, 4 * RANKS, RANKS):
            put(fd, noise(RECORD, record), record * RECORD)
        os.fsync(fd)


def verify_checkpoint(directory):
    for rank, size in enumerate(SIZES):
        assert_holds(directory / f"rank{rank}", noise(size, rank))
    assert_holds(directory / "shared", b"".join(noise(RECORD, n) for n in range(4 * RANKS)))


def run_scenario(cluster):
    """Run on a cluster with both mounts, and return the provider that it reports."""
    a, b = cluster.a, cluster.b
    (a / "staging").mkdir()
    on_ranks(a, b, write_checkpoint)
    assert names(b) == ["staging"]
    (a / "staging").rename(a / "step1")
    assert names(b) == ["step1"]
    for root in (a, b):
        verify_checkpoint(root / "step1")
    assert min(cluster.each("storage", "used_bytes")) >= 2 * MIB

    owner = holder(a / "lock", "flock")
    assert not can_lock(b / "lock", "flock", EXCLUSIVE)
    owner.step()
    owner.kill()
    assert can_lock(b / "lock", "flock", EXCLUSIVE)

    # Mounts that were connected to the old process must find the new one.
    cluster.services["storage", 0].kill()
    cluster.up()
    (a / "after").write_bytes(noise(6 * MIB))
    with opened(b / "after") as fd:
        assert_bytes(os.pread(fd, 2 * MIB, 4 * MIB - 1), noise(6 * MIB)[4 * MIB - 1:-1])

    cluster.down()
    cluster.up()
    verify_checkpoint(a / "step1")
    return cluster.status()["provider"]


def main(flags):
    with tempfile.TemporaryDirectory(prefix="weft-scenario-") as directory:
        cluster = Cluster(Path(directory) / "cluster")
        try:
            cluster.up(*FLAGS, *flags)
            cluster.mount(cluster.b)
            print(json.dumps({"provider": run_scenario(cluster)}))
        except BaseException:
            for name, text in cluster.logs().items():
                print(f"--- {name}\n{text[-4000:]}", file=sys.stderr)
            raise
        finally:
            cluster.destroy()


if __name__ == "__main__":
    main(sys.argv[1:])
