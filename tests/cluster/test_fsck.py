"""weft fsck finds what is planted, repairs it, and raises no false alarm."""

import errno
import os
import shutil
import stat

import pytest

from harness import stores
from harness.cluster import weft, weft_json
from harness.files import (KIB, MIB, assert_holds, assert_names, created, fails_with, mode_of,
                           names, noise, put, write_synced)
from harness.load import Churn, punch_forever
from harness.processes import Child, within
from harness.stores import Stores, fields, fixed, home, key, nested, number

SMALL = ("--servers", 2, "--shards", 2)


def findings(report, repaired=False):
    assert all(each["repaired"] == repaired for each in report["findings"]), report
    return sorted((each["kind"], *each["paths"]) for each in report["findings"])


def inode_of(path):
    return path.lstat().st_ino


def make_directory(path, shard):
    weft("mkdir", "-i", shard, path)
    return inode_of(path)


def test_fsck_raises_no_alarm_while_jobs_run(make_cluster):
    cluster = make_cluster("--servers", 2, "--shards", 3, second_mount=True,
                           settings={"meta.split_entries": 16})
    churn = Churn(cluster.a / "top", cluster.b / "top")
    Child(punch_forever, cluster.a / "punched")
    for n in range(6):
        assert weft_json("fsck", cluster.a, *["--repair"] * (n % 2))["findings"] == []
        churn.run_on()
    assert not (cluster.a / "lost+found").exists()


def test_each_fault_in_the_names_is_found_and_repaired(make_cluster):
    cluster = make_cluster(*SMALL)
    top = cluster.a
    ids = {name: make_directory(top / name, 1) for name in (
        "dangling", "unnamed", "unnamed/dir", "links", "parent", "parent/dir", "type", "misplaced",
        "twice", "twice/dir", "loop", "loop/inner", "counts", "range", "bare", "map", "gone")}
    files = ("dangling/file", "unnamed/file", "unnamed/dir/below", "links/low", "links/high",
             "parent/file", "type/file", "misplaced/file", "twice/spare", "loop/inner/file",
             "loop/inner/spare", "counts/file", "range/file", "bare/file", "map/file", "gone/file")
    for name in files:
        write_synced(top / name, noise(20 * KIB, name))
        ids[name] = inode_of(top / name)
    os.link(top / "links/low", top / "second")
    assert weft_json("fsck", top) == {"clean": True, "inodes": 34, "names": 34, "findings": []}
    cluster.down()

    with Stores(cluster) as edit:
        other, records = edit.shards

        def entry(path):
            directory, _, name = path.rpartition("/")
            return edit.entry(ids.get(directory, 1), name)[1]

        def lead(path, to):
            records[entry(path)] = (fixed(stores.ENTRY_INODE, ids[to])
                                    + number(stores.ENTRY_TYPE, stat.S_IFDIR))

        del records[key("I", ids["dangling/file"])]
        del records[entry("unnamed/file")], records[entry("unnamed/dir")]
        edit.change_inode(ids["links/low"], number(stores.INODE_LINKS, 1))
        edit.change_inode(ids["links/high"], number(stores.INODE_LINKS, 3))
        records[key("O", ids["links/high"])] = b""  # This alone must not free it.
        edit.change_inode(ids["parent/dir"], fixed(stores.INODE_PARENT, 1))
        edit.change_inode(ids["parent/file"], fixed(stores.INODE_PARENT, 1))
        records[entry("type/file")] += number(stores.ENTRY_TYPE, stat.S_IFLNK)
        moved = entry("misplaced/file")
        other[moved] = records.pop(moved)
        lead("twice/spare", "counts")
        del other[entry("loop")]
        lead("loop/inner/spare", "loop")
        records[key("P", ids["counts"])] += number(stores.PARTITION_ENTRIES, 7)
        records[key("P", ids["range"])] += fixed(stores.PARTITION_LAST_HASH, 1)
        other[key("P", ids["bare"])] = records.pop(key("P", ids["bare"]))
        edit.change_inode(ids["map"], nested(stores.INODE_PARTITIONS, nested(1, b"")))
        del records[key("I", ids["gone"])]
    cluster.up()

    def unnamed(name, below=""):
        return f"<inode {ids[name]}>{below}"

    lost = ("unnamed/file", "unnamed/dir", "twice/spare", "loop/inner/spare", "gone/file")
    in_loop = unnamed("loop/inner", "/spare/inner")
    planted = sorted([
        ("dangling_name", "/dangling/file"), ("dangling_name", "/gone"), ("orphaned_data",),
        *(("unnamed", unnamed(name)) for name in lost if name != "gone/file"),
        ("unnamed", "/gone/file"), ("stray_name", "/gone/file"),
        ("link_count", "/links/low", "/second"), ("link_count", "/links/high"),
        ("wrong_parent", "/parent/dir"), ("wrong_parent", "/parent/file"),
        ("wrong_type", "/type/file"), ("misplaced_name", "/misplaced/file"),
        ("extra_name", "/twice/spare"), ("loop", f"{in_loop}/spare"), ("partition_map", "/map"),
        ("partition", in_loop), ("partition", "/"), ("partition", "/bare"),
        *(("partition", f"/{name}") for name in ("unnamed", "misplaced", "twice", "range", "bare",
                                                 "gone")),
        ("partition", "/counts", "/twice/spare"), ("totals",), ("usage",)])
    for _ in range(2):  # The first has changed nothing.
        assert findings(weft_json("fsck", top, expect=1)) == planted
    assert "/links/high: link_count: " in weft("fsck", top, expect=1).stdout

    # The mount has these cached, and must not go on using them.
    assert (top / "links/high").stat().st_nlink == 3
    assert not (top / "lost+found").exists()
    assert findings(weft_json("fsck", top, "--repair"), repaired=True) == planted
    assert weft_json("fsck", top)["findings"] == []

    refuge = top / "lost+found"
    assert mode_of(refuge) == 0o700
    assert_names(names(refuge), [str(ids[name]) for name in (*lost, "loop")])
    places = {name: refuge / str(ids[name]) for name in lost}
    places["unnamed/dir/below"] = places["unnamed/dir"] / "below"
    places["loop/inner/file"] = refuge / f"{ids['loop']}/inner/file"
    for name in files[1:]:
        assert_holds(places.get(name, top / name), noise(20 * KIB, name))
    assert [(top / name).stat().st_nlink for name in ("links/low", "links/high")] == [2, 1]

    for name in names(top):
        (shutil.rmtree if (top / name).is_dir() else os.unlink)(top / name)
    assert within(20, lambda: cluster.used_bytes() == 0, 0.2)
    assert weft_json("fsck", top)["findings"] == []


