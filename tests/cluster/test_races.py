"""Operations that stay atomic when processes on two nodes race."""

import contextlib
import errno
import os
import sqlite3
from pathlib import Path

import pytest

from harness.files import (KIB, MIB, RENAME_EXCHANGE, RENAME_NOREPLACE, assert_bytes,
                           assert_holds, created, names, noise, opened, put, rename)
from harness.processes import RANKS, on_ranks

ROUNDS = 20


def attempt(operation, *losing_errnos):
    """Whether the operation won its race."""
    try:
        operation()
    except OSError as error:
        if error.errno not in losing_errnos:
            raise
        return False
    return True


CLAIMS = {
    "O_EXCL": lambda own, name: os.close(os.open(name, os.O_CREAT | os.O_EXCL)),
    "mkdir": lambda own, name: os.mkdir(name),
    "link": os.link,
    "symlink": os.symlink,
    "RENAME_NOREPLACE": lambda own, name: rename(own, name, RENAME_NOREPLACE),
}


@pytest.mark.parametrize("claim", CLAIMS)
def test_exactly_one_rank_claims_a_name(a, b, claim):
    def work(root, rank, barrier):
        own, won = root / f"rank{rank}/own", []
        own.parent.mkdir()
        for step in range(ROUNDS):
            own.touch()
            assert not (root / str(step)).exists()
            barrier()
            if attempt(lambda: CLAIMS[claim](own, root / str(step)), errno.EEXIST):
                won.append(step)
        return won

    assert sorted(sum(on_ranks(a, b, work), [])) == list(range(ROUNDS))


@pytest.mark.parametrize("make", (Path.touch, Path.mkdir))
def test_exactly_one_rank_makes_the_same_rename(a, b, make):
    for name in ("todo", "running"):
        (a / name).mkdir()
    for step in range(5 * ROUNDS):
        make(a / "todo" / str(step))

    def work(root, rank, barrier):
        won = []
        for step in range(5 * ROUNDS if make is Path.touch else ROUNDS):
            barrier()
            if attempt(lambda: os.rename(root / f"todo/{step}", root / f"running/{step}"),
                       errno.ENOENT):
                won.append(step)
        return won

    won = sorted(sum(on_ranks(a, b, work), []))
    assert won == sorted(int(name) for name in names(a / "running")) and len(won) >= ROUNDS


def test_exactly_one_rank_takes_a_job_by_renaming_it(a, b):
    for step in range(ROUNDS):
        (a / f"job{step}").touch()

    def work(root, rank, barrier):
        own, won = root / f"rank{rank}", []
        own.mkdir()
        for step in range(ROUNDS):
            barrier()
            if attempt(lambda: (root / f"job{step}").rename(own / str(step)), errno.ENOENT):
                won.append(str(step))
        assert names(own) == sorted(won)
        return won

    assert sorted(map(int, sum(on_ranks(a, b, work), []))) == list(range(ROUNDS))


def test_ranks_that_race_to_create_a_file_all_open_the_same_one(a, b):
    def work(root, rank, barrier):
        for step in range(ROUNDS):
            barrier()
            with created(root / str(step)) as fd:
                put(fd, b"%d" % rank, rank)

    on_ranks(a, b, work)
    for step in range(ROUNDS):
        assert_holds(a / str(step), b"0123")


def test_ranks_that_race_through_makedirs_share_one_directory(a, b):
    def work(root, rank, barrier):
        for step in range(ROUNDS):
            leaf = root / f"run{step}/model/parts"
            leaf.exists()
            barrier()
            os.makedirs(leaf, exist_ok=True)
            (leaf / str(rank)).touch()
            barrier()
            assert len(names(leaf)) == RANKS

    on_ranks(a, b, work)


def test_directories_moved_into_each_other_form_no_loop(a, b):
    def work(root, rank, barrier):
        for step in range(ROUNDS):
            mine, theirs = root / f"{step}-{rank}", root / f"{step}-{rank ^ 1}"
            mine.mkdir()
            barrier()
            attempt(lambda: mine.rename(theirs / "inner"), errno.ENOENT, errno.EINVAL)

    on_ranks(a, b, work)
    assert len(names(a)) == ROUNDS * RANKS // 2
    for name in names(a):
        assert names(a / name) == ["inner"]


