"""Writes stored/NAME.tar.xz with the weft that is built. It needs root, etcd and MinIO.

    cd tests/cluster && /usr/bin/python3 -m compatibility.write_stored NAME

It works in namespaces of its own, so that nothing stored names this machine or a path on it.
"""

import contextlib
import json
import os
import socket
import stat
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from compatibility import contents
from compatibility.etcd import Etcd
from harness.cluster import PROGRAM, Cluster, weft, weft_json
from harness.files import (GIB, KEEP_SIZE, KIB, MIB, PUNCH_HOLE, created, fallocate, libc, opened,
                           put, write_synced)
from harness.mounts import detach_below, keep_mounts_private
from harness.processes import Child, run, within
from harness.s3 import Minio, applied, environment

STORED = Path(__file__).with_name("stored")
TOP = Path("/mnt/stored")
ADA, TEAM = 61001, 61000
_CLONE_NEWUTS, _CLONE_NEWNET = 0x04000000, 0x40000000

README = """Test data, written by {version}. The keys here are public, and are for tests only.
"""

CONFIG = """format_version = 1
cluster = "test-only"
provider = "tcp"
revoked_keys = ["test-only-revoked"]

[coordinator]
listen = "127.0.0.1:7400"
dir = "coordinator"
"""

# Their answers go in the manifest.
QUESTIONS = [
    *(f"getstripe {{}}/mnt/{path}" for path in (
        "files/inline", "files/striped", "files/extents", "files/single", "files/migrated",
        "layouts")),
    "getdirstripe {}/mnt/grown", "getdirstripe {}/mnt/spread", "placement {}/mnt/layouts",
    "quota -p {}/mnt/project", f"quota -u {ADA} {{}}/mnt", "dataset status {}/mnt/sealed",
    "ckpt list {}/mnt/run", "ckpt policy {}/mnt/run", "ckpt verify {}/mnt/run",
    "tier policy {}/mnt/watched",
    *(f"tier status {{}}/mnt/{path}" for path in (
        "tier/archived", "tier/released", "imported/released")),
    *(f"key show {{}}/keys/{name}.key" for name in ("server", "client", "limited"))]


def pattern(name, size):
    """It compresses well, and yet no two blocks are alike."""
    starts = range(0, size, 4 * KIB)
    return b"".join(f"{name} {at}\n".encode().ljust(4 * KIB, b".") for at in starts)[:size]


def write(path, size, *layout):
    if layout:
        weft("setstripe", *layout, path)
    write_synced(path, pattern(path.name, size))


def write_files(top):
    top.mkdir()
    write(top / "empty", 0)
    write(top / "inline", 1000)
    write(top / "stock", 70 * KIB + 1)
    write(top / "striped", MIB + 300 * KIB + 7, "-c", -1, "-S", "64K")
    write(top / "extents", 600 * KIB, "-E", "128K", "-c", 1, "-S", "64K", "-E", -1, "-c", 2)
    write(top / "single", 100 * KIB, "-p", "scratch")
    for name in ("overwritten", "punched", "cut", "migrated"):
        write(top / name, 200 * KIB)
    with opened(top / "overwritten", os.O_WRONLY) as fd:
        put(fd, b"across two blocks", 8 * KIB - 5)
    with opened(top / "punched", os.O_WRONLY) as fd:
        fallocate(fd, PUNCH_HOLE | KEEP_SIZE, 10 * KIB, 100 * KIB)
    os.truncate(top / "cut", 50 * KIB + 3)
    os.truncate(top / "cut", 90 * KIB)
    weft("migrate", "-c", 2, "-S", "64K", top / "migrated")
    with created(top / "sparse") as fd:
        put(fd, b"start", 5)
        put(fd, b"end", 5 * GIB)
    write(top / "inline-then-zeros", 10)
    os.truncate(top / "inline-then-zeros", MIB)
    write(top / "deleted", 100 * KIB)
    (top / "deleted").unlink()


def write_names(top):
    top.mkdir()
    for name in (b"with space", b"new\nline", b"\xff\xfe", "\u7e54".encode(), b"-", b"n" * 255):
        write_synced(top / os.fsdecode(name), name)
    os.link(top / "-", top / "link")
    os.link(top.parent / "files/stock", top / "link-from-afar")
    os.symlink("../files/inline", top / "symlink")
    os.symlink(b"/nowhere/\xff", top / "dangling")
    for name, kind in (("fifo", stat.S_IFIFO), ("socket", stat.S_IFSOCK),
                       ("character", stat.S_IFCHR), ("block", stat.S_IFBLK)):
        os.mknod(top / name, kind | 0o600, os.makedev(240, 300))  # A major for local use.


def write_attributes(top):
    top.mkdir()
    for name in ("owned", "dated", "xattrs", "acl"):
        write(top / name, 100)
    os.chown(top / "owned", ADA, TEAM)
    (top / "owned").chmod(0o6750)
    os.utime(top / "dated", ns=(-10**18 + 1, 5 * 10**18 + 123456789))
    for name, value in (("user.text", b"value"), ("user.empty", b""),
                        ("trusted.bytes", bytes(range(256)))):
        os.setxattr(top / "xattrs", name, value)
    run("setfacl", "-m", f"u:{ADA}:rw,g:{TEAM}:r", top / "acl")
    run("setfacl", "-d", "-m", f"g:{TEAM}:rwx", top)
    top.chmod(0o3775)


