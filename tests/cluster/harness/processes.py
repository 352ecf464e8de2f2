"""Forked processes, other users, and waiting for conditions."""

import contextlib
import inspect
import multiprocessing
import os
import select
import signal
import subprocess
import threading
import time
import traceback
from pathlib import Path

from harness.files import libc

RANKS = 4

_PR_SET_PDEATHSIG = 1
_SYS_PIDFD_SEND_SIGNAL, _SYS_PIDFD_OPEN = 424, 434  # conda-forge's Python has no wrappers.


def within(seconds, condition, interval=0.01):
    """Poll until the condition holds, and say whether it did in time."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(interval)
    return True


def run(*command, **options):
    """Run a program that must succeed, and return its output."""
    done = subprocess.run([str(word) for word in command], stdin=subprocess.DEVNULL,
                          capture_output=True, text=True, errors="replace", **options)
    assert done.returncode == 0, f"{done.args}: {done.stdout}{done.stderr}"
    return done.stdout


class Process:
    """A handle on a process, which can never come to mean another with the same id."""

    def __init__(self, pid):
        self.pid, self._fd = pid, None
        with contextlib.suppress(ProcessLookupError):
            self._fd = libc("syscall", _SYS_PIDFD_OPEN, pid, 0)

    def __del__(self, close=os.close):
        if self._fd is not None:
            close(self._fd)

    def fileno(self):
        return self._fd

    def ends_within(self, seconds):
        if self._fd is None:
            return True
        poll = select.poll()
        poll.register(self._fd, select.POLLIN)
        return bool(poll.poll(seconds * 1000))

    def alive(self):
        return not self.ends_within(0)

    def signal(self, number):
        if self._fd is not None:
            with contextlib.suppress(ProcessLookupError):
                libc("syscall", _SYS_PIDFD_SEND_SIGNAL, self._fd, number, None, 0)

    def kill(self):
        self.signal(signal.SIGKILL)
        self.ends_within(10)

    @contextlib.contextmanager
    def frozen(self):
        self.signal(signal.SIGSTOP)
        try:
            # Its other threads go on until the one that got the signal has had a core.
            within(10, lambda: not self._thread_states() & {"R", "S"}, interval=0.001)
            yield
        finally:
            self.signal(signal.SIGCONT)

    def _thread_states(self):
        states = set()
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            for task in Path(f"/proc/{self.pid}/task").iterdir():
                with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                    states.add((task / "stat").read_text().rpartition(") ")[2][0])
        return states

    def resident_bytes(self):
        pages = Path(f"/proc/{self.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE")


class Child:
    """Runs work(*arguments) in a forked process.

    A generator pauses at each yield, and step() runs it to the next. A child inherits open
    descriptors with their flock and OFD locks, and flushes them when it ends. So does any program
    that a test starts: only a child may hold a file open on a mount that cannot answer.
    """

    running = set()

    def __init__(self, work, *arguments):
        self._pipe, pipe = multiprocessing.Pipe()
        self.pid = os.fork()
        if self.pid == 0:
            self._serve(pipe, work, arguments)
        pipe.close()
        Child.running.add(self)

    @staticmethod
    def _serve(pipe, work, arguments):
        try:
            libc("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL)
            outcome = work(*arguments)
            if inspect.isgenerator(outcome):
                pipe.recv()
                for value in outcome:
                    pipe.send((True, value))
                    pipe.recv()
                outcome = None
            pipe.send((True, outcome))
        except BaseException:
            pipe.send((False, traceback.format_exc()))
        finally:
            os._exit(0)

    def ready(self, seconds=0):
        """Whether the child has returned, yielded or died."""
        return self._pipe.poll(seconds)

    def resume(self):
        self._pipe.send(None)

    def receive(self):
        """The next value that the child yields or returns."""
        __tracebackhide__ = True
        try:
            succeeded, value = self._pipe.recv()
        except EOFError:
            ending = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)
            raise AssertionError(f"a child died of signal {ending.si_status}") from None
        if not succeeded:
            raise AssertionError(f"in a child:\n{value}")
        return value

    def step(self):
        self.resume()
        return self.receive()

    def result(self):
        """The function's value or its failure. The process is gone afterwards."""
        try:
            return self.receive()
        finally:
            self.kill()

    def kill(self, patience=10):
        """End the process, and say whether it went: a hung mount can keep it in the kernel."""
        os.kill(self.pid, signal.SIGKILL)
        Child.running.discard(self)
        self._pipe.close()
        return within(patience, lambda: os.waitpid(self.pid, os.WNOHANG)[0], interval=0.001)


def on_ranks(a, b, work):
    """Run work(directory, rank, barrier) in RANKS processes: even ranks on A, odd on B."""
    barrier = multiprocessing.get_context("fork").Barrier(RANKS)

    def run_rank(rank):
        try:
            barrier.wait()
            return work((a, b)[rank % 2], rank, barrier.wait)
        except threading.BrokenBarrierError:
            return None  # Another rank failed, and its reason is the one reported.
        except BaseException:
            barrier.abort()
            raise

    children = [Child(run_rank, rank) for rank in range(RANKS)]
    return [child.result() for child in children]


@contextlib.contextmanager
def as_user(user, groups=(), umask=0o022):
    """Act as this user, whose group has the same number. The caller must be root."""
    own_groups, own_umask = os.getgroups(), os.umask(umask)
    own_group = os.getegid()
    os.setgroups(groups)
    os.setegid(user)
    os.seteuid(user)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(own_group)
        os.setgroups(own_groups)
        os.umask(own_umask)
