"""Runs each case in a process of its own, and the helpers that cases share."""

from __future__ import annotations

import argparse
import contextlib
import ctypes
import errno
import fcntl
import multiprocessing
import os
import random
import shutil
import signal
import struct
import threading
import time
import traceback
import uuid
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar, cast

T = TypeVar("T")
Case = Callable[[Path, Path], None]
Barrier = Callable[[], object]
CASES: dict[str, Case] = {}
RANKS = 4
RUN_LAST = {"lock_waiters"}  # Failing these can hang a mount for good.


class Failure(Exception):
    """The filesystem did not behave as a case requires."""


def case(function: Case) -> Case:
    """Register a case; it receives one empty directory as seen from node A and node B."""
    CASES[function.__name__] = function
    return function


def describe(error: BaseException) -> str:
    """Give a one-line reason, naming the line of the case that hit an unexpected error."""
    if isinstance(error, Failure):
        return str(error)
    place = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_qualname.partition(".")[0] in CASES:
            place = f" (line {line})"
    return f"{type(error).__name__}: {error}{place}"


class Child(Generic[T]):
    """A function running in a forked process, optionally leading its own process group."""

    def __init__(self, work: Callable[[], T], *, group: bool = False) -> None:
        self.inbox, outbox = multiprocessing.Pipe(duplex=False)
        self.group = group
        self.pid = os.fork()
        if self.pid == 0:
            try:
                if group:
                    os.setpgid(0, 0)
                    # A process stuck in a hung mount must not keep the caller's pipes open.
                    for stream in (0, 1, 2):
                        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
                outbox.send((True, work()))
            except BaseException as error:
                outbox.send((False, describe(error)))
            finally:
                os._exit(0)
        outbox.close()

    def exited(self) -> os.waitid_result | None:
        """Report how the process ended without reaping it, so its id stays reserved."""
        return os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)

    def result(self, timeout: float = float("inf")) -> T:
        """Return the function's value or raise its failure; the process is gone afterwards."""
        deadline = time.monotonic() + timeout
        try:
            while not self.inbox.poll(0.05) and not self.exited():
                check(time.monotonic() < deadline, f"timed out after {timeout:g} s")
            if self.inbox.poll():
                with contextlib.suppress(EOFError):
                    succeeded, value = self.inbox.recv()
                    check(succeeded, str(value))
                    return cast(T, value)
            time.sleep(0.05)
            ending = self.exited()
            raise Failure(f"process died (signal or status {ending and ending.si_status})")
        finally:
            self.kill()

    def kill(self) -> None:
        """End the process; give up waiting if a hung mount keeps it in the kernel."""
        if self.group:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        os.kill(self.pid, signal.SIGKILL)
        within(5, lambda: os.waitpid(self.pid, os.WNOHANG)[0] != 0)
        self.inbox.close()


def on_ranks(a: Path, b: Path, work: Callable[[Path, int, Barrier], T]) -> list[T]:
    """Run work(directory, rank, barrier) in RANKS processes: even ranks on A, odd on B."""
    barrier = multiprocessing.get_context("fork").Barrier(RANKS)

    def run(rank: int) -> T | None:
        try:
            barrier.wait()
            return work((a, b)[rank % 2], rank, barrier.wait)
        except threading.BrokenBarrierError:
            return None  # Another rank failed, and its reason is the one reported.
        except BaseException:
            barrier.abort()
            raise

    children = [Child(partial(run, rank)) for rank in range(RANKS)]
    return cast(list[T], [child.result() for child in children])


def run_case(name: str, root_a: Path, root_b: Path, timeout: float) -> str | None:
    """Run one case in a fresh subdirectory and return why it failed, if it did."""
    leaf = f"{name}-{uuid.uuid4().hex[:8]}"

    def attempt() -> None:
        os.umask(0o022)
        (root_a / leaf).mkdir()
        check(within(5, (root_b / leaf).is_dir), "B never saw the case's directory")
        CASES[name](root_a / leaf, root_b / leaf)

    try:
        Child(attempt, group=True).result(timeout)
    except Failure as failure:
        return str(failure)
    finally:
        with contextlib.suppress(Failure):
            Child(partial(shutil.rmtree, root_a / leaf, True), group=True).result(timeout)
    return None


KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
LIBC = ctypes.CDLL(None, use_errno=True)
LOCK_KINDS = ("flock", "posix", "ofd")


def check(condition: object, reason: str) -> None:
    """Fail the case unless the condition holds."""
    if not condition:
        raise Failure(reason)


def equal(got: object, want: object, what: str) -> None:
    """Fail the case unless two values match; for bytes, say where they first differ."""
    if got == want:
        return
    if isinstance(got, bytes) and isinstance(want, bytes) and len(got) + len(want) > 60:
        shared = min(len(got), len(want))
        at = next((i for i in range(shared) if got[i] != want[i]), shared)
        raise Failure(
            f"{what}: got {len(got)} bytes, want {len(want)}; "
            f"at offset {at} got {got[at:at + 4]!r}, want {want[at:at + 4]!r}"
        )
    raise Failure(f"{what}: got {got!r:.120}, want {want!r:.120}")


@contextlib.contextmanager
def fails_with(code: int, what: str) -> Iterator[None]:
    """Require the block to raise an OSError with this errno."""
    try:
        yield
    except OSError as error:
        equal(errno.errorcode.get(error.errno or 0), errno.errorcode[code], what)
    else:
        raise Failure(f"{what}: succeeded, want {errno.errorcode[code]}")