def write_directories(root):
    weft("mkdir", "-c", -1, root / "spread")
    (root / "grown").mkdir()
    weft("placement", root / "grown", "--split", 16)
    for number in range(24):
        for name in ("spread", "grown"):
            (root / name / str(number)).touch()
    assert within(20, lambda: weft("getdirstripe", "-c", root / "grown").stdout == "2\n")
    (root / "layouts").mkdir()
    weft("setstripe", "-E", "1M", "-o", "2,0", "-S", "128K", "-E", -1, "-c", -1, root / "layouts")
    weft("placement", root / "layouts", "--data", "random", "--seed", 7, "--split", "never")
    (root / "project").mkdir()
    weft("setquota", "-p", root / "project", "-B", "1G", "-I", 3)
    weft("setquota", "-u", ADA, "-B", "2G", "-I", 1000, root)
    write(root / "project/file", 20 * KIB)
    (root / "sealed").mkdir()
    write(root / "sealed/file", 200 * KIB)
    weft("dataset", "seal", root / "sealed")
    weft("share", root, "--job", "slurm:42", "--weight", 300, "--cap", "1G")


def write_tier_and_checkpoints(root, bucket):
    weft("tier", "attach", root / "tier", bucket.url("tier"))
    for name in ("archived", "released"):
        write(root / "tier" / name, 30 * KIB)
    weft("tier", "archive", root / "tier")
    weft("tier", "release", root / "tier/released")
    bucket.put("imported/released", pattern("imported", 9 * KIB))
    weft("tier", "import", bucket.url("imported"), root / "imported")
    # It stays empty, so that the date cannot make the policy act.
    weft("tier", "attach", root / "watched", bucket.url("watched"))
    weft("tier", "policy", root / "watched", "--archive-after", "1h", "--release-above", "1T")

    weft("tier", "attach", root / "run", bucket.url("run"))
    weft("ckpt", "policy", root / "run", "--keep", 2, "--archive-every", 3)
    for step in (10, 20, 30):
        (root / "run/staging/part").mkdir(parents=True)
        write(root / "run/staging/part/rank-0.pt", step * KIB)
        weft("ckpt", "commit", root / "run/staging", "--step", step)


def write_what_commands_keep(cluster):
    root = cluster.a
    with subprocess.Popen([PROGRAM, "trace", root, "--calls", "-o", TOP / "trace.jsonl"]) as tracer:
        assert within(20, lambda: not (root / "missing").exists()
                      and (TOP / "trace.jsonl").exists() and (TOP / "trace.jsonl").stat().st_size)
        write(root / "files/traced", 20 * KIB)
        (root / "files/traced").rename(root / "files/renamed")
        assert within(20, lambda: '"rename"' in (TOP / "trace.jsonl").read_text())
        tracer.terminate()
    weft("doctor", root, "--save", TOP / "doctor.json", "--", "cat", root / "files/stock")
    (TOP / "grid.toml").write_text('repeats = 1\nclients = 1\nservers = [1, 2]\nbytes = "1M"\n')
    weft("sweep", TOP / "grid.toml", "--out", TOP / "sweep")
    every_limit = ("--read-only", "--root-squash", "--subdir", root / "project")
    for name, limits in (("limited", every_limit), ("revoked", ())):
        weft("key", "new", cluster.directory / f"keys/{name}.key", "--cluster", cluster.config,
             "--name", f"test-only-{name}", *limits)
    cluster.b.mkdir()
    weft("mount", cluster.config, cluster.b, "--cache", TOP / "cache", "--cache-size", "8M")
    weft("dataset", "warm", cluster.b / "sealed")
    run("umount", cluster.b)


def fence_a_writer(cluster):
    def hold():
        with opened(cluster.b / contents.INTERRUPTED / "garbage", os.O_WRONLY) as fd:
            put(fd, b"fenced")
            yield

    cluster.mount(cluster.b)
    writer = Child(hold)
    writer.step()
    (session,) = [each["session"] for each in weft_json("clients", cluster.a)["clients"]
                  if each["mount_point"] == str(cluster.b)]
    weft("evict", session, "--cluster", cluster.config)
    cluster.mounts.pop(cluster.b).kill()
    writer.kill()
    detach_below(cluster.b)


