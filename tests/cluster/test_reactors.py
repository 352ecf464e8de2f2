"""Storage servers and mounts with several reactors, whatever cores this machine has."""

import collections
import contextlib
import errno
import os
import re
import socket
import time
from pathlib import Path

import pytest

from harness.cluster import weft, weft_json
from harness.files import (KIB, MIB, assert_holds, created, fails_with, noise, opened, put,
                           write_synced)
from harness.locks import EXCLUSIVE, lock
from harness.processes import Child, on_ranks, within

TARGETS = 4
DATA = noise(12 * MIB + 5)


@pytest.fixture
def threaded(make_cluster):
    """Makes one server with three reactors, and two mounts with three. Files lie on all targets."""
    def make(**settings):
        cluster = make_cluster("--servers", 1, "--shards", 1, "--targets", TARGETS,
                               second_mount=True,
                               settings={"storage.reactors": 3, "client.reactors": 3, **settings})
        weft("setstripe", "-c", -1, "-S", "1M", cluster.a)
        return cluster

    return make


def edit_config(cluster, pattern, replacement):
    text, count = re.subn(pattern, replacement, cluster.config.read_text())
    assert count == 1
    cluster.config.write_text(text)


def calls(mount, method):
    return weft_json("stats", mount)["calls"].get(method, 0)


def reactor_times(process):
    """The nanoseconds that each reactor but the first has run, with the threads of its pool."""
    times = collections.Counter()
    for task in Path(f"/proc/{process.pid}/task").iterdir():
        if (name := (task / "comm").read_text()).startswith("reactor"):
            times[name] += int((task / "schedstat").read_text().split()[0])
    return [times[name] for name in sorted(times)]


def free_ports(count):
    """The first of so many neighbouring ports, below those that Linux hands out by itself."""
    for first in range(10000 + os.getpid() % 1000, 12000, count):
        sockets = [socket.socket() for _ in range(count)]
        try:
            for offset, each in enumerate(sockets):
                each.bind(("127.0.0.1", first + offset))
            return first
        except OSError:
            continue
        finally:
            for each in sockets:
                each.close()
    raise AssertionError("found no free ports")


def test_data_is_right_through_two_mounts_and_status_shows_one_server(threaded):
    cluster = threaded(**{"client.buffers": "16 MiB"})
    record = 300 * KIB + 7

    def write_then_read(root, rank, barrier):
        (root / str(rank)).write_bytes(noise(len(DATA), rank))
        with created(root / "shared") as fd:
            for at in range(rank * record, len(DATA), 4 * record):
                put(fd, DATA[at:at + record], at)
        barrier()
        assert_holds(root / str(rank ^ 1), noise(len(DATA), rank ^ 1))
        assert_holds(root / "shared", DATA)

    on_ranks(cluster.a, cluster.b, write_then_read)

    (server,) = [each for each in cluster.status()["services"] if each["role"] == "storage"]
    assert server["reactors"] == 3
    assert [(each["id"], each["reactor"]) for each in server["targets"]] == \
        [(0, 0), (1, 1), (2, 2), (3, 0)]
    assert all(each["used_bytes"] >= 15 * MIB for each in server["targets"])
    assert server["requests"]["write"] == calls(cluster.a, "write") + calls(cluster.b, "write")

    for path in list(cluster.a.iterdir()):
        path.unlink()
    assert within(30, lambda: cluster.used_bytes() == 0, 0.2)


def test_every_reactor_shares_the_work_and_then_sleeps(threaded):
    cluster = threaded()
    processes = (cluster.services["storage", 0], cluster.mounts[cluster.a])

    def spent_during(work):
        before = sum(map(reactor_times, processes), [])
        work()
        return [end - start for start, end in zip(before, sum(map(reactor_times, processes), []))]

    busy = spent_during(lambda: write_synced(cluster.a / "data", DATA * 4))
    assert len(busy) == 4 and min(busy) > 1e6, busy
    assert within(10, lambda: max(spent_during(lambda: time.sleep(0.5))) < 5e6)


