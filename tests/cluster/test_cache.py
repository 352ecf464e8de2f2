"""A mount's cache drive spares the servers, is never stale, and costs only speed when it fails."""

import contextlib
import os
import random
import subprocess

import pytest

from harness.cluster import weft, weft_json
from harness.files import (KIB, MIB, assert_bytes, assert_holds, mode_of, names, noise, opened, put,
                           write_synced)
from harness.processes import Child, Process, run, within


class Node:
    """One more client, with a cache. Its files' pages are dropped before each read."""

    def __init__(self, cluster, scratch):
        self.cluster, self.root, self.dir = cluster, scratch / "node", scratch / "cache"
        self.process = None

    def mount(self, size="32M"):
        self.said = weft("mount", self.cluster.config, self.root, "--cache", self.dir,
                         "--cache-size", size).stderr
        self.process = Process(self.stats()["pid"])
        self.cluster.watch("mount", self.process.pid)

    def unmount(self):
        run("fusermount3", "-u", self.root)
        assert self.process.ends_within(30)

    def remount(self, size="32M"):
        self.unmount()
        self.mount(size)

    def view(self, path):
        return self.root / path.relative_to(self.cluster.a)

    def stats(self):
        return weft_json("stats", self.root)

    def cache(self):
        return self.stats()["cache"]

    def requests(self):
        calls = self.stats()["calls"]
        return calls.get("read", 0) + calls.get("read_small", 0)

    def read(self, path):
        with self.view(path).open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            return file.read()

    def epoch(self, files, seed=0):
        """Checks every file, in a random order, and gives the number of data requests."""
        before = self.requests()
        for path in random.Random(seed).sample(sorted(files), len(files)):
            assert_bytes(self.read(path), files[path], path.name)
        return self.requests() - before


@contextlib.contextmanager
def node_of(cluster, scratch):
    made = Node(cluster, scratch)
    try:
        yield made
    finally:
        subprocess.run(["fusermount3", "-uzq", made.root])
        if made.process and not made.process.ends_within(30):
            made.process.kill()


@pytest.fixture
def node(shared, scratch):
    with node_of(shared, scratch) as made:
        yield made


def dataset(directory, sizes):
    files = {directory / f"{i:04}": noise(size, i) for i, size in enumerate(sizes)}
    for path, content in files.items():
        path.write_bytes(content)
    return files


def test_a_second_epoch_makes_no_data_request_even_after_a_remount(node, a):
    weft("setstripe", "-c", 3, "-S", "64K", a / "0000")
    files = dataset(a, [MIB + 5, 100, 4097, 100_000, 128 * KIB + 1, 6 * MIB + 123])
    node.mount()
    assert node.epoch(files) > 0
    assert node.epoch(files, 1) == 0
    node.remount("16M")
    assert node.epoch(files, 2) == 0

    path = a / "0005"
    with opened(node.view(path), os.O_RDONLY | os.O_DIRECT) as fd:
        for offset, length in ((5, 1), (MIB - 7, 9000), (6 * MIB - 1, MIB), (70_000, 3 * MIB)):
            assert_bytes(os.pread(fd, length, offset), files[path][offset:offset + length])
    cache = node.cache()
    assert (node.requests(), cache["misses"], cache["errors"]) == (0, 0, 0)
    assert cache["hit_bytes"] > 7 * MIB and 7 * MIB < cache["used_bytes"] < 8 * MIB
    assert mode_of(node.dir) == 0o700 and {mode_of(each) for each in node.dir.iterdir()} == {0o600}


def test_a_cache_of_half_the_size_hits_nearly_half_of_each_shuffled_epoch(node, a):
    files = dataset(a, [100 * KIB] * 164)
    node.mount("8M")
    node.epoch(files)
    for seed in (1, 2, 3):
        before = node.cache()
        assert node.epoch(files, seed) <= 0.55 * len(files)
        hit, miss = (node.cache()[key] - before[key] for key in ("hit_bytes", "miss_bytes"))
        assert hit >= 0.45 * (hit + miss)
    assert sum(each.stat().st_size for each in node.dir.iterdir()) <= 8 * MIB


def test_no_change_leaves_the_cache_stale(node, a):
    path, = dataset(a, [MIB + 5])
    node.mount()

    def overwrite(view, offset):
        times = view.stat()
        with opened(view, os.O_RDWR | os.O_DIRECT) as fd:
            put(fd, noise(100, offset), offset)
            assert_bytes(os.pread(fd, 100, offset), noise(100, offset))
        os.utime(view, ns=(times.st_atime_ns, times.st_mtime_ns))

    def while_unmounted():
        node.unmount()
        overwrite(path, 9)
        node.mount()

    for change in (lambda: overwrite(path, 7), lambda: overwrite(node.view(path), 8),
                   while_unmounted, lambda: (os.truncate(path, 5000), os.truncate(path, MIB)),
                   lambda: path.write_bytes(noise(MIB, "new"))):
        assert within(10, lambda: node.epoch({path: path.read_bytes()}) == 0)
        change()
        assert_bytes(node.read(path), path.read_bytes())


