"""weft migrate: what a file keeps, who may use it meanwhile, and what a crash leaves behind."""

import contextlib
import errno
import json
import multiprocessing
import os
import random
import signal
import subprocess
import time

import pytest

from harness import libweft
from harness.cluster import PROGRAM, weft, weft_json
from harness.files import (KIB, MIB, assert_bytes, assert_holds, created, noise, opened, put,
                           write_synced)
from harness.mounts import detach_below
from harness.processes import Child, within

pytestmark = pytest.mark.skipif('config.getoption("--local")', reason="needs Weft")

ADA, EVE = 61001, 61003
SHAPES = ("-c 3 -S 64K", "-c 1", "-E 1M -c 1 -E -1 -c -1 -S 192K")


def migrate(flags, *paths, **options):
    """The result for each file."""
    lines = weft("migrate", "--json", *flags.split(), *paths, **options).stdout.splitlines()
    return {each["path"]: each["result"] for each in map(json.loads, lines)}


def shape(path):
    """(stripe count, stripe size) of each extent."""
    return [(extent["stripe_count"], extent["stripe_size"])
            for extent in weft_json("getstripe", path)["extents"]]


def identity(path):
    status = os.stat(path)
    return [getattr(status, f"st_{field}") for field in
            "ino mode nlink uid gid size blocks atime_ns mtime_ns ctime_ns".split()]


def data_ranges(path):
    ranges, end = [], 0
    with opened(path) as fd:
        while True:
            try:
                start = os.lseek(fd, end, os.SEEK_DATA)
            except OSError as error:
                assert error.errno == errno.ENXIO
                return ranges
            end = os.lseek(fd, start, os.SEEK_HOLE)
            ranges.append((start, end))


@contextlib.contextmanager
def under_way(flags, path):
    """A throttled migration that has copied its first bytes."""
    with subprocess.Popen([PROGRAM, "migrate", "--stats", *flags.split(), path], text=True,
                          stdout=subprocess.PIPE, stderr=subprocess.PIPE) as command:
        try:
            assert f" of {path}" in command.stderr.readline()
            yield command
        finally:
            command.kill()


def test_a_file_keeps_all_but_its_layout(a, b):
    pieces = {0: noise(5 * MIB + 1), 9 * MIB + 5: noise(70 * KIB, 1), 1 << 40: noise(10, 2)}
    with created(a / "file", 0o4750) as fd:
        for offset, data in pieces.items():
            put(fd, data, offset)
        os.ftruncate(fd, (1 << 40) + 3 * MIB)
    os.link(a / "file", a / "link")
    os.setxattr(a / "file", "user.note", b"kept")
    before = identity(b / "file"), data_ranges(b / "file")
    assert len(before[1]) == 3

    for flags, wanted in zip(SHAPES, ([(3, 64 * KIB)], [(1, MIB)], [(1, MIB), (4, 192 * KIB)])):
        assert migrate(flags, a / "file", b / "link") == {
            str(a / "file"): "migrated", str(b / "link"): "skipped"}
        assert shape(b / "link") == wanted
        for node in (a, b):
            assert (identity(node / "link"), data_ranges(node / "link")) == before
        with libweft.native(b / "link") as file:
            for offset, data in pieces.items():
                assert_bytes(libweft.read(file, offset, len(data) + 9), data + bytes(9))
    assert os.getxattr(b / "link", "user.note") == b"kept"


def test_a_file_with_more_holes_than_one_reply_lists_keeps_them(a, b):
    weft("setstripe", "-c", 2, "-S", "4M", a / "file")
    with created(a / "file") as fd:
        put(fd, noise(4 * MIB), 12 * MIB)
        for offset in [*range(0, 4 * MIB, 8 * KIB), *range(8 * MIB, 12 * MIB, 8 * KIB),
                       *range(16 * MIB, 17 * MIB, 8 * KIB)]:
            put(fd, noise(4 * KIB, offset), offset)
        put(fd, noise(MIB), 21 * MIB)
    before = (a / "file").read_bytes(), identity(a / "file")
    weft("migrate", "-c", 3, a / "file")
    assert_holds(b / "file", before[0])
    assert identity(b / "file") == before[1]


def test_named_targets_and_pools_are_obeyed(a):
    (a / "file").write_bytes(noise(3 * MIB))
    for flags, targets in (("-o 2,0", [0, 2]), ("-o 0,2", [0, 2]), ("-c 1 -i 3", [3]),
                           ("-c 1 -i 2", [2]), ("-p fast -c -1", [1, 3])):
        for result in ("migrated", "skipped"):
            assert migrate(flags, a / "file") == {str(a / "file"): result}
        stripes = weft_json("getstripe", a / "file")["extents"][0]["stripes"]
        assert sorted(stripe[0] for stripe in stripes) == targets
    assert_holds(a / "file", noise(3 * MIB))


