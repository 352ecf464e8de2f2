"""Servers and shards come and go while jobs run."""

import errno
import fcntl
import itertools
import mmap
import os
import random
import shutil
import signal
import subprocess
import time

import pytest

from harness.cluster import PROGRAM, weft, weft_json
from harness.files import (KIB, MIB, assert_bytes, assert_holds, fails_with, noise, opened, put,
                           write_synced)
from harness.processes import Child, within

STEPS, STOP = range(2)


class Load:
    """A job that overwrites the files through one mount, and verifies them through the other."""

    def __init__(self, cluster, count, size):
        self._cluster = cluster
        block = noise(size + count)
        self._files = {f"file{n}": bytearray(block[n:n + size]) for n in range(count)}
        for name, data in self._files.items():
            write_synced(cluster.a / name, bytes(data))
        self._state = memoryview(mmap.mmap(-1, 16)).cast("q")
        self._child = Child(self._work)

    def _work(self):
        chance = random.Random(1)
        ours, theirs = self._cluster.a, self._cluster.b
        for step in itertools.takewhile(lambda _: not self._state[STOP], itertools.count()):
            name, data = chance.choice(list(self._files.items()))
            at = chance.randrange(len(data) - 70 * KIB)
            data[at:at + 70 * KIB] = noise(70 * KIB, step)
            with opened(ours / name, os.O_WRONLY) as fd:
                put(fd, bytes(data[at:at + 70 * KIB]), at)
                if step % 2:
                    os.fsync(fd)
            with opened(theirs / name) as fd:
                for start in (at, chance.randrange(len(data))):
                    assert_bytes(os.pread(fd, 256 * KIB, start), data[start:start + 256 * KIB])
            (ours / "new").mkdir()
            (ours / "new/small").write_bytes(noise(10 * KIB, step))
            assert_holds(theirs / "new/small", noise(10 * KIB, step))
            shutil.rmtree(ours / "new")
            self._state[STEPS] += 1
        for name, data in self._files.items():
            assert_holds(theirs / name, bytes(data))

    def run_on(self):
        goal = self._state[STEPS] + 2
        within(60, lambda: self._state[STEPS] >= goal or self._child.ready())
        assert not self._child.ready(), self._child.result()
        assert self._state[STEPS] >= goal, "the job has stopped"

    def finish(self):
        """End it, and verify every byte and the whole filesystem."""
        self.run_on()
        self._state[STOP] = 1
        self._child.result()
        weft("fsck", self._cluster.directory)


def copies(cluster):
    return cluster.status(expect=None)["copies"]


def used_by_target(cluster):
    return {target["id"]: target["used_bytes"]
            for target in weft_json("df", cluster.directory)["targets"]}


def targets_of(path):
    return [target for (target,) in weft_json("getstripe", path)["extents"][-1]["stripes"]]


def admin(cluster, command, *flags, expect=0):
    done = weft(command, cluster.directory, *flags, expect=expect)
    return done.stdout + done.stderr


@pytest.mark.limit(300)
@pytest.mark.parametrize("count", (1, 2))
def test_four_servers_grow_to_six_and_one_leaves(make_cluster, count):
    cluster = make_cluster("--shards", 1, "--copies", count, second_mount=True)
    load = Load(cluster, 16, 8 * MIB)
    cluster.up("--servers", 6)
    assert len(set(cluster.each("storage", "metrics")) - {None}) == 6
    least = 16 * 8 * MIB * count / 3
    before = copies(cluster)["healed_bytes"]
    assert weft_json("rebalance", cluster.directory, "--dry-run")["bytes"] > least / 2
    assert copies(cluster)["groups_moving"] == 0

    started = time.monotonic()
    weft("rebalance", cluster.directory)
    seconds = time.monotonic() - started
    moved = copies(cluster)["healed_bytes"] - before
    used = cluster.each("storage", "used_bytes")
    mean = sum(used) / 6
    print(f"copies = {count}: moved {moved / MIB:.1f} MiB in {seconds:.1f} s, "
          f"{moved / least:.3f} times the least; the servers are within "
          f"{max(abs(size - mean) for size in used) / mean:.1%} of the mean, "
          f"with {[round(size / MIB, 1) for size in used]} MiB")
    assert moved <= 1.2 * least
    assert used == pytest.approx([mean] * 6, rel=0.1)

    load.run_on()
    assert "drain" in admin(cluster, "retire", "--storage", 0, expect=1)
    assert "Target 0 is drained" in admin(cluster, "drain", "--storage", 0)
    assert cluster.each("storage", "used_bytes")[0] == 0
    admin(cluster, "retire", "--storage", 0)
    cluster.services["storage", 0].kill()
    assert cluster.each("storage", "id") == [1, 2, 3, 4, 5]
    (cluster.b / "later").write_bytes(noise(10 * MIB))
    assert sorted(weft_json("where", cluster.b / "later")["targets"]) == [1, 2, 3, 4, 5]
    load.finish()


