"""A process that keeps the time limits, and cleans up even if pytest is killed.

A thread could not: a page fault on a hung mount holds the interpreter's lock. Nor could a signal
alone: the kernel waits for the reply to a FUSE request even after SIGKILL.
"""

import contextlib
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from harness.mounts import detach_below
from harness.processes import Process

GRACE_SECONDS = 30  # For a test to unwind, before it is interrupted again.


class Watchdog:
    """Owns a directory: what is mounted below it, and the processes that it is told of."""

    def __init__(self, directory):
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, directory, str(os.getpid())], bufsize=0,
            cwd=Path(__file__).parent.parent, stdin=subprocess.PIPE, start_new_session=True)

    def _tell(self, word, number=0):
        self._process.stdin.write(f"{word} {number}\n".encode())

    def watch(self, role, pid):
        self._tell(role, pid)

    @contextlib.contextmanager
    def limit(self, seconds):
        """After this long, send this process SIGALRM and end every mount."""
        self._tell("arm", seconds)
        try:
            yield
        finally:
            self._tell("disarm")

    def close(self):
        self._tell("quit")
        self._process.communicate()


def guard(directory, owner):
    orders = open(0, "rb", buffering=0)
    watched, deadline = [], None
    while owner.alive():
        wait = None if deadline is None else max(0, deadline - time.monotonic())
        ready = select.select([orders, owner], [], [], wait)[0]
        if not ready:
            owner.signal(signal.SIGALRM)
            detach_below(directory, "fuse")
            for role, process in watched:
                if role == "mount":
                    process.signal(signal.SIGKILL)
            deadline = time.monotonic() + GRACE_SECONDS
        elif orders in ready:
            word, number = orders.readline().decode().split() or ("quit", 0)
            if word == "quit":
                break
            if word in ("arm", "disarm"):
                deadline = time.monotonic() + float(number) if word == "arm" else None
            else:
                watched.append((word, Process(int(number))))
                watched = [(role, process) for role, process in watched if process.alive()]
    detach_below(directory, "fuse")
    for _, process in watched:
        process.kill()
    detach_below(directory)
    shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    guard(Path(sys.argv[1]), Process(int(sys.argv[2])))