@pytest.mark.parametrize("fixed_ports", (False, True))
def test_a_job_outlasts_kills_that_change_the_number_of_reactors(threaded, fixed_ports):
    cluster = threaded()
    if fixed_ports:
        port = free_ports(TARGETS)
        edit_config(cluster, r"(\[\[storage\]\]\n)", rf'\1listen = "127.0.0.1:{port}"\n')
    write_synced(cluster.a / "first", DATA)
    assert_holds(cluster.b / "first", DATA)

    for reactors in (2, 1, 4):
        cluster.services["storage", 0].kill()
        jobs = [Child(write_synced, cluster.a / str(reactors), DATA),
                Child(assert_holds, cluster.b / "first", DATA)]
        assert not within(0.3, jobs[0].ready)
        edit_config(cluster, r"\nstorage.reactors = \d+", f"\nstorage.reactors = {reactors}")
        cluster.up()
        for job in jobs:
            job.result()
        assert cluster.each("storage", "reactors") == [reactors]
        (cluster.a / str(reactors)).replace(cluster.a / "first")
    assert_holds(cluster.b / "first", DATA)

    if fixed_ports:
        for offset in range(TARGETS):
            with socket.socket() as probe, fails_with(errno.EADDRINUSE):
                probe.bind(("127.0.0.1", port + offset))


def test_reads_given_up_on_a_frozen_server_spoil_no_later_data(threaded):
    cluster = threaded(**{"client.buffers": "16 MiB"})
    for name in ("warm", "old"):
        write_synced(cluster.a / name, DATA)
    cluster.restart_with({"deadline": "2s"})  # A sync can take longer on a busy disk.
    assert_holds(cluster.b / "warm", DATA)

    def read_one(mebibyte):
        with opened(cluster.b / "old", os.O_RDONLY | os.O_DIRECT) as fd, fails_with(errno.EIO):
            os.pread(fd, MIB, mebibyte * MIB)

    # These stay in the mount's buffers, which the server's late pushes must not reach.
    def write_slowly(number):
        with created(cluster.b / f"new{number}") as fd:
            put(fd, noise(900 * KIB, number))
            yield

    with cluster.services["storage", 0].frozen():
        for reader in [Child(read_one, mebibyte) for mebibyte in range(TARGETS)]:
            reader.result()
        writers = [Child(write_slowly, number) for number in range(TARGETS)]
        for writer in writers:
            writer.step()
    for number, writer in enumerate(writers):
        writer.step()
        assert_holds(cluster.a / f"new{number}", noise(900 * KIB, number))
    assert_holds(cluster.b / "old", DATA)
    assert "has not answered" in cluster.logs()["mount-second.log"]


def test_writes_of_a_fenced_mount_land_on_no_target(threaded):
    cluster = threaded(lease="1s", session_timeout="3s")
    size = TARGETS * MIB

    def write_too_late():
        fd = os.open(cluster.b / "data", os.O_RDWR | os.O_CREAT)
        lock(fd, "flock", EXCLUSIVE)
        put(fd, noise(size, 1))
        os.fsync(fd)
        yield
        put(fd, noise(size, 2), 0)
        yield
        with fails_with(errno.EIO):
            os.fsync(fd)

    # Every target gets a request, and can pull its bytes only after the session has ended.
    loser = Child(write_too_late)
    loser.step()
    sent = calls(cluster.b, "write")
    server = cluster.services["storage", 0]
    with contextlib.ExitStack() as silence:
        with server.frozen():
            loser.step()
            assert within(10, lambda: calls(cluster.b, "write") == sent + TARGETS)
            silence.enter_context(cluster.mounts[cluster.b].frozen())
        with opened(cluster.a / "data", os.O_RDWR) as fd:
            lock(fd, "flock", EXCLUSIVE)
            put(fd, noise(size, 3))
            os.fsync(fd)
    loser.step()
    loser.kill()
    assert_holds(cluster.b / "data", noise(size, 3))