def interrupt(cluster):
    """Kills everything in the midst of work, and gives what must have survived of that."""
    top = cluster.a / contents.INTERRUPTED
    sizes = {"migrating": 3 * MIB, "unsynced": 40 * KIB, "cut": 10 * KIB, "garbage": 0}

    def hold_an_orphan():
        with created(top / "orphan") as fd:
            put(fd, pattern("orphan", 20 * KIB))
            os.fsync(fd)
            (top / "orphan").unlink()
            yield

    write(top / "migrating", sizes["migrating"])
    for name in ("garbage", "cut"):
        write(top / name, 20 * KIB)
    fence_a_writer(cluster)
    holder = Child(hold_an_orphan)
    holder.step()
    used = cluster.used_bytes()
    with subprocess.Popen([PROGRAM, "migrate", "-c", "2", "-W", "64K", top / "migrating"],
                          stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        assert within(20, lambda: cluster.used_bytes() > used)
        (top / "unsynced").write_bytes(pattern("unsynced", sizes["unsynced"]))
        for (role, _), service in cluster.services.items():
            if role == "storage":
                service.kill()
        cutters = [Child(os.truncate, top / name, sizes[name]) for name in ("garbage", "cut")]
        time.sleep(1)  # Nothing shows that the shard has noted the two, which it cannot finish.
        cluster.kill_all()
    for child in (holder, *cutters):
        child.kill()
    return {name: contents.digest(pattern(name, size)) for name, size in sizes.items()}


def new_cluster(name, config):
    cluster = Cluster(TOP / name)
    cluster.directory.mkdir()
    cluster.config.write_text(config)
    weft("key", "init", "--cluster", cluster.config)
    return cluster


def servers(metas, pools):
    return "".join(
        [f'\n[[meta]]\nid = {id}\nshard = {shard}\ndir = "meta{id}"\n'
         for id, shard in enumerate(metas)]
        + [f'\n[[storage]]\nid = {id}\ntargets = [{{ id = {id}, dir = "storage{id}", '
           f"pools = {json.dumps(its)} }}]\n" for id, its in enumerate(pools)])


def write_main_cluster(cleanup):
    minio = cleanup.enter_context(Minio(TOP.with_name("minio")))
    bucket = minio.bucket()
    bucket.name = "stored"
    bucket.call("PUT")
    cleanup.enter_context(applied(environment(minio.endpoint)))
    cluster = new_cluster("cluster", CONFIG + servers([0, 1, 0, 1], [[], [], ["scratch"]])
                          + "\n[pools.scratch]\ncopies = 1\n\n[settings]\ncopies = 2\n")
    cleanup.callback(cluster.destroy)
    cluster.up()
    root = cluster.a
    (root / contents.INTERRUPTED).mkdir()
    write_files(root / "files")
    write_names(root / "names")
    cluster.down()  # So far goes into RocksDB's tables, and the rest stays in its logs.
    cluster.up()
    write_attributes(root / "attributes")
    write_directories(root)
    write_tier_and_checkpoints(root, bucket)
    write_what_commands_keep(cluster)
    weft("backup", TOP / "backup.weft", root)
    return {
        "tree": contents.tree(root),
        "answers": {each: contents.answer(each, cluster.directory) for each in QUESTIONS},
        "objects": {key: {"hex": bucket.get(key).hex(), "metadata": {
            name.lower().removeprefix("x-amz-meta-"): value
            for name, value in bucket.head(key).items() if name.lower().startswith("x-amz-meta-")}}
            for key in bucket.list()},
        contents.INTERRUPTED: interrupt(cluster)}


def write_cluster_on_etcd(cleanup):
    etcd = cleanup.enter_context(Etcd(TOP.with_name("etcd")))
    cluster = new_cluster("on-etcd", CONFIG.replace("test-only", "test-only-etcd", 1)
                          + servers([0], [[]]) + f'\n[etcd]\nendpoints = ["{etcd.url}"]\n')
    cleanup.callback(cluster.destroy)
    cluster.up()
    write(cluster.a / "file", 20 * KIB)
    tree = contents.tree(cluster.a)
    cluster.down()
    return {"tree": tree, "keys": etcd.dump()}


def main(name):
    archive = STORED / f"{name}.tar.xz"
    if archive.exists():
        sys.exit(f"{archive} exists, and what a release has stored is never replaced")
    os.umask(0o022)
    keep_mounts_private()
    libc("unshare", _CLONE_NEWUTS | _CLONE_NEWNET)
    socket.sethostname("test-only")
    run("ip", "link", "set", "lo", "up")
    with tempfile.TemporaryDirectory() as work:
        run("mount", "--bind", work, TOP.parent)
        TOP.with_name("boot_id").write_text("00000000-0000-4000-8000-000000000000\n")
        run("mount", "--bind", TOP.with_name("boot_id"), "/proc/sys/kernel/random/boot_id")
        TOP.mkdir()
        with contextlib.ExitStack() as cleanup:
            manifest = {"on-etcd": write_cluster_on_etcd(cleanup), **write_main_cluster(cleanup)}
        (TOP / "manifest.json").write_text(json.dumps(manifest, indent=1, sort_keys=True))
        (TOP / "README").write_text(README.format(version=weft("--version").stdout.strip()))
        run("tar", "--create", "--xz", "--sparse", "--hole-detection=raw", "--sort=name",
            "--numeric-owner", "--exclude=logs", "--exclude=LOG*", "--exclude=*.html",
            "--exclude=*.svg", "--file", archive, "--directory", TOP, ".")
    print(f"{archive}: {archive.stat().st_size} bytes")


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    main(sys.argv[1])
