"""The mount table, and small filesystems for a cluster to stand on."""

import contextlib
import fcntl
import os
import re
import struct
import subprocess
from pathlib import Path

from harness.files import libc, opened
from harness.processes import run, within

_CLONE_NEWNS = 0x20000
_MS_REMOUNT = 0x20
_MNT_FORCE = 1
_MNT_DETACH = 2
_FS_IOC_SHUTDOWN = 0x8004587D
_SHUTDOWN_NO_LOG_FLUSH = 2


def keep_mounts_private():
    """From now on, other processes neither see our mounts nor copy them into new namespaces,
    where the copies would keep an unmounted filesystem alive. Needs root."""
    libc("unshare", _CLONE_NEWNS)
    run("mount", "--make-rprivate", "/")


def mount_table():
    """(path, type) of every mount, oldest first. Reading it touches none of them."""
    table = []
    for line in Path("/proc/self/mounts").read_bytes().splitlines():
        _, path, kind = line.split()[:3]
        path = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), path)
        table.append((Path(os.fsdecode(path)), kind.decode()))
    return table


def is_mounted(path):
    return any(path == place for place, _ in mount_table())


def filesystem_type(path):
    return [kind for place, kind in mount_table() if path.is_relative_to(place)][-1]


def detach_below(directory, kind=""):
    """Unmount lazily whatever lies below. As root this also fails every waiting FUSE request."""
    for place, its_kind in reversed(mount_table()):
        if place.is_relative_to(directory) and its_kind.startswith(kind):
            if os.geteuid() == 0:
                with contextlib.suppress(OSError):
                    libc("umount2", bytes(place), _MNT_FORCE | _MNT_DETACH)
            else:
                subprocess.run(["fusermount3", "-uzq", place])


def drop_kernel_caches(mount):
    """Make the kernel forget the names, inodes and pages that are not in use, as a remount does.
    /proc/sys/vm/drop_caches would do that to other tests' mounts too. Needs root."""
    flags = os.statvfs(mount).f_flag & (os.ST_RDONLY | os.ST_NOSUID | os.ST_NODEV)
    libc("mount", None, bytes(mount), None, _MS_REMOUNT | flags, None)


class LoopDisk:
    """An ext4 filesystem in a sparse file."""

    def __init__(self, path, size):
        self.path, self._image = path, path.with_suffix(".img")
        path.mkdir()
        with self._image.open("wb") as image:
            image.truncate(size)
        run("/sbin/mkfs.ext4", "-q", "-b", 4096, "-m", 0, "-E", "lazy_journal_init", self._image)
        self.mount()

    def mount(self):
        run("mount", "-o", "loop,noinit_itable", self._image, self.path)

    def cut_power(self):
        """Stop the filesystem, and lose whatever it had not committed."""
        with opened(self.path) as fd:
            fcntl.ioctl(fd, _FS_IOC_SHUTDOWN, struct.pack("I", _SHUTDOWN_NO_LOG_FLUSH))

    def restore_power(self):
        # The kernel closes a dead process's io_uring, and so its files, a little later.
        assert within(20, lambda: subprocess.run(["umount", "-q", self.path]).returncode == 0, 0.1)
        self.mount()


def maps_uncached_files():
    """Whether the kernel lets a descriptor that bypasses the page cache be mapped shared."""
    return tuple(map(int, os.uname().release.replace("-", ".").split(".")[:2])) >= (6, 6)
