"""libweft under servers that restart, freeze, fill up or hold damaged bytes."""

import contextlib
import errno
import os
import time

import pytest

from harness.cluster import weft
from harness.files import KIB, MIB, assert_bytes, assert_holds, noise, write_synced
from harness.libweft import (READ, UNTOUCHED, WRITE, Request, batch, call, connected, counted,
                             make, native, queue_of, read, registered, submit, wait, write)

SIZE = 8 * MIB


def striped(cluster, name, data):
    """Even MiBs go to storage 0, and odd ones to storage 1."""
    weft("setstripe", "-S", "1M", "-c", 2, "-i", 0, cluster.a / name)
    write_synced(cluster.a / name, data)
    return cluster.a / name


def test_a_server_that_dies_in_mid_transfer_stalls_requests_until_it_is_back(make_cluster):
    cluster = make_cluster("--servers", 2, "--shards", 1)
    server = cluster.services["storage", 1]
    with native(striped(cluster, "old", noise(SIZE))) as old, \
            native(striped(cluster, "new", b""), os.O_WRONLY) as new, queue_of(2) as queue, \
            registered(SIZE) as (into, memory), registered(noise(SIZE, 1)) as (source, _):
        read(old, 0, SIZE)  # Connects, so that the next requests reach the server.
        with server.frozen():
            submit(queue, [Request(READ, 0, old, into, length=SIZE, tag=0),
                           Request(WRITE, 0, new, source, length=SIZE, tag=1)])
            assert wait(queue, 1, 2, timeout_ms=300) == {}
            with pytest.raises(OSError, match="still using") as failure:
                call("unregister", into)
            assert failure.value.errno == errno.EBUSY
            assert_bytes(read(old, 0, MIB), noise(SIZE)[:MIB], "from the other server")
            server.kill()
        cluster.up()
        assert wait(queue, 2, 2) == {0: SIZE, 1: SIZE}
        assert_bytes(memory[:], noise(SIZE))
    assert_holds(cluster.a / "new", noise(SIZE, 1))


