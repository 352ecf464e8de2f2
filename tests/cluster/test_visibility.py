"""What one node sees of another's work, whatever it had cached."""

import errno
import fcntl
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from harness.files import (KIB, MIB, assert_bytes, assert_holds, created, fails_with, mode_of,
                           names, noise, opened, put)
from harness.processes import RANKS, Child, on_ranks, within

# Content in the inode, on one target, and on all of them.
SIZES = (100, 70 * KIB, 6 * MIB + 1)


def test_a_name_just_found_missing_opens_once_it_is_made(a, b):
    for step in range(10):
        assert not (b / f"file{step}").exists()
        assert not (b / f"dir{step}/index").exists()
        (a / f"file{step}").write_bytes(b"flat")
        (a / f"dir{step}").mkdir()
        assert not (b / f"dir{step}/index").exists()
        (a / f"dir{step}/index").write_bytes(b"nested")
        assert_holds(b / f"file{step}", b"flat")
        assert_holds(b / f"dir{step}/index", b"nested")


def test_a_new_open_sees_the_last_close_beside_an_older_open(a, b):
    (b / "data").touch()
    with opened(b / "data") as older:
        for size in (10, 5 * MIB + 1, 5000, 0, 4096, 4097, 70 * KIB):
            os.pread(older, 6 * MIB, 0)
            (a / "data").write_bytes(noise(size, size))
            with opened(b / "data") as fd:
                assert os.lseek(fd, 0, os.SEEK_END) == size
                assert_bytes(os.pread(fd, 6 * MIB, 0), noise(size, size))


@pytest.mark.parametrize("size", SIZES)
def test_an_overwrite_is_seen_though_size_and_mtime_are_unchanged(a, b, size):
    for step in range(4):
        with created((a, b)[step % 2] / "data") as fd:
            put(fd, noise(size, step))
            os.utime(fd, (1000, 1000))
        for root in (a, b):
            assert_holds(root / "data", noise(size, step))


def test_a_reused_name_never_leads_to_its_old_object(a, b):
    (b / "item").write_bytes(b"first")
    (a / "item").unlink()
    (b / "item").write_bytes(b"second")
    assert_holds(a / "item", b"second")
    (a / "item").unlink()
    (a / "item").write_bytes(b"third")
    assert_holds(b / "item", b"third")
    (a / "item").unlink()
    for step in range(3):
        (a / "item").mkdir()
        (b / f"item/from{step}").write_bytes(b"x")
        assert names(a / "item") == [f"from{step}"]
        shutil.rmtree(a / "item")
    (a / "item").symlink_to("elsewhere")
    assert os.readlink(b / "item") == "elsewhere"


def test_stat_is_as_fresh_as_an_open(a, b):
    assert not (b / "done").exists()
    (a / "done").write_bytes(b"1")
    assert (b / "done").stat().st_size == 1
    (a / "done").write_bytes(b"12345")
    assert (b / "done").stat().st_size == 5
    (a / "done").chmod(0o600)
    assert mode_of(b / "done") == 0o600
    os.link(a / "done", a / "twin")
    assert (b / "done").stat().st_nlink == 2
    os.truncate(a / "twin", 2)
    assert (b / "done").stat().st_size == 2
    (a / "done").rename(a / "moved")
    assert not (b / "done").exists()


def test_a_directorys_attributes_are_fresh(a, b):
    (a / "dir").mkdir()
    assert (b / "dir").stat().st_nlink == 2
    (a / "dir").chmod(0o700)
    assert mode_of(b / "dir") == 0o700
    (a / "dir/sub").mkdir()
    assert (b / "dir").stat().st_nlink == 3
    (a / "dir/sub").rename(a / "sub")
    assert (b / "dir").stat().st_nlink == 2


def test_new_and_rewound_listings_are_fresh(a, b):
    with opened(b, os.O_RDONLY | os.O_DIRECTORY) as handle:
        assert os.listdir(handle) == []
        for step in range(5):
            (a / "tmp").touch()
            assert names(b) == ["tmp"]
            (a / "tmp").rename(a / f"step{step}")
            assert names(b) == os.listdir(handle) == [f"step{step}"]
            (a / f"step{step}").unlink()
            assert names(b) == []


