"""A backup is one moment of all shards, and restoring it never shows bytes that are gone."""

import errno
import itertools
import os
import shutil
import subprocess

import pytest

from harness.cluster import weft, weft_json
from harness.files import (KIB, MIB, assert_holds, fails_with, mode_of, names, noise, opened, put,
                           write_synced)
from harness.load import Churn
from harness.processes import Child, within


def kinds(report):
    return {each["kind"] for each in report["findings"]}


def test_backups_under_load_are_each_one_moment(make_cluster, scratch):
    cluster = make_cluster("--servers", 1, "--shards", 3, second_mount=True)
    for shard in range(3):
        weft("mkdir", "-i", shard, cluster.a / f"s{shard}")
    (cluster.a / "s0/token").mkdir()

    def pass_on():
        for n in itertools.count():
            (cluster.a / f"s{n % 3}/{n}").touch()
            (cluster.a / f"s{n % 3}/token").rename(cluster.a / f"s{(n + 1) % 3}/token")

    churn, passer = Churn(cluster.a / "top", cluster.b / "top"), Child(pass_on)
    for n in range(3):
        weft("backup", scratch / f"backup{n}", cluster.a)
        churn.run_on()
    assert not passer.ready()
    passer.kill()
    churn.stop()

    for n in (2, 1, 0):
        cluster.down()
        weft("restore", scratch / f"backup{n}", cluster.directory)
        cluster.up()
        assert kinds(weft_json("fsck", cluster.a, expect=None)) <= {"lost_data", "orphaned_data"}
        made = [name for shard in range(3) for name in names(cluster.a / f"s{shard}")]
        made.remove("token")
        assert sorted(map(int, made)) == list(range(len(made)))


@pytest.mark.parametrize("copies", (1, 2))
def test_a_restore_into_wiped_shards_shows_what_changed_since(make_cluster, scratch, copies):
    cluster = make_cluster("--servers", 2, "--shards", 2, "--copies", copies)
    top, backup = cluster.a / "top", scratch / "backup"
    weft("mkdir", "-c", 2, top)
    for name in ("kept", "deleted", "cut", "emptied", "renamed"):
        write_synced(top / name, noise(MIB, name))
    write_synced(top / "tiny", b"tiny")
    os.setxattr(top / "kept", "user.tag", b"value")
    assert weft_json("backup", backup, "--cluster", cluster.config)["inodes"] == 8
    assert mode_of(backup) == 0o600

    for name in ("deleted", "tiny"):
        (top / name).unlink()
    os.truncate(top / "cut", 100 * KIB)
    os.truncate(top / "emptied", 0)
    (top / "renamed").rename(top / "elsewhere")
    write_synced(top / "later", noise(MIB))
    later = (top / "later").stat().st_ino
    assert within(20, lambda: cluster.used_bytes() == copies * (3 * MIB + 100 * KIB), 0.2)
    cluster.down()
    for directory in cluster.directory.glob("meta*"):
        shutil.rmtree(directory)
    report = weft_json("restore", backup, cluster.config)
    assert [each["replaced"] for each in report["restored"]] == [None] * 2 * copies
    cluster.up()

    assert names(top) == ["cut", "deleted", "emptied", "kept", "renamed", "tiny"]
    for name in ("kept", "renamed"):
        assert_holds(top / name, noise(MIB, name))
    assert os.getxattr(top / "kept", "user.tag") == b"value"
    for name in ("deleted", "cut", "emptied"):
        with fails_with(errno.EIO):
            (top / name).read_bytes()
    assert subprocess.run(["cp", "--sparse=always", top / "deleted", scratch / "copy"],
                          capture_output=True).returncode != 0
    with fails_with(errno.EIO):
        os.truncate(top / "deleted", 2 * MIB)
    with opened(top / "tiny", os.O_WRONLY | os.O_APPEND) as fd:
        put(fd, noise(MIB))
    assert_holds(top / "tiny", b"tiny" + noise(MIB))

    report = weft_json("fsck", cluster.a, expect=1)
    assert [(each["kind"], *each["paths"]) for each in report["findings"]] == [
        ("orphaned_data",), ("lost_data", "/top/cut"), ("lost_data", "/top/deleted"),
        ("lost_data", "/top/emptied")]
    (top / "deleted").unlink()
    for name in ("cut", "emptied", "later"):
        (top / name).write_bytes(noise(MIB, 1))
        assert_holds(top / name, noise(MIB, 1))
    assert (top / "later").stat().st_ino > later
    assert kinds(weft_json("fsck", cluster.a, "--repair")) == {"orphaned_data"}
    assert within(30, lambda: weft("status", cluster.directory, expect=None).returncode == 0, 0.2)


def test_restore_changes_nothing_unless_all_is_in_order(make_cluster, scratch):
    other = make_cluster("--servers", 1, "--shards", 1, directory=scratch / "other")
    weft("backup", scratch / "foreign", other.a)
    other.down()
    cluster = make_cluster("--servers", 1, "--shards", 1)
    (cluster.a / "old").touch()
    weft("backup", scratch / "backup", cluster.a)
    assert "No such file" in weft("backup", scratch / "no/backup", cluster.a, expect=1).stderr
    (cluster.a / "new").touch()
    assert "is running" in weft("restore", scratch / "backup", cluster.config, expect=1).stderr
    cluster.down()

    good = (scratch / "backup").read_bytes()
    for content, cause in (((scratch / "foreign").read_bytes(), "another cluster"),
                           (b"", "not a Weft backup"), (good[:-1], "cut short"),
                           (good[:-18], "cut short"), (good + b"x", "damaged"),
                           (good.replace(b"old", b"odd"), "damaged"),
                           (good[:8] + b"\2" + good[9:], "format version 2")):
        (scratch / "bad").write_bytes(content)
        assert cause in weft("restore", scratch / "bad", cluster.config, expect=1).stderr
    assert names(cluster.directory / "meta0") == ["store", "weft.lock"]

    (restored,) = weft_json("restore", scratch / "backup", cluster.config)["restored"]
    cluster.up()
    assert names(cluster.a) == ["old"]
    cluster.down()
    assert any(b"new" in path.read_bytes() for path in cluster.directory.glob("meta0/*/*.sst")
               if str(path.parent) == restored["replaced"])
