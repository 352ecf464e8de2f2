"""What libweft and its ioctls refuse."""

import contextlib
import errno
import fcntl
import mmap
import os
import struct
from ctypes import c_void_p

import pytest

from harness.files import KIB, MIB, assert_holds, created, fails_with, libc, mode_of, noise, opened
from harness.libweft import (READ, SOURCE_ONLY, UNTOUCHED, WRITE, Request, address_of, call,
                             connected, make, native, queue_of, read, registered, submit, wait,
                             write)
from harness.processes import Child, as_user

PAGE = mmap.PAGESIZE
HUGE = (1 << 64) - 1


@contextlib.contextmanager
def refused(code, cause):
    with pytest.raises(OSError, match=cause) as failure:
        yield
    assert failure.value.errno == code


@pytest.fixture
def file(a):
    (a / "file").write_bytes(noise(MIB))
    with native(a / "file", os.O_RDWR) as handle:
        yield handle


def test_memory_that_is_not_there_is_refused():
    memory = mmap.mmap(-1, 3 * PAGE)
    start = address_of(memory)
    libc("mprotect", c_void_p(start + PAGE), PAGE, 0)
    with refused(errno.EFAULT, f"{start + PAGE:#x} is not readable"):
        make("register", start + 1, PAGE, SOURCE_ONLY)
    for address, size in ((None, 1), (PAGE, 1), (start, HUGE), (HUGE - 1, 8), (HUGE - PAGE, 1)):
        with refused(errno.EFAULT, "no .*memory at"):
            make("register", address, size, 0)
    call("unregister", make("register", None, 0, 0))


def test_read_only_memory_is_a_source_and_never_a_destination(file):
    memory = mmap.mmap(-1, 64 * KIB)
    memory[:] = noise(64 * KIB, 1)
    libc("mprotect", c_void_p(address_of(memory)), len(memory), mmap.PROT_READ)
    with refused(errno.EFAULT, "read-only"):
        make("register", address_of(memory), len(memory), 0)
    buffer = make("register", address_of(memory), len(memory), SOURCE_ONLY)
    with refused(errno.EFAULT, "WEFT_SOURCE_ONLY"):
        call("read", file, 0, buffer, 0, 1)
    call("write", file, 0, buffer, 0, len(memory))
    call("unregister", buffer)
    assert read(file, 0, len(memory)) == memory[:]


@pytest.mark.parametrize("fields, code, cause", (
    ({"length": 101}, errno.EINVAL, "past the end of a buffer of 100"),
    ({"buffer_offset": HUGE, "length": 2}, errno.EINVAL, "past the end of a buffer"),
    ({"length": 10, "count": 11, "stride": 20}, errno.EINVAL, "past the end of a buffer"),
    ({"length": 10, "count": 2, "stride": 9}, errno.EINVAL, "overlap"),
    ({"offset": HUGE, "length": 2}, errno.EINVAL, "overflows"),
    ({"length": 2, "count": 1 << 63, "stride": 2}, errno.EINVAL, "overflows"),
    ({"length": 1, "count": 2, "stride": HUGE}, errno.EINVAL, "overflows"),
    ({"operation": WRITE, "offset": 1 << 60, "length": 1}, errno.EFBIG, "largest file"),
    ({"operation": 2}, errno.EINVAL, "no operation 2"),
    ({"flags": 1}, errno.EINVAL, "no flags"),
    ({"file": 0}, errno.EBADF, "an open file"),
    ({"buffer": 0}, errno.EBADF, "a registered buffer")))
def test_one_bad_request_refuses_its_whole_batch(file, fields, code, cause):
    with registered(100) as (buffer, memory), queue_of(2) as queue:
        bad = Request(**{"file": file, "buffer": buffer, **fields})
        with refused(code, f"request 1: .*{cause}"):
            submit(queue, [Request(READ, 0, file, buffer, length=100), bad])
        assert wait(queue, 1, 2) == {}
        assert memory[:] == UNTOUCHED * 100


def test_closed_handles_and_those_of_another_kind_are_refused(shared, a, file):
    with native(a / "file") as closed, registered(1) as (gone, _), queue_of(1) as queue, \
            connected(shared.config) as cluster:
        pass
    with registered(1) as (buffer, _):
        for name, *arguments in (
                ("read", closed, 0, buffer, 0, 1), ("write", file, 0, gone, 0, 1),
                ("read", buffer, 0, file, 0, 1), ("size", closed), ("sync", closed),
                ("truncate", closed, 0), ("close", closed), ("unregister", gone),
                ("submit", queue, None, 0), ("wait", queue, None, 0, 0, 0),
                ("queue_destroy", queue), ("disconnect", cluster)):
            with refused(errno.EBADF, "is not the handle of"):
                call(name, *arguments)


def test_null_and_senseless_arguments_are_refused(scratch):
    with queue_of(1) as queue:
        for name, *arguments in (
                ("connect", b"x", None), ("open", 0, b"x", 0, 0, None), ("open_fd", 0, None),
                ("register", None, 0, 0, None), ("queue_create", 1, None),
                ("submit", queue, None, 1), ("wait", queue, None, 0, 1, 0),
                ("counter", b"requests", None)):
            with refused(errno.EINVAL, "NULL"):
                call(name, *arguments)
        with fails_with(errno.EINVAL):
            wait(queue, 2, 1)
    for name, *arguments in (("connect", None), ("open", 0, None, 0, 0), ("counter", None),
                             ("open", 0, b"x", os.O_APPEND, 0), ("register", None, 0, 8),
                             ("queue_create", 0), ("queue_create", 1 << 31)):
        with fails_with(errno.EINVAL):
            make(name, *arguments)
    with refused(errno.EBADF, "descriptor -1"):
        make("open_fd", -1)
    with refused(errno.ENOENT, "missing.toml"):
        connected(scratch / "missing.toml")


