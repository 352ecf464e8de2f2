"""What one node must see of another."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import shutil
import signal
import sqlite3
import stat
import time
from functools import partial
from pathlib import Path

from harness import (
    KIB,
    LOCK_KINDS,
    MIB,
    RANKS,
    Barrier,
    Child,
    Failure,
    absent,
    can_lock,
    case,
    check,
    created,
    equal,
    fails_with,
    libc,
    lock,
    names,
    noise,
    on_ranks,
    opened,
    put,
    within,
)


@case
def negative_lookup(a: Path, b: Path) -> None:
    """A file or directory B just failed to find opens on B as soon as A has made it."""
    for step in range(10):
        absent(b / f"index{step}", "file before creation")
        absent(b / f"dir{step}" / "index", "directory before creation")
        (a / f"index{step}").write_bytes(b"flat")
        (a / f"dir{step}").mkdir()
        (a / f"dir{step}" / "index").write_bytes(b"nested")
        equal((b / f"index{step}").read_bytes(), b"flat", "new file")
        equal((b / f"dir{step}" / "index").read_bytes(), b"nested", "file in new directory")


@case
def reopen_sees_new_size(a: Path, b: Path) -> None:
    """A new open sees the size and bytes last closed elsewhere, even beside an older open."""
    (b / "data").touch()
    with opened(b / "data") as older:
        for size in (10, 3 * MIB + 1, 5000, 0, 70 * KIB):
            os.pread(older, 4 * MIB, 0)
            (a / "data").write_bytes(noise(size, size))
            with opened(b / "data") as fd:
                equal(os.lseek(fd, 0, os.SEEK_END), size, "end of file on B")
                equal(os.pread(fd, 4 * MIB, 0), noise(size, size), "contents on B")


@case
def delete_and_recreate(a: Path, b: Path) -> None:
    """A name that A deleted or reused never leads B to the object it used to mean."""
    (b / "item").write_bytes(b"first")
    (a / "item").unlink()
    (b / "item").write_bytes(b"second")
    equal((a / "item").read_bytes(), b"second", "file B made after A's unlink")
    (a / "item").unlink()
    (a / "item").write_bytes(b"third")
    equal((b / "item").read_bytes(), b"third", "file A recreated")
    (a / "item").unlink()
    for step in range(2):
        (a / "item").mkdir()
        (b / "item" / f"from{step}").write_bytes(b"x")
        equal(names(a / "item"), [f"from{step}"], "directory that took over the name")
        shutil.rmtree(a / "item")


@case
def stat_is_fresh(a: Path, b: Path) -> None:
    """exists() and getsize() after a barrier are as current as an open would be."""
    check(not (b / "done").exists(), "marker exists before creation")
    (a / "done").write_bytes(b"1")
    check((b / "done").exists(), "exists() misses a new file")
    (a / "done").write_bytes(b"12345")
    equal((b / "done").stat().st_size, 5, "size by path")
    (a / "done").chmod(0o600)
    equal(stat.S_IMODE((b / "done").stat().st_mode), 0o600, "mode by path")
    (a / "done").rename(a / "moved")
    check(not (b / "done").exists(), "exists() still finds the old name")


@case
def listing_is_fresh(a: Path, b: Path) -> None:
    """A new or rewound listing on B shows A's creates, renames and unlinks."""
    with opened(b, os.O_RDONLY | os.O_DIRECTORY) as handle:
        equal(os.listdir(handle), [], "initial listing")
        for step in range(5):
            (a / "tmp").touch()
            equal(names(b), ["tmp"], "after create")
            (a / "tmp").rename(a / f"step{step}")
            equal(names(b), [f"step{step}"], "after rename")
            equal(os.listdir(handle), [f"step{step}"], "rewound handle")
            (a / f"step{step}").unlink()
            equal(names(b), [], "after unlink")


@case
def fsync_publishes(a: Path, b: Path) -> None:
    """Bytes synced by a writer that keeps its file open are seen by the next open on B."""
    log = b""
    with created(a / "events") as fd:
        for step in range(10):
            put(fd, noise(700, step))
            log += noise(700, step)
            (os.fsync, os.fdatasync)[step % 2](fd)
            equal((b / "events").read_bytes(), log, f"log after sync {step}")


