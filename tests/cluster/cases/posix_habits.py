"""POSIX behaviour that training jobs and their tools lean on."""

from __future__ import annotations

import ctypes
import errno
import fcntl
import mmap
import os
import random
import shutil
import stat
import subprocess
import time
from pathlib import Path

from harness import (
    GIB,
    KIB,
    MIB,
    Barrier,
    Child,
    as_user,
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
    stat_by_open,
)


@case
def mmap_read(a: Path, b: Path) -> None:
    """Shared and private maps serve concurrent random faults; private stores stay private."""
    data = noise(8 * MIB + 123)
    (a / "model").write_bytes(data)

    def work(root: Path, rank: int, barrier: Barrier) -> None:
        access = mmap.ACCESS_READ if rank < 2 else mmap.ACCESS_COPY
        with opened(root / "model") as fd:
            view = mmap.mmap(fd, 0, access=access)
        with view:
            for at in random.Random(rank).sample(range(len(data)), 300):
                equal(view[at:at + 5000], data[at:at + 5000], f"mapped bytes at {at}")
            equal(view[:], data, "whole mapping")
            if access == mmap.ACCESS_COPY:
                view[:7] = b"private"

    on_ranks(a, b, work)
    equal((b / "model").read_bytes(), data, "file after writes to private maps")


@case
def truncate_then_extend(a: Path, b: Path) -> None:
    """Truncated bytes never come back, whichever node regrows the file and however."""
    data = noise(5 * MIB)
    for keep in (0, 1001, MIB + 2, 2 * MIB + 17):
        (a / "data").write_bytes(data)
        (b / "data").read_bytes()
        with opened(a / "data", os.O_RDWR) as fd:
            put(fd, b"still buffered", 3 * MIB)
            os.ftruncate(fd, keep)
        with opened(b / "data", os.O_RDWR) as fd:
            if keep % 2:
                os.ftruncate(fd, 4 * MIB)
            else:
                put(fd, b"\0", 4 * MIB - 1)
        for root in (a, b):
            want = data[:keep].ljust(4 * MIB, b"\0")
            equal((root / "data").read_bytes(), want, f"file cut to {keep} and regrown")


@case
def sparse_file(a: Path, b: Path) -> None:
    """Holes read as zeros past 4 GiB, and SEEK_DATA never skips data, flushed or not."""
    offsets = (3 * MIB - 2, 2 * GIB - 2, 4 * GIB - 2)

    def verify(fd: int) -> None:
        for at in offsets:
            check(os.lseek(fd, at - MIB, os.SEEK_DATA) <= at, f"SEEK_DATA skipped {at}")
            check(os.lseek(fd, at, os.SEEK_HOLE) >= at + 4, f"SEEK_HOLE cut the data at {at}")
            equal(os.pread(fd, MIB + 4, at - MIB), bytes(MIB) + b"mark", f"bytes up to {at}")
        equal(os.fstat(fd).st_size, offsets[-1] + 4, "size")
        equal(os.pread(fd, 10, 5 * GIB), b"", "read past the end")

    with created(a / "sparse") as fd:
        for at in offsets:
            put(fd, b"mark", at)
        verify(fd)
    with opened(b / "sparse") as fd:
        verify(fd)


@case
def fallocate(a: Path, b: Path) -> None:
    """fallocate extends with zeros and harms no data; other modes work or say EOPNOTSUPP."""
    keep_size, punch_hole = 1, 2
    want = bytearray(noise(MIB).ljust(3 * MIB, b"\0"))
    with created(a / "data") as fd:

        def allocate(mode: int, offset: int, length: int) -> bool:
            try:
                libc("fallocate64", fd, mode, ctypes.c_int64(offset), ctypes.c_int64(length))
            except OSError as error:
                if mode and error.errno == errno.EOPNOTSUPP:
                    return False
                raise
            return True

        put(fd, noise(MIB))
        allocate(0, 0, 3 * MIB)
        allocate(0, 0, 10)
        allocate(keep_size, 0, 5 * MIB)
        if allocate(keep_size | punch_hole, 1000, 200_000):
            want[1000:201_000] = bytes(200_000)
    equal((b / "data").read_bytes(), bytes(want), "contents after fallocate")


