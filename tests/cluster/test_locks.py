"""flock, POSIX and OFD locks across nodes."""

import errno
import mmap
import os
import signal

import pytest

from harness.files import KIB, assert_bytes, assert_holds, created, fails_with, noise, opened, put
from harness.locks import (EXCLUSIVE, KINDS, RANGE_KINDS, SHARED, UNLOCK, Conflict, can_lock,
                           conflict, holder, lock, try_lock, waiter)
from harness.processes import RANKS, Child, on_ranks, within

every_kind = pytest.mark.parametrize("kind", KINDS)
range_kinds = pytest.mark.parametrize("kind", RANGE_KINDS)


@every_kind
def test_a_lock_is_shared_or_exclusive_on_every_node(a, b, kind):
    with created(a / "lock") as fd:
        for how, admits in ((EXCLUSIVE, []), (SHARED, [SHARED]), (UNLOCK, [SHARED, EXCLUSIVE])):
            lock(fd, kind, how)
            for root in (a, b):
                assert [other for other in (SHARED, EXCLUSIVE)
                        if can_lock(root / "lock", kind, other)] == admits


@every_kind
def test_a_lock_is_free_the_moment_close_returns(a, b, kind):
    for step in range(100):
        with created((a, b)[step % 2] / "lock") as fd:
            assert try_lock(fd, kind, EXCLUSIVE), f"step {step}"


@every_kind
def test_a_killed_process_leaves_no_lock(a, b, kind):
    holder(a / "lock", kind).kill()
    assert can_lock(b / "lock", kind, EXCLUSIVE)


@every_kind
def test_a_lock_follows_the_file_through_links_and_renames(a, b, kind):
    holder(a / "lock", kind)
    (b / "dir").mkdir()
    os.link(b / "lock", b / "dir/link")
    (b / "lock").rename(b / "dir/moved")
    for name in ("dir/link", "dir/moved"):
        assert not can_lock(b / name, kind, SHARED)


def test_flock_ignores_range_locks_and_posix_meets_ofd(a, b):
    holder(a / "lock", "posix")
    assert can_lock(b / "lock", "flock", EXCLUSIVE)
    assert not can_lock(b / "lock", "ofd", SHARED)


@range_kinds
def test_ranges_conflict_only_where_they_overlap(a, b, kind):
    with created(a / "lock") as fd:
        lock(fd, kind, EXCLUSIVE, 100, 100)
        lock(fd, kind, UNLOCK, 140, 20)
        lock(fd, kind, SHARED, 180, 20)
        lock(fd, kind, EXCLUSIVE, 1 << 40, 0)
        for how, start, length, free in (
                (EXCLUSIVE, 0, 100, True), (SHARED, 0, 101, False), (EXCLUSIVE, 140, 20, True),
                (SHARED, 139, 2, False), (SHARED, 159, 2, False), (SHARED, 180, 20, True),
                (EXCLUSIVE, 199, 1, False), (EXCLUSIVE, 200, 1000, True),
                (SHARED, 1 << 62, 1, False)):
            assert can_lock(b / "lock", kind, how, start, length) == free, (how, start, length)


@range_kinds
def test_getlk_describes_the_lock_in_the_way(a, b, kind):
    with created(a / "lock") as fd:
        lock(fd, kind, SHARED, 10, 10)
        lock(fd, kind, SHARED, 20, 10)
        lock(fd, kind, EXCLUSIVE, 1000, 0)

        def ask():
            with opened(b / "lock", os.O_RDWR) as other:
                assert conflict(other, kind, EXCLUSIVE, 0, 10) is None
                assert conflict(other, kind, SHARED, 0, 100) is None
                assert conflict(other, kind, EXCLUSIVE, 15, 1) == Conflict(SHARED, 10, 20)
                assert conflict(other, kind, SHARED, 5000, 1) == Conflict(EXCLUSIVE, 1000, 0)

        Child(ask).result()
        assert conflict(fd, kind, EXCLUSIVE) is None