def within(seconds: float, condition: Callable[[], object]) -> bool:
    """Poll until the condition holds or the time is up."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.002)
    return True


def noise(size: int, seed: int = 0) -> bytes:
    """Make repeatable, incompressible data without zero bytes, so holes stand out."""
    return random.Random(seed).randbytes(size).replace(b"\0", b"\1")


@contextlib.contextmanager
def opened(path: Path, flags: int = os.O_RDONLY, mode: int = 0o644) -> Iterator[int]:
    """Hold a raw descriptor, so that no userspace buffer hides what the filesystem does."""
    fd = os.open(path, flags, mode)
    try:
        yield fd
    finally:
        os.close(fd)


def created(path: Path, mode: int = 0o644) -> contextlib.AbstractContextManager[int]:
    """Hold a read-write descriptor on a file, creating it if need be."""
    return opened(path, os.O_RDWR | os.O_CREAT, mode)


def put(fd: int, data: bytes, offset: int | None = None) -> None:
    """Write everything in one system call."""
    done = os.write(fd, data) if offset is None else os.pwrite(fd, data, offset)
    equal(done, len(data), "bytes accepted by write")


def stat_by_open(path: Path) -> os.stat_result:
    """Read attributes through a new open, which is what the promise covers."""
    with opened(path) as fd:
        return os.fstat(fd)


def absent(path: Path, what: str) -> None:
    """Require that opening the path finds nothing."""
    with fails_with(errno.ENOENT, what):
        stat_by_open(path)


def names(directory: Path) -> list[str]:
    """List a directory in sorted order, keeping any duplicates."""
    return sorted(os.listdir(directory))


def libc(function: str, *arguments: object) -> int:
    """Call the C library directly, without Python's silent retry after EINTR."""
    result = int(getattr(LIBC, function)(*arguments))
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{function}: {os.strerror(code)}")
    return result


def lock(fd: int, kind: str, how: int, start: int = 0, length: int = 0) -> bool:
    """Apply a LOCK_* operation with one of LOCK_KINDS; False means someone else holds it."""
    try:
        if kind == "flock":
            fcntl.flock(fd, how)
        elif kind == "posix":
            fcntl.lockf(fd, how, length, start)
        else:
            types = {fcntl.LOCK_SH: fcntl.F_RDLCK, fcntl.LOCK_EX: fcntl.F_WRLCK}
            wanted = types.get(how & ~fcntl.LOCK_NB, fcntl.F_UNLCK)
            command = fcntl.F_OFD_SETLK if how & fcntl.LOCK_NB else fcntl.F_OFD_SETLKW
            fcntl.fcntl(fd, command, struct.pack("hhqqi4x", wanted, 0, start, length, 0))
    except OSError as error:
        if how & fcntl.LOCK_NB and error.errno in (errno.EAGAIN, errno.EACCES):
            return False
        raise
    return True


def can_lock(path: Path, kind: str, how: int, start: int = 0, length: int = 0) -> bool:
    """Tell whether a separate process could take this lock right now."""

    def probe() -> bool:
        with opened(path, os.O_RDWR) as fd:
            granted = lock(fd, kind, how | fcntl.LOCK_NB, start, length)
            return granted and lock(fd, kind, fcntl.LOCK_UN)

    return Child(probe).result()


def as_user(directory: Path, user: int, groups: list[int], work: Callable[[], None]) -> None:
    """Run work inside the directory in a child, as this unprivileged user if we are root."""

    def run() -> None:
        os.chdir(directory)
        if os.geteuid() == 0:
            os.setgroups(groups)
            os.setgid(user)
            os.setuid(user)
        work()

    Child(run).result()


def main() -> int:
    """Run the chosen cases; exit 0 if all pass, 1 if any fails, 2 on bad usage."""
    parser = argparse.ArgumentParser(description="Check a shared filesystem from two mounts.")
    parser.add_argument("dir_a", metavar="DIR_A", type=Path, nargs="?")
    parser.add_argument("dir_b", metavar="DIR_B", type=Path, nargs="?")
    parser.add_argument("--only", metavar="NAME,...", help="run just these cases")
    parser.add_argument("--list", action="store_true", help="describe the cases and exit")
    parser.add_argument("--timeout", type=float, default=60, help="seconds for each case")
    options = parser.parse_args()
    everything = sorted(CASES, key=lambda name: name in RUN_LAST)
    chosen = options.only.split(",") if options.only else everything
    if unknown := [name for name in chosen if name not in CASES]:
        parser.error(f"no such case: {', '.join(unknown)}")
    if options.list:
        for name in chosen:
            print(f"{name:34}{CASES[name].__doc__}")
        return 0
    if not all(root and root.is_dir() for root in (options.dir_a, options.dir_b)):
        parser.error("DIR_A and DIR_B must both be existing directories")
    root_a, root_b = options.dir_a.resolve(), options.dir_b.resolve()
    failed = 0
    for name in chosen:
        started = time.monotonic()
        reason = run_case(name, root_a, root_b, options.timeout)
        label = f"{name} ({time.monotonic() - started:.1f} s)"
        if reason is None:
            print(f"ok   {label}", flush=True)
        else:
            failed += 1
            print(f"FAIL {label}: {reason.encode('unicode_escape').decode()}", flush=True)
    print(f"{len(chosen) - failed} passed, {failed} failed")
    return 1 if failed else 0