def test_another_filesystem_is_refused_untouched(scratch):
    (scratch / "old").write_bytes(b"kept")
    for name in ("old", "new"):
        with refused(errno.EXDEV, f"{name} is not on a Weft mount"):
            native(scratch / name, os.O_RDWR | os.O_CREAT | os.O_TRUNC)
    with opened(scratch / "old") as fd, fails_with(errno.EXDEV):
        make("open_fd", fd)
    assert_holds(scratch / "old", b"kept")
    assert not (scratch / "new").exists()


def test_a_dangling_symlink_makes_a_file_only_on_weft(a, scratch):
    (a / "out").symlink_to(scratch / "new")
    (a / "link").symlink_to("out")
    with refused(errno.EXDEV, "link is not on a Weft mount"):
        native(a / "link", os.O_RDWR | os.O_CREAT)
    assert not (scratch / "new").exists()
    (scratch / "in").symlink_to(a / "new")
    with native(scratch / "in", os.O_RDWR | os.O_CREAT):
        assert (a / "new").exists()


@pytest.mark.parametrize("name", ("O_APPEND", "O_SYNC", "O_DSYNC"))
def test_a_descriptor_with_a_flag_that_would_be_ignored_is_refused(a, file, name):
    with opened(a / "file", os.O_RDWR | getattr(os, name)) as fd, refused(errno.EINVAL, name):
        make("open_fd", fd)


def test_only_regular_files_open_and_only_for_what_was_asked(a, file):
    os.mkfifo(a / "fifo")
    with fails_with(errno.EISDIR):
        native(a)
    with fails_with(errno.EINVAL, errno.EXDEV):
        native(a / "fifo")
    with native(a / "file") as reading, refused(errno.EBADF, "not open for writing"):
        write(reading, 0, b"x")
    with native(a / "file", os.O_WRONLY) as writing, refused(errno.EBADF, "not open for reading"):
        read(writing, 0, 1)


def acl(*entries):
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


@pytest.mark.root
def test_permissions_are_the_same_with_a_mount_and_with_none(shared, a):
    user, group = 1001, 2001
    cases = {"private": (0o600, None), "public": (0o644, None), "team": (0o660, None),
             "named": (0o600, acl((1, 6, -1), (2, 6, user), (4, 0, -1), (16, 4, -1), (32, 0, -1))),
             "barred": (0o600,
                        acl((1, 6, -1), (4, 6, -1), (8, 0, group), (16, 6, -1), (32, 6, -1))),
             "closed/file": (0o666, None)}
    (a / "closed").mkdir(0o700)
    for name, (mode, entries) in cases.items():
        (a / name).touch()
        (a / name).chmod(mode)
        if entries:
            os.setxattr(a / name, "system.posix_acl_access", entries)
    os.chown(a / "team", 0, group)

    def allowed(root, cluster):
        found = set()
        for name, flags in [*((name, flags) for name in cases for flags in (0, os.O_RDWR)),
                            ("new", os.O_CREAT)]:
            with contextlib.suppress(PermissionError), native(f"{root}/{name}", flags, cluster):
                found.add((name, flags))
        return found

    def as_another():
        with connected(shared.config) as cluster, as_user(user, [group]):
            return allowed(a, 0), allowed(a.name, cluster)

    want = {("public", 0), ("team", 0), ("team", os.O_RDWR), ("named", 0)}
    assert Child(as_another).result() == (want, want)


@pytest.mark.root
def test_a_write_drops_setuid(a, file):
    (a / "file").chmod(0o4777)

    def as_another():
        with as_user(1001):
            write(file, 0, b"x")

    Child(as_another).result()
    assert mode_of(a / "file") == 0o777


MESSAGE_SIZE = 16380
GRANT_READING, GRANT_WRITING, PUBLISH = (direction << 30 | MESSAGE_SIZE << 16 | 0xEF00 | number
                                         for direction, number in ((2, 1), (3, 2), (3, 3)))


def ask(fd, command, message=b"", size=None):
    """The errno in the mount's reply, which is the message's first field."""
    argument = bytearray(struct.pack("<I16376s", len(message) if size is None else size, message))
    fcntl.ioctl(fd, command, argument)
    return argument[5] if argument[4] == 8 else 0


def test_the_mount_grants_only_what_the_descriptor_allows(a, file):
    for path, flags, answers in ((a / "file", os.O_RDONLY, [0, errno.EBADF, errno.EBADF]),
                                 (a / "file", os.O_WRONLY, [errno.EBADF, 0, errno.ESTALE]),
                                 (a, os.O_RDONLY, [errno.EBADF] * 3)):
        with opened(path, flags) as fd:
            assert [ask(fd, each) for each in (GRANT_READING, GRANT_WRITING, PUBLISH)] == answers
            with fails_with(errno.ENOTTY):
                ask(fd, PUBLISH + 1)


def test_the_mount_refuses_a_bad_receipt_and_the_file_is_unharmed(a, b, file):
    end_past_the_largest_file = b"\x20" + b"\xff" * 8 + b"\x7f"
    mark_of_no_target = b"\x32\x02\x08\x63"
    with created(a / "file") as fd:
        assert ask(fd, PUBLISH, size=1 << 31) == errno.EINVAL
        assert ask(fd, PUBLISH, b"\xff" * 100) == errno.EINVAL
        assert ask(fd, PUBLISH, end_past_the_largest_file) == errno.EFBIG
        assert ask(fd, PUBLISH, mark_of_no_target) == errno.EINVAL
        assert ask(fd, PUBLISH, b"\x32\x00" * 1000) == errno.EINVAL
        os.fsync(fd)
    assert_holds(b / "file", noise(MIB))
