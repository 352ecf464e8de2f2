"""Raw file access, so that no userspace buffer hides what the filesystem does."""

import contextlib
import ctypes
import errno
import os
import random
import stat

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

KEEP_SIZE = 0x01
PUNCH_HOLE = 0x02
COLLAPSE_RANGE = 0x08
ZERO_RANGE = 0x10

RENAME_NOREPLACE = 1
RENAME_EXCHANGE = 2

_AT_FDCWD = -100
_LIBC = ctypes.CDLL(None, use_errno=True)


def libc(function, *arguments):
    """Call the C library directly, without Python's silent retry after EINTR."""
    result = getattr(_LIBC, function)(*arguments)
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{function}: {os.strerror(code)}")
    return result


def fallocate(fd, mode, offset, length):
    libc("fallocate64", fd, mode, ctypes.c_int64(offset), ctypes.c_int64(length))


def rename(source, destination, flags=0):
    libc("renameat2", _AT_FDCWD, os.fsencode(source), _AT_FDCWD, os.fsencode(destination), flags)


def noise(size, seed=0):
    """Repeatable, incompressible data without zero bytes, so that holes stand out."""
    return random.Random(seed).randbytes(size).replace(b"\0", b"\1")


@contextlib.contextmanager
def opened(path, flags=os.O_RDONLY, mode=0o644):
    fd = os.open(path, flags, mode)
    try:
        yield fd
    finally:
        os.close(fd)


def created(path, mode=0o644):
    return opened(path, os.O_RDWR | os.O_CREAT, mode)


def put(fd, data, offset=None):
    """Write everything in one system call."""
    done = os.write(fd, data) if offset is None else os.pwrite(fd, data, offset)
    assert done == len(data)


def write_synced(path, data):
    with created(path) as fd:
        put(fd, data)
        os.fsync(fd)


def names(directory):
    """A sorted listing that keeps any duplicates."""
    return sorted(os.listdir(directory))


def mode_of(path):
    return stat.S_IMODE(os.lstat(path).st_mode)


def difference(got, want):
    """Say where two byte strings that are not equal first differ."""
    low, high = 0, min(len(got), len(want))
    while low < high:
        middle = (low + high) // 2
        if got[low:middle + 1] == want[low:middle + 1]:
            low = middle + 1
        else:
            high = middle
    return (f"got {len(got)} bytes, want {len(want)}; at offset {low} "
            f"got {bytes(got[low:low + 8])!r}, want {bytes(want[low:low + 8])!r}")


def assert_bytes(got, want, what="contents"):
    """Stands in for `assert got == want`, which takes minutes to explain megabytes."""
    __tracebackhide__ = True
    if got != want:
        raise AssertionError(f"{what}: {difference(got, want)}")


def assert_holds(path, want):
    __tracebackhide__ = True
    assert_bytes(path.read_bytes(), want, str(path))


def assert_names(got, want):
    """Require each wanted name once and no other, and report only the difference."""
    __tracebackhide__ = True
    got, want = sorted(got), sorted(want)
    if got != want:
        missing, extra = sorted(set(want) - set(got)), sorted(set(got) - set(want))
        raise AssertionError(f"{len(missing)} missing {missing[:5]}, {len(extra)} extra "
                             f"{extra[:5]}, {len(got) - len(set(got))} repeated")


@contextlib.contextmanager
def fails_with(*codes):
    """Require the block to raise an OSError with one of these errnos."""
    __tracebackhide__ = True
    wanted = " or ".join(errno.errorcode[code] for code in codes)
    try:
        yield
    except OSError as error:
        if error.errno not in codes:
            raise AssertionError(f"got {error}, want {wanted}") from error
    else:
        raise AssertionError(f"succeeded, want {wanted}")