@case
def direct_io(a: Path, b: Path) -> None:
    """Aligned O_DIRECT I/O works, agrees with buffered I/O and stops at an unaligned end."""
    data = noise(2 * MIB)
    with mmap.mmap(-1, len(data)) as aligned:
        aligned[:] = data
        with opened(a / "swap", os.O_WRONLY | os.O_CREAT | os.O_DIRECT) as fd:
            equal(os.pwritev(fd, [aligned], 0), len(data), "direct write")
        equal((b / "swap").read_bytes(), data, "buffered read of a direct write")
        with opened(b / "swap", os.O_RDWR) as fd:
            put(fd, b"unflushed", len(data))
            with opened(b / "swap", os.O_RDONLY | os.O_DIRECT) as direct:
                got = aligned[: os.preadv(direct, [aligned], MIB)]
        equal(got, data[MIB:] + b"unflushed", "direct read of a buffered write")


@case
def unlink_while_open(a: Path, b: Path) -> None:
    """An unlinked open file stays usable, leaves no hidden name and does not block rmdir."""
    (a / "tmp").mkdir()
    with created(a / "tmp" / "spill") as fd:
        put(fd, noise(MIB))
        (a / "tmp" / "spill").unlink()
        equal(names(a / "tmp") + names(b / "tmp"), [], "names after unlink")
        (b / "tmp").rmdir()
        put(fd, b"more")
        os.fsync(fd)
        os.fchmod(fd, 0o600)
        os.ftruncate(fd, MIB + 2)
        equal(os.fstat(fd).st_nlink, 0, "link count")
        equal(os.pread(fd, 2 * MIB, 0), noise(MIB) + b"mo", "contents after unlink")
    equal(names(b), [], "names after the last close")


@case
def rmtree_after_close(a: Path, b: Path) -> None:
    """A tree can be removed from either node straight after its files close, and stays gone."""
    for step in range(10):
        for n in range(6):
            (a / f"old{step}" / str(n % 2)).mkdir(parents=True, exist_ok=True)
            (a / f"old{step}" / str(n % 2) / str(n)).write_bytes(noise(50 * KIB))
        shutil.rmtree((a, b)[step % 2] / f"old{step}")
    time.sleep(1)
    equal(names(a) + names(b), [], "names after removal")


@case
def hardlinks(a: Path, b: Path) -> None:
    """Hard links work across directories and share data, inode number and link count."""
    (a / "cache").mkdir()
    (a / "cache" / "lib").write_bytes(b"original")
    for n in range(8):
        (b / f"env{n}").mkdir()
        os.link(b / "cache" / "lib", b / f"env{n}" / "lib")
    source = stat_by_open(a / "cache" / "lib")
    equal(source.st_nlink, 9, "link count")
    equal(stat_by_open(a / "env7" / "lib").st_ino, source.st_ino, "inode number of a link")
    with fails_with(errno.EEXIST, "link onto an existing name"):
        os.link(a / "env0" / "lib", a / "env1" / "lib")
    (a / "env0" / "lib").write_bytes(b"patched")
    shutil.rmtree(a / "cache")
    equal((b / "env7" / "lib").read_bytes(), b"patched", "data through another link")
    equal(stat_by_open(b / "env7" / "lib").st_nlink, 8, "link count after unlink")


@case
def odd_names(a: Path, b: Path) -> None:
    """Names are opaque bytes up to 255 long, with no case folding or normalisation."""
    raw = [b"Case", b"case", b"caf\xc3\xa9", b"cafe\xcc\x81", b"\xff\xfe\x80", b"n" * 255]
    raw += [b"two\nlines", b" padded ", b"...", b"-rf", b"a\\b:c*?", b"%2F", b"lr=1e-4,b=[8]"]
    want = [os.fsdecode(name) for name in raw]
    for n, name in enumerate(want):
        (a / name).write_text(str(n))
    equal(names(b), sorted(want), "listing")
    for n, name in enumerate(want):
        equal((b / name).read_text(), str(n), f"contents of {name!a}")
    with fails_with(errno.ENAMETOOLONG, "256-byte name"):
        (a / ("n" * 256)).touch()


@case
def xattrs(a: Path, b: Path) -> None:
    """User xattrs hold any bytes, obey create and replace flags, and follow a rename."""
    (a / "file").touch()
    with opened(b / "file") as fd, fails_with(errno.ENODATA, "attribute not yet set"):
        os.getxattr(fd, "user.digest")
    os.setxattr(a / "file", "user.digest", bytes(range(256)))
    os.setxattr(a / "file", "user.empty", b"")
    (a / "file").rename(a / "moved")
    with opened(b / "moved") as fd:
        listed = sorted(name for name in os.listxattr(fd) if name.startswith("user."))
        equal(listed, ["user.digest", "user.empty"], "attribute names")
        equal(os.getxattr(fd, "user.digest"), bytes(range(256)), "binary value")
        equal(os.getxattr(fd, "user.empty"), b"", "empty value")
        with fails_with(errno.EEXIST, "XATTR_CREATE of an existing attribute"):
            os.setxattr(fd, "user.empty", b"x", os.XATTR_CREATE)
        os.removexattr(fd, "user.digest")
    with fails_with(errno.ENODATA, "XATTR_REPLACE of a removed attribute"):
        os.setxattr(a / "moved", "user.digest", b"x", os.XATTR_REPLACE)