def test_files_that_lack_their_data_are_named_and_left_alone(make_cluster):
    cluster = make_cluster("--servers", 1, "--shards", 1)
    odd = "short\x1b[2J\nname"
    for name in ("deleted", "cut", odd, "unreadable", "whole"):
        write_synced(cluster.a / name, noise(MIB, name))
    os.truncate(cluster.a / "cut", 100 * KIB)
    with created(cluster.a / "sparse") as fd:
        put(fd, b"end", 64 * MIB)
    ids = {name: inode_of(cluster.a / name) for name in names(cluster.a)}
    cluster.down()
    with Stores(cluster) as edit:
        (records,) = edit.shards
        doomed = edit.inode(ids["deleted"])
        extent = fields(fields(doomed[stores.INODE_LAYOUT])[stores.LAYOUT_EXTENT])
        records[key("G", doomed[stores.INODE_DATA])] = nested(1, extent[stores.EXTENT_GROUPS])
        edit.change_inode(ids["cut"], number(stores.INODE_CUTS, 0))
        edit.change_inode(ids[odd], number(stores.INODE_ALLOCATED, 2 * MIB))
        sound, records[key("I", ids["unreadable"])] = records[key("I", ids["unreadable"])], b"\xff"
    cluster.up()
    assert within(20, lambda: cluster.used_bytes() < 4 * MIB, 0.2)

    assert findings(weft_json("fsck", cluster.a, "--repair", expect=1)) == [
        ("damaged_record", "/unreadable"), ("missing_data", "/cut"), ("missing_data", "/deleted"),
        ("missing_data", f"/{odd}"), ("orphaned_data",)]
    assert "/short\\x1b[2J\\x0aname: missing_data" in weft("fsck", cluster.a, expect=1).stdout

    # The data of the inode that could not be read was not taken for garbage.
    cluster.down()
    with Stores(cluster) as edit:
        edit.shards[0][key("I", ids["unreadable"])] = sound
    cluster.up()
    for name in ("deleted", "cut", odd):
        (cluster.a / name).unlink()
    # Its owner was never charged for the blocks that one of them claimed.
    assert findings(weft_json("fsck", cluster.a, "--repair"), repaired=True) == [("usage",)]
    assert weft_json("fsck", cluster.a)["findings"] == []
    assert_holds(cluster.a / "unreadable", noise(MIB, "unreadable"))


@pytest.mark.parametrize("record", ("intent", pytest.param("decision", marks=pytest.mark.slow)))
def test_a_transaction_with_a_shard_that_does_not_exist_is_ended(make_cluster, record):
    cluster = make_cluster("--servers", 1, "--shards", 1)
    cluster.down()
    with Stores(cluster) as edit:
        if record == "intent":
            expect_root = nested(4, fixed(1, 1) + fixed(2, 1))
            edit.shards[0][key("T", 9 << 54 | 5)] = nested(3, expect_root)
        else:
            edit.shards[0][key("D", 5)] = number(1, 9)
    cluster.up()
    report = weft_json("fsck", cluster.directory, "--repair")
    assert findings(report, repaired=True) == [("stuck_transaction",)]
    cluster.a.chmod(0o750)  # The intent had a lock on the root.


