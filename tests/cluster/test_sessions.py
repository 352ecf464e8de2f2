"""What becomes of the leases, locks and open files of a client that dies or falls silent."""

import os

import pytest

from harness.files import MIB, assert_holds, created, names, noise, opened, put
from harness.locks import EXCLUSIVE, KINDS, can_lock, holder, lock, lose_the_lock, waiter
from harness.processes import Child, within

SMALL = ("--servers", 2, "--shards", 2)


@pytest.fixture
def impatient(make_cluster):
    return make_cluster(*SMALL, second_mount=True,
                        settings={"lease": "1s", "session_timeout": "3s"})


def test_a_killed_mounts_locks_and_unlinked_files_are_reclaimed(impatient):
    a, b = impatient.a, impatient.b

    def keep_unlinked():
        with created(b / "spill") as fd:
            put(fd, noise(8 * MIB))
            os.fsync(fd)
            (b / "spill").unlink()
            yield

    Child(keep_unlinked).step()
    for kind in KINDS:
        holder(b / kind, kind)
    waiters = [waiter(a / kind, kind) for kind in KINDS]
    # A live session keeps all this for longer than the timeout.
    assert not within(4, lambda: any(child.ready() for child in waiters))
    assert impatient.used_bytes() >= 8 * MIB

    impatient.mounts[b].kill()
    for child in waiters:
        child.result()
    assert within(30, lambda: impatient.used_bytes() == 0, 0.2)


def test_a_new_mount_ends_the_session_of_a_dead_one(make_cluster):
    cluster = make_cluster(*SMALL, second_mount=True, settings={"session_timeout": "1h"})
    owner = holder(cluster.b / "lock", "flock")
    cluster.mounts[cluster.b].kill()
    owner.kill()
    cluster.mount(cluster.b)
    assert within(30, lambda: can_lock(cluster.a / "lock", "flock", EXCLUSIVE), 0.1)


def test_an_unmounted_client_leaves_no_lease_to_wait_for(make_cluster):
    cluster = make_cluster(*SMALL, second_mount=True,
                           settings={"lease": "10min", "session_timeout": "1h"})
    (cluster.b / "file").write_bytes(b"cached")
    assert names(cluster.b) == ["file"]
    cluster.unmount(cluster.b)
    (cluster.a / "file").unlink()
    assert names(cluster.a) == []


def test_a_frozen_mount_delays_a_change_and_then_serves_nothing_stale(make_cluster):
    cluster = make_cluster(*SMALL, second_mount=True, settings={"lease": "1s"})
    a, b = cluster.a, cluster.b
    (a / "dir").mkdir()
    (a / "dir/file").write_bytes(b"old")
    holder(b / "lock", "flock")
    assert_holds(b / "dir/file", b"old")
    assert not (b / "new").exists()
    with cluster.mounts[b].frozen():
        (a / "dir/file").write_bytes(b"newer")
        (a / "dir").rename(a / "moved")
        (a / "new").touch()
        assert not can_lock(a / "lock", "flock", EXCLUSIVE), "a lock went with a mere lease"
    assert not (b / "dir").exists()
    assert (b / "new").exists()
    assert_holds(b / "moved/file", b"newer")
    assert not can_lock(a / "lock", "flock", EXCLUSIVE)


def test_a_mount_frozen_past_its_session_cannot_write_with_what_it_lost(impatient):
    a, b = impatient.a, impatient.b
    sizes = dict(zip(KINDS, (100, MIB, 6 * MIB)))

    losers = [Child(lose_the_lock, b / kind, kind, sizes[kind]) for kind in KINDS]
    for child in losers:
        child.step()
    with impatient.mounts[b].frozen():
        for kind, size in sizes.items():
            with opened(a / kind, os.O_RDWR) as fd:
                lock(fd, kind, EXCLUSIVE)
                put(fd, noise(size, 3))
                os.fsync(fd)
    for child in losers:
        child.step()
        child.kill()

    for kind, size in sizes.items():
        assert_holds(a / kind, noise(size, 3))
        assert_holds(b / kind, noise(size, 3))
        assert can_lock(b / kind, kind, EXCLUSIVE)
    (b / "after").write_bytes(noise(MIB))
    assert_holds(a / "after", noise(MIB))
