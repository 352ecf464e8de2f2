"""One run: starts the jobs, goes through the schedule, and checks what is left."""

import contextlib
import subprocess
import sys
import threading
import time
from collections.abc import Iterator

from harness.cluster import weft_json
from harness.processes import Process
from soak import sampler
from soak.faults import Saboteur
from soak.jobs import JOBS, SIDE_PATH
from soak.lab import Lab
from soak.record import CLUSTER, FSCK, Event, Finding, Found, Lap, Record
from soak.schedule import Schedule
from soak.worker import Worker

SAMPLE_SECONDS = 2
POLL_SECONDS = 0.1


class Run:
    """This process never touches a mount, so that a hung one cannot hold it."""

    def __init__(self, lab: Lab, schedule: Schedule, seed: int, record: Record) -> None:
        self._lab, self._schedule, self._seed, self._record = lab, schedule, seed, record
        self._workers: list[Worker] = []
        self._began = time.monotonic()

    def conduct(self) -> None:
        try:
            with self._finding():
                self._workers.extend(Worker(job, self._lab.site, self._seed) for job in JOBS)
                self._await_a_step_of_each()
                with self._sampling():
                    self._go_through_cycles()
            self._end_jobs()
        finally:
            for worker in self._workers:
                worker.kill()
        with self._finding():
            self._check_cache()
        with self._finding(FSCK):
            self._check_filesystem()

    @contextlib.contextmanager
    def _finding(self, check: str = CLUSTER) -> Iterator[None]:
        """Ends the block at the first thing that goes wrong, such as a command, and records it."""
        try:
            yield
        except Found as found:
            self._record.findings.append(found.finding)
        except (AssertionError, subprocess.TimeoutExpired, ValueError) as failure:
            self._record.findings.append(Finding(check, str(failure)))

    def _seconds(self) -> float:
        return time.monotonic() - self._began

    def _note(self, text: str) -> None:
        self._record.events.append(Event(self._seconds(), text))
        print(f"{time.strftime('%T')} {text}", file=sys.stderr, flush=True)

    def _processes(self) -> dict[str, Process]:
        """Those that should be running."""
        cluster = self._lab.cluster
        services = cluster.services.copy()  # The sampler's thread asks too.
        return {**{f"{role} {id}": process for (role, id), process in services.items()},
                "mount plain": cluster.mounts[cluster.a], "mount cached": cluster.mounts[cluster.b]}

    def _pause(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while True:
            for name, process in self._processes().items():
                if not process.alive():
                    raise Found(Finding(CLUSTER, f"{name} has died"))
            for worker in self._workers:
                if finding := worker.poll():
                    raise Found(finding)
            if time.monotonic() >= deadline:
                return
            time.sleep(POLL_SECONDS)

    def _await_a_step_of_each(self) -> None:
        goals = [worker.steps + 1 for worker in self._workers]
        while any(worker.steps < goal for worker, goal in zip(self._workers, goals)):
            self._pause(POLL_SECONDS)

    @contextlib.contextmanager
    def _sampling(self) -> Iterator[None]:
        """On a thread, since a drain keeps this one waiting."""
        done = threading.Event()
        libweft = next(worker.pid for worker in self._workers if worker.job is SIDE_PATH)

        def keep_sampling() -> None:
            while not done.wait(SAMPLE_SECONDS):
                pids = {name: process.pid for name, process in self._processes().items()}
                self._record.samples.append(sampler.take(
                    self._seconds(), {**pids, "libweft": libweft}, self._lab.disk_users()))

        thread = threading.Thread(target=keep_sampling)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _lap(self) -> None:
        self._record.laps.append(
            Lap(self._seconds(), {worker.job.name: worker.work for worker in self._workers}))

    def _go_through_cycles(self) -> None:
        schedule = self._schedule
        saboteur = Saboteur(self._lab.cluster, self._pause, self._note)
        self._began = time.monotonic()
        self._lap()
        for cycle in range(schedule.cycles):
            self._note(f"cycle {cycle + 1} of {schedule.cycles}")
            start = self._seconds()
            for fault in schedule.faults:
                self._pause(start + fault.at_seconds - self._seconds())
                saboteur.inflict(fault)
            self._await_a_step_of_each()
            self._pause(start + schedule.cycle_seconds - self._seconds())
            self._lap()

    def _end_jobs(self) -> None:
        for worker in self._workers:
            worker.stop()
        for worker in self._workers:
            while not worker.ended:
                if finding := worker.poll():
                    self._record.findings.append(finding)
                time.sleep(POLL_SECONDS)
            self._record.jobs[worker.job.name] = {
                "unit": worker.job.unit, "work": worker.work,
                "slowest_step_seconds": worker.slowest_seconds}

    def _check_cache(self) -> None:
        cache = weft_json("stats", self._lab.cluster.b)["cache"]
        if not cache or cache["errors"] or not cache["hits"]:
            raise Found(Finding(CLUSTER, f"the node's cache has not done its work: {cache}"))

    def _check_filesystem(self) -> None:
        self._record.fsck = weft_json("fsck", self._lab.cluster.directory)