def test_moving_an_ancestor_moves_the_cached_paths_below_it(a, b):
    (a / "0/x/y").mkdir(parents=True)
    (a / "0/x/y/file").write_bytes(b"deep")
    for step in range(5):
        assert_holds(b / f"{step}/x/y/file", b"deep")
        (a / str(step)).rename(a / str(step + 1))
        with fails_with(errno.ENOENT):
            (b / f"{step}/x/y/file").stat()


def test_a_symlink_swapped_by_rename_leads_to_the_new_target(a, b):
    for step in range(5):
        (a / f"step{step}").mkdir()
        (a / f"step{step}/model").write_text(str(step))
        (a / "next").symlink_to(f"step{step}")
        (a / "next").replace(a / "latest")
        assert (b / "latest/model").read_text() == str(step)


def test_fsync_publishes_a_file_that_stays_open(a, b):
    log = b""
    with created(a / "events") as fd:
        for step in range(10):
            put(fd, noise(700, step))
            log += noise(700, step)
            (os.fsync, os.fdatasync)[step % 2](fd)
            assert_holds(b / "events", log)


def test_renaming_a_staging_directory_publishes_every_ranks_file(a, b):
    def work(root, rank, barrier):
        for step in range(4):
            final = root / f"step{step}"
            assert not final.exists()
            if rank == step:
                (root / "staging").mkdir()
            barrier()
            (root / f"staging/part{rank}").write_bytes(noise(MIB + rank, step + rank))
            barrier()
            if rank == step:
                (root / "staging").rename(final)
                with opened(root) as parent:
                    os.fsync(parent)
            barrier()
            assert not (root / "staging").exists()
            for n in range(RANKS):
                assert_holds(final / f"part{n}", noise(MIB + n, step + n))
            barrier()

    on_ranks(a, b, work)


def test_a_program_just_installed_runs_on_both_nodes(a, b):
    programs = ((Path("/bin/sh").read_bytes(), b"binary\n"),
                (b"#!/bin/sh\necho script\n", b"script\n"))
    for program, want in programs:
        (a / "next").write_bytes(program)
        (a / "next").chmod(0o755)
        (a / "next").replace(a / "sh")
        for root in (a, b):
            assert subprocess.check_output([root / "sh", "-c", "echo binary"]) == want


@pytest.mark.parametrize("size", SIZES[:2])
def test_an_open_reader_catches_up_with_a_writer_that_never_closes(a, b, size):
    (a / "log").touch()
    with opened(b / "log") as reader, opened(a / "log", os.O_WRONLY) as writer:
        assert os.read(reader, 1) == b""
        put(writer, noise(size))
        assert within(10, lambda: os.pread(reader, size + 1, 0) == noise(size))
        put(writer, b"changed", 3)
        assert within(10, lambda: os.pread(reader, 7, 3) == b"changed")


def test_a_reader_that_follows_a_sequential_writer_never_sees_zeros(a, b):
    data = noise(24 * MIB)
    (a / "log").touch()

    def write():
        with opened(a / "log", os.O_WRONLY) as fd:
            at, size = 0, 100
            while at < len(data):
                put(fd, data[at:at + size])
                at, size = at + size, min(2 * size + 1, 300_007)
                time.sleep(0.02)  # Long enough in all for the size to be published part-way.

    writer = Child(write)
    at = 0
    with opened(b / "log") as fd:
        while at < len(data):
            piece = os.read(fd, MIB)
            assert_bytes(piece, data[at:at + len(piece)], f"read at {at}")
            at += len(piece)
            if not piece:
                time.sleep(0.002)
    writer.result()


def test_a_file_cut_by_another_node_ends_there_for_a_reader_that_has_it_open(a, b):
    data = noise(6 * MIB)
    for attempt in range(5):
        (a / str(attempt)).write_bytes(data)
        with opened(b / str(attempt)) as fd:
            os.truncate(a / str(attempt), 5000)
            fcntl.flock(fd, fcntl.LOCK_SH)
            assert_bytes(os.pread(fd, 3 * MIB, 1), data[1:5000])