def test_a_tree_takes_its_directories_defaults_and_a_rerun_skips_what_is_done(a, b):
    contents = {"tree/empty": b"", "tree/tiny": b"inline", "tree/sub/large": noise(2 * MIB)}
    (a / "tree/sub").mkdir(parents=True)
    for name, data in {**contents, "outside": noise(MIB)}.items():
        (a / name).write_bytes(data)
    (a / "tree/symlink").symlink_to("../outside")
    os.mkfifo(a / "tree/pipe")
    weft("setstripe", "-c", 2, a / "tree")
    weft("setstripe", "-c", 3, "-S", "128K", a / "tree/sub")

    assert migrate("", a / "tree/tiny") == {str(a / "tree/tiny"): "migrated"}
    assert migrate("-r", a / "tree") == {
        str(a / name): "skipped" if name == "tree/tiny" else "migrated" for name in contents}
    assert [shape(b / name) for name in contents] == [[(2, MIB)], [(2, MIB)], [(3, 128 * KIB)]]
    assert len(shape(b / "outside")) == 2
    for name, data in contents.items():
        assert_holds(b / name, data)
    assert "0 files (0 B); 3 had the layout" in weft("migrate", "-r", b / "tree").stdout

    with opened(b / "tree/tiny", os.O_WRONLY | os.O_APPEND) as fd:
        put(fd, noise(2 * MIB))
    assert_holds(a / "tree/tiny", b"inline" + noise(2 * MIB))


def test_bad_input_is_named_and_stops_no_other_file(a, scratch):
    (a / "file").write_bytes(noise(MIB))
    (scratch / "local").touch()
    os.mkfifo(a / "pipe")
    done = weft("migrate", "-c", 2, a / "missing\x1b", a, a / "pipe", scratch / "local", a / "file",
                expect=1)
    for cause in (r"missing\x1b: No such file", "-r migrates", "not a regular", "not on a Weft"):
        assert cause in done.stderr
    assert "Migrated 1 file " in done.stdout and "4 failed" in done.stdout
    assert "needs as many targets" in weft("migrate", "-c", 9, a / "file", expect=1).stderr
    for flags in ("-S 5K", "-W fast", "-W 1K", "-b -n", "-d", "--stats-interval 0", "-m 1"):
        weft("migrate", *flags.split(), a / "file", expect=2)
    assert shape(a / "file") == [(2, MIB)]
    assert_holds(a / "file", noise(MIB))


@pytest.mark.root
def test_the_owner_may_migrate_and_another_writer_may_not(a):
    (a / "file").write_bytes(noise(MIB))
    os.chown(a / "file", ADA, ADA)
    os.chmod(a / "file", 0o466)
    before = identity(a / "file")
    assert "only the owner" in weft("migrate", "-c", 2, a / "file", user=EVE, expect=1).stderr
    assert migrate("-c 2", a / "file", user=ADA) == {str(a / "file"): "migrated"}
    assert identity(a / "file") == before


def test_a_read_only_mount_migrates_nothing(shared, a, scratch):
    (a / "file").write_bytes(noise(MIB))
    before = shape(a / "file")
    weft("mount", shared.config, scratch / "mnt", "--read-only")
    done = weft("migrate", "-c", 2, scratch / "mnt" / a.name / "file", expect=1)
    assert "Read-only" in done.stderr
    assert shape(a / "file") == before


def test_a_key_for_one_project_migrates_at_its_quota(shared, a, scratch):
    data = noise(4 * MIB)
    (a / "team").mkdir()
    weft("setquota", "-p", a / "team", "-B", "4M")
    (a / "team/file").write_bytes(data)
    weft("key", "new", scratch / "team.key", "--cluster", shared.config, "--subdir", a / "team")
    weft("mount", shared.config, scratch / "mnt", "--key", scratch / "team.key")
    path = scratch / "mnt/file"

    def migrate_under_libweft():
        with libweft.native(path, os.O_RDWR) as file:
            assert_bytes(libweft.read(file, 0, len(data)), data)
            assert migrate("-c 3", path) == {str(path): "migrated"}
            assert_bytes(libweft.read(file, 0, len(data)), data)
            libweft.write(file, 0, data[::-1])

    Child(migrate_under_libweft).result()
    detach_below(scratch)
    assert_holds(a / "team/file", data[::-1])
    (quota,) = weft_json("quota", "-p", a / "team")["quotas"]
    assert quota["used_bytes"] == len(data)


@pytest.mark.limit(180)
def test_a_file_leaves_a_lost_group_unless_it_had_bytes_there(make_cluster):
    cluster = make_cluster("--servers", 3, "--shards", 1)
    small, large = cluster.a / "small", cluster.a / "large"
    for path, size in ((small, MIB), (large, 2 * MIB)):
        weft("setstripe", "-o", "0,2", path)
        write_synced(path, noise(size))
    cluster.services["storage", 2].kill()
    retire = ("retire", cluster.directory, "--storage", 2)
    assert within(20, lambda: "--accept-data-loss" in weft(*retire, expect=1).stderr, 0.2)
    weft(*retire, "--accept-data-loss")
    cluster.await_healthy()

    # Until the shard has the new map, it takes both for files that have the layout.
    assert within(20, lambda: migrate("-c 2", large, expect=None) == {str(large): "failed"}, 0.2)
    assert migrate("-c 2", small) == {str(small): "migrated"}
    with opened(small, os.O_WRONLY | os.O_APPEND) as fd:
        put(fd, noise(MIB, 1))
        os.fsync(fd)
    assert_holds(small, noise(MIB) + noise(MIB, 1))


