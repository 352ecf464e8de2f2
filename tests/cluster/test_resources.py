"""How a cluster spreads its load, and what memory and disk it takes."""

import collections
import os
import shutil

import pytest

from harness.cluster import weft_json
from harness.files import (GIB, KEEP_SIZE, MIB, PUNCH_HOLE, assert_bytes, assert_holds,
                           assert_names, created, fallocate, noise, opened, put, write_synced)
from harness.processes import run, within

BLOCK = noise(4 * MIB)


def block_at(offset):
    return offset.to_bytes(8, "little") + BLOCK[8:]


def write_large(path, size):
    with created(path) as fd:
        for offset in range(0, size, len(BLOCK)):
            put(fd, block_at(offset))
        os.fsync(fd)


def verify_large(path, size):
    with opened(path) as fd:
        for offset in range(0, size, len(BLOCK)):
            assert_bytes(os.read(fd, len(BLOCK)), block_at(offset), f"block at {offset}")
        assert os.read(fd, 1) == b""


def memory_of(cluster):
    return sum(process.resident_bytes() for process in cluster.processes())


def is_even(shares, tolerance=0.1):
    mean = sum(shares) / len(shares)
    return mean > 0 and all(abs(share - mean) <= tolerance * mean for share in shares)


@pytest.mark.unsanitized("a sanitizer's own memory counts as resident")
def test_a_new_cluster_is_small_and_takes_disk_as_data_arrives(make_cluster):
    cluster = make_cluster()
    assert memory_of(cluster) < GIB
    assert cluster.used_bytes() == 0
    assert cluster.disk_bytes() < 64 * MIB

    with created(cluster.a / "hollow") as fd:
        os.ftruncate(fd, 1024 * GIB)
        os.posix_fallocate(fd, 0, 10 * GIB)
    assert cluster.disk_bytes() < 64 * MIB

    write_large(cluster.a / "data", 128 * MIB)
    assert 128 * MIB <= cluster.disk_bytes() < 512 * MIB


def test_a_gibibyte_lies_evenly_on_the_servers_and_directories_spread(make_cluster):
    cluster = make_cluster()
    write_large(cluster.a / "checkpoint", GIB)
    used = cluster.each("storage", "used_bytes")
    assert len(used) == 4 and is_even(used), used
    assert GIB <= sum(used) <= 1.02 * GIB

    for n in range(1000):
        (cluster.a / f"run{n}").mkdir()
    directories = cluster.each("meta", "directories")
    assert len(directories) == 2 and is_even(directories, 0.2), directories
    assert sum(directories) >= 1000
    assert sum(cluster.each("meta", "entries")) == 1001


@pytest.mark.slow
@pytest.mark.limit(400)
@pytest.mark.unsanitized("a sanitizer's own memory counts as resident")
def test_memory_does_not_grow_with_file_size(make_cluster, scratch):
    if shutil.disk_usage(scratch).free < 14 * GIB:
        pytest.skip("needs 14 GiB of free disk")
    cluster = make_cluster(second_mount=True)
    memory = []
    for size in (GIB, 10 * GIB):
        write_large(cluster.a / str(size), size)
        verify_large(cluster.b / str(size), size)
        memory.append(memory_of(cluster))
    print(f"resident MiB after 1 GiB and 10 GiB: {[each // MIB for each in memory]}")
    # Buffers and index caches may still be filling, but only up to their budgets.
    assert memory[1] < memory[0] + 256 * MIB


@pytest.mark.slow
@pytest.mark.limit(200)
def test_a_large_directory_lies_evenly_and_is_cached_within_the_budget(make_cluster):
    cluster = make_cluster("--servers", 1, "--shards", 4, second_mount=True,
                           settings={"client.metadata_cache": "1 MiB"})
    made = [f"sample-{n:08}.jpg" for n in range(20_000)]
    (cluster.a / "data").mkdir()
    for name in made:
        os.mknod(cluster.a / "data" / name)
    assert within(20, lambda: is_even(cluster.each("meta", "entries")), 0.2)
    assert sum(cluster.each("meta", "entries")) == len(made) + 1
    assert_names([entry.name for entry in os.scandir(cluster.b / "data")
                  if entry.stat().st_size == 0], made)
    for root in (cluster.a, cluster.b):
        assert weft_json("stats", root)["metadata_cache_bytes"] <= MIB


def test_every_way_of_dropping_data_gives_its_space_back(make_cluster):
    cluster = make_cluster(second_mount=True)
    a, b, size = cluster.a, cluster.b, 64 * MIB
    for name in ("unlinked", "replaced", "truncated", "punched", "overwritten", "open", "linked"):
        write_large(a / name, size)
    os.link(a / "linked", a / "link")
    full = cluster.disk_bytes()

    def settles_at(want):
        return within(30, lambda: want <= cluster.used_bytes() <= want + MIB, 0.2)

    assert settles_at(7 * size)
    with opened(b / "open") as fd:
        for name in ("unlinked", "open", "linked"):
            (a / name).unlink()
        (a / "newer").touch()
        (a / "newer").replace(a / "replaced")
        os.truncate(b / "truncated", 0)
        with opened(b / "punched", os.O_RDWR) as punched:
            fallocate(punched, PUNCH_HOLE | KEEP_SIZE, 0, size)
        write_large(b / "overwritten", size)
        assert settles_at(3 * size)
        assert_bytes(os.read(fd, len(BLOCK)), block_at(0))
    assert settles_at(2 * size)
    verify_large(a / "link", size)

    for path in list(a.iterdir()):
        path.unlink()
    assert settles_at(0)
    assert within(30, lambda: cluster.disk_bytes() < full / 2, 0.2)


def test_a_server_stripes_over_each_of_its_targets(make_cluster):
    cluster = make_cluster("--servers", 2, "--shards", 1, "--targets", 3)
    write_large(cluster.a / "data", 64 * MIB)
    cluster.down()
    taken = collections.Counter()
    for path in cluster.files("data.*"):
        taken[path.parent] += path.stat().st_blocks * 512
    assert len(taken) == 6 and min(taken.values()) >= 10 * MIB, taken
    cluster.up()
    verify_large(cluster.a / "data", 64 * MIB)


@pytest.mark.root
@pytest.mark.parametrize("stacked", (False, True))
def test_a_filesystem_without_direct_io_is_reported_and_works(make_cluster, scratch, stacked):
    place = scratch / "ram"
    place.mkdir()
    run("mount", "-t", "ramfs", "ramfs", place)
    if stacked:
        layers = {name: place / name for name in ("lowerdir", "upperdir", "workdir")}
        place = scratch / "overlay"
        for path in (place, *layers.values()):
            path.mkdir()
        run("mount", "-t", "overlay", "overlay", place, "-o",
            ",".join(f"{name}={path}" for name, path in layers.items()))
    cluster = make_cluster("--servers", 2, "--shards", 1, directory=place / "cluster")
    write_synced(cluster.a / "data", noise(9 * MIB + 1))
    assert any("O_DIRECT" in text for text in cluster.logs().values())
    cluster.kill_all()
    cluster.up()
    assert_holds(cluster.a / "data", noise(9 * MIB + 1))
