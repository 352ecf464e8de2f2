"""What a release has stored opens whole in every later one. See docs/compatibility.md."""

import errno
import json
import os
import re
import struct
import subprocess
import types
from pathlib import Path

import pytest

from compatibility import contents
from compatibility.etcd import Etcd
from conftest import WATCHDOG, new_cluster
from harness.cluster import PROGRAM, weft, weft_json
from harness.files import MIB, assert_holds, fails_with, names, noise, write_synced
from harness.ports import free_addresses
from harness.processes import run
from harness.s3 import Bucket, applied, environment
from harness.stores import number

ARCHIVES = sorted(Path(__file__).with_name("compatibility").glob("stored/*.tar.xz"))
PROMISE = "what a release has stored must open whole; see docs/compatibility.md"
ASKS_THE_BUCKET = "ckpt list {}/mnt/run"

pytestmark = pytest.mark.limit(240)
needs_root = pytest.mark.root  # The files belong to root and to other users.


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name.removesuffix(".tar.xz"))
def stored(request, scratch):
    """A copy, with two stopped clusters on free ports."""
    run("tar", "--extract", "--no-same-owner", "--file", request.param, "--directory", scratch)
    clusters = [new_cluster(request, scratch / name) for name in ("cluster", "on-etcd")]
    for cluster, address in zip(clusters, free_addresses(2)):
        cluster.config.write_text(cluster.config.read_text().replace("127.0.0.1:7400", address))
    # Its attached directories name no endpoint, so your own AWS settings must not apply.
    with applied(environment(None, AWS_ACCESS_KEY_ID=None, AWS_SECRET_ACCESS_KEY=None)):
        yield types.SimpleNamespace(top=scratch, cluster=clusters[0], on_etcd=clusters[1],
                                    manifest=json.loads((scratch / "manifest.json").read_text()))
    for cluster in clusters:
        cluster.destroy()


def start(cluster, *flags):
    cluster.up(*flags)
    # The clients that were killed would otherwise be waited for, until their sessions time out.
    weft("evict", "test-only", "--cluster", cluster.config, expect=None)


def assert_tree(root, want):
    got = contents.tree(root)
    assert sorted(got) == sorted(want), PROMISE
    for path in want:
        assert got[path] == want[path], f"{path!r}: {PROMISE}"


def assert_answers(stored, questions):
    for question in sorted(questions):
        want = stored.manifest["answers"][question]
        got = contents.answer(question, stored.cluster.directory)
        assert contents.narrowed(got, want) == want, f"weft {question}: {PROMISE}"


def assert_sound(cluster):
    assert weft_json("fsck", cluster.directory)["findings"] == []
    scrubbed = weft_json("scrub", cluster.directory)
    assert scrubbed["clean"] and scrubbed["checked_bytes"] > 0


def test_there_is_a_stored_cluster():
    assert ARCHIVES


@needs_root
def test_the_cluster_opens_whole_and_takes_writes(stored):
    cluster, root = stored.cluster, stored.cluster.a
    start(cluster, "--cache", stored.top / "cache", "--cache-size", "8M")
    (root / "sealed/file").read_bytes()
    cache = weft_json("stats", root)["cache"]
    assert cache["hits"] > 0 and cache["misses"] == 0

    assert_tree(root, stored.manifest["tree"])
    assert stored.manifest[contents.INTERRUPTED] == {
        path.name: contents.digest(path.read_bytes())
        for path in (root / contents.INTERRUPTED).iterdir()}
    assert_answers(stored, stored.manifest["answers"].keys() - {ASKS_THE_BUCKET})
    terms = weft_json("share", root, "--interval", "100ms")["jobs"]
    assert ("slurm:42", 300, 1 << 30) in [
        (each["job"], each["weight"], each["cap_bytes_per_s"]) for each in terms]
    assert_sound(cluster)

    with fails_with(errno.EPERM, errno.EROFS):
        (root / "sealed/new").touch()
    with fails_with(errno.EDQUOT):
        for count in range(1000):
            (root / f"project/{count}").touch()
    striped = (root / "files/striped").read_bytes()
    with (root / "files/striped").open("ab") as file:
        file.write(noise(MIB))
    write_synced(root / "layouts/new", noise(2 * MIB))
    (root / "files/extents").rename(root / "grown/moved")
    (root / "files/stock").unlink()
    (root / "files/sparse").unlink()
    cluster.down()
    cluster.up()
    assert_holds(root / "files/striped", striped + noise(MIB))
    assert_holds(root / "layouts/new", noise(2 * MIB))
    for path in ("files/extents", "grown/moved"), ("files/stock", "names/link-from-afar"):
        assert (contents.digest((root / path[1]).read_bytes())
                == stored.manifest["tree"][path[0]]["sha256"])
    assert_sound(cluster)

    weft("mount", cluster.config, cluster.b, "--key", cluster.directory / "keys/limited.key")
    assert "file" in names(cluster.b)
    with fails_with(errno.EROFS):
        (cluster.b / "new").touch()
    run("umount", cluster.b)
    assert "revoked" in weft("mount", cluster.config, cluster.b, "--key",
                             cluster.directory / "keys/revoked.key", expect=1).stderr