def test_the_bandwidth_holds_across_files(a):
    for name in "abcd":
        (a / name).write_bytes(noise(MIB))
    began = time.monotonic()
    weft("migrate", "-r", "-c", 2, "-W", 4, a)
    assert time.monotonic() - began >= 1


def test_a_write_during_the_copy_restarts_it_or_makes_it_give_up(a, b):
    data = bytearray(noise(MIB))
    (a / "file").write_bytes(data)
    for flags, status, count in (("-n", 1, 4), ("-b", 0, 2)):
        with opened(b / "file", os.O_WRONLY) as fd, \
                under_way(f"{flags} -c 2 -W 1M", a / "file") as command:
            command.send_signal(signal.SIGSTOP)  # So that the write surely comes before the end.
            put(fd, flags.encode(), count)
            data[count:count + 2] = flags.encode()
            command.send_signal(signal.SIGCONT)
            assert command.wait() == status
            assert ("changed while it was copied" in command.stderr.read()) == bool(status)
        assert shape(a / "file")[-1][0] == count
        assert_holds(a / "file", data)


def test_readers_and_writers_on_both_nodes_notice_nothing(shared, a, b):
    """Each user has a region of the file, and checks it while the layout keeps changing."""
    region = 300_001
    (a / "file").write_bytes(noise(5 * region))
    fork = multiprocessing.get_context("fork")
    stop, swaps = fork.Event(), fork.Value("i", 0)

    def use(number, read, write):
        start, chance, seen = number * region, random.Random(number), None
        mine = bytearray(noise(5 * region)[start:start + region])
        while not stop.is_set():
            # One write for each layout, so that some copies get through and some do not.
            if write and seen != swaps.value and chance.random() < 0.2:
                seen, at = swaps.value, chance.randrange(region - 70_000)
                mine[at:at + 70_000] = chance.randbytes(70_000)
                write(start + at, bytes(mine[at:at + 70_000]))
            assert_bytes(read(start), mine)
        return bytes(mine)

    def through_mount(number, node, writes):
        with opened(node / "file", os.O_RDWR | os.O_DIRECT) as fd:
            def read(at):
                assert os.lseek(fd, at, os.SEEK_HOLE) == 5 * region
                return os.pread(fd, region, at)

            return use(number, read, writes and (lambda at, data: put(fd, data, at)))

    def through_libweft(number, path, config=None):
        with libweft.connected(config) if config else contextlib.nullcontext(0) as cluster, \
                libweft.native(path, os.O_RDWR, cluster) as file:
            return use(number, lambda at: libweft.read(file, at, region),
                       lambda at, data: libweft.write(file, at, data))

    users = [Child(through_mount, 0, a, True), Child(through_mount, 1, b, True),
             Child(through_mount, 2, b, False), Child(through_libweft, 3, a / "file"),
             Child(through_libweft, 4, f"/{a.name}/file", shared.config)]
    while swaps.value < 9 and not any(user.ready() for user in users):
        done = weft("migrate", *SHAPES[swaps.value % 3].split(), (a, b)[swaps.value % 2] / "file",
                    expect=None)
        assert done.returncode == 0 or "changed while it was copied" in done.stderr, done.stderr
        swaps.value += done.returncode == 0
    stop.set()
    final = b"".join(user.result() for user in users)
    assert final != noise(5 * region)
    for node in (a, b):
        assert_holds(node / "file", final)


def test_killing_the_command_the_mount_or_a_server_loses_and_leaks_nothing(make_cluster):
    cluster = make_cluster("--servers", 2, "--shards", 1, second_mount=True)
    path, size = cluster.b / "file", 4 * MIB
    weft("setstripe", "-c", 1, path)
    write_synced(path, noise(size))

    def assert_whole(count):
        assert within(30, lambda: cluster.used_bytes() == size, 0.2)
        assert shape(cluster.a / "file") == [(count, MIB)]
        assert_holds(cluster.a / "file", noise(size))
        weft("fsck", cluster.directory)

    with under_way("-c 2 -W 4K", path):
        assert within(30, lambda: cluster.used_bytes() > size, 0.1)
        weft("fsck", cluster.directory)
    assert_whole(1)

    with under_way("-c 2 -W 4K", path) as command:
        assert within(30, lambda: cluster.used_bytes() > size, 0.1)
        cluster.mounts[cluster.b].kill()
        assert command.wait() == 1
    cluster.mount(cluster.b)
    assert_whole(1)

    def migrate_across_restarts():
        with under_way("-n -c 2 -W 4M", path) as command:
            command.send_signal(signal.SIGSTOP)
            yield
            command.send_signal(signal.SIGCONT)
            assert command.wait() == 0, command.stderr.read()
            yield

    mover = Child(migrate_across_restarts)
    mover.step()
    cluster.services["meta", 0].kill()
    cluster.services["storage", 1].kill()
    cluster.up()
    mover.step()
    assert_whole(2)
