"""Quotas stop users and projects near their limits, and their usage is exact."""

import errno
import itertools
import mmap
import os
import shutil
import stat

import pytest

from harness import libweft, stores
from harness.cluster import weft, weft_json
from harness.files import (GIB, KIB, MIB, PUNCH_HOLE, KEEP_SIZE, RENAME_EXCHANGE, assert_holds,
                           created, fails_with, fallocate, names, noise, opened, put, rename)
from harness.mounts import detach_below
from harness.processes import Child, as_user, within
from harness.stores import Stores, home, key, number

STEP = 2 * MIB  # Of limits up to 200 MiB, as docs/quotas.md states it.
NOBODY = 65534
PIECE = noise(256 * KIB)
USERS = itertools.count(62000)  # No other test's, since the shared cluster remembers each one.


def quota(project, **options):
    (found,) = weft_json("quota", "-p", project, **options)["quotas"]
    return found


def used(project):
    found = quota(project)
    return found["used_bytes"], found["used_files"]


def used_by(user, path):
    (found,) = weft_json("quota", "-u", user, path)["quotas"]
    return found["used_bytes"], found["used_files"]


def walked(top):
    inodes = {found.st_ino: found for found in map(os.lstat, (top, *top.rglob("*")))}.values()
    return sum(each.st_blocks * 512 for each in inodes if stat.S_ISREG(each.st_mode)), len(inodes)


def on_targets(cluster):
    """Of those that answer."""
    return sum(each["used_bytes"] or 0 for each in cluster.status(expect=None)["services"]
               if each["role"] == "storage")


def fill(path):
    """Write until the quota refuses, and give how much it accepted."""
    size = 0
    with opened(path, os.O_WRONLY | os.O_CREAT) as fd, fails_with(errno.EDQUOT):
        while size < GIB:
            put(fd, PIECE)
            size += len(PIECE)
    return size


def has_room(path):
    try:
        path.write_bytes(PIECE)
    except OSError as error:
        assert error.errno == errno.EDQUOT
        return False
    return True


