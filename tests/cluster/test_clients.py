"""Listing and evicting clients, and many of them at once."""

import errno
import json
import os
import socket
import sys

import pytest

from harness import libweft
from harness.cluster import PROGRAM, REPOSITORY, weft, weft_json
from harness.files import MIB, assert_holds, created, fails_with, noise, opened, put
from harness.locks import EXCLUSIVE, KINDS, can_lock, holder, lock, lose_the_lock, waiter
from harness.processes import Child, run, within

MANY = int(os.environ.get("WEFT_CLIENTS", 24))


@pytest.fixture
def patient(make_cluster):
    """A cluster in which no session ends by itself."""
    return make_cluster("--servers", 2, "--shards", 2, second_mount=True,
                        settings={"session_timeout": "1h"})


def clients(cluster, **options):
    return weft_json("clients", cluster.directory, **options)["clients"]


def client_of(cluster, pid, **options):
    (client,) = (each for each in clients(cluster, **options) if each["pid"] == pid)
    return client


def evict(cluster, *names, **options):
    return weft("evict", "--cluster", cluster.config, *names, **options)


def test_the_list_shows_each_client_with_its_open_files_and_locks(shared, b):
    def connect():
        with libweft.connected(shared.config):
            yield
        yield

    program = Child(connect)
    program.step()
    for kind in KINDS:
        # The shard never hears of an open under a lease.
        (b / f"{kind}-read").touch()
        holder(b / kind, kind)
    pid = shared.mounts[shared.b].pid
    with opened(b / "flock-read"), opened(b / "ofd-read"):
        assert within(20, lambda: client_of(shared, pid)["open_files"] == 5, 0.2)
        mount = client_of(shared, pid)
    assert (mount["host"], mount["mount_point"]) == (socket.gethostname(), str(shared.b))
    assert (mount["locks"], mount["ending"]) == (3, False)
    assert client_of(shared, program.pid)["mount_point"] is None
    (line,) = (line for line in weft("clients", shared.directory).stdout.splitlines()
               if line.startswith(mount["session"]))
    assert line.split()[1:4] == [mount["host"], str(pid), mount["key"]]
    assert line.endswith(str(shared.b))

    program.step()
    assert within(20, lambda: program.pid not in [each["pid"] for each in clients(shared)], 0.2)


def test_a_mount_point_cannot_act_on_the_terminal(shared, scratch):
    path = scratch / "red\x1b[31m\nnext"
    shared.mount(path)
    try:
        text = weft("clients", shared.directory).stdout
        assert "\x1b" not in text and r"red\x1b[31m\x0anext" in text
        assert client_of(shared, shared.mounts[path].pid)["mount_point"] == str(path)
    finally:
        shared.unmount(path)


def test_a_wrong_name_evicts_nobody(shared):
    before = client_of(shared, shared.mounts[shared.b].pid)["session"]
    assert '"no-such-host"' in evict(shared, before, "no-such-host", expect=1).stderr
    assert before in [each["session"] for each in clients(shared)]
    evict(shared, expect=2)


def test_an_evicted_client_frees_what_it_had_and_cannot_write_with_it(patient):
    a, b = patient.a, patient.b
    pid = patient.mounts[b].pid
    sizes = dict(zip(KINDS, (100, MIB, 6 * MIB)))

    def read_on():
        with opened(b / "plain") as fd:
            yield
            assert os.pread(fd, MIB, 0) == noise(MIB)
            yield

    (a / "plain").write_bytes(noise(MIB))
    children = [Child(read_on),
                *(Child(lose_the_lock, b / kind, kind, sizes[kind]) for kind in KINDS)]
    for child in children:
        child.step()
    session = client_of(patient, pid)["session"]
    with patient.mounts[b].frozen():
        assert session in evict(patient, session.upper()).stdout
        assert pid not in [each["pid"] for each in clients(patient)]
        for kind, size in sizes.items():
            assert can_lock(a / kind, kind, EXCLUSIVE)
            with opened(a / kind, os.O_RDWR) as fd:
                put(fd, noise(size, 3))
    for child in children:
        child.step()
        child.kill()
    for kind, size in sizes.items():
        assert_holds(a / kind, noise(size, 3))
    assert within(20, lambda: pid in [each["pid"] for each in clients(patient)], 0.2)
    assert client_of(patient, pid)["session"] != session

    # A host stands for all its clients. One that runs is told, and then serves nothing stale.
    assert not (b / "new").exists()
    evicted = json.loads(evict(patient, socket.gethostname(), "--json").stdout)["evicted"]
    assert {each["pid"] for each in evicted} == {mount.pid for mount in patient.mounts.values()}
    (a / "new").write_bytes(b"fresh")
    assert_holds(b / "new", b"fresh")


def test_an_evicted_program_cannot_write_past_a_lock_that_it_lost(patient):
    def write_natively():
        with created(patient.b / "file") as fd:
            lock(fd, "flock", EXCLUSIVE)
            file = libweft.make("open_fd", fd)
            libweft.write(file, 0, noise(MIB, 1))
            yield
            with fails_with(errno.EIO):
                libweft.write(file, 0, noise(MIB, 2))
            yield

    writer = Child(write_natively)
    writer.step()
    evict(patient, client_of(patient, patient.mounts[patient.b].pid)["session"])
    writer.step()
    assert_holds(patient.a / "file", noise(MIB, 1))


def test_a_lock_stays_until_every_storage_server_refuses_its_holder(make_cluster):
    cluster = make_cluster("--servers", 2, "--shards", 1, second_mount=True,
                           settings={"session_timeout": "1h", "deadline": "5s"})
    pid = cluster.mounts[cluster.b].pid
    holder(cluster.b / "lock", "flock")
    session = client_of(cluster, pid)["session"]
    cluster.mounts[cluster.b].kill()
    with cluster.services["storage", 1].frozen():
        assert "every storage server" in evict(cluster, session, expect=1).stderr
        assert client_of(cluster, pid)["ending"]
        assert not can_lock(cluster.a / "lock", "flock", EXCLUSIVE)
    waiter(cluster.a / "lock", "flock").result()


@pytest.mark.limit(90 + 2 * MANY)
@pytest.mark.unsanitized("its clients are new processes of Python, without the runtime")
def test_many_clients_write_and_verify_at_once(make_cluster):
    cluster = make_cluster("--servers", 2, "--shards", 2)
    report = json.loads(run(sys.executable, REPOSITORY / "tools/measure/many_clients.py", "--json",
                            "--weft", PROGRAM, "--cluster", cluster.directory, "--clients", MANY))
    assert report["sessions_throughout"] == MANY
    assert cluster.used_bytes() >= 2 * MANY * 4 * MIB
    weft("fsck", cluster.directory)