def test_neither_a_dead_writer_nor_a_restore_leaves_the_cache_stale(make_cluster, scratch):
    cluster = make_cluster("--servers", 1, "--shards", 1, second_mount=True)
    path = cluster.a / "file"
    write_synced(path, noise(2 * MIB))
    weft("backup", scratch / "backup", cluster.a)

    def overwrite_and_stay():
        fd = os.open(cluster.b / "file", os.O_RDWR | os.O_DIRECT)
        put(fd, noise(MIB, "unpublished"), 0)
        os.pread(fd, 1, 0)  # It waits until the target has them.
        cluster.mounts[cluster.b].kill()

    with node_of(cluster, scratch) as node:
        node.mount()
        node.epoch({path: noise(2 * MIB)})
        Child(overwrite_and_stay).result()
        cluster.mount(cluster.b)
        now = noise(MIB, "unpublished") + noise(2 * MIB)[MIB:]
        assert within(30, lambda: node.read(path) == now, 0.1)
        node.unmount()

        # The inode is again the one under which the first bytes were cached.
        cluster.down()
        weft("restore", scratch / "backup", cluster.directory)
        cluster.up("--cache", node.dir, "--cache-size", "32M")
        assert weft_json("stats", cluster.a)["cache"]["used_bytes"] >= 4 * MIB
        assert_holds(path, now)


def test_damaged_entries_are_fetched_again(node, a):
    files = dataset(a, [100_000, 2 * MIB])
    node.mount()
    node.epoch(files)
    node.unmount()
    data = node.dir / "data.0"
    with opened(data, os.O_WRONLY) as fd:
        for content in files.values():
            put(fd, b"\0", data.read_bytes().index(content[5000:5100]))
        os.fsync(fd)
    node.mount()
    assert node.epoch(files) == 2 and node.cache()["errors"] == 2
    assert node.epoch(files) == 0


def test_a_drive_that_fills_and_then_dies_costs_only_speed(node, a, loop_disk):
    disk = loop_disk(16 * MIB)
    files = dataset(a, [MIB] * 20)
    node.dir = disk.path
    node.mount("64M")
    node.epoch(files)
    assert within(10, lambda: "space" in (node.cache()["trouble"] or ""))
    node.epoch(files, 1)
    assert node.cache()["hits"] > 0

    disk.cut_power()
    assert node.epoch(files, 2) >= len(files)
    node.remount()
    assert "has no cache" in node.said and node.cache()["trouble"]
    node.epoch(files, 3)


def test_a_folder_in_use_or_with_other_data_is_refused(node, shared, scratch):
    def refusal(folder, size="8M", expect=1):
        return weft("mount", shared.config, scratch / "other", "--cache", folder,
                    "--cache-size", size, expect=expect).stderr

    theirs = scratch / "theirs"
    theirs.mkdir()
    (theirs / "data.0").write_text("precious")
    assert "other data" in refusal(theirs)
    assert names(theirs) == ["data.0"] and mode_of(theirs) == 0o755
    assert_holds(theirs / "data.0", b"precious")
    assert "must be from" in refusal(node.dir, "1M", expect=2)
    node.mount()
    assert "another mount" in refusal(node.dir)


def test_warming_fills_in_order_and_says_what_did_not_fit(node, a, scratch):
    files = dataset(a, [MIB] * 10)
    paths = sorted(files)
    assert "no cache" in weft("dataset", "warm", a, expect=1).stderr
    node.mount("8M")
    top = node.view(a)
    report = weft_json("dataset", "warm", top, "--jobs", 1)
    assert report == {"files": 10, "fetched_bytes": 7 * MIB, "present_bytes": 0, "failed": 0,
                      "left_out_bytes": 3 * MIB, "left_out_files": 3,
                      "first_left_out": str(top / "0007")}
    assert node.epoch({path: files[path] for path in paths[:7]}) == 0

    listed = scratch / "list"
    listed.write_bytes(b"\xef\xbb\xbf0009\r\n\r\nmissing\r\n" + bytes(top / "0008"))
    done = weft("dataset", "warm", "--list", listed, top, expect=1)
    assert "line 3 of" in done.stderr and "missing" in done.stderr and "1 failed" in done.stdout
    assert node.epoch({path: files[path] for path in paths[8:]}) == 0
    listed.write_text("0009\n", encoding="utf-16")
    assert "line 1 has a NUL" in weft("dataset", "warm", "--list", listed, top, expect=1).stderr


def test_a_checkpoint_is_verified_at_the_servers(node, a):
    node.mount()
    (a / "staging").mkdir()
    (a / "staging/weights").write_bytes(noise(MIB))
    weft("ckpt", "commit", a / "staging", "--step", 1)
    weights = a / "step-1/weights"
    assert [node.epoch({weights: weights.read_bytes()}) > 0 for _ in range(2)] == [True, False]

    before = node.requests()
    weft("ckpt", "verify", node.view(weights.parent))
    assert node.requests() > before