@pytest.mark.limit(300)
def test_a_drain_outlasts_the_death_of_each_party(make_cluster):
    cluster = make_cluster("--servers", 2, "--shards", 1, second_mount=True)
    load = Load(cluster, 4, 64 * MIB)

    def await_copying():
        assert within(30, lambda: copies(cluster), 0.1)
        before = copies(cluster)["healed_bytes"]
        assert within(30, lambda: copies(cluster)["healed_bytes"] > before, 0.1)
        assert copies(cluster)["groups_moving"] > 0

    with subprocess.Popen([PROGRAM, "drain", cluster.directory, "--target", "0", "--rate", "1M"]) \
            as command:
        try:
            await_copying()
        finally:
            command.kill()
    for role, id in (("coordinator", 0), ("storage", 0), ("storage", 1)):
        await_copying()
        cluster.services[role, id].kill()
        cluster.start_service(role, id)

    await_copying()
    admin(cluster, "drain", "--target", 0, "--rate", "1G")
    assert cluster.each("storage", "used_bytes")[0] == 0
    cluster.services["storage", 0].kill()
    admin(cluster, "retire", "--target", 0)
    load.finish()


def test_the_free_space_of_a_draining_target_does_not_count(make_cluster, loop_disk):
    disk = loop_disk(512 * MIB)
    cluster = make_cluster("--servers", 1, "--shards", 1)
    cluster.services["storage", 0].kill()
    cluster.config.write_text(cluster.config.read_text().replace(
        "targets = [\n", f'targets = [\n  {{ id = 1, dir = "{disk.path}/drive" }},\n'))
    cluster.up()
    admin(cluster, "drain", "--target", 0)

    report = weft_json("df", cluster.directory)
    free = {target["id"]: target["free_bytes"] for target in report["targets"]}
    assert min(free.values()) > 0
    assert report["free_bytes"] == free[1]
    assert admin(cluster, "df").count("(draining)") == 1
    assert within(30, lambda: shutil.disk_usage(cluster.a).free < 512 * MIB, 0.1)


@pytest.mark.limit(180)
def test_a_drive_is_added_and_drained_and_a_drain_can_be_cancelled(make_cluster):
    cluster = make_cluster("--servers", 1, "--shards", 1, second_mount=True)
    assert "no other target" in admin(cluster, "drain", "--target", 0, expect=1)
    (cluster.a / "pinned").mkdir()
    weft("setstripe", "-o", 0, cluster.a / "pinned")
    data = noise(16 * MIB)
    write_synced(cluster.a / "pinned/old", data)
    cluster.services["storage", 0].kill()
    cluster.config.write_text(cluster.config.read_text().replace(
        "targets = [\n", 'targets = [\n  { id = 1, dir = "drive1" },\n'))
    cluster.up()

    admin(cluster, "drain", "--target", 0, "--rate", "1M", "--no-wait")
    assert within(30, lambda: copies(cluster)["healed_bytes"] > 0, 0.1)
    assert "target 0 is draining" in admin(cluster, "status", expect=1)
    assert "serves again" in admin(cluster, "drain", "--target", 0, "--cancel")
    assert used_by_target(cluster) == {0: len(data), 1: 0}

    admin(cluster, "drain", "--target", 0)
    assert used_by_target(cluster) == {0: 0, 1: len(data)}
    assert "draining" in weft("setstripe", "-o", 0, cluster.a / "named", expect=1).stderr
    write_synced(cluster.a / "pinned/new", data)
    write_synced(cluster.a / "moved", data[:MIB])
    (cluster.a / "moved").rename(cluster.a / "pinned/moved")
    assert "draining" in weft("migrate", "-o", 0, cluster.a / "pinned/moved", expect=1).stderr
    summary = weft("migrate", "-r", cluster.a / "pinned").stdout
    assert "Migrated 1 file" in summary and "2 had the layout" in summary
    assert_holds(cluster.b / "pinned/moved", data[:MIB])
    (cluster.a / "pinned/moved").unlink()
    admin(cluster, "retire", "--target", 0)
    assert within(30, lambda: used_by_target(cluster) == {1: 2 * len(data)}, 0.1)
    for name in ("old", "new"):
        assert targets_of(cluster.b / "pinned" / name) == [1]
        assert_holds(cluster.b / "pinned" / name, data)