def test_with_a_server_gone_for_good_the_other_files_work_and_the_damaged_are_listed(make_cluster):
    cluster = make_cluster("--servers", 3, "--shards", 2, settings={"deadline": "10s"})
    for target in range(3):
        weft("setstripe", "-i", target, cluster.a / f"on{target}")
    for name, flags in (("across", ("-c", -1)), ("not-yet", ("-o", "0,1"))):
        weft("setstripe", *flags, cluster.a / name)
    weft("setstripe", "-i", 1, cluster.a / "empty")
    contents = {"on0": noise(MIB, 0), "on1": noise(MIB, 1), "on2": noise(MIB, 2), "tiny": b"tiny",
                "across": noise(4 * MIB, 3), "not-yet": noise(MIB, 4), "empty": b""}

    def write_all():
        for name, data in contents.items():
            write_synced(cluster.a / name, data)

    # First it comes back: the job stalls, and then finishes.
    cluster.services["storage", 1].kill()
    job = Child(write_all)
    assert not job.ready(1)
    cluster.up()
    job.result()
    assert weft_json("fsck", cluster.a)["findings"] == []

    cluster.services["storage", 1].kill()
    shutil.rmtree(cluster.directory / "storage1")
    assert findings(weft_json("fsck", cluster.a, "--repair", expect=1, timeout=30)) == [
        ("silent_target",), ("unreachable_data", "/across"), ("unreachable_data", "/on1")]
    assert weft_json("scrub", cluster.a, expect=1, timeout=30)["unchecked"]
    cluster.mount(cluster.b)
    for name in contents.keys() - {"across", "on1"}:
        assert_holds(cluster.b / name, contents[name])
    for n in range(4):
        write_synced(cluster.a / f"new{n}", noise(6 * MIB, n))
        assert_holds(cluster.b / f"new{n}", noise(6 * MIB, n))

    for name in ("across", "on1"):
        (cluster.a / name).unlink()
    assert findings(weft_json("fsck", cluster.a, expect=1)) == [("silent_target",)]


@pytest.mark.slow
def test_fsck_names_a_shard_that_does_not_answer_and_stalls_no_other(make_cluster):
    cluster = make_cluster("--servers", 1, "--shards", 2)
    assert home(make_directory(cluster.a / "dir", 0)) == 0
    with cluster.services["meta", 1].frozen():
        check = Child(lambda: weft("fsck", cluster.directory, expect=1).stderr)
        (cluster.a / "dir/file").touch()
        with fails_with(errno.EEXIST):
            os.mknod(cluster.a / "dir/file")
        assert not check.ready()
        assert "shard 1" in check.result()


def damage(cluster, data, at, copy):
    """Flip a byte of one of the copies of this data."""
    holders = [path for path in cluster.files("data.*") if data[at:at + 64] in path.read_bytes()]
    with created(holders[copy]) as fd:
        put(fd, bytes([data[at] ^ 1]), holders[copy].read_bytes().find(data[at:at + 64]))
        os.fsync(fd)


def scrubbed(report):
    return [(*each["paths"], each["offset"], each["repaired"]) for each in report["findings"]]


def test_scrub_names_the_file_with_a_bad_block(make_cluster):
    cluster = make_cluster(*SMALL)
    data = noise(24 * MIB)
    (cluster.a / "dir").mkdir()
    weft("setstripe", "-c", 1, cluster.a / "dir/data")  # More than one request's worth.
    write_synced(cluster.a / "dir/data", data)
    write_synced(cluster.a / "other", noise(MIB, 1))
    assert weft_json("scrub", cluster.a)["checked_bytes"] == 25 * MIB
    damage(cluster, data, 21 * MIB + 8 * KIB + 5, 0)

    assert scrubbed(weft_json("scrub", cluster.a, expect=1)) == [
        ("/dir/data", 21 * MIB + 8 * KIB, False)]
    assert "/dir/data: 1 bad block" in weft("scrub", cluster.a, expect=1).stdout
    write_synced(cluster.a / "dir/data", data)
    assert weft_json("scrub", cluster.a)["findings"] == []


def test_scrub_repairs_either_copy_from_the_other(make_cluster):
    cluster = make_cluster("--servers", 2, "--shards", 1, "--copies", 2)
    data = noise(2 * MIB)
    write_synced(cluster.a / "data", data)
    for copy in (0, 1):
        damage(cluster, data, copy * MIB + 4 * KIB, copy)
    assert scrubbed(weft_json("scrub", cluster.a)) == [
        ("/data", 4 * KIB, True), ("/data", MIB + 4 * KIB, True)]
    report = weft_json("scrub", cluster.a)
    assert (report["findings"], report["checked_bytes"]) == ([], 4 * MIB)
    cluster.mount(cluster.b)
    assert_holds(cluster.b / "data", data)