@case
def checkpoint_dir_publish(a: Path, b: Path) -> None:
    """Renaming a staging directory shows every rank's shard under the new name only."""

    def work(root: Path, rank: int, barrier: Barrier) -> None:
        for step in range(4):
            final = root / f"step{step}"
            absent(final, "checkpoint before publication")
            if rank == step % RANKS:
                (root / "staging").mkdir()
            barrier()
            (root / "staging" / f"shard{rank}").write_bytes(noise(MIB + rank, step + rank))
            barrier()
            if rank == step % RANKS:
                (root / "staging").rename(final)
                with opened(root) as parent:
                    os.fsync(parent)
            barrier()
            absent(root / "staging", "staging directory after rename")
            for n in range(RANKS):
                equal((final / f"shard{n}").read_bytes(), noise(MIB + n, step + n), "shard")
            barrier()

    on_ranks(a, b, work)


@case
def open_file_outlives_remote_delete(a: Path, b: Path) -> None:
    """A reader on B keeps its data after A unlinks or replaces the file."""
    data = noise(6 * MIB)
    for name in ("pruned", "replaced", "newer"):
        (a / name).write_bytes(b"new" if name == "newer" else data)
    with opened(b / "pruned") as pruned, opened(b / "replaced") as replaced:
        (a / "pruned").unlink()
        (a / "newer").replace(a / "replaced")
        time.sleep(2)  # Let background reclamation run and attribute caches lapse.
        for fd in (pruned, replaced):
            equal(os.fstat(fd).st_size, len(data), "size of the deleted file")
            equal(os.pread(fd, 7 * MIB, 0), data, "contents of the deleted file")


@case
def makedirs_race(a: Path, b: Path) -> None:
    """Ranks racing through makedirs(exist_ok=True) all succeed and share one directory."""

    def work(root: Path, rank: int, barrier: Barrier) -> None:
        for step in range(20):
            leaf = root / f"run{step}" / "model" / "shards"
            leaf.exists()
            barrier()
            os.makedirs(leaf, exist_ok=True)
            (leaf / str(rank)).touch()
            barrier()
            equal(len(names(leaf)), RANKS, "files in the shared directory")

    on_ranks(a, b, work)


