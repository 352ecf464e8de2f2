#!/usr/bin/env python3
"""The object tier against a MinIO on loopback: a large import, and a large file beside rclone.

rclone copies between a local file and the same server, with its default settings. Its download is
timed with a sync, since a fetch ends with one. Every byte is compared. Needs root and rclone, and
room for five times the file.
"""

from __future__ import annotations

import argparse
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from experiment import Row, Table, check_file, conduct, medians, positive
from scratch_cluster import Cluster, parser, started
from workloads import MIB, WorkloadError, block, write_blocks

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests/cluster"))
s3 = importlib.import_module("harness.s3")

SPELLINGS = ("plain", "a space", "a+plus", "100%", "%20", "größe", "样本")
NAME = "large"


def timed(*command: object) -> tuple[float, str]:
    began = time.monotonic()
    done = subprocess.run([str(word) for word in command], check=True, text=True,
                          stdout=subprocess.PIPE)
    return time.monotonic() - began, done.stdout


def import_many(options: argparse.Namespace, cluster: Cluster, bucket: Any) -> Table:
    paths = [f"{n % 20}/{SPELLINGS[n % len(SPELLINGS)]} {n}" for n in range(options.objects)]
    bucket.put_many({f"many/{path}": path.encode() for path in paths})
    top = cluster.mount / "many"
    import_seconds, said = timed(options.weft, "tier", "import", bucket.url("many"), top, "--json")
    shown = {str(path.relative_to(top)) for path in top.glob("*/*")}
    if shown != set(paths) or json.loads(said)["skipped"]:
        raise WorkloadError(f"{len(shown)} of {len(paths)} objects were imported")
    fetch_seconds, _ = timed(options.weft, "tier", "fetch", top)
    for path in paths:
        if (top / path).read_bytes() != path.encode():
            raise WorkloadError(f"{top / path} is wrong")
    return Table("import", "Keys with spaces, +, % and non-ASCII letters, all read back.", [
        {"objects": len(paths), "import_seconds": import_seconds, "fetch_seconds": fetch_seconds}])


def rclone(*arguments: object) -> float:
    return timed("rclone", "--config", os.devnull, "--s3-no-check-bucket", *arguments)[0]


def check_object(remote: str, blocks: range) -> None:
    command = ["rclone", "--config", os.devnull, "cat", remote]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as cat:
        assert cat.stdout is not None
        same = all(cat.stdout.read(MIB) == bytes(block(NAME, index)) for index in blocks)
        if not same or cat.stdout.read(1):
            cat.kill()
            raise WorkloadError(f"{remote} is wrong")


def move_large(options: argparse.Namespace, cluster: Cluster, bucket: Any, local: Path) -> Row:
    blocks = range(options.mib)
    remote = f"store:{bucket.name}"
    write_blocks(local, blocks)
    upload = rclone("copyto", local, f"{remote}/rclone")
    local.unlink()
    download = rclone("copyto", f"{remote}/rclone", local) + timed("sync", local)[0]
    local.unlink()
    bucket.delete("rclone")

    path = cluster.mount / "runs" / NAME
    write_blocks(path, blocks)
    archive, _ = timed(options.weft, "tier", "archive", path)
    cluster.run("tier", "release", path)
    fetch, _ = timed(options.weft, "tier", "fetch", path)
    with cluster.new_mount() as fresh:
        check_file(fresh / "runs" / NAME, NAME, blocks, drop_behind=True)
    check_object(f"{remote}/runs/{NAME}", blocks)
    path.unlink()
    bucket.delete(f"runs/{NAME}")
    return {"upload": upload, "download": download, "archive": archive, "fetch": fetch}


def compare(options: argparse.Namespace) -> list[Table]:
    with tempfile.TemporaryDirectory(dir=options.work, prefix="weft-measure-") as scratch, \
            s3.Minio(Path(scratch) / "minio") as minio:
        variables = s3.environment(
            minio.endpoint, AWS_CA_BUNDLE=None, RCLONE_CONFIG_STORE_TYPE="s3",
            RCLONE_CONFIG_STORE_PROVIDER="Minio", RCLONE_CONFIG_STORE_ENDPOINT=minio.endpoint,
            RCLONE_CONFIG_STORE_ACCESS_KEY_ID=s3.ACCESS_KEY, RCLONE_CONFIG_STORE_REGION=s3.REGION,
            RCLONE_CONFIG_STORE_SECRET_ACCESS_KEY=s3.SECRET_KEY)
        with s3.applied(variables), started(options, "--provider", "tcp") as cluster:
            bucket = minio.bucket()
            cluster.run("tier", "attach", cluster.mount / "runs", bucket.url("runs"))
            seconds = medians([move_large(options, cluster, bucket, Path(scratch) / NAME)
                               for _ in range(options.rounds)])
            imported = import_many(options, cluster, bucket)
    method = f"One file of {options.mib:,} MiB. Rounds: {options.rounds}."
    return [imported, Table("throughput", method, [
        {"action": ours, "mib_per_s": options.mib / seconds[ours],
         "rclone_mib_per_s": options.mib / seconds[theirs],
         "share": seconds[theirs] / seconds[ours]}
        for ours, theirs in (("archive", "upload"), ("fetch", "download"))])]


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--objects", type=positive, default=20_000)
    arguments.add_argument("--mib", type=positive, default=3072, help="of the large file")
    arguments.add_argument("--rounds", type=positive, default=1)
    conduct(arguments, compare)


if __name__ == "__main__":
    main()
