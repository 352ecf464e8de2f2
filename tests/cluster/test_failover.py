"""With two copies and etcd, a job notices no single fault except as a short stall."""

import collections
import fcntl
import itertools
import mmap
import os
import random
import time

import pytest

from harness.files import MIB, assert_holds, assert_names, names, noise, opened, put
from harness.hosts import COUNTS
from harness.processes import Child, within

KINDS = ("killed", "frozen", "partitioned")
FAULTS = int(os.environ.get("WEFT_FAULTS", len(KINDS) * len(COUNTS)))
LONGEST_STALL = 10
HOLD_SECONDS = 4.5  # Past failure_timeout and etcd's lease, so that others do take over.
KEPT_STEPS = 6
STEPS, SLOWEST, STOP = range(3)


def content(rank, step):
    return noise(MIB, rank * 1_000_000 + step) * 4 + noise(MIB + step % 5000, step)


def job(ours, theirs, rank, state):
    """Each step needs every shard and every target, and shows a retry that takes effect twice."""
    with opened(ours / f"log{rank}", os.O_WRONLY | os.O_CREAT | os.O_APPEND) as log:
        fcntl.flock(log, fcntl.LOCK_EX)
        for step in itertools.takewhile(lambda _: not state[STOP], itertools.count()):
            began = time.monotonic()
            staging = ours / f"staging{rank}"
            staging.mkdir()
            with opened(staging / "new", os.O_WRONLY | os.O_CREAT | os.O_EXCL) as fd:
                put(fd, content(rank, step) + b"to be cut")
                os.ftruncate(fd, len(content(rank, step)))
                if step % 2:
                    os.fsync(fd)
            (staging / "new").rename(ours / f"{rank}.{step}")
            staging.rmdir()
            put(log, b"%d\n" % step)
            with opened(theirs / f"log{rank}") as other, pytest.raises(BlockingIOError):
                fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
            assert_holds(theirs / f"{rank}.{step}", content(rank, step))
            if step >= KEPT_STEPS:
                old = f"{rank}.{step - KEPT_STEPS}"
                assert_holds(ours / old, content(rank, step - KEPT_STEPS))
                (theirs / old).unlink()
            state[SLOWEST] = max(state[SLOWEST], time.monotonic() - began)
            state[STEPS] += 1
            time.sleep(0.2)


def victim(hosts, role, chance):
    """Mostly one that leads, where some do."""
    leading = [service["id"] for service in hosts.status()["services"]
               if service["role"] == role and service.get("leading")]
    everyone = range(COUNTS[role])
    return role, chance.choice(leading if leading and chance.random() < 0.8 else everyone)


@pytest.mark.slow
@pytest.mark.root
@pytest.mark.limit(60 + 30 * FAULTS)
def test_a_job_on_two_mounts_outlasts_one_fault_after_another(hosts):
    chance = random.Random(os.environ.get("WEFT_SEED", 1))
    states = [memoryview(mmap.mmap(-1, 24)).cast("d") for _ in range(2)]
    jobs = [Child(job, *mounts, rank, states[rank])
            for rank, mounts in enumerate(((hosts.a, hosts.b), (hosts.b, hosts.a)))]

    def run_on():
        for worker, state in zip(jobs, states):
            goal = state[STEPS] + 2
            within(3 * LONGEST_STALL, lambda: state[STEPS] >= goal or worker.ready())
            assert not worker.ready(), worker.result()
            assert state[STEPS] >= goal, "the job has stopped"

    stalls = collections.defaultdict(list)
    for kind, role in itertools.islice(itertools.cycle(itertools.product(KINDS, COUNTS)), FAULTS):
        name = victim(hosts, role, chance)
        print(time.strftime("%T"), kind, *name)
        with getattr(hosts, kind)(name):
            time.sleep(HOLD_SECONDS)
            run_on()
        assert within(40, hosts.healthy, 0.2), hosts.status()
        run_on()
        stalls[role, kind].append(max(state[SLOWEST] for state in states))
        assert stalls[role, kind][-1] < LONGEST_STALL
        for state in states:
            state[SLOWEST] = 0

    for (role, kind), seconds in stalls.items():
        print(f"{role} {kind} {len(seconds)} times: the slowest step took {max(seconds):.1f} s")
    expected = []
    for rank, (worker, state) in enumerate(zip(jobs, states)):
        state[STOP] = 1
        worker.result()
        steps = range(int(state[STEPS]))
        assert_holds(hosts.b / f"log{rank}", b"".join(b"%d\n" % step for step in steps))
        expected += [f"log{rank}", *(f"{rank}.{step}" for step in steps[-KEPT_STEPS:])]
    assert_names(names(hosts.a), expected)
    hosts.weft("scrub", hosts.config)
    hosts.weft("fsck", hosts.config)