@pytest.mark.parametrize("mounted", (True, False), ids=("mount", "no mount"))
def test_no_byte_moves_after_a_call_has_failed_at_the_deadline(make_cluster, mounted):
    cluster = make_cluster("--servers", 2, "--shards", 1)
    path, data = striped(cluster, "file", noise(SIZE)), noise(SIZE)
    cluster.restart_with({"deadline": "1s"})  # A sync can take longer on a busy disk.
    with connected(cluster.config) as own, registered(SIZE) as (buffer, memory), \
            registered(noise(MIB, 1)) as (source, _), \
            native(path if mounted else "file", os.O_RDWR, 0 if mounted else own) as file:
        read(file, 0, SIZE)
        with cluster.services["storage", 1].frozen():
            results = batch([Request(READ, 0, file, buffer, at, at, MIB - at // MIB)
                             for at in range(0, SIZE, MIB)] +
                            [Request(WRITE, 0, file, source, SIZE + at, 0, MIB) for at in (0, MIB)])
            assert results[1::2] == [-errno.EIO] * 5
            assert min(results[::2]) > 0
            with pytest.raises(OSError, match="storage 1 .*has not answered"):
                call("read", file, 0, buffer, 0, SIZE)
            memory[:] = UNTOUCHED * SIZE

        # By the time that the server has answered these, it has been through the old requests.
        assert_bytes(read(file, 0, 2 * SIZE), data + noise(MIB, 1))
        time.sleep(0.3)
        assert_bytes(memory[:], UNTOUCHED * SIZE)
        write(file, 2 * SIZE, b"end")
    assert_holds(path, (data + noise(MIB, 1)).ljust(2 * SIZE, b"\0") + b"end")


def test_a_request_that_joins_an_outage_late_outlasts_the_first_deadline(make_cluster):
    cluster = make_cluster("--servers", 2, "--shards", 1, settings={"deadline": "3s"})
    with native(striped(cluster, "file", noise(SIZE))) as file, queue_of(2) as queue, \
            registered(2 * SIZE) as (buffer, memory):
        read(file, 0, SIZE)
        with cluster.services["storage", 1].frozen():
            submit(queue, [Request(READ, 0, file, buffer, 0, SIZE, SIZE, tag=0)])
            assert wait(queue, 1, 1, timeout_ms=1500) == {}
            submit(queue, [Request(READ, 0, file, buffer, MIB, 0, MIB, tag=1)])
            assert wait(queue, 1, 1) == {0: -errno.EIO}
        assert wait(queue, 1, 1) == {1: MIB}
        assert_bytes(memory[:MIB], noise(SIZE)[MIB:2 * MIB])


def test_a_write_that_is_being_published_is_not_sent_again_at_a_deadline(make_cluster):
    cluster = make_cluster("--servers", 2, "--shards", 1, settings={"deadline": "3s"},
                           second_mount=True)
    striped(cluster, "old", noise(SIZE))
    with native(cluster.b / "old") as old, queue_of(2) as queue, registered(MIB) as (into, _), \
            native(striped(cluster, "new", b""), os.O_WRONLY) as new, \
            registered(noise(MIB, 1)) as (source, _), counted() as rises:
        with cluster.services["storage", 1].frozen(), contextlib.ExitStack() as until_the_deadline:
            with cluster.services["storage", 0].frozen():
                submit(queue, [Request(WRITE, 0, new, source, length=MIB, tag=1)])
                until_the_deadline.enter_context(cluster.mounts[cluster.a].frozen())
            submit(queue, [Request(READ, 0, old, into, MIB, 0, MIB, tag=0)])
            assert wait(queue, 1, 1) == {0: -errno.EIO}
        assert wait(queue, 1, 1) == {1: MIB}
    assert rises["host_write_bytes"] == MIB
    assert_holds(cluster.b / "new", noise(MIB, 1))


def test_closing_a_file_under_its_last_request_holds_up_nothing(make_cluster):
    cluster = make_cluster("--servers", 2, "--shards", 1, second_mount=True)
    file = make("open", 0, bytes(striped(cluster, "file", noise(SIZE))), os.O_RDWR, 0)
    with native(cluster.b / "file") as other, queue_of(1) as queue, \
            registered(SIZE) as (buffer, _), contextlib.ExitStack() as until_the_end:
        with cluster.services["storage", 1].frozen():
            submit(queue, [Request(READ, 0, file, buffer, length=SIZE)])
            call("close", file)
            until_the_end.enter_context(cluster.mounts[cluster.a].frozen())
        assert wait(queue, 1, 1, timeout_ms=10_000) == {0: SIZE}
        assert_bytes(read(other, 0, SIZE), noise(SIZE))


def test_a_corrupt_block_fails_every_kind_of_read_that_needs_it_and_no_other(make_cluster):
    cluster = make_cluster("--servers", 2, "--shards", 1)
    data, block = noise(SIZE), 5 * MIB + 8 * KIB
    path = striped(cluster, "file", data)
    cluster.down()
    cluster.flip_byte(data[block + 100:block + 164])
    cluster.up()
    with native(path) as file, registered(MIB) as (buffer, memory):
        for offset, length in ((0, SIZE), (block, 4 * KIB), (block + 4000, 1), (block - 1, MIB)):
            with pytest.raises(OSError, match=f"corrupt.* {block}|{block} is corrupt") as failure:
                read(file, offset, length)
            assert failure.value.errno == errno.EIO
        assert batch([Request(READ, 0, file, buffer, block - 10, 0, 10, 2, 4 * KIB + 10),
                      Request(READ, 0, file, buffer, 0, 20, 10),
                      Request(READ, 0, file, buffer, block, 30, 10)]) == [20, 10, -errno.EIO]
        assert memory[:30] == data[block - 10:block] + data[block + 4 * KIB:][:10] + data[:10]

        # Neighbours that would travel as one: in a message or not, in whole blocks or not.
        for start, length in ((block - 4 * KIB, 4 * KIB), (block - 8 * KIB, 8 * KIB),
                              (block - 5000, 5000), (block - 8000, 8000)):
            memory[:] = UNTOUCHED * MIB
            assert batch([Request(READ, 0, file, buffer, start + at, at, length) for at
                          in range(0, 3 * length, length)]) == [length, -errno.EIO, length]
            assert_bytes(memory[:length], data[start:block])
            assert_bytes(memory[2 * length:3 * length], data[block + length:block + 2 * length])


def test_a_full_target_fails_a_write_and_leaves_the_size(make_cluster, loop_disk):
    disk = loop_disk(256 * MIB)
    cluster = make_cluster("--servers", 1, "--shards", 1, directory=disk.path / "cluster")
    with native(cluster.a / "file", os.O_RDWR | os.O_CREAT) as file:
        write(file, 0, b"kept")
        with pytest.raises(OSError, match="is full") as failure:
            write(file, 4, bytes(256 * MIB))
        assert failure.value.errno == errno.ENOSPC
        assert read(file, 0, MIB) == b"kept"


def test_a_write_under_a_killed_mount_fails(make_cluster):
    cluster = make_cluster("--servers", 1, "--shards", 1)
    with native(cluster.a / "file", os.O_RDWR | os.O_CREAT) as file:
        write(file, 0, noise(MIB))
        cluster.mounts[cluster.a].kill()
        with pytest.raises(OSError, match="the mount does not answer"):
            write(file, 0, noise(MIB, 1))
    cluster.up()
    assert_holds(cluster.a / "file", noise(MIB))