def test_rmdir_and_a_create_inside_never_both_succeed(a, b):
    def work(root, rank, barrier):
        won = []
        for step in range(ROUNDS):
            directory = root / f"{step}-{rank // 2}"
            if rank % 2:
                directory.mkdir()
            barrier()
            if rank % 2:
                won.append(attempt(directory.rmdir, errno.ENOTEMPTY))
            else:
                won.append(attempt((directory / "file").touch, errno.ENOENT))
            barrier()
            assert (directory / "file").exists() == (won[-1] != bool(rank % 2))

    on_ranks(a, b, work)


@pytest.mark.parametrize("flags", (0, RENAME_EXCHANGE), ids=("replace", "exchange"))
def test_a_name_being_replaced_always_opens_to_a_whole_version(a, b, flags):
    versions = [noise(size, size) for size in (300, 9000, 200 * KIB)]
    (a / "latest").write_bytes(versions[0])
    (a / "staging").mkdir()

    def work(root, rank, barrier):
        if rank == 0:
            try:
                for step in range(60):
                    (root / f"staging/{step}").write_bytes(versions[step % 3])
                    rename(root / f"staging/{step}", root / "latest", flags)
            finally:
                (root / "done").touch()
        while not (root / "done").exists():
            got = (root / "latest").read_bytes()
            assert_bytes(got, min(versions, key=lambda version: abs(len(version) - len(got))))

    on_ranks(a, b, work)


@pytest.mark.parametrize("count, largest", ((100, 1500), (8, 512 * KIB)))
def test_appended_records_land_once_whole_and_in_order(a, b, count, largest):
    (a / "log").touch()

    def record(rank, step):
        size = largest - 37 * step % 1400
        return (b"%d %d " % (rank, step)).ljust(size - 1, b"abcd"[rank:rank + 1]) + b"\n"

    def work(root, rank, barrier):
        for batch in range(0, count, 4):
            with opened(root / "log", os.O_WRONLY | os.O_APPEND) as fd:
                barrier()
                for step in range(batch, batch + 4):
                    put(fd, record(rank, step))

    on_ranks(a, b, work)
    for root in (a, b):
        lines = (root / "log").read_bytes().splitlines(keepends=True)
        assert len(lines) == count * RANKS
        for rank in range(RANKS):
            assert_bytes(b"".join(line for line in lines if line.startswith(b"%d " % rank)),
                         b"".join(record(rank, step) for step in range(count)), f"rank {rank}")


def test_appends_through_open_descriptors_take_turns_at_the_true_end(a, b):
    flags = os.O_RDWR | os.O_CREAT | os.O_APPEND
    with opened(a / "log", flags) as first, opened(b / "log", flags) as second:
        for step in range(20):
            put((first, second)[step % 2], noise(500, step))
    for root in (a, b):
        assert_holds(root / "log", b"".join(noise(500, step) for step in range(20)))


@pytest.mark.parametrize("size, count", ((1, 64), (101, 200), (47008, 200), (MIB + 1, 8)))
def test_interleaved_writes_to_disjoint_bytes_all_survive(a, b, size, count):
    data = noise(size * count)
    (a / "shared").touch()

    def work(root, rank, barrier):
        with opened(root / "shared", os.O_RDWR) as fd:
            for offset in range(rank * size, len(data), RANKS * size):
                put(fd, data[offset:offset + size], offset)
            for turn in reversed(range(RANKS)):  # The rank that ends earliest syncs last.
                barrier()
                if turn == rank:
                    os.fsync(fd)
        barrier()
        assert_holds(root / "shared", data)

    on_ranks(a, b, work)


def test_sqlite_loses_no_commit(a, b):
    def connect(root):
        return contextlib.closing(sqlite3.connect(root / "db", 40, isolation_level=None))

    with connect(a) as db:
        db.execute("create table trials (number integer primary key, payload blob)")

    def work(root, rank, barrier):
        with connect(root) as db:
            for step in range(10):
                barrier()
                db.execute("begin immediate")
                (count,) = db.execute("select count(*) from trials").fetchone()
                db.execute("insert into trials values (?, ?)", (count, noise(900, step)))
                db.execute("commit")

    on_ranks(a, b, work)
    with connect(b) as db:
        assert db.execute("pragma integrity_check").fetchall() == [("ok",)]
        assert db.execute("select count(*) from trials").fetchone() == (10 * RANKS,)