@pytest.mark.limit(180)
def test_a_shard_is_added_and_another_moves_to_a_new_server(make_cluster):
    cluster = make_cluster("--servers", 1, "--shards", 1, second_mount=True)
    load = Load(cluster, 1, MIB)
    project = cluster.a / "project"
    project.mkdir()
    weft("setquota", "-p", project, "-B", "4M")
    cluster.up("--shards", 2)
    assert all(cluster.each("meta", "metrics"))
    weft("mkdir", "-i", 1, cluster.a / "far")
    (cluster.a / "far/file").write_bytes(b"on the new shard")
    assert cluster.each("meta", "entries")[1] >= 1

    # Both mounts are older than the shard, and so is the quota.
    with opened(cluster.a / "far/file") as ours, opened(cluster.b / "far/file") as theirs:
        fcntl.flock(ours, fcntl.LOCK_EX)
        with fails_with(errno.EAGAIN):
            fcntl.flock(theirs, fcntl.LOCK_EX | fcntl.LOCK_NB)
    weft("mkdir", "-i", 1, project / "far")
    with fails_with(errno.EDQUOT):
        (cluster.b / "project/far/large").write_bytes(noise(16 * MIB))
    (quota,) = weft_json("quota", "-p", project)["quotas"]
    assert quota["used_files"] == 3 and 0 < quota["used_bytes"] <= 10 * MIB

    assert "only server of shard 0" in admin(cluster, "drain", "--meta", 0, expect=1)
    cluster.config.write_text(
        cluster.config.read_text() + '[[meta]]\nid = 2\nshard = 0\ndir = "meta2"\n')
    cluster.up()
    assert "shard 0 has 1 copy" in admin(cluster, "drain", "--meta", 0)
    admin(cluster, "retire", "--meta", 0)
    cluster.services["meta", 0].kill()
    assert cluster.each("meta", "id") == [1, 2]
    assert_holds(cluster.b / "far/file", b"on the new shard")
    assert weft_json("quota", "-p", project)["quotas"] == [quota]
    load.finish()
    weft("up", cluster.directory)
    assert within(10, lambda: "was retired" in cluster.logs()["meta0.log"], 0.1)


@pytest.mark.limit(180)
def test_a_server_with_the_only_copy_is_given_up_only_on_request(make_cluster):
    cluster = make_cluster("--servers", 2, "--shards", 1, second_mount=True)
    data = noise(2 * MIB)
    for name, targets in (("kept", "0"), ("removed", "1"), ("emptied", "0,1")):
        weft("setstripe", "-o", targets, cluster.a / name)
        write_synced(cluster.a / name, data)
    cluster.services["storage", 1].kill()
    assert within(20, lambda: "--accept-data-loss" in
                  admin(cluster, "retire", "--storage", 1, expect=1), 0.2)
    retired = weft_json("retire", cluster.directory, "--storage", 1, "--accept-data-loss")
    assert len(retired["lost_groups"]) == 16
    cluster.await_healthy()

    findings = weft_json("fsck", cluster.directory, expect=1)["findings"]
    assert sorted((each["kind"], *each["paths"]) for each in findings) == [
        ("lost_data", "/emptied"), ("lost_data", "/removed")]
    assert_holds(cluster.b / "kept", data)
    with fails_with(errno.EIO):
        (cluster.b / "removed").read_bytes()
    with fails_with(errno.EIO), opened(cluster.b / "removed", os.O_WRONLY) as fd:
        put(fd, b"x")
        os.fsync(fd)

    (cluster.a / "removed").unlink()
    (cluster.a / "emptied").write_bytes(data[::-1])
    assert_holds(cluster.b / "emptied", data[::-1])
    weft("fsck", cluster.directory)
    assert within(10, lambda: cluster.used_bytes() == 2 * len(data), 0.2)


@pytest.mark.limit(300)
@pytest.mark.parametrize("count", (1, 2))
def test_servers_restart_one_at_a_time(make_cluster, count):
    cluster = make_cluster("--servers", 2, "--shards", 1, "--copies", count, second_mount=True)
    load = Load(cluster, 2, 6 * MIB)
    for name, service in list(cluster.services.items()):
        load.run_on()
        service.signal(signal.SIGTERM)
        assert service.ends_within(30), name
        cluster.up()
    load.finish()


@pytest.mark.parametrize("words", ("rebalance", "drain --target 0", "retire --target 0"))
def test_a_client_key_moves_nothing(shared, monkeypatch, words):
    monkeypatch.setenv("WEFT_KEY", str(shared.directory / "keys/client.key"))
    assert "takes the server key" in admin(shared, *words.split(), expect=1)


@pytest.mark.parametrize("words, status, cause", (
    ("drain", 2, "--target, --storage or --meta"),
    ("drain --target x", 2, "--target"),
    ("drain --target 9", 1, "no target 9"),
    ("drain --meta 99", 1, "no meta 99"),
    ("retire --storage 9", 1, "no storage 9"),
    ("rebalance --rate 1K", 2, "less than 1M"),
))
def test_bad_requests_name_their_cause(shared, words, status, cause):
    assert cause in admin(shared, *words.split(), expect=status)
