"""What was acknowledged survives stops, crashes and power cuts; damage is never served."""

import errno
import itertools
import mmap
import os
import random
import shutil
import time

import pytest

from harness.cluster import weft_json
from harness.files import (GIB, KIB, MIB, assert_bytes, assert_holds, created, fails_with, mode_of,
                           names, noise, opened, put, write_synced)
from harness.load import Churn
from harness.processes import Child, within

SIZES = (0, 100, 4 * KIB + 1, 300 * KIB, 9 * MIB + 7)
POWER_CUTS = int(os.environ.get("WEFT_POWER_CUTS", 3))


class Job:
    """Processes that write until their mount dies, each counting what was acknowledged."""

    RECORD = 700 * KIB + 1  # Unaligned, so that each shares a block with the synced one before.

    def __init__(self, directory):
        self.directory = directory
        self._counts = memoryview(mmap.mmap(-1, 3 * 8)).cast("q")
        self._children = []

    def start(self):
        self.directory.mkdir()
        for name in ("closed", "staging", "published"):
            (self.directory / name).mkdir()
        for path in (self.directory.parent, self.directory):
            with opened(path) as fd:
                os.fsync(fd)
        self._children = [Child(self._count, slot, work) for slot, work in enumerate(
            (self._sync_a_log, self._close_files, self._publish_directories))]
        within(30, lambda: min(self._counts) >= 3 or any(each.ready() for each in self._children))
        for child in self._children:
            if child.ready():
                child.result()
        assert min(self._counts) >= 3

    def stop_counting(self):
        """For just before a power cut. A sync that ext4's shutdown overtakes can claim success."""
        self._counts = list(self._counts)

    def stop(self):
        for child in self._children:
            child.kill()

    def _count(self, slot, work):
        for _ in work():
            self._counts[slot] += 1

    def _sync_a_log(self):
        with created(self.directory / "log") as fd:
            for n in itertools.count():
                put(fd, noise(self.RECORD, n))
                yield os.fsync(fd)

    def _close_files(self):
        for n in itertools.count():
            yield (self.directory / f"closed/{n}").write_bytes(noise(SIZES[n % 4], n))

    def _publish_directories(self):
        for n in itertools.count():
            staged = self.directory / f"staging/{n}"
            staged.mkdir()
            write_synced(staged / "model", noise(SIZES[n % 4], n))
            os.link(staged / "model", staged / "link")
            yield staged.rename(self.directory / f"published/{n}")

    def verify(self, closes_survive):
        synced, closed, published = self._counts
        with opened(self.directory / "log") as fd:
            for n in range(synced):
                assert_bytes(os.read(fd, self.RECORD), noise(self.RECORD, n), f"record {n}")
        for n in range(closed if closes_survive else 0):
            assert_holds(self.directory / f"closed/{n}", noise(SIZES[n % 4], n))

        staging, done = self.directory / "staging", self.directory / "published"
        for n in range(published):
            (place,) = [parent for parent in (staging, done) if (parent / str(n)).exists()]
            assert place == done or not closes_survive
            assert_holds(place / f"{n}/model", noise(SIZES[n % 4], n))
        # No operation is left half done, acknowledged or not.
        assert set(names(staging)).isdisjoint(names(done))
        for parent in (staging, done):
            assert parent.stat().st_nlink == 2 + len(names(parent))
            for directory in parent.iterdir():
                for file in directory.iterdir():
                    assert file.stat().st_nlink == len(names(directory))


def test_down_and_up_keep_everything(make_cluster):
    cluster = make_cluster()
    top = cluster.a / "top"
    for size in SIZES:
        (top / f"dir{size}").mkdir(parents=True)
        (top / f"dir{size}/file").write_bytes(noise(size, size))
    os.link(top / "dir100/file", top / "link")
    (top / "symlink").symlink_to("link")
    (top / "link").chmod(0o640)
    os.setxattr(top / "link", "user.tag", b"kept")
    (top / "deleted").touch()
    deleted = (top / "deleted").stat().st_ino
    (top / "deleted").unlink()

    def attributes():
        return {path: (info.st_ino, info.st_nlink, info.st_size, info.st_mtime_ns)
                for path in top.rglob("*") for info in [path.lstat()]}

    before = attributes()
    cluster.down()
    cluster.up()
    assert attributes() == before
    for size in SIZES:
        assert_holds(top / f"dir{size}/file", noise(size, size))
    assert (mode_of(top / "link"), os.getxattr(top / "symlink", "user.tag")) == (0o640, b"kept")
    (top / "new").touch()
    assert (top / "new").stat().st_ino not in [deleted] + [each[0] for each in before.values()]


@pytest.mark.limit(200)
@pytest.mark.parametrize("rounds", (2, pytest.param(6, marks=pytest.mark.slow)))
def test_killing_every_process_mid_write_loses_nothing_acknowledged(make_cluster, rounds):
    cluster, pauses, jobs = make_cluster(), random.Random(rounds), []
    for n in range(rounds):
        jobs.append(Job(cluster.a / f"job{n}"))
        jobs[-1].start()
        time.sleep(pauses.uniform(0, 0.3))
        cluster.kill_all()
        jobs[-1].stop()
        cluster.up()
        jobs[-1].verify(closes_survive=True)
    for job in jobs:  # Later rounds must not have reused their space.
        job.verify(closes_survive=True)


