"""Copies hide a damaged or missing server from readers, and are healed."""

import errno
import os
import shutil

import pytest

from harness import libweft
from harness.cluster import weft
from harness.files import (KIB, MIB, assert_bytes, assert_holds, assert_names, created, fails_with,
                           names, noise, opened, put, write_synced)
from harness.processes import Child, within

TWO = ("--servers", 2, "--shards", 1, "--copies", 2)
DATA = noise(12 * MIB + 5)


def healed_bytes(cluster):
    return cluster.status(expect=None)["copies"]["healed_bytes"]


def reads_served(cluster):
    return [requests.get("read", 0) for requests in cluster.each("storage", "requests")]


def primary_of_shard(cluster):
    return next(("meta", service["id"]) for service in cluster.status()["services"]
                if service["role"] == "meta" and service["leading"])


def spoil(cluster, server):
    """Flip a byte in every seventh block of the server's data files."""
    for path in (cluster.directory / f"storage{server}").rglob("data.*"):
        with opened(path, os.O_RDWR) as fd:
            for at in range(0, path.stat().st_size, 28 * KIB):
                put(fd, bytes([os.pread(fd, 1, at)[0] ^ 1]), at)
            os.fsync(fd)


def assert_served_without(cluster, name, path, data):
    cluster.services[name].kill()
    cluster.mount(cluster.b)
    assert_holds(cluster.b / path, data)


