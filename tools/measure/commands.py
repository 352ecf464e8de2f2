"""Runs the commands that set a measurement up and take it down."""

from __future__ import annotations

import contextlib
import signal
import subprocess
from collections.abc import Iterator

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Puts off Ctrl-C and its kin until the block ends."""
    caught: list[int] = []
    handlers = {number: signal.signal(number, lambda number, _: caught.append(number))
                for number in STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])


def run(*command: object) -> str:
    """Gives the output. Ctrl-C waits for it, as half a command is hard to clean up after."""
    with uninterrupted():
        return subprocess.run([str(word) for word in command], check=True, timeout=120, text=True,
                              stdout=subprocess.PIPE, start_new_session=True).stdout