def test_two_nodes_stop_near_the_limit_can_delete_and_are_counted_exactly_after_a_crash(
        make_cluster, scratch):
    cluster = make_cluster("--servers", 2, "--shards", 2, second_mount=True)
    a, b, limit = cluster.a / "project", cluster.b / "project", 32 * MIB
    weft("mkdir", "-i", 0, a)
    weft("mkdir", "-i", 1, a / "sub")
    weft("setquota", "-p", a, "-B", "32M")
    writers = [Child(fill, path) for path in (a / "first", b / "sub/second")]
    sizes = [writer.result() for writer in writers]
    assert limit - len(PIECE) < sum(sizes) <= limit + 3 * STEP
    assert_holds(b / "first", PIECE * (sizes[0] // len(PIECE)))
    assert used(a) == walked(a) == (sum(sizes), 4)

    (b / "first").unlink()
    (a / "sub/second").unlink()
    assert within(20, lambda: used(b) == (0, 2) and cluster.used_bytes() == 0, 0.2)

    # With its shard stopped, a writer's bytes reach the targets and cannot be published.
    def write_unpublished(path):
        with opened(path, os.O_WRONLY | os.O_CREAT) as fd:
            put(fd, noise(MIB))
            os.fsync(fd)
            yield
            put(fd, noise(MIB))
            yield

    weft("setquota", "-p", a, "-B", "1T")
    writer = Child(write_unpublished, b / "sub/unpublished")
    writer.step()
    with cluster.services["meta", 1].frozen():
        writer.resume()
        assert within(20, lambda: on_targets(cluster) == 2 * MIB, 0.2)
        cluster.kill_all()
    writer.kill()
    cluster.up()
    assert within(60, lambda: used(a) == (2 * MIB, 3), 0.2), used(a)
    assert (a / "sub/unpublished").stat().st_size == MIB
    assert walked(a) == (cluster.used_bytes(), 3) == used(a)
    assert weft_json("fsck", a)["findings"] == []

    weft("setquota", "-p", a, "-B", "2M", "-I", 7)
    before = quota(a)
    weft("backup", scratch / "backup", a)
    weft("setquota", "-p", a, "-B", 0, "-I", 0)
    cluster.down()
    weft("restore", scratch / "backup", cluster.directory)
    cluster.up()
    assert quota(a) == before
    assert not has_room(a / "sub/more")


def test_usage_and_limits_survive_a_fail_over(make_cluster):
    cluster = make_cluster("--servers", 2, "--shards", 1, "--copies", 2)
    top = cluster.a / "project"
    top.mkdir()
    weft("setquota", "-p", top, "-B", "3M")
    (top / "first").write_bytes(noise(MIB))
    (primary,) = [each["id"] for each in cluster.status()["services"]
                  if each["role"] == "meta" and each["leading"]]
    cluster.services["meta", primary].kill()
    assert fill(top / "second") == 2 * MIB
    assert used(top) == (3 * MIB, 3)


def test_a_shard_that_is_added_goes_by_the_limits_and_the_others_shares(make_cluster):
    cluster = make_cluster("--servers", 1, "--shards", 1)
    top = cluster.a / "project"
    top.mkdir()
    weft("setquota", "-p", top, "-B", "3M")
    (top / "first").write_bytes(noise(2 * MIB))
    cluster.up("--shards", 2)
    weft("mkdir", "-i", 1, top / "far")
    assert fill(top / "far/second") == MIB
    assert used(top) == walked(top) == (3 * MIB, 4)


def test_a_file_in_a_full_project_is_migrated_and_charged_once(a, b):
    weft("setquota", "-p", a, "-B", "3M")
    weft("setstripe", "-c", 1, a / "file")
    assert fill(a / "file") == 3 * MIB
    weft("migrate", "-c", 3, "-S", "64K", b / "file")
    assert used(a) == walked(a) == (3 * MIB, 2)
    assert_holds(a / "file", PIECE * 12)
    assert not has_room(a / "more")


@pytest.mark.root
def test_a_confined_key_that_squashes_root_is_limited_and_sees_its_quotas(shared, a, scratch):
    a.chmod(0o777)
    weft("setquota", "-p", a, "-B", "3M")
    key_file, here = scratch / "team.key", scratch / "limited"
    weft("key", "new", key_file, "--cluster", shared.config, "--subdir", a, "--root-squash")
    try:
        weft("mount", shared.config, here, "--key", key_file)
        assert fill(here / "file") == 3 * MIB
        user, project = weft_json("quota", here)["quotas"]
        assert user["id"] == NOBODY and user["used_bytes"] >= 3 * MIB
        assert project == quota(a) | {"name": str(here)}
        assert used(a) == walked(a) == (3 * MIB, 2)
        volume = os.statvfs(here)
        assert (volume.f_blocks * volume.f_frsize, volume.f_bfree) == (3 * MIB, 0)
    finally:
        detach_below(scratch)


def test_usage_follows_every_change(a, b):
    weft("setquota", "-p", a)
    assert used(a) == (0, 1)
    (a / "tiny").write_bytes(b"tiny")
    (a / "link").symlink_to("tiny")
    with created(a / "sparse") as fd:
        put(fd, noise(MIB), 10 * GIB)
        fallocate(fd, PUNCH_HOLE | KEEP_SIZE, 10 * GIB, 256 * KIB)
    (a / "dir").mkdir()
    (a / "dir/cut").write_bytes(noise(MIB))
    os.truncate(b / "dir/cut", 100 * KIB)
    os.link(b / "dir/cut", b / "again")
    assert used(b) == walked(b) == ((4 + 768 + 100) * KIB, 6)

    with opened(a / "sparse"):
        (b / "sparse").unlink()
        (b / "again").unlink()
        (b / "tiny").unlink()
        assert within(20, lambda: used(b) == ((768 + 100) * KIB, 5), 0.2), used(b)
    assert within(20, lambda: used(b) == (100 * KIB, 4), 0.2), used(b)


def test_a_full_project_takes_overwrites_and_grows_once_its_limit_is_raised(a, b):
    weft("setquota", "-p", a, "-B", 3 * 1024)  # In KiB, as for lfs.
    assert fill(a / "file") == 3 * MIB
    with created(b / "file") as fd:
        put(fd, b"over", MIB)
        with fails_with(errno.EDQUOT):
            put(fd, b"more", 3 * MIB)
        os.ftruncate(fd, 4 * MIB)
        with mmap.mmap(fd, 4 * MIB) as mapped, fails_with(errno.EDQUOT):
            mapped[-1] = 1
            mapped.flush()
    assert not has_room(b / "small")
    assert "3 MiB*" in weft("quota", "-h", "-p", a).stdout.replace("3.0", "3")
    weft("setquota", "-p", a, "-B", "4M")
    assert fill(b / "small") == MIB
    weft("setquota", "-p", a, "-B", 0)
    assert has_room(b / "free") and quota(a)["limit_bytes"] is None


def test_files_are_limited_and_df_shows_the_project(a, b):
    weft("setquota", "-p", a, "-I", 4, "-B", "8M")
    (a / "file").write_bytes(noise(MIB))
    (b / "second").touch()
    os.mkfifo(a / "third")
    for make in (lambda path: path.touch(), os.mkdir, lambda path: path.symlink_to("file")):
        with fails_with(errno.EDQUOT):
            make(b / "more")
    os.link(a / "file", a / "again")
    os.rename(a / "again", a / "renamed")
    volume = os.statvfs(b)
    assert (volume.f_blocks * volume.f_frsize, volume.f_bfree * volume.f_frsize,
            volume.f_files, volume.f_ffree) == (8 * MIB, 7 * MIB, 4, 0)
    assert os.statvfs(b.parent).f_blocks > volume.f_blocks


def test_an_existing_tree_becomes_a_project_and_names_do_not_cross_its_edge(a, b, split_entries):
    for name in ("top/deep/er", "other", "plain"):
        (a / name).mkdir(parents=True)
    for n in range(split_entries + 20):
        (a / f"top/deep/{n}").write_bytes(b"x" * 4000)
    for name in ("top/deep/er/file", "other/file", "plain/file"):
        (a / name).write_bytes(PIECE)
    assert within(20, lambda: len(weft_json("getdirstripe", a / "top/deep")["partitions"]) > 1, 0.2)
    before = walked(b / "top")
    for name in ("top", "other"):
        weft("setquota", "-p", a / name)
    assert used(b / "top/deep/er/file") == before
    assert quota(b / "top/deep")["name"] == str(b / "top")
    assert quota(b / "top")["id"] != quota(b / "other")["id"]

    for source, destination in itertools.permutations(("top/deep/er", "other", "plain"), 2):
        for move in (os.rename, os.link):
            with fails_with(errno.EXDEV):
                move(b / source / "file", b / destination / "new")
    with fails_with(errno.EXDEV):
        rename(b / "top/deep", b / "plain", RENAME_EXCHANGE)
    with fails_with(errno.EXDEV):
        os.rename(b / "other", b / "top/other")
    shutil.move(b / "plain/file", b / "top/moved")
    os.rename(b / "top/deep/er", b / "top/er")
    os.rename(b / "top", b / "plain/top")
    assert used(a / "plain/top") == walked(a / "plain/top") == (before[0] + len(PIECE),
                                                                before[1] + 1)
    assert "inside a project" in weft("setquota", "-p", a / "plain/top/er", expect=1).stderr
    assert "holds a project" in weft("setquota", "-p", a / "plain", expect=1).stderr

    old = quota(a / "other")["id"]
    shutil.rmtree(a / "other")
    (a / "other").mkdir()
    weft("setquota", "-p", a / "other")
    assert quota(a / "other")["id"] > old


@pytest.mark.root
def test_a_user_is_limited_everywhere_and_chown_moves_the_charge(a, b):
    user, other = next(USERS), next(USERS)
    a.chmod(0o777)
    weft("setquota", "-u", user, "-B", "1M", a)
    weft("setquota", "-u", user, "-I", 2, a)
    with as_user(user):
        assert fill(a / "file") == MIB
        (b / "second").touch()
        with fails_with(errno.EDQUOT):
            (b / "third").touch()
    with as_user(other):
        assert has_room(a / "others")
    assert weft_json("quota", b, user=user) == {"quotas": [
        {"kind": "user", "id": user, "name": None, "used_bytes": MIB, "limit_bytes": MIB,
         "used_files": 2, "limit_files": 2}]}
    assert "only root" in weft("quota", "-u", user, b, user=other, expect=1).stderr

    os.chown(b / "file", other, other)
    assert (used_by(user, a), used_by(other, a)) == ((0, 1), (MIB + len(PIECE), 2))
    with as_user(user):
        assert has_room(a / "second")
    weft("setquota", "-p", a)
    assert [each["kind"] for each in weft_json("quota", a, user=other)["quotas"]] == [
        "user", "project"]


@pytest.mark.parametrize("mounted", (True, False))
def test_libweft_writes_are_refused_whole_and_counted(shared, a, mounted):
    weft("setquota", "-p", a, "-B", "8M")

    def write():
        with libweft.connected(shared.config) as cluster, libweft.native(
                a / "file" if mounted else f"/{a.name}/file", os.O_RDWR | os.O_CREAT,
                0 if mounted else cluster) as file:
            libweft.write(file, 0, noise(5 * MIB))
            with fails_with(errno.EDQUOT):
                libweft.write(file, 5 * MIB, noise(4 * MIB))
            libweft.write(file, 4 * MIB, noise(4 * MIB))

    Child(write).result()
    assert used(a) == walked(a) == (8 * MIB, 2)


def test_what_a_killed_libweft_process_wrote_is_charged(make_cluster):
    cluster = make_cluster("--servers", 2, "--shards", 1)
    top = cluster.a / "project"
    top.mkdir()
    weft("setquota", "-p", top, "-B", "3M")
    weft("setstripe", "-o", "0,1", "-S", "1M", top / "file")

    def write():
        with libweft.native(top / "file", os.O_WRONLY) as file:
            yield
            libweft.write(file, 0, noise(2 * MIB))

    writer = Child(write)
    writer.step()
    with cluster.services["storage", 1].frozen():
        writer.resume()
        assert within(20, lambda: on_targets(cluster) == MIB, 0.2)
        writer.kill()
    assert within(20, lambda: used(top)[0] == cluster.used_bytes() >= MIB, 0.2), used(top)
    assert (top / "file").stat().st_size == 0
    assert used(top)[0] + fill(top / "rest") == 3 * MIB


def test_fsck_mends_usage_and_a_file_that_left_its_project(make_cluster):
    cluster = make_cluster("--servers", 1, "--shards", 2)
    top = cluster.a / "project"
    top.mkdir()
    weft("setquota", "-p", top)
    (top / "file").write_bytes(PIECE)
    file = (top / "file").stat().st_ino
    cluster.down()
    with Stores(cluster) as edit:
        edit.change_inode(file, number(stores.INODE_PROJECT, 0))
        edit.shards[home(file)][key("Q", os.geteuid())] = b"\xff"
    cluster.up()
    report = weft_json("fsck", top, "--repair")
    assert sorted((each["kind"], *each["paths"]) for each in report["findings"]) == [
        ("project", "/project"), ("usage",), ("usage",)]
    assert within(20, lambda: used(top) == (len(PIECE), 2), 0.2)
    assert used_by(os.geteuid(), top) == (len(PIECE), 3)
    assert weft_json("fsck", top)["findings"] == []


def test_bad_input_is_named_and_changes_nothing(shared, a, scratch):
    (a / "file").touch()
    for words, status, cause in (
            (("-B", "1G", a), 2, "either a user"),
            (("-u", 1, "-p", a), 2, "either a user"),
            (("-u", 1, a), 2, "give a limit"),
            (("-u", "no such user", "-B", "1G", a), 2, "neither a user"),
            (("-p", a, "-B", "lots"), 2, "--block-hardlimit"),
            (("-p", a, "-I", "many"), 2, "not a count"),
            (("-p", a, "-b", "1G"), 2, "no soft limits"),
            (("-p", a / "file"), 1, "only a directory"),
            (("-p", a / "missing"), 1, "No such file"),
            (("-p", shared.a), 1, "the root cannot"),
            (("-p", scratch), 1, "not on a Weft mount")):
        assert cause in weft("setquota", *words, expect=status).stderr
    assert "in no project" in weft("quota", "-p", a, expect=1).stderr
    assert "not on a Weft mount" in weft("quota", scratch, expect=1).stderr
    assert names(a) == ["file"]
