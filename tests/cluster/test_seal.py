"""Sealed trees: what they refuse, what nodes keep of them, and unsealing."""

import contextlib
import errno
import itertools
import os
from pathlib import Path

import pytest

from harness import libweft
from harness.cluster import PROGRAM, calls_made, weft, weft_json
from harness.files import KIB, MIB, assert_holds, created, fails_with, names, noise, opened, put
from harness.mounts import detach_below, drop_kernel_caches
from harness.processes import Child, as_user, within

ADA, BOB = 61001, 61002
DATA = noise(100 * KIB)
BACKGROUND = {"heartbeat", "announce", "get_map", "report"}
READS = {"read", "read_small"}


def seal(*paths, cache_time="0s", **options):
    return weft("dataset", "seal", "--cache-time", cache_time, *paths, **options)


def unseal(*paths, **options):
    return weft("dataset", "unseal", *paths, **options)


def status(path):
    return weft_json("dataset", "status", path)


@pytest.fixture
def top(shared, a):
    """A directory to seal. It is unsealed afterwards, so that it can be removed."""
    (a / "set").mkdir()
    yield a / "set"
    unseal(a)


def fill(top, count):
    files = {f"class{n % 4}/{n}": noise((100, 20 * KIB)[n % 2], n) for n in range(count)}
    for name, data in files.items():
        (top / name).parent.mkdir(exist_ok=True)
        (top / name).write_bytes(data)
    return files


def epoch(top, files):
    assert sum(len(found) for _, _, found in os.walk(top)) == len(files)
    for name, data in files.items():
        assert_holds(top / name, data)
        assert not (top / f"{name}.json").exists()


@contextlib.contextmanager
def entered(directory):
    """A path to the directory that leads through none above it."""
    with opened(directory) as fd:
        yield Path(f"/proc/self/fd/{fd}")


def test_nothing_in_a_sealed_tree_changes_until_it_is_unsealed(a, b, top):
    weft("mkdir", "-c", -1, top / "spread")
    for name in ("file", *(f"spread/{n}" for n in range(16))):
        (top / name).write_bytes(DATA)
    (top / "empty").mkdir()
    (top / "link").symlink_to("../outside")
    (a / "outside").write_bytes(DATA)
    os.setxattr(top / "file", "user.kept", b"1")
    os.link(top / "file", a / "alias")
    there = b / "set"
    changes = [
        lambda: os.close(os.open(there / "file", os.O_WRONLY)),
        lambda: os.truncate(b / "alias", 1),
        lambda: (there / "file").chmod(0o600),
        lambda: os.utime(there / "spread", (1, 1)),
        lambda: os.utime(there / "link", (1, 1), follow_symlinks=False),
        lambda: os.setxattr(there, "user.new", b"1"),
        lambda: os.removexattr(there / "file", "user.kept"),
        lambda: (there / "new").mkdir(),
        lambda: (there / "empty").rmdir(),
        lambda: os.link(there / "file", b / "another"),
        lambda: os.link(b / "outside", there / "inside"),
        lambda: (b / "alias").unlink(),
        lambda: (there / "file").rename(b / "moved"),
        lambda: (b / "outside").rename(there / "spread/in"),
        *(lambda n=n: (there / f"spread/new{n}").touch() for n in range(16)),
        *(lambda n=n: (there / f"spread/{n}").unlink() for n in range(16)),
        lambda: there.rename(b / "renamed"),
    ]
    seal(top)
    assert status(there) == {"path": str(there), "state": "sealed", "files": 18, "directories": 3,
                             "bytes": 17 * len(DATA), "sealed": 21, "unsealing": 0, "failed": 0}
    for change in changes:
        with fails_with(errno.EROFS):
            change()
    assert "sealed" in weft("setstripe", "-c", 2, there, expect=1).stderr
    assert_holds(there / "file", DATA)
    assert status(a)["state"] == "partly sealed"

    assert "is unsealed" in unseal(top).stdout
    for change in changes:
        change()


def test_a_writer_keeps_what_it_wrote_and_gets_no_further(b, top):
    with created(b / "set/mounted") as fd, \
            libweft.native(b / "set/native", os.O_RDWR | os.O_CREAT) as file:
        put(fd, DATA)
        libweft.write(file, 0, DATA)
        seal(top)
        for write in (lambda: put(fd, b"late", 0), lambda: libweft.write(file, 0, b"late"),
                      lambda: os.ftruncate(fd, 0)):
            with fails_with(errno.EROFS):
                write()
        for name in ("mounted", "native"):
            assert_holds(top / name, DATA)
        unseal(top)
        put(fd, b"more", len(DATA))
    assert_holds(top / "mounted", DATA + b"more")


def test_whatever_is_created_during_the_walk_is_sealed_or_refused(b, top, split_entries):
    def create():
        with fails_with(errno.EROFS):
            for n in itertools.count():
                (b / f"set/{n}").write_bytes(b"x")
                if n % 16 == 0:
                    (b / f"set/d{n}").mkdir()

    creator = Child(create)
    assert within(60, lambda: len(names(top)) > split_entries, 0.05)
    seal(top)
    creator.result()
    found = status(top)
    assert found["state"] == "sealed" and found["sealed"] == len(names(top)) + 1