@every_kind
def test_closing_another_descriptor_drops_posix_locks_only(a, b, kind):
    with created(a / "lock") as fd:
        lock(fd, kind, EXCLUSIVE)
        os.close(os.open(a / "lock", os.O_RDONLY))
        assert can_lock(b / "lock", kind, EXCLUSIVE) == (kind == "posix")


@every_kind
def test_a_childs_close_leaves_the_parents_lock_and_descriptor(a, b, kind):
    with created(a / "out") as fd:
        lock(fd, kind, EXCLUSIVE)

        def use_and_close():
            put(fd, b"child ")
            os.close(fd)

        for _ in range(3):
            put(fd, b"parent ")
            Child(use_and_close).result()
        assert not can_lock(b / "out", kind, EXCLUSIVE)
        put(fd, b"end")
    assert_holds(b / "out", b"parent child " * 3 + b"end")


@every_kind
def test_a_writer_waits_for_the_last_reader(a, b, kind):
    readers = [holder(root / "lock", kind, SHARED) for root in (a, b)]
    writer = waiter(b / "lock", kind)
    for reader in readers:
        assert not writer.ready(0.2)
        reader.step()
    writer.result()


@every_kind
def test_many_waiters_leave_their_mount_usable_and_are_all_served(a, b, kind):
    owner = holder(a / "lock", kind)
    waiters = [waiter(b / "lock", kind) for _ in range(24)]
    assert not within(0.5, lambda: any(child.ready() for child in waiters))
    (b / "other").write_bytes(b"progress")
    assert_holds(b / "lock", b"")
    owner.step()
    for child in waiters:
        child.result()


@every_kind
def test_a_signal_ends_a_wait_and_the_lock_never_comes(a, b, kind):
    owner = holder(a / "lock", kind)

    def give_up():
        with opened(b / "lock", os.O_RDWR) as fd:
            signal.signal(signal.SIGALRM, lambda *_: None)
            signal.setitimer(signal.ITIMER_REAL, 0.2, 0.2)
            with fails_with(errno.EINTR):
                lock(fd, kind, EXCLUSIVE)
            signal.setitimer(signal.ITIMER_REAL, 0)
            yield

    Child(give_up).step()
    owner.step()
    assert not within(0.3, lambda: not can_lock(a / "lock", kind, EXCLUSIVE))


@every_kind
def test_a_waiter_can_be_killed(a, b, kind):
    owner = holder(a / "lock", kind)
    child = waiter(b / "lock", kind)
    assert not child.ready(0.2)
    assert child.kill()
    owner.step()
    assert can_lock(a / "lock", kind, EXCLUSIVE)


@every_kind
def test_updates_made_under_a_lock_file_are_never_lost(a, b, kind):
    (a / "counter").write_text("0")

    def work(root, rank, barrier):
        for _ in range(15):
            with created(root / "lock") as fd:
                lock(fd, kind, EXCLUSIVE)
                (root / "counter").write_text(str(int((root / "counter").read_text()) + 1))

    on_ranks(a, b, work)
    assert (b / "counter").read_text() == str(15 * RANKS)


@every_kind
@pytest.mark.parametrize("size", (100, 100 * KIB))
def test_locking_refreshes_an_open_file_and_unlocking_publishes_it(a, b, kind, size):
    with created(a / "data") as first, created(b / "data") as second:
        want = b""
        for step in range(10):
            fd = (first, second)[step % 2]
            lock(fd, kind, EXCLUSIVE)
            assert_bytes(os.pread(fd, 2 * size, 0), want, f"step {step}")
            want = noise(size + step // 4, step)
            put(fd, want, 0)
            lock(fd, kind, UNLOCK)


@pytest.mark.parametrize("kind", KINDS)
def test_unlocking_publishes_what_was_stored_in_a_mapping(a, b, kind):
    (a / "counter").write_bytes(bytes(8192))
    with opened(a / "counter", os.O_RDWR) as fd, mmap.mmap(fd, 0) as view:
        lock(fd, kind, EXCLUSIVE)
        view[5000:5005] = b"fresh"
        lock(fd, kind, UNLOCK)
        assert (b / "counter").read_bytes()[5000:5005] == b"fresh"
