"""weft up, down, mount, status and df."""

import itertools
import os
import shutil

import pytest

from harness.cluster import weft, weft_json
from harness.files import MIB, assert_holds, noise, opened, write_synced
from harness.mounts import is_mounted
from harness.processes import within


def test_up_starts_four_servers_and_two_shards_and_down_ends_them(make_cluster):
    cluster = make_cluster()
    status = cluster.status()
    assert status["healthy"] is True
    assert sorted(cluster.services) == [("coordinator", 0), ("meta", 0), ("meta", 1),
                                        *(("storage", n) for n in range(4))]
    assert all(each["state"] == "up" and os.path.isdir(each["dir"]) for each in status["services"])
    processes = cluster.processes()
    assert len({process.pid for process in processes}) == 8

    cluster.down()
    assert not is_mounted(cluster.a)
    assert not any(process.alive() for process in processes)
    assert cluster.status(expect=1)["healthy"] is False
    cluster.down()


def test_up_starts_only_what_is_not_running(make_cluster):
    cluster = make_cluster("--servers", 2, "--shards", 1)
    (cluster.a / "data").write_bytes(noise(6 * MIB))
    for victim in (cluster.services["storage", 1], cluster.mounts[cluster.a]):
        others = {process.pid for process in cluster.processes()} - {victim.pid}
        victim.kill()
        cluster.up()
        assert len({process.pid for process in cluster.processes()} - others) == 1
        assert_holds(cluster.a / "data", noise(6 * MIB))


def test_every_shard_stripes_over_every_server_as_soon_as_up_returns(make_cluster):
    cluster = make_cluster()
    names = (f"file{n}" for n in itertools.count())
    for shard in range(2):
        weft("mkdir", "-i", shard, cluster.a / f"s{shard}")
        weft("setstripe", "-c", -1, cluster.a / f"s{shard}")

    def stripe_counts():
        files = [cluster.a / f"s{shard}" / next(names) for shard in range(2)]
        for file in files:
            file.touch()
        return weft("getstripe", "-c", *files).stdout.split()

    for victim in (1, 2):
        cluster.services["storage", victim].kill()
        assert within(20, lambda: stripe_counts() == ["3", "3"], 0.2)
        weft("up", cluster.directory)
        assert stripe_counts() == ["4", "4"]


def test_up_refuses_flags_that_contradict_the_cluster(shared):
    assert "--servers" in weft("up", shared.directory, "--servers", 3, expect=1).stderr


def test_down_stops_nothing_while_the_mount_is_busy(make_cluster):
    cluster = make_cluster("--servers", 1, "--shards", 1)
    with opened(cluster.a):
        assert str(cluster.a) in weft("down", cluster.directory, expect=1).stderr
    write_synced(cluster.a / "data", noise(MIB))
    assert is_mounted(cluster.a) and cluster.status()["healthy"]


@pytest.mark.parametrize("name", ["storage1/target1", "meta1", "coordinator"])
def test_up_refuses_an_empty_directory_in_place_of_a_store(make_cluster, scratch, name):
    cluster = make_cluster("--servers", 2, "--shards", 2)
    write_synced(cluster.a / "data", noise(9 * MIB))
    cluster.down()
    store = cluster.directory / name
    store.rename(scratch / "away")
    for _ in range(2):
        assert str(store) in weft("up", cluster.directory, expect=1).stderr
        assert not is_mounted(cluster.a)

    shutil.rmtree(store)
    (scratch / "away").rename(store)
    cluster.up()
    assert_holds(cluster.a / "data", noise(9 * MIB))


def test_up_and_down_get_past_a_stopped_mount_process(make_cluster):
    cluster = make_cluster("--servers", 1, "--shards", 1)
    for command in ("up", "down"):
        with cluster.mounts[cluster.a].frozen():
            weft(command, cluster.directory, timeout=30)
    assert not is_mounted(cluster.a)


def test_a_cluster_lives_in_a_folder_with_an_awkward_name(make_cluster, scratch):
    cluster = make_cluster("--servers", 1, "--shards", 1, second_mount=True,
                           directory=scratch / 'run 1, "caf\N{LATIN SMALL LETTER E WITH ACUTE}"')
    (cluster.a / "data").write_bytes(noise(MIB))
    assert_holds(cluster.b / "data", noise(MIB))
    cluster.down()
    assert not is_mounted(cluster.a)


def test_status_finds_the_cluster_from_a_path_on_a_mount(shared, b):
    assert weft_json("status", b)["cluster"] == shared.status()["cluster"]
    weft("status", expect=2)


def test_df_counts_what_was_written_on_each_target(make_cluster):
    cluster = make_cluster("--servers", 2, "--shards", 1)
    write_synced(cluster.a / "data", noise(20 * MIB))
    usage = weft_json("df", cluster.a)
    assert sorted(target["used_bytes"] // MIB for target in usage["targets"]) == [8, 12]
    assert usage["used_bytes"] == cluster.used_bytes()

    def counts_the_shared_disk_once():
        disk, volume = os.statvfs(cluster.directory), os.statvfs(cluster.a)
        return all(0.5 < free / (disk.f_bavail * disk.f_frsize) < 1.5 for free in
                   (weft_json("df", cluster.a)["free_bytes"], volume.f_bavail * volume.f_frsize))

    assert within(30, counts_the_shared_disk_once, 0.2)  # Others fill and empty that disk too.