@case
def crossing_renames(a: Path, b: Path) -> None:
    """When two nodes move two directories into each other, one wins and nothing is lost."""

    def work(root: Path, rank: int, barrier: Barrier) -> None:
        for step in range(20):
            mine, theirs = root / f"{step}-{rank}", root / f"{step}-{rank ^ 1}"
            mine.mkdir()
            barrier()
            try:
                mine.rename(theirs / "inner")
            except OSError as error:
                check(error.errno in (errno.ENOENT, errno.EINVAL), f"loser got {error}")

    on_ranks(a, b, work)
    equal(len(names(a)), 20 * RANKS // 2, "directories still reachable at the top")
    for name in names(a):
        equal(names(a / name), ["inner"], "contents of the surviving parent")


@case
def append_two_nodes(a: Path, b: Path) -> None:
    """O_APPEND records from both nodes each land once, whole and in each writer's order."""
    (a / "log").touch()

    def record(rank: int, step: int) -> bytes:
        return b"%d %d " % (rank, step) + b"." * (37 * step % 1500) + b"\n"

    def work(root: Path, rank: int, barrier: Barrier) -> None:
        for batch in range(10):
            with opened(root / "log", os.O_WRONLY | os.O_APPEND) as fd:
                barrier()
                for step in range(10 * batch, 10 * batch + 10):
                    put(fd, record(rank, step))

    on_ranks(a, b, work)
    for root in (a, b):
        lines = (root / "log").read_bytes().splitlines(keepends=True)
        equal(len(lines), 100 * RANKS, "records in the log")
        for rank in range(RANKS):
            got = b"".join(line for line in lines if line.startswith(b"%d " % rank))
            equal(got, b"".join(record(rank, n) for n in range(100)), f"rank {rank}'s records")


@case
def disjoint_unaligned_writes(a: Path, b: Path) -> None:
    """Interleaved writes that share pages and stripes, but no bytes, all survive."""
    for size, count in ((47008, 100), (101, 200)):
        data, name = noise(size * count, size), f"shared{size}"
        (a / name).touch()

        def work(root: Path, rank: int, barrier: Barrier) -> None:
            with opened(root / name, os.O_RDWR) as fd:
                for offset in range(rank * size, len(data), RANKS * size):
                    put(fd, data[offset:offset + size], offset)
                for turn in reversed(range(RANKS)):  # The rank that ends earliest syncs last.
                    barrier()
                    if turn == rank:
                        os.fsync(fd)
            barrier()
            equal((root / name).read_bytes(), data, f"file of {size}-byte records")

        on_ranks(a, b, work)


@case
def flock_excludes(a: Path, b: Path) -> None:
    """flock is shared or exclusive across nodes, and is free the moment close returns."""
    with created(a / "lock") as fd:
        lock(fd, "flock", fcntl.LOCK_EX)
        check(not can_lock(b / "lock", "flock", fcntl.LOCK_SH), "B locked what A holds")
        check(not can_lock(a / "lock", "flock", fcntl.LOCK_EX), "A granted the lock twice")
        lock(fd, "flock", fcntl.LOCK_SH)
        check(can_lock(b / "lock", "flock", fcntl.LOCK_SH), "shared locks conflict")
        check(not can_lock(b / "lock", "flock", fcntl.LOCK_EX), "writer got past a reader")
        lock(fd, "flock", fcntl.LOCK_UN)
    for step in range(100):
        with opened((a, b)[step % 2] / "lock", os.O_RDWR) as fd:
            check(lock(fd, "flock", fcntl.LOCK_EX | fcntl.LOCK_NB), "lock outlived its close")


@case
def locked_counter(a: Path, b: Path) -> None:
    """Updates made under a blocking flock, POSIX or OFD lock are never lost or refused."""
    (a / "lock").touch()
    for kind in LOCK_KINDS:
        (a / kind).write_text("0")

        def work(root: Path, rank: int, barrier: Barrier) -> None:
            for _ in range(15):
                with opened(root / "lock", os.O_RDWR) as fd:
                    lock(fd, kind, fcntl.LOCK_EX)
                    value = (root / kind).read_text()
                    check(value.isdigit(), f"read {value!r} while holding the {kind} lock")
                    time.sleep(0.001)
                    (root / kind).write_text(str(int(value) + 1))

        on_ranks(a, b, work)
        equal((b / kind).read_text(), str(15 * RANKS), f"counter under {kind} locks")


@case
def lock_waiters(a: Path, b: Path) -> None:
    """Many blocked waiters leave the mount usable, can be interrupted, and are all served."""

    def wait(alarm: float) -> None:
        with opened(b / "lock", os.O_RDWR) as fd:
            if not alarm:
                lock(fd, "flock", fcntl.LOCK_EX)
                return
            signal.signal(signal.SIGALRM, lambda *_: None)
            signal.setitimer(signal.ITIMER_REAL, alarm, alarm)
            try:
                with fails_with(errno.EINTR, "signalled wait for a held lock"):
                    libc("flock", fd, fcntl.LOCK_EX)
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)

    with created(a / "lock") as fd:
        lock(fd, "flock", fcntl.LOCK_EX)
        waiters = [Child(partial(wait, 0)) for _ in range(24)]
        time.sleep(1)
        check(not any(w.exited() for w in waiters), "a waiter returned while A held the lock")
        bystander = Child(partial((b / "other").write_bytes, b"progress"))
        if not within(10, bystander.exited):
            lock(fd, "flock", fcntl.LOCK_UN)
            raise Failure("blocked lock waiters froze their mount")
        bystander.result()
        Child(partial(wait, 0.3)).result(10)
        lock(fd, "flock", fcntl.LOCK_UN)
        for waiter in waiters:
            waiter.result(20)
    free = partial(can_lock, a / "lock", "flock", fcntl.LOCK_EX)
    check(within(5, free), "the lock went to a waiter that had given up")


@case
def sqlite_two_nodes(a: Path, b: Path) -> None:
    """Taking a lock refreshes an open file, so journalled SQLite loses no commits."""

    def connect(root: Path) -> contextlib.closing[sqlite3.Connection]:
        return contextlib.closing(sqlite3.connect(root / "db", 40, isolation_level=None))

    with connect(a) as db:
        db.execute("create table trials (number integer primary key, payload blob)")

    def work(root: Path, rank: int, barrier: Barrier) -> None:
        with connect(root) as db:
            for step in range(10):
                barrier()
                db.execute("begin immediate")
                (count,) = db.execute("select count(*) from trials").fetchone()
                db.execute("insert into trials values (?, ?)", (count, noise(900, step)))
                db.execute("commit")

    on_ranks(a, b, work)
    with connect(b) as db:
        equal(db.execute("pragma integrity_check").fetchall(), [("ok",)], "integrity check")
        equal(db.execute("select count(*) from trials").fetchone(), (10 * RANKS,), "rows")
