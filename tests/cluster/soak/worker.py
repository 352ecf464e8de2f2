"""Runs a job in a process of its own, and tells how it is doing."""

import mmap
import random
import time
import traceback
from typing import Any

from harness.processes import Child
from soak.content import Wrong
from soak.jobs import Job, Site
from soak.record import BYTES, ERRORS, Finding

_STEPS, _WORK, _LAST_STEP_AT, _SLOWEST, _STOP = range(5)


class Worker:
    # Longer than the cluster's deadline, after which a stalled call should have failed.
    patience_seconds = 150.0

    def __init__(self, job: Job, site: Site, seed: int) -> None:
        self.job = job
        self._state: Any = memoryview(mmap.mmap(-1, 8 * 5)).cast("d")
        self._state[_LAST_STEP_AT] = time.monotonic()
        self._ended = False
        self._child = Child(self._work, site, random.Random(f"{seed} {job.name}"))
        self.pid: int = self._child.pid

    def _work(self, site: Site, chance: random.Random) -> Finding | None:
        state = self._state
        try:
            for work in self.job.steps(site, chance):
                now = time.monotonic()
                if work:
                    state[_SLOWEST] = max(state[_SLOWEST], now - state[_LAST_STEP_AT])
                state[_LAST_STEP_AT] = now
                state[_WORK] += work
                state[_STEPS] += 1
                if state[_STOP]:
                    return None
            return Finding(ERRORS, f"{self.job.name} ended by itself")
        except Wrong as wrong:
            return Finding(BYTES, f"{self.job.name}: {wrong}")
        except Exception:
            return Finding(ERRORS, f"{self.job.name}: {traceback.format_exc()}")

    @property
    def steps(self) -> int:
        """The first is its preparation."""
        return int(self._state[_STEPS])

    @property
    def work(self) -> float:
        return float(self._state[_WORK])

    @property
    def slowest_seconds(self) -> float:
        return float(self._state[_SLOWEST])

    @property
    def ended(self) -> bool:
        return self._ended

    def stop(self) -> None:
        """Asks it to end after this step."""
        self._state[_STOP] = 1

    def poll(self) -> Finding | None:
        """What went wrong, once."""
        if self._ended:
            return None
        if self._child.ready():
            self._ended = True
            try:
                finding: Finding | None = self._child.result()
                return finding
            except AssertionError as death:
                return Finding(ERRORS, f"{self.job.name}: {death}")
        if time.monotonic() - self._state[_LAST_STEP_AT] > self.patience_seconds:
            self.kill()
            return Finding(ERRORS, f"{self.job.name} hung for {self.patience_seconds:.0f} s")
        return None

    def kill(self) -> None:
        if not self._ended:
            self._ended = True
            self._child.kill(patience=1)
