"""A request past a limit gets its errno, and changes nothing."""

import errno
import mmap
import os

import pytest

from harness.files import (COLLAPSE_RANGE, KIB, MIB, assert_bytes, assert_holds, created,
                           fails_with, fallocate, names, noise, opened, put)
from harness.mounts import maps_uncached_files

pytestmark = pytest.mark.usefixtures("shared")

MAX_FILE_SIZE = 1 << 60
MAX_XATTR_BYTES = 16 * KIB


def snapshot(path):
    info = path.stat()
    return info.st_size, info.st_nlink, info.st_mtime_ns, info.st_ctime_ns


NAMERS = {
    "open": lambda old, new: os.open(new, os.O_CREAT),
    "stat": lambda old, new: os.stat(new),
    "mkdir": lambda old, new: os.mkdir(new),
    "mkfifo": lambda old, new: os.mkfifo(new),
    "unlink": lambda old, new: os.unlink(new),
    "link": os.link,
    "symlink": os.symlink,
    "rename": os.rename,
}


@pytest.mark.parametrize("call", NAMERS)
def test_a_name_over_255_bytes_is_refused(a, b, call):
    (a / "old").touch()
    before = snapshot(b), snapshot(b / "old")
    for name in ("n" * 256, "\N{LATIN SMALL LETTER E WITH ACUTE}" * 128, "n" * 2000):
        with fails_with(errno.ENAMETOOLONG):
            NAMERS[call](a / "old", a / name)
    assert names(b) == ["old"]
    assert (snapshot(b), snapshot(b / "old")) == before


def test_an_oversized_xattr_is_refused(a, b):
    (a / "file").touch()
    os.setxattr(a / "file", "user.tag", b"kept")
    before = snapshot(b / "file")
    for size in (MAX_XATTR_BYTES + 1, 64 * KIB):
        with fails_with(errno.E2BIG):
            os.setxattr(a / "file", "user.tag", bytes(size))
    with fails_with(errno.ERANGE):
        os.setxattr(a / "file", "user." + "n" * 251, b"x")
    assert os.getxattr(b / "file", "user.tag") == b"kept"
    assert snapshot(b / "file") == before


def test_the_xattrs_of_an_inode_share_one_budget(a, b):
    (a / "file").write_bytes(noise(4 * KIB))
    value = noise(MAX_XATTR_BYTES - 100)
    os.setxattr(a / "file", "user.first", bytes(len(value)))
    os.setxattr(a / "file", "user.first", value)
    with fails_with(errno.ENOSPC):
        os.setxattr(a / "file", "user.second", bytes(200))
    assert names(b) == ["file"]
    assert os.listxattr(b / "file") == ["user.first"]
    assert_bytes(os.getxattr(b / "file", "user.first"), value)
    os.removexattr(b / "file", "user.first")
    os.setxattr(a / "file", "user.second", value)
    assert_holds(b / "file", noise(4 * KIB))


def test_an_offset_past_the_largest_file_is_refused(a, b):
    (a / "file").write_bytes(b"kept")
    before = snapshot(b / "file")
    with opened(a / "file", os.O_RDWR) as fd:
        for call in (lambda: os.pwrite(fd, b"x", MAX_FILE_SIZE),
                     lambda: os.pwrite(fd, b"x", 1 << 62),
                     lambda: os.ftruncate(fd, MAX_FILE_SIZE + 1),
                     lambda: fallocate(fd, 0, MAX_FILE_SIZE, 1)):
            with fails_with(errno.EFBIG):
                call()
        assert os.pread(fd, 1, MAX_FILE_SIZE) == b""
    assert snapshot(b / "file") == before
    assert_holds(b / "file", b"kept")


def test_the_last_byte_of_the_largest_file_can_be_written(a, b):
    with created(a / "file") as fd:
        put(fd, b"end", MAX_FILE_SIZE - 3)
    with opened(b / "file") as fd:
        assert os.fstat(fd).st_size == MAX_FILE_SIZE
        assert os.pread(fd, 10, MAX_FILE_SIZE - 4) == b"\0end"
        assert MAX_FILE_SIZE - MIB <= os.lseek(fd, 0, os.SEEK_DATA) <= MAX_FILE_SIZE - 3
    with opened(b / "file", os.O_WRONLY | os.O_APPEND) as fd, fails_with(errno.EFBIG):
        os.write(fd, b"x")
    os.truncate(b / "file", 1)
    assert_holds(a / "file", b"\0")


def test_an_unsupported_fallocate_mode_is_refused(a, b):
    (a / "file").write_bytes(noise(MIB))
    with opened(a / "file", os.O_RDWR) as fd, fails_with(errno.EOPNOTSUPP):
        fallocate(fd, COLLAPSE_RANGE, 0, 4 * KIB)
    assert_holds(b / "file", noise(MIB))


def test_an_append_descriptor_can_be_mapped_as_far_as_the_kernel_allows(a, b):
    (a / "log").write_bytes(b"record")
    with opened(a / "log", os.O_RDWR | os.O_APPEND) as fd:
        with mmap.mmap(fd, 0, access=mmap.ACCESS_COPY) as view:
            assert view[:] == b"record"
        if not maps_uncached_files():
            with fails_with(errno.ENODEV):
                mmap.mmap(fd, 0)
            return
        with mmap.mmap(fd, 0) as view:
            view[:1] = b"R"
            os.write(fd, b"s")
    assert_holds(b / "log", b"Records")