@case
def shared_group_directory(a: Path, b: Path) -> None:
    """A setgid directory passes on its group and (tested as root) admits only its members."""
    team = 61000 if os.geteuid() == 0 else os.getegid()
    (a / "team").mkdir()
    os.chown(a / "team", -1, team)
    (a / "team").chmod(0o2770)

    def contribute() -> None:
        os.umask(0o002)
        os.makedirs("team/run", exist_ok=True)
        with open("team/run/notes", "a") as notes:
            notes.write("x")

    def be_refused() -> None:
        with fails_with(errno.EACCES, "a non-member reading the team's file"):
            os.open("team/run/notes", os.O_RDONLY)

    as_user(a, 61001, [team], contribute)
    as_user(b, 61002, [team], contribute)
    if os.geteuid() == 0:
        as_user(b, 61003, [], be_refused)
    run, notes = stat_by_open(b / "team/run"), stat_by_open(b / "team/run/notes")
    equal((run.st_gid, oct(stat.S_IMODE(run.st_mode))), (team, "0o2775"), "subdirectory")
    equal((notes.st_gid, notes.st_size), (team, 2), "group and size of the shared file")


@case
def space_accounting(a: Path, b: Path) -> None:
    """statvfs shows free space, and st_blocks counts written data but not large holes."""
    volume = os.statvfs(b)
    check(0 < volume.f_bavail <= volume.f_bfree <= volume.f_blocks, f"implausible {volume}")
    check(volume.f_frsize > 0 and volume.f_namemax >= 255, f"implausible {volume}")
    (a / "dense").write_bytes(noise(4 * MIB))
    used = stat_by_open(b / "dense").st_blocks * 512
    check(4 * MIB <= used <= 16 * MIB, f"a 4 MiB file claims to use {used} bytes")
    with created(a / "hollow") as fd:
        put(fd, noise(8 * KIB), GIB)
    used = stat_by_open(b / "hollow").st_blocks * 512
    check(0 < used <= 128 * MIB, f"8 KiB after a 1 GiB hole claims to use {used} bytes")


@case
def stable_inodes(a: Path, b: Path) -> None:
    """Inode numbers are distinct, equal on both nodes and in readdir, and survive rename."""
    for name in ("from", "to", "from/dir"):
        (a / name).mkdir()
    for n in range(20):
        (a / "from" / "dir" / str(n)).touch()

    def numbers(directory: Path) -> dict[str, int]:
        return {name: stat_by_open(directory / name).st_ino for name in names(directory)}

    before = numbers(a / "from" / "dir")
    equal(len(set(before.values())), 20, "distinct inode numbers")
    with opened(b / "from" / "dir") as handle:
        (a / "from" / "dir").rename(a / "to" / "dir")
        os.close(os.open("0", os.O_WRONLY | os.O_TRUNC, dir_fd=handle))
    for root in (a, b):
        equal(numbers(root / "to" / "dir"), before, "inode numbers after rename")
        listed = {entry.name: entry.inode() for entry in os.scandir(root / "to" / "dir")}
        equal(listed, before, "inode numbers from readdir")


@case
def fork_with_open_files(a: Path, b: Path) -> None:
    """Children can use and close an inherited descriptor without ending the parent's use."""
    with created(a / "out") as fd:
        lock(fd, "flock", fcntl.LOCK_EX)

        def use_and_close() -> None:
            put(fd, b"child ")
            os.close(fd)

        for _ in range(3):
            put(fd, b"parent ")
            Child(use_and_close).result()
        check(not can_lock(a / "out", "flock", fcntl.LOCK_EX), "a child's close freed the lock")
        put(fd, b"end")
    equal((b / "out").read_bytes(), b"parent child " * 3 + b"end", "contents")


@case
def exec_fresh_binary(a: Path, b: Path) -> None:
    """A program just installed on A runs on both nodes, and so does its replacement."""
    shell = shutil.which("sh") or "sh"
    script = f"#!{shell}\necho script\n".encode()
    for program, want in ((Path(shell).read_bytes(), b"binary\n"), (script, b"script\n")):
        (a / "next").write_bytes(program)
        (a / "next").chmod(0o755)
        (a / "next").replace(a / "sh")
        for root in (a, b):
            equal(subprocess.check_output([root / "sh", "-c", "echo binary"]), want, "output")
