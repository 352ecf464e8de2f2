"""Truncation, holes, mappings and the other ways to move bytes."""

import errno
import mmap
import os
import random

import pytest

from harness.files import (GIB, KEEP_SIZE, KIB, MIB, PUNCH_HOLE, ZERO_RANGE, assert_bytes,
                           assert_holds, created, fails_with, fallocate, noise, opened, put)
from harness.processes import RANKS, on_ranks

# Where the stock layout leaves the inode, changes chunk, leaves one target, and changes stripe.
BOUNDARIES = (4 * KIB, MIB, 4 * MIB, 5 * MIB)


@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_a_file_grows_over_a_boundary_a_byte_at_a_time(a, b, boundary):
    data = noise(boundary + 2)
    (a / "data").write_bytes(data[:boundary - 2])
    for at in range(boundary - 2, boundary + 2):
        with opened((a, b)[at % 2] / "data", os.O_WRONLY) as fd:
            put(fd, data[at:at + 1], at)
        assert_holds((b, a)[at % 2] / "data", data[:at + 1])


def test_another_descriptor_on_the_node_reads_unflushed_writes(a):
    with opened(a / "data", os.O_WRONLY | os.O_CREAT) as writer, opened(a / "data") as reader:
        for step, size in enumerate((100, 100, 5000, 5000, 5 * MIB)):
            put(writer, noise(size, step), 0)
            assert (a / "data").stat().st_size == size
            assert_bytes(os.pread(reader, 6 * MIB, 0), noise(size, step))


@pytest.mark.parametrize("keep", (0, 1001, 4 * KIB, MIB + 2, 5 * MIB + 17))
@pytest.mark.parametrize("regrow", ("truncate", "write"))
def test_truncated_bytes_never_come_back(a, b, keep, regrow):
    data = noise(8 * MIB)
    (a / "data").write_bytes(data)
    (b / "data").read_bytes()
    with opened(a / "data", os.O_RDWR) as fd:
        put(fd, b"still buffered", 6 * MIB)
        os.ftruncate(fd, keep)
    with opened(b / "data", os.O_RDWR) as fd:
        if regrow == "truncate":
            os.ftruncate(fd, 7 * MIB)
        else:
            put(fd, b"\0", 7 * MIB - 1)
    for root in (a, b):
        assert_holds(root / "data", data[:keep].ljust(7 * MIB, b"\0"))


def test_truncate_cuts_what_another_node_has_yet_to_flush(a, b):
    with created(a / "data") as fd:
        put(fd, noise(100 * KIB))
        os.truncate(b / "data", 5000)
    assert_holds(b / "data", noise(100 * KIB)[:5000])


def test_holes_read_as_zeros_and_seeking_never_skips_data(a, b):
    offsets = (3 * MIB - 2, 2 * GIB - 2, 4 * GIB - 2, 1024 * GIB)
    size = offsets[-1] + 4

    def verify(fd):
        for at in offsets:
            assert os.lseek(fd, at - MIB, os.SEEK_DATA) <= at
            assert os.lseek(fd, at, os.SEEK_HOLE) >= at + 4
            assert_bytes(os.pread(fd, MIB + 4, at - MIB), bytes(MIB) + b"mark")
        assert os.fstat(fd).st_size == size
        assert os.pread(fd, 10, size) == b""

    with created(a / "sparse") as fd:
        for at in offsets:
            put(fd, b"mark", at)
        verify(fd)
    with opened(b / "sparse") as fd:
        verify(fd)


def test_seeking_finds_the_edges_of_large_holes(a, b):
    with created(a / "sparse") as fd:
        put(fd, noise(MIB), 0)
        put(fd, noise(6 * MIB), 64 * MIB)
        os.ftruncate(fd, 128 * MIB)
    with opened(b / "sparse") as fd:
        assert os.lseek(fd, 0, os.SEEK_HOLE) == MIB
        assert os.lseek(fd, MIB, os.SEEK_DATA) == 64 * MIB
        assert os.lseek(fd, 64 * MIB, os.SEEK_HOLE) == 70 * MIB
        assert os.lseek(fd, 100 * MIB, os.SEEK_HOLE) == 100 * MIB
        with fails_with(errno.ENXIO):
            os.lseek(fd, 70 * MIB, os.SEEK_DATA)
        with fails_with(errno.ENXIO):
            os.lseek(fd, 128 * MIB, os.SEEK_HOLE)