def test_a_sealed_file_migrates_and_stays_sealed(b, top):
    data = noise(2 * MIB)
    with created(top / "file") as fd:
        put(fd, data)
        seal(top)
        assert weft_json("migrate", "-c", 2, "-S", "64K", top / "file")["result"] == "migrated"
        with fails_with(errno.EROFS):  # Although this node has the hold that migrating took.
            put(fd, b"late", 0)
    assert_holds(b / "set/file", data)


@pytest.mark.root
def test_only_the_owner_or_root_seals_and_unseals(top):
    top.chmod(0o777)
    os.chown(top, ADA, ADA)
    for user in (ADA, BOB):
        with as_user(user):
            (top / str(user)).touch()
    assert "only its owner or root" in seal(top, user=BOB, expect=1).stderr
    assert status(top)["state"] == "unsealed"
    assert f"cannot seal {top / str(BOB)}" in seal(top, user=ADA, expect=1).stderr
    assert status(top)["sealed"] == 2
    seal(top)
    unseal(top, user=BOB, expect=1)
    assert status(top)["state"] == "sealed"


@pytest.mark.parametrize("flag", ("--read-only", pytest.param("--root-squash",
                                                              marks=pytest.mark.root)))
def test_a_limited_key_sees_a_seal_and_cannot_lift_it(shared, scratch, a, top, flag):
    seal(top)
    weft("key", "new", scratch / "team.key", "--cluster", shared.config, flag)
    weft("mount", shared.config, scratch / "limited", "--key", scratch / "team.key")
    there = scratch / "limited" / a.name / "set"
    unseal(there, expect=1)
    assert status(there)["state"] == "sealed"
    detach_below(scratch)


def test_bad_input_names_its_cause(scratch, top):
    (top / "file").touch()
    assert "Not a directory" in seal(top / "file", expect=1).stderr
    assert "not on a Weft mount" in seal(scratch, expect=1).stderr
    for cache_time in ("2h", "1.5s", "soon"):
        assert "--cache-time" in seal(top, cache_time=cache_time, expect=2).stderr
    weft("dataset", "freeze", top, expect=2)
    assert status(top)["state"] == "unsealed"


@pytest.mark.root
def test_a_second_epoch_asks_no_shard_whatever_else_goes_on(make_cluster):
    cluster = make_cluster("--servers", 1, "--shards", 2, second_mount=True,
                           settings={"client.metadata_cache": "1MiB", "lease": "10s"})
    a, b = cluster.a, cluster.b
    (a / "set").mkdir()
    files = fill(a / "set", 100)
    (a / "other").mkdir()
    seal(a / "set", cache_time="1h")

    def assert_only_data_is_read_again(top):
        drop_kernel_caches(b)
        calls = calls_made(b, lambda: epoch(top, files), leaving_out=BACKGROUND)
        assert calls and calls.keys() <= READS, calls

    assert calls_made(b, lambda: epoch(b / "set", files), leaving_out=BACKGROUND | READS)
    (a / "other/new").touch()
    assert_only_data_is_read_again(b / "set")

    # The parent changes, and this node goes through more files than its cache holds.
    with entered(b / "set") as here:
        for n in range(1200):
            (b / f"{n % 12}").mkdir(exist_ok=True)
            (b / f"{n % 12}/{n}").touch()
        (a / "beside").touch()
        assert_only_data_is_read_again(here)


def look_again_and_again(directory):
    with entered(directory) as here:
        while True:
            yield (here / "file").stat().st_size, (here / "new").exists()


def test_unsealing_waits_out_a_frozen_nodes_kernel_and_outlasts_a_restart(make_cluster):
    cluster = make_cluster("--servers", 1, "--shards", 1, second_mount=True,
                           settings={"lease": "1s", "session_timeout": "1h"})
    a, b = cluster.a, cluster.b
    for name, cache_time in (("kept", "1h"), ("set", "5s")):
        (a / name).mkdir()
        (a / name / "file").write_bytes(b"old")
        seal(a / name, cache_time=cache_time)
    kept, reader = Child(look_again_and_again, b / "kept"), Child(look_again_and_again, b / "set")
    for child in (kept, kept, reader, reader):
        assert child.step() == (3, False)

    with cluster.mounts[b].frozen():
        kept.resume()
        assert kept.ready(20), "the kernel does not answer by itself"
        assert kept.receive() == (3, False)

        interrupted = Child(os.execv, PROGRAM, [PROGRAM, "dataset", "unseal", a / "kept"])
        assert within(20, lambda: status(a / "kept")["state"] == "unsealing", 0.1)
        interrupted.kill()

        unseal(a / "set")
        os.truncate(a / "set/file", 1)
        (a / "set/new").touch()
        reader.resume()
        assert not reader.ready(0.2), "the kernel still answers by itself"
    assert reader.receive() == (1, True)

    cluster.services["meta", 0].kill()
    cluster.start_service("meta", 0)
    for change in (lambda: (a / "kept/new").touch(), lambda: (a / "kept/file").chmod(0o600)):
        with fails_with(errno.EROFS):
            change()
    seal(a / "kept")
    assert status(a / "kept")["state"] == "sealed"
