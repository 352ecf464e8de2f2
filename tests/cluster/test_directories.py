"""Directories that are split over the shards, by hand or by growing."""

import errno
import os

import pytest

from harness.cluster import weft, weft_json
from harness.files import assert_holds, assert_names, fails_with, mode_of, names
from harness.processes import RANKS, on_ranks, within

ADA = 61001

pytestmark = pytest.mark.usefixtures("shards")


def partitions(path, field):
    return [partition[field] for partition in weft_json("getdirstripe", path)["partitions"]]


def splits(path, shards):
    def is_split():  # The command fails if it meets the split half-way.
        return weft("getdirstripe", "-c", path, expect=None).stdout == f"{shards}\n"

    return within(20, is_split, 0.1)


def test_mkdir_puts_a_directory_and_its_files_on_the_chosen_shard(a, b, shards):
    for shard in range(shards):
        weft("mkdir", "-i", shard, a / str(shard))
        (a / f"{shard}/file").touch()
        assert partitions(b / str(shard), "shard") == [shard]
        assert weft("getdirstripe", "-i", b / str(shard)).stdout == f"{shard}\n"
        assert weft_json("where", b / f"{shard}/file")["shard"] == shard


def test_mkdir_splits_a_directory_from_the_start(a, b, shards):
    weft("mkdir", "-c", 2, "-i", shards - 1, a / "two")
    weft("mkdir", "-p", "-c", -1, a / "plain/all")
    assert partitions(b / "two", "shard") == [shards - 1, 0]
    assert sorted(partitions(b / "plain/all", "shard")) == list(range(shards))
    assert weft("getdirstripe", "-c", b / "plain").stdout == "1\n"


def test_an_impossible_split_is_refused_and_leaves_no_trace(a, b, shards):
    assert "shards" in weft("mkdir", "-c", shards + 1, a / "dir", expect=1).stderr
    assert f"shard {shards}" in weft("mkdir", "-i", shards, a / "dir", expect=1).stderr
    assert names(b) == []
    (a / "dir").mkdir()
    weft("mkdir", "-c", 2, a / "dir", expect=1)
    assert len(partitions(b / "dir", "shard")) == 1


@pytest.mark.root
def test_an_ordinary_user_makes_a_split_directory_where_mkdir_is_allowed(a, b):
    weft("mkdir", "-c", 2, a / "dir", user=ADA, expect=1)
    os.chown(a, ADA, ADA)
    weft("mkdir", "-c", 2, a / "dir", user=ADA)
    assert weft("getdirstripe", "-c", b / "dir", user=ADA).stdout == "2\n"
    assert ((b / "dir").stat().st_uid, mode_of(b / "dir")) == (ADA, 0o755)


def test_a_split_directory_behaves_as_one(a, b):
    weft("mkdir", "-c", -1, a / "dir")
    for n in range(16):
        os.utime(a / "dir", (1, 1))
        assert (b / "dir").stat().st_mtime == 1
        (a / f"dir/sub{n}").mkdir()
        assert (b / "dir").stat().st_mtime > 1
        assert (b / "dir").stat().st_nlink == 3 + n
    for n in range(16):
        (b / f"dir/sub{n}").rmdir()

    # Wherever its one name lies, the directory is not empty.
    (a / "dir/0").write_bytes(b"wanderer")
    (a / "empty").mkdir()
    for n in range(16):
        (a / f"dir/{n}").rename(a / f"dir/{n + 1}")
        assert names(b / "dir") == [str(n + 1)]
        with fails_with(errno.ENOTEMPTY):
            (b / "dir").rmdir()
        with fails_with(errno.ENOTEMPTY):
            (b / "empty").rename(b / "dir")
    (b / "dir/16").rename(b / "out")
    (b / "dir").rmdir()
    assert names(a) == ["empty", "out"]
    assert_holds(a / "out", b"wanderer")


def test_a_directory_splits_by_itself_while_both_nodes_fill_it(a, b, shards, split_entries):
    def work(root, rank, barrier):
        for n in range(split_entries):
            (root / f"tmp{rank}").write_text(f"{rank}-{n}")
            (root / f"tmp{rank}").rename(root / f"{rank}-{n}")

    on_ranks(a, b, work)
    assert splits(b, shards)
    made = [f"{rank}-{n}" for rank in range(RANKS) for n in range(split_entries)]
    for root in (a, b):
        assert_names(names(root), made)
        assert_names([(root / name).read_text() for name in made], made)
    entries = partitions(a, "entries")
    assert sum(entries) == len(made)
    assert min(entries) > 0.75 * len(made) / shards


def test_what_a_node_cached_before_a_split_is_not_trusted_after(a, b, shards, split_entries):
    old = [f"old{n}" for n in range(16)]
    for name in old:
        (a / name).write_bytes(b"before")
    for name in old:
        assert_holds(b / name, b"before")
        assert not (b / f"{name}.moved").exists()
    numbers = [(b / name).stat().st_ino for name in old]

    for n in range(2 * split_entries):
        os.mknod(a / str(n))
    assert splits(a, shards)
    for name, number in zip(old, numbers):
        assert (b / name).stat().st_ino == number
        (a / name).write_bytes(b"after")
        assert_holds(b / name, b"after")
        (a / name).rename(a / f"{name}.moved")
        assert not (b / name).exists()
        assert (b / f"{name}.moved").stat().st_ino == number
