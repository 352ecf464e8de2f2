"""Times, extended attributes and space accounting."""

import errno
import os
import time

import pytest

from harness.files import GIB, KIB, MIB, created, fails_with, libc, noise, opened, put

LONG_AGO_NS = 1_000_000_000_123_456_789


def age(path):
    os.utime(path, ns=(LONG_AGO_NS, LONG_AGO_NS))


def is_recent(time_ns):
    return abs(time.time_ns() - time_ns) < 60 * 10**9


@pytest.mark.parametrize("when", (0, 1, LONG_AGO_NS, -86_400_000_000_001, 2**32 * 10**9 + 7))
def test_times_keep_their_nanoseconds(a, b, when):
    (a / "file").touch()
    (a / "dir").mkdir()
    (a / "link").symlink_to("missing")
    for name in ("file", "dir", "link"):
        (b / name).lstat()
        os.utime(a / name, ns=(when + 1, when), follow_symlinks=False)
        found = (b / name).lstat()
        assert (found.st_atime_ns, found.st_mtime_ns) == (when + 1, when)
        assert is_recent(found.st_ctime_ns)


@pytest.mark.parametrize("size", (100, MIB))
def test_a_time_set_after_a_write_survives_the_close(a, b, size):
    with created(a / "file") as fd:
        put(fd, noise(size))
        age(fd)
    assert (a / "file").stat().st_mtime_ns == (b / "file").stat().st_mtime_ns == LONG_AGO_NS


FILE_CHANGES = {
    "write": (True, lambda path: path.write_bytes(b"other")),
    "truncate": (True, lambda path: os.truncate(path, 1)),
    "O_TRUNC": (True, lambda path: os.close(os.open(path, os.O_WRONLY | os.O_TRUNC))),
    "touch": (True, os.utime),
    "chmod": (False, lambda path: path.chmod(0o600)),
    "link": (False, lambda path: os.link(path, path.with_name("link"))),
    "setxattr": (False, lambda path: os.setxattr(path, "user.tag", b"x")),
    "rename": (False, lambda path: path.rename(path.with_name("moved")).rename(path)),
}


@pytest.mark.parametrize("change", FILE_CHANGES)
def test_every_change_moves_ctime_and_only_content_moves_mtime(a, b, change):
    moves_mtime, apply = FILE_CHANGES[change]
    (a / "file").write_bytes(b"data")
    age(a / "file")
    before = (b / "file").stat()
    time.sleep(0.02)  # Past a tick of the kernel's coarse clock.
    apply(a / "file")
    after = (b / "file").stat()
    assert after.st_ctime_ns > before.st_ctime_ns
    assert is_recent(after.st_mtime_ns) if moves_mtime else after.st_mtime_ns == LONG_AGO_NS


def test_a_directorys_mtime_follows_its_names(a, b):
    for change in (lambda: (a / "file").touch(), lambda: (a / "dir").mkdir(),
                   lambda: os.link(a / "file", a / "link"), lambda: (a / "link").unlink(),
                   lambda: (a / "file").rename(a / "dir/file"),
                   lambda: (a / "dir/file").rename(a / "file"), lambda: (a / "dir").rmdir()):
        age(a)
        assert b.stat().st_mtime_ns == LONG_AGO_NS
        change()
        assert is_recent(b.stat().st_mtime_ns)
    age(a)
    (a / "file").write_bytes(b"content is not a name")
    assert b.stat().st_mtime_ns == LONG_AGO_NS


@pytest.mark.usefixtures("shared")
def test_reading_leaves_atime_alone(a, b):
    (a / "file").write_bytes(noise(MIB))
    for path in (a / "file", a):
        age(path)
    (b / "file").read_bytes()
    os.listdir(b)
    for path in (a / "file", b / "file", a, b):
        assert path.stat().st_atime_ns == LONG_AGO_NS


@pytest.mark.parametrize("make", ("touch", "mkdir"))
def test_xattrs_hold_any_bytes_and_obey_their_flags(a, b, make):
    getattr(a / "item", make)()
    with fails_with(errno.ENODATA):
        os.getxattr(b / "item", "user.digest")
    os.setxattr(a / "item", "user.digest", bytes(range(256)))
    os.setxattr(a / "item", "user.empty", b"", os.XATTR_CREATE)
    assert os.getxattr(b / "item", "user.digest") == bytes(range(256))
    (a / "item").rename(a / "moved")
    with opened(b / "moved") as fd:
        assert sorted(os.listxattr(fd)) == ["user.digest", "user.empty"]
        assert os.getxattr(fd, "user.empty") == b""
        with fails_with(errno.EEXIST):
            os.setxattr(fd, "user.empty", b"x", os.XATTR_CREATE)
        os.removexattr(fd, "user.digest")
    with fails_with(errno.ENODATA):
        os.setxattr(a / "moved", "user.digest", b"x", os.XATTR_REPLACE)
    with fails_with(errno.ENODATA):
        os.removexattr(a / "moved", "user.digest")


def test_getxattr_gives_the_size_or_refuses_a_short_buffer(a, b):
    (a / "file").touch()
    os.setxattr(a / "file", "user.tag", b"12345")
    path = bytes(b / "file")
    assert libc("getxattr", path, b"user.tag", None, 0) == 5
    assert libc("listxattr", path, None, 0) == len(b"user.tag\0")
    with fails_with(errno.ERANGE):
        libc("getxattr", path, b"user.tag", bytes(4), 4)


def test_an_unknown_xattr_namespace_is_refused(a):
    with fails_with(errno.EOPNOTSUPP):
        os.setxattr(a, "nowhere.tag", b"x")


def test_statvfs_is_consistent(a):
    volume = os.statvfs(a)
    assert 0 < volume.f_bavail <= volume.f_bfree <= volume.f_blocks
    assert 0 < volume.f_ffree <= volume.f_files
    assert volume.f_frsize > 0 and volume.f_namemax == 255


def test_st_blocks_counts_data_once_and_holes_never(a, b):
    def used():
        return (b / "file").stat().st_blocks * 512

    for _ in range(2):
        with created(a / "file") as fd:
            put(fd, noise(6 * MIB))
        assert 6 * MIB <= used() <= 6 * MIB + 64 * KIB
    os.truncate(a / "file", MIB)
    assert MIB <= used() <= MIB + 64 * KIB
    with created(a / "file") as fd:
        put(fd, noise(8 * KIB), GIB)
    assert MIB + 8 * KIB <= used() <= MIB + 64 * KIB
    os.truncate(a / "file", 0)
    assert used() == 0