@pytest.mark.parametrize("size", (3000, 6 * MIB))
@pytest.mark.parametrize("mode, zeroes, extends", (
    (0, False, True),
    (KEEP_SIZE, False, False),
    (PUNCH_HOLE | KEEP_SIZE, True, False),
    (ZERO_RANGE, True, True),
    (ZERO_RANGE | KEEP_SIZE, True, False),
), ids=("allocate", "keep-size", "punch", "zero", "zero-keep-size"))
def test_fallocate_changes_only_what_its_mode_says(a, b, size, mode, zeroes, extends):
    want = bytearray(noise(size))
    with created(a / "data") as fd:
        put(fd, want)
        for start, end in ((size // 7, size * 5 // 7), (size - 100, 2 * size)):
            fallocate(fd, mode, start, end - start)
            if zeroes:
                want[start:min(end, size)] = bytes(min(end, size) - start)
        want += bytes(size if extends else 0)
        assert_bytes(os.pread(fd, 3 * size, 0), want)
    assert_holds(b / "data", want)


def test_a_punched_hole_takes_no_blocks(a, b):
    (a / "data").write_bytes(noise(8 * MIB))
    with opened(a / "data", os.O_RDWR) as fd:
        fallocate(fd, PUNCH_HOLE | KEEP_SIZE, MIB, 6 * MIB)
    with opened(b / "data") as fd:
        assert 2 * MIB <= os.fstat(fd).st_blocks * 512 <= 2 * MIB + 64 * KIB
        assert os.lseek(fd, MIB, os.SEEK_DATA) == 7 * MIB


def test_direct_io_agrees_with_buffered_io(a, b):
    data = noise(2 * MIB)
    with mmap.mmap(-1, len(data)) as aligned:
        aligned[:] = data
        with opened(a / "swap", os.O_WRONLY | os.O_CREAT | os.O_DIRECT) as fd:
            assert os.pwritev(fd, [aligned], 0) == len(data)
        assert_holds(b / "swap", data)
        with opened(b / "swap", os.O_RDWR) as fd, opened(b / "swap", os.O_DIRECT) as direct:
            put(fd, b"unflushed", len(data))
            assert_bytes(aligned[:os.preadv(direct, [aligned], MIB)], data[MIB:] + b"unflushed")


def test_mappings_serve_random_faults_and_private_stores_stay_private(a, b):
    data = noise(8 * MIB + 123)
    (a / "model").write_bytes(data)

    def work(root, rank, barrier):
        access = mmap.ACCESS_READ if rank < 2 else mmap.ACCESS_COPY
        with opened(root / "model") as fd, mmap.mmap(fd, 0, access=access) as view:
            for at in random.Random(rank).sample(range(len(data)), 300):
                assert_bytes(view[at:at + 5000], data[at:at + 5000], f"mapped at {at}")
            assert_bytes(view[:], data)
            if access == mmap.ACCESS_COPY:
                view[:7] = b"private"

    on_ranks(a, b, work)
    assert_holds(b / "model", data)


@pytest.mark.parametrize("size", (1000, 5 * MIB + 123))
def test_msync_publishes_stores_made_after_the_file_was_closed(a, b, size):
    with created(a / "array") as fd:
        os.ftruncate(fd, size)
        view = mmap.mmap(fd, size)
    with view:
        for step in range(2):
            view[:] = noise(size, step)
            view.flush()
            assert_holds(b / "array", noise(size, step))


def test_a_mapping_and_a_descriptor_see_each_others_writes(a, b):
    want = bytearray(noise(64 * KIB))
    (a / "array").write_bytes(want)
    with opened(a / "array", os.O_RDWR) as fd, mmap.mmap(fd, 0) as view:
        view[100:106] = want[100:106] = b"stored"
        assert os.pread(fd, 6, 100) == b"stored"
        put(fd, b"written", 200)
        want[200:207] = b"written"
        assert view[200:207] == b"written"
    assert_holds(b / "array", want)


def test_shared_mappings_that_are_disjoint_by_page_all_survive(a, b):
    data = noise(256 * mmap.PAGESIZE)
    with created(a / "array") as fd:
        os.ftruncate(fd, len(data))

    def work(root, rank, barrier):
        with opened(root / "array", os.O_RDWR) as fd, mmap.mmap(fd, 0) as view:
            barrier()
            for at in range(rank * mmap.PAGESIZE, len(data), RANKS * mmap.PAGESIZE):
                view[at:at + mmap.PAGESIZE] = data[at:at + mmap.PAGESIZE]
            view.flush()
        barrier()
        assert_holds(root / "array", data)

    on_ranks(a, b, work)


@pytest.mark.parametrize("size", (1000, 6 * MIB + 5))
@pytest.mark.parametrize("copy", (
    lambda source, sink: os.sendfile(sink, source, None, 2 * MIB + 1),
    lambda source, sink: os.copy_file_range(source, sink, 2 * MIB + 1),
), ids=("sendfile", "copy_file_range"))
def test_the_kernel_copies_between_unaligned_offsets(a, b, size, copy):
    (a / "source").write_bytes(noise(size))
    with opened(b / "source") as source, created(b / "sink") as sink:
        os.lseek(source, 13, os.SEEK_SET)
        put(sink, b"header")
        while copy(source, sink):
            pass
    assert_holds(a / "sink", b"header" + noise(size)[13:])
