"""The three kinds of lock behind one call."""

import collections
import errno
import fcntl
import os
import struct

from harness.files import fails_with, libc, noise, opened, put
from harness.processes import Child

KINDS = ("flock", "posix", "ofd")
RANGE_KINDS = ("posix", "ofd")

SHARED = fcntl.F_RDLCK
EXCLUSIVE = fcntl.F_WRLCK
UNLOCK = fcntl.F_UNLCK

Conflict = collections.namedtuple("Conflict", "type start length")

_FLOCK = struct.Struct("hhqqi4x")
_OPERATIONS = {SHARED: fcntl.LOCK_SH, EXCLUSIVE: fcntl.LOCK_EX, UNLOCK: fcntl.LOCK_UN}
_COMMANDS = {
    ("posix", False): fcntl.F_SETLK,
    ("posix", True): fcntl.F_SETLKW,
    ("ofd", False): fcntl.F_OFD_SETLK,
    ("ofd", True): fcntl.F_OFD_SETLKW,
}


def lock(fd, kind, how, start=0, length=0, wait=True):
    """Take or release a lock. A handled signal ends the wait with EINTR."""
    if kind == "flock":
        libc("flock", fd, _OPERATIONS[how] | (0 if wait else fcntl.LOCK_NB))
    else:
        libc("fcntl", fd, _COMMANDS[kind, wait], _FLOCK.pack(how, os.SEEK_SET, start, length, 0))


def try_lock(fd, kind, how, start=0, length=0):
    try:
        lock(fd, kind, how, start, length, wait=False)
    except OSError as error:
        if error.errno != errno.EAGAIN:
            raise
        return False
    return True


def can_lock(path, kind, how, start=0, length=0):
    """Whether another process could take this lock now."""

    def probe():
        with opened(path, os.O_RDWR) as fd:
            granted = try_lock(fd, kind, how, start, length)
            lock(fd, kind, UNLOCK)
            return granted

    return Child(probe).result()


def conflict(fd, kind, how, start=0, length=0):
    """What F_GETLK finds in the way, or None."""
    command = fcntl.F_GETLK if kind == "posix" else fcntl.F_OFD_GETLK
    reply = fcntl.fcntl(fd, command, _FLOCK.pack(how, os.SEEK_SET, start, length, 0))
    found, _, start, length, _ = _FLOCK.unpack(reply)
    return None if found == UNLOCK else Conflict(found, start, length)


def holder(path, kind, how=EXCLUSIVE, start=0, length=0):
    """A child that holds the lock. Its next step closes the file."""

    def hold():
        with opened(path, os.O_RDWR | os.O_CREAT) as fd:
            lock(fd, kind, how, start, length)
            yield
        yield

    child = Child(hold)
    child.step()
    return child


def waiter(path, kind, how=EXCLUSIVE, start=0, length=0):
    """A child that waits for the lock, and ends once it has had it."""

    def wait():
        with opened(path, os.O_RDWR) as fd:
            lock(fd, kind, how, start, length)

    return Child(wait)


def lose_the_lock(path, kind, size):
    """For a Child: write under a lock, and once its session has ended, fail to write again."""
    fd = os.open(path, os.O_RDWR | os.O_CREAT)
    lock(fd, kind, EXCLUSIVE)
    put(fd, noise(size, 1))
    yield
    with fails_with(errno.EIO):
        put(fd, noise(size, 2), 0)
        os.fsync(fd)
    yield