@needs_root
def test_the_backup_restores(stored):
    weft("restore", stored.top / "backup.weft", stored.cluster.directory)
    stored.cluster.up()
    assert_tree(stored.cluster.a, stored.manifest["tree"])


@needs_root
def test_its_objects_are_fetched_and_known_as_its_own(stored, minio):
    objects, root = stored.manifest["objects"], stored.cluster.a
    bucket = Bucket(minio, "stored")
    bucket.call("PUT", also=[409])
    for key, each in objects.items():
        bucket.put(key, bytes.fromhex(each["hex"]), each["metadata"])
    with applied(environment(minio.endpoint)):
        start(stored.cluster)
    assert_answers(stored, [ASKS_THE_BUCKET])
    for path in ("tier/released", "imported/released"):
        assert_holds(root / path, bytes.fromhex(objects[path]["hex"]))
    # Only an object that this cluster wrote may be replaced.
    write_synced(root / "tier/archived", noise(MIB))
    weft("tier", "archive", root / "tier/archived")
    assert bucket.get("tier/archived") == noise(MIB)


@needs_root
def test_the_map_in_etcd_opens(stored, request):
    cluster, want = stored.on_etcd, stored.manifest["on-etcd"]
    with Etcd(stored.top / "etcd", request.config.stash[WATCHDOG].watch) as etcd:
        etcd.load(want["keys"])
        cluster.config.write_text(re.sub(r'http://[^"]*', etcd.url, cluster.config.read_text()))
        cluster.up()
        assert_tree(cluster.a, want["tree"])
        assert_sound(cluster)
        cluster.down()


def test_the_trace_replays(stored):
    report = weft_json("replay", stored.top / "trace.jsonl", stored.top, "--speed", "max")
    assert report["written_bytes"] == 20 << 10 and report["different"] == 0
    assert report["by_operation"]["rename"]["count"] == 1


def test_a_sweep_goes_on_in_its_directory_and_keeps_the_journal(stored):
    journal = stored.top / "sweep/journal.jsonl"
    before = journal.read_text()
    done = weft("sweep", stored.top / "grid.toml", "--out", journal.parent, "--json")
    assert json.loads(done.stdout)["succeeded"] == 2 and "damaged" not in done.stderr
    assert before.count("\n") == 2 and journal.read_text().startswith(before)


def test_the_doctor_compares_with_its_saved_run(stored, a):
    saved = json.loads((stored.top / "doctor.json").read_text())
    report = weft_json("doctor", a, "--compare", stored.top / "doctor.json",
                       "--pid", os.getpid(), "--duration", "100ms")
    assert all(report["before"][key] == saved[key] for key in ("seconds", "split", "cause"))


@pytest.mark.parametrize("role, store, owner", [
    ("coordinator", "coordinator/store", "coordinator"), ("meta", "meta0/store", "shard 0"),
    ("storage", "storage0/index", "target 0")])
def test_a_store_of_a_newer_format_is_refused(stored, role, store, owner):
    def edit(lines=""):
        done = subprocess.run([PROGRAM.with_name("store_edit"), stored.cluster.directory / store,
                               "test-only", owner], input=lines, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return dict(line.split() for line in done.stdout.splitlines())

    identity = "x" + b"V".hex()
    records = edit(f"{identity} {edit()[identity]}{number(1, 99).hex()}\n")
    refusal = weft(role, stored.cluster.config, "--id", 0, expect=1, timeout=40).stderr
    assert "format version 99" in refusal and "upgrade weft" in refusal
    assert edit() == records


@pytest.mark.parametrize("name, old, new, command", [
    ("backup.weft", b"WEFTMETA" + struct.pack("<Q", 1), b"WEFTMETA" + struct.pack("<Q", 99),
     "restore {}/backup.weft {}/cluster"),
    ("cluster/keys/client.key", b"1:", b"99:", "key show {}/cluster/keys/client.key"),
    ("cluster/cluster.toml", b"format_version = 1", b"format_version = 99", "status {}/cluster")],
    ids=["backup", "key", "config"])
def test_a_file_of_a_newer_format_is_refused(stored, name, old, new, command):
    path = stored.top / name
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new, 1))
    words = [word.replace("{}", str(stored.top)) for word in command.split()]
    assert re.search("newer|format version 99", weft(*words, expect=1).stderr)