@pytest.mark.limit(100 + 40 * POWER_CUTS)
def test_power_cuts_under_load_lose_nothing_synced_and_leave_fsck_clean(make_cluster, loop_disk):
    disk, pauses = loop_disk(4 * GIB), random.Random(POWER_CUTS)
    cluster, jobs = make_cluster(directory=disk.path / "cluster"), []
    for n in range(POWER_CUTS):
        churn = Churn(cluster.a / f"churn{n}")
        jobs.append(Job(cluster.a / f"job{n}"))
        jobs[-1].start()
        time.sleep(pauses.uniform(0, 1))
        jobs[-1].stop_counting()
        disk.cut_power()
        cluster.kill_all()
        jobs[-1].stop()
        churn.stop()
        cluster.destroy()
        disk.restore_power()
        cluster.up()
        assert weft_json("fsck", cluster.a, expect=None)["findings"] == [], f"after cut {n}"
        for job in jobs:  # Later rounds must not have reused their space.
            job.verify(closes_survive=False)
        if len(jobs) == 3:
            shutil.rmtree(jobs.pop(0).directory)


def test_data_of_files_that_a_shard_lost_is_deleted(make_cluster):
    cluster = make_cluster("--servers", 2, "--shards", 1, settings={"deadline": "3s"})
    write_synced(cluster.a / "kept", noise(MIB))
    store, earlier = cluster.directory / "meta0/store", cluster.directory / "earlier"
    with cluster.services["meta", 0].frozen():
        shutil.copytree(store, earlier)
    for n in range(3):
        write_synced(cluster.a / f"lost{n}", noise(6 * MIB, n))
    cluster.down()
    shutil.rmtree(store)  # As a power cut would, had those not been synced.
    earlier.rename(store)
    cluster.up()
    assert names(cluster.a) == ["kept"]
    assert weft_json("fsck", cluster.a)["findings"] == []
    assert within(40, lambda: cluster.used_bytes() == MIB, 0.2)
    assert_holds(cluster.a / "kept", noise(MIB))


def test_a_power_cut_leaves_old_or_new_bytes_where_synced_ones_were_changed(make_cluster,
                                                                            loop_disk):
    disk = loop_disk(4 * GIB)
    cluster = make_cluster("--servers", 2, directory=disk.path / "cluster")
    old, new = noise(8 * MIB, 1), noise(8 * MIB, 2)
    for name in ("overwritten", "unlinked"):
        write_synced(cluster.a / name, old)
    with opened(cluster.a / "overwritten", os.O_WRONLY) as fd:
        put(fd, new)
    (cluster.a / "unlinked").unlink()
    (cluster.a / "filler").write_bytes(noise(32 * MIB, 3))
    disk.cut_power()
    cluster.destroy()
    disk.restore_power()
    cluster.up()

    got = (cluster.a / "overwritten").read_bytes()
    assert len(got) == len(old)
    for at in range(0, len(got), 4 * KIB):
        block = slice(at, at + 4 * KIB)
        if got[block] != new[block]:
            assert_bytes(got[block], old[block], f"block at {at}")
    if (cluster.a / "unlinked").exists():
        assert_holds(cluster.a / "unlinked", old)


def test_a_flipped_byte_gives_eio_and_never_wrong_data(make_cluster):
    cluster = make_cluster("--servers", 2, "--shards", 1)
    data, damaged = noise(8 * MIB), 5 * MIB + 8 * KIB + 100
    write_synced(cluster.a / "data", data)
    write_synced(cluster.a / "other", noise(MIB, 1))
    cluster.down()
    cluster.flip_byte(data[damaged:damaged + 64])
    cluster.up()

    with opened(cluster.a / "data") as fd:
        got = b""
        with fails_with(errno.EIO):
            while piece := os.read(fd, 128 * KIB):
                got += piece
        assert_bytes(got, data[:len(got)])
        assert 4 * MIB <= len(got) <= damaged
        with fails_with(errno.EIO):
            os.pread(fd, 1, damaged)
        assert_bytes(os.pread(fd, MIB, 7 * MIB), data[7 * MIB:])
    assert_holds(cluster.a / "other", noise(MIB, 1))
    assert any("corrupt" in text for text in cluster.logs().values())

    # A write to part of the block must not give the damage a fresh checksum.
    with fails_with(errno.EIO):
        with opened(cluster.a / "data", os.O_WRONLY) as fd:
            put(fd, b"x", damaged + 1)
            os.fsync(fd)
        with opened(cluster.a / "data") as fd:
            os.pread(fd, 1, damaged)

    write_synced(cluster.a / "data", data)
    assert_holds(cluster.a / "data", data)