def test_copies_lie_on_different_servers_and_reads_spread_over_them(make_cluster):
    cluster = make_cluster("--servers", 3, "--copies", 2, second_mount=True)
    weft("setstripe", "-c", 1, cluster.a / "file")
    write_synced(cluster.a / "file", DATA * 3)
    assert_holds(cluster.b / "file", DATA * 3)
    used = cluster.each("storage", "used_bytes")
    assert sorted(size // MIB for size in used) == [0, 36, 36]
    assert [count >= 8 for count in reads_served(cluster)] == [size > 0 for size in used]


def test_a_pool_has_its_own_number_of_copies_and_raising_it_heals(make_cluster):
    cluster = make_cluster("--servers", 3, "--shards", 1)
    cluster.down()
    cluster.configure(pools={"safe": (0, 1, 2)})
    cluster.up()
    weft("setstripe", "-p", "safe", cluster.a / "safe")
    write_synced(cluster.a / "safe", DATA)
    write_synced(cluster.a / "plain", DATA)
    cluster.down()
    cluster.config.write_text(cluster.config.read_text() + "[pools.safe]\ncopies = 3\n")
    cluster.up()
    assert cluster.used_bytes() // MIB == 4 * 12


@pytest.mark.parametrize("server", (0, 1))
def test_corrupt_blocks_never_reach_a_reader_and_are_repaired(make_cluster, server):
    cluster = make_cluster(*TWO, second_mount=True)
    for name in ("mounted", "native", "patched", "unread"):
        write_synced(cluster.a / name, DATA)
    spoil(cluster, server)

    assert_holds(cluster.b / "mounted", DATA)
    with libweft.native(cluster.b / "native") as file:
        assert_bytes(libweft.read(file, 0, len(DATA)), DATA)
    patched = bytearray(DATA)
    with opened(cluster.b / "patched", os.O_WRONLY) as fd:
        for at in range(1, 64 * KIB, 4 * KIB):
            put(fd, b"x", at)
            patched[at] = ord("x")
    assert "unread" in weft("scrub", cluster.directory).stdout
    assert "unread" not in weft("scrub", cluster.directory).stdout

    assert_served_without(cluster, ("storage", 1 - server), "patched", bytes(patched))
    for name in ("mounted", "native", "unread"):
        assert_holds(cluster.b / name, DATA)


@pytest.mark.parametrize("role", ("storage", "meta"))
def test_a_wiped_server_is_rebuilt_and_can_then_serve_alone(make_cluster, role):
    cluster = make_cluster(*TWO)
    for number in range(300):
        (cluster.a / f"small{number}").write_bytes(noise(3 * KIB, number))
    (cluster.a / "file").write_bytes(DATA)
    wiped = primary_of_shard(cluster) if role == "meta" else (role, 0)
    cluster.services[wiped].kill()
    shutil.rmtree(cluster.directory / "{}{}".format(*wiped))
    cluster.up()
    with opened(cluster.a / "file") as fd:
        os.fsync(fd)
    assert_served_without(cluster, (role, 1 - wiped[1]), "file", DATA)
    assert_holds(cluster.b / "small299", noise(3 * KIB, 299))
    assert len(names(cluster.b)) == 301


def test_a_returning_server_copies_only_what_it_missed(make_cluster):
    cluster = make_cluster(*TWO)
    for name in ("kept", "changed", "cut", "deleted"):
        write_synced(cluster.a / name, DATA)
    cluster.services["storage", 0].kill()
    with opened(cluster.a / "changed", os.O_WRONLY) as fd:
        put(fd, b"new", 5 * MIB)
    os.truncate(cluster.a / "cut", MIB + 1)
    (cluster.a / "deleted").unlink()
    assert "In sync: 0 of 32 groups" in weft("status", cluster.directory, expect=1).stdout
    cluster.up()
    assert MIB <= healed_bytes(cluster) <= MIB + 4 * KIB
    assert within(10, lambda: [size // MIB for size in cluster.each("storage", "used_bytes")]
                  == [25, 25], 0.2)
    assert_served_without(cluster, ("storage", 1), "changed",
                          DATA[:5 * MIB] + b"new" + DATA[5 * MIB + 3:])
    assert_holds(cluster.b / "cut", DATA[:MIB + 1])


def test_a_lost_server_is_rebuilt_on_the_others(make_cluster):
    cluster = make_cluster("--servers", 3, "--shards", 1, "--copies", 2,
                           settings={"rebuild_after": "1s"})
    write_synced(cluster.a / "file", DATA * 2)
    cluster.services["storage", 2].kill()

    def rebuilt():
        copies = cluster.status(expect=1)["copies"]
        return copies["healed_bytes"] > 0 and copies["groups_in_sync"] == copies["groups"]

    assert within(30, rebuilt)
    assert_served_without(cluster, ("storage", 0), "file", DATA * 2)


@pytest.mark.parametrize("role", ("storage", "meta"))
def test_a_stale_copy_is_never_promoted(make_cluster, role):
    cluster = make_cluster(*TWO, second_mount=True)
    write_synced(cluster.a / "file", DATA)
    with cluster.services[role, 0].frozen():
        write_synced(cluster.a / "file", DATA[::-1])
        with opened(cluster.a / "file", os.O_WRONLY) as fd:
            put(fd, b"latest")
        cluster.services[role, 1].kill()
    reader = Child(lambda: assert_holds(cluster.b / "file", b"latest" + DATA[::-1][6:]))
    assert not reader.ready(6), reader.result()
    cluster.up()
    reader.result()


def test_io_goes_on_while_no_coordinator_answers(make_cluster):
    cluster = make_cluster(*TWO, second_mount=True)
    cluster.services["coordinator", 0].kill()

    def round_trip():
        write_synced(cluster.a / "file", DATA)
        assert_holds(cluster.b / "file", DATA)

    assert not within(5, round_trip, 0.5)


def test_libweft_turns_from_a_frozen_server(make_cluster):
    cluster = make_cluster(*TWO)
    write_synced(cluster.a / "file", DATA)
    with libweft.native(cluster.a / "file", os.O_RDWR) as file:
        assert_bytes(libweft.read(file, 0, len(DATA)), DATA)
        with cluster.services["storage", 0].frozen():
            assert_bytes(libweft.read(file, 0, len(DATA)), DATA)
            libweft.write(file, 0, DATA[::-1])
            libweft.call("sync", file)
        cluster.await_healthy()
        with cluster.services["storage", 1].frozen():
            libweft.write(file, len(DATA), DATA)
            assert_bytes(libweft.read(file, 0, 2 * len(DATA)), DATA[::-1] + DATA)


def test_a_full_cluster_keeps_its_copies_and_works_after_a_delete(make_cluster, loop_disk):
    disk = loop_disk(2560 * MIB)  # A smaller drive has less of a reserve.
    with created(disk.path / "ballast") as fd:
        os.posix_fallocate(fd, 0, shutil.disk_usage(disk.path).free - 512 * MIB)
    cluster = make_cluster(*TWO, directory=disk.path / "cluster", second_mount=True)
    write_synced(cluster.a / "kept", DATA)
    with fails_with(errno.ENOSPC), created(cluster.a / "large") as fd:
        for _ in range(512):
            put(fd, DATA[:MIB])
        os.fsync(fd)
    assert cluster.status()["healthy"]
    (cluster.a / "large").unlink()
    write_synced(cluster.a / "after", DATA)
    assert_names(names(cluster.b), ["kept", "after"])
    assert_holds(cluster.b / "after", DATA)


def test_more_copies_than_servers_are_refused(scratch):
    done = weft("up", scratch / "cluster", "--servers", 2, "--copies", 3, expect=1)
    assert "3 copies need as many storage servers" in done.stderr
