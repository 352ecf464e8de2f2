"""Servers that restart or stay away, while jobs run."""

import errno
import mmap
import os
import time

import pytest

from harness.cluster import weft
from harness.files import (KIB, MIB, assert_holds, assert_names, created, fails_with, names, noise,
                           opened, put, write_synced)
from harness.locks import EXCLUSIVE, KINDS, can_lock, holder
from harness.processes import Child, within

SMALL = ("--servers", 2, "--shards", 2)


@pytest.mark.parametrize("role", ("storage", "meta", "coordinator"))
def test_a_restarted_server_stalls_a_job_and_does_not_fail_it(make_cluster, role):
    cluster = make_cluster(*SMALL, second_mount=True)
    control = memoryview(mmap.mmap(-1, 16)).cast("q")  # Steps done, and whether to stop.

    def job():
        # Each of these fails or leaves a trace if a retry takes effect twice.
        with created(cluster.a / "stream") as stream, \
                opened(cluster.a / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND) as log:
            while not control[1]:
                step = control[0]
                (cluster.a / "staging").mkdir()
                with opened(cluster.a / "staging/new", os.O_WRONLY | os.O_CREAT | os.O_EXCL) as fd:
                    put(fd, noise(20 * KIB, step))
                (cluster.a / "staging/new").rename(cluster.a / f"step{step}")
                (cluster.a / "staging").rmdir()
                put(stream, noise(MIB + 1, step))
                put(log, b"%d\n" % step)
                if step % 2:
                    os.fsync(stream)
                assert_holds(cluster.b / f"step{step}", noise(20 * KIB, step))
                control[0] += 1
                time.sleep(0.02)  # Bounds what is written while a server is not needed.
            os.fsync(stream)

    def run_on():
        goal = control[0] + 8
        within(60, lambda: control[0] >= goal or worker.ready())
        assert not worker.ready(), worker.result()
        assert control[0] >= goal

    worker = Child(job)
    for name in [name for name in cluster.services if name[0] == role]:
        run_on()
        cluster.services[name].kill()
        time.sleep(0.3)
        cluster.up()
    run_on()
    control[1] = 1
    worker.result()

    steps = range(control[0])
    assert_names(names(cluster.b), ["stream", "log"] + [f"step{step}" for step in steps])
    assert_holds(cluster.b / "log", b"".join(b"%d\n" % step for step in steps))
    assert_holds(cluster.b / "stream", b"".join(noise(MIB + 1, step) for step in steps))


def test_locks_and_unlinked_files_survive_a_restart_of_the_shards(make_cluster):
    cluster = make_cluster(*SMALL, second_mount=True)
    owners = [holder(cluster.a / kind, kind) for kind in KINDS]
    (cluster.a / "spill").write_bytes(noise(6 * MIB))

    def read_later():
        with open(cluster.b / "spill", "rb") as file:
            yield
            yield file.read() == noise(6 * MIB)

    reader = Child(read_later)
    reader.step()
    (cluster.a / "spill").unlink()
    for shard in (0, 1):
        cluster.services["meta", shard].kill()
    cluster.up()

    for kind, owner in zip(KINDS, owners):
        assert not can_lock(cluster.b / kind, kind, EXCLUSIVE)
        owner.step()
        assert can_lock(cluster.b / kind, kind, EXCLUSIVE)
    assert not within(4, lambda: cluster.used_bytes() < 6 * MIB, 0.5)
    assert reader.step()


def test_a_cache_filled_before_a_shard_restarted_is_not_trusted_after(make_cluster):
    cluster = make_cluster("--servers", 1, "--shards", 1, second_mount=True)
    (cluster.a / "file").write_bytes(b"old")
    assert_holds(cluster.b / "file", b"old")
    assert not (cluster.b / "new").exists()
    cluster.services["meta", 0].kill()
    cluster.up()
    (cluster.a / "file").write_bytes(b"newer")
    (cluster.a / "new").touch()
    assert_holds(cluster.b / "file", b"newer")
    assert (cluster.b / "new").exists()


@pytest.mark.parametrize("role", ("storage", "meta"))
def test_a_server_gone_past_the_deadline_gives_eio_and_is_named(make_cluster, role):
    cluster = make_cluster("--servers", 1, "--shards", 1, second_mount=True)
    write_synced(cluster.a / "data", noise(MIB))
    cluster.restart_with({"deadline": "2s"})  # A sync can take longer on a busy disk.
    cluster.services[role, 0].kill()

    status = cluster.status(expect=1)
    assert not status["healthy"]
    assert [each["role"] for each in status["services"] if each["state"] != "up"] == [role]

    def write():
        with fails_with(errno.EIO):
            (cluster.a / "more").write_bytes(noise(MIB))

    writer = Child(write)
    with fails_with(errno.EIO):
        (cluster.b / "data").read_bytes()
    writer.result()
    server = "shard 0" if role == "meta" else "storage 0"
    assert any(server in text and "has not answered" in text
               for name, text in cluster.logs().items() if name.startswith("mount"))

    cluster.up()
    assert_holds(cluster.b / "data", noise(MIB))
    write_synced(cluster.a / "after", noise(MIB, 1))
    assert_holds(cluster.b / "after", noise(MIB, 1))


def test_a_moved_directory_in_use_is_found_while_another_rename_is_stalled(make_cluster):
    cluster = make_cluster("--servers", 1, "--shards", 2, second_mount=True,
                           settings={"lease": "30s", "session_timeout": "60s"})
    a, b = cluster.a, cluster.b
    for name, shard in ("from", 0), ("to", 0), ("from/used", 0), ("left", 1), ("right", 1):
        weft("mkdir", "-i", shard, a / name)
    (a / "left/file").touch()
    assert names(a / "right") == []

    def use():
        os.chdir(a / "from/used")
        yield

    user = Child(use)
    user.step()
    (b / "from/used").rename(b / "to/used")
    with cluster.services["meta", 1].frozen():
        renamer = Child(os.rename, a / "left/file", a / "right/file")
        assert not renamer.ready(0.5)
        finder = Child(names, a / "to/used")
        finder.ready(0.5)
    assert finder.result() == []
    renamer.result()


@pytest.mark.parametrize("role", ("storage", "meta"))
def test_a_process_stalled_on_a_frozen_server_can_be_killed(make_cluster, role):
    cluster = make_cluster("--servers", 1, "--shards", 1, second_mount=True)
    write_synced(cluster.a / "data", noise(MIB))
    with cluster.services[role, 0].frozen():
        stalled = [Child(assert_holds, cluster.b / "data", noise(MIB)),
                   Child(write_synced, cluster.a / "more", noise(MIB))]
        assert not within(0.5, lambda: any(child.ready() for child in stalled))
        for child in stalled:
            assert child.kill(patience=10)
    assert_holds(cluster.b / "data", noise(MIB))
