"""weft tier against MinIO: the same bytes or an error, and never a lost only copy."""

import base64
import contextlib
import errno
import hashlib
import json
import mmap
import os
import subprocess
import time
import types
import urllib.parse

import pytest

from harness import libweft
from harness.cluster import PROGRAM, weft, weft_json
from harness.files import (KIB, MIB, KEEP_SIZE, PUNCH_HOLE, assert_bytes, assert_holds,
                           assert_names, fails_with, fallocate, names, noise, opened, put,
                           write_synced)
from harness.processes import Child, within
from harness.s3 import ACCESS_KEY, Proxy, applied, environment

ADA, EVE = 61001, 61003
DEADLINE = 10
DATA = noise(300 * KIB)
THREE_PARTS = noise(17 * MIB + 5)


@pytest.fixture(scope="module")
def proxy(minio, tmp_path_factory):
    credentials = tmp_path_factory.mktemp("aws") / "credentials"
    credentials.write_text(
        f"[wrong]\naws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = wrong\n")
    with Proxy(minio) as made, \
            applied(environment(made.endpoint, AWS_SHARED_CREDENTIALS_FILE=credentials)):
        yield made


@pytest.fixture
def tier(module_cluster, minio, proxy):
    """A new bucket, and a directory that is attached to its "p/", as both nodes see it."""
    cluster = module_cluster("--servers", 2, "--shards", 2,
                             settings={"deadline": f"{DEADLINE}s", "tier.interval": "500ms"})
    bucket = minio.bucket()
    weft("tier", "attach", cluster.a / bucket.name, bucket.url("p"))
    proxy.requests.clear()
    yield types.SimpleNamespace(cluster=cluster, bucket=bucket, a=cluster.a / bucket.name,
                                b=cluster.b / bucket.name)
    proxy.clear()


def states(*paths):
    lines = weft("tier", "status", "--json", *paths).stdout.splitlines()
    return {os.path.basename(each["path"]): each["state"] for each in map(json.loads, lines)}


def state(path):
    return states(path)[path.name]


def refusal(*arguments, **options):
    return weft("tier", *arguments, expect=1, **options).stderr


def release(*paths):
    weft("tier", "archive", *paths)
    weft("tier", "release", *paths)


def gets(proxy, name):
    return sum(method == "GET" and target.endswith(name) for method, target in proxy.requests)


@contextlib.contextmanager
def under_way(*arguments):
    with subprocess.Popen([PROGRAM, "tier", *arguments], text=True, stdout=subprocess.PIPE,
                          stderr=subprocess.PIPE) as command:
        try:
            yield command
        finally:
            command.kill()


def test_a_prefix_of_several_pages_imports_whole_and_fetches_nothing(tier, proxy):
    odd = ["a b", "a+b", "100%", "%2F", "größe", "数据/样本 1", "q?x=1&y#", "deep/er/still/x"]
    objects = {name: name.encode() * 700 for name in odd}
    objects |= {f"many/{n}": b"%d" % n for n in range(1100)} | {"empty": b""}
    tier.bucket.put_many({f"p/{name}": data for name, data in objects.items()})
    tier.bucket.put_many({"p/folder/": b"", "pq": b"outside"})

    report = weft_json("tier", "import", tier.bucket.url("p"), tier.a)
    assert (report["files"], report["skipped"]) == (len(objects), [])
    found = {str(path.relative_to(tier.b)): path.stat().st_size
             for path in tier.b.rglob("*") if path.is_file()}
    assert found == {name: len(data) for name, data in objects.items()}
    assert (tier.b / "folder").is_dir()
    assert all("list-type" in target for _, target in proxy.requests)
    for name in (*odd, "empty", "many/1099"):
        assert_holds(tier.b / name, objects[name])

    tier.bucket.put_many({"p/new": b"new", "p/many/7": b"changed"})
    again = weft_json("tier", "import", tier.a)
    assert (again["files"], again["present"]) == (1, len(objects) - 1)
    assert [each["key"] for each in again["skipped"]] == ["p/many/7"]


def test_keys_that_cannot_be_paths_are_reported(tier, proxy):
    # MinIO takes few of these, so the listing is the proxy's.
    def page(keys, token=None):
        contents = "".join(
            f"<Contents><Key>{urllib.parse.quote(key)}</Key><Size>3</Size><ETag>&quot;e&quot;"
            "</ETag><LastModified>2020-01-01T00:00:00.000Z</LastModified></Contents>"
            for key in sorted(keys))
        more = f"<NextContinuationToken>{token}</NextContinuationToken>" if token else ""
        return (f"<ListBucketResult><EncodingType>url</EncodingType><IsTruncated>"
                f"{str(bool(token)).lower()}</IsTruncated>{more}{contents}"
                "</ListBucketResult>").encode()

    bad = ["p/../up", "p/./x", "p//x", "p/a//b", "p/bytes/", "p/" + "n" * 256, "p/both", "p/z"]
    proxy.answer("GET", "continuation-token=second", status=200, body=page(["p/z/in"]))
    proxy.answer("GET", "prefix=p/z/", status=200, body=page(["p/z/in"]))
    proxy.answer("GET", "max-keys=1000", status=200,
                 body=page([*bad, "p/both.txt", "p/both/in"], "second"))
    report = weft_json("tier", "import", tier.a)
    assert_names([each["key"] for each in report["skipped"]], bad)
    assert names(tier.b) == ["both", "both.txt", "z"]
    assert names(tier.b / "both") == names(tier.b / "z") == ["in"]
    assert not (tier.b.parent / "up").exists()


def test_archive_release_and_read_give_back_the_same_bytes(tier, proxy):
    files = {"empty": b"", "tiny +%é": b"tiny", "medium": DATA, "large": THREE_PARTS,
             "sparse": b"head" + bytes(4 * MIB - 4)}
    for name, data in files.items():
        write_synced(tier.a / name, data.rstrip(b"\0"))
        os.truncate(tier.a / name, len(data))
    before = (tier.b / "large").stat()
    assert "not archived" in refusal("release", tier.a / "large")

    weft("tier", "archive", tier.a)
    assert states(tier.b) == dict.fromkeys(files, "archived")
    for name, data in files.items():
        assert_bytes(tier.bucket.get(f"p/{name}"), data, name)
    used = tier.cluster.used_bytes()
    weft("tier", "release", tier.a)
    assert states(tier.b) == dict.fromkeys(files, "released") | {"empty": "archived"}
    assert within(20, lambda: tier.cluster.used_bytes() <= used - 17 * MIB, 0.2)
    assert (tier.b / "large").stat().st_blocks == 1
    weft("fsck", tier.cluster.a)

    proxy.requests.clear()
    readers = [Child(assert_holds, node / "large", THREE_PARTS) for node in (tier.a, tier.b) * 2]
    for reader in readers:
        reader.result()
    assert gets(proxy, "large") == 3
    weft("tier", "fetch", tier.a)
    assert states(tier.b) == dict.fromkeys(files, "archived")
    for name, data in files.items():
        assert_holds(tier.b / name, data)
    after = (tier.b / "large").stat()
    assert all(getattr(after, field) == getattr(before, field)
               for field in ("st_size", "st_blocks", "st_mtime_ns", "st_ctime_ns"))
    assert (tier.b / "sparse").stat().st_blocks * 512 <= MIB
    weft("fsck", tier.cluster.a)


def test_programs_use_a_released_file_as_any_other(tier, proxy):
    uses = "written appended punched cut emptied mapped native migrated held".split()
    for name in uses:
        write_synced(tier.a / name, DATA)
    with opened(tier.b / "held", os.O_WRONLY) as held:
        put(held, b"1", 0)
        release(tier.a)
        proxy.requests.clear()
        put(held, b"2", 1)

    with opened(tier.b / "written", os.O_WRONLY) as fd:
        put(fd, b"new", 5)
    with opened(tier.b / "appended", os.O_WRONLY | os.O_APPEND) as fd:
        put(fd, b"end")
    with opened(tier.b / "punched", os.O_WRONLY) as fd:
        fallocate(fd, PUNCH_HOLE | KEEP_SIZE, 0, 8 * KIB)
    os.truncate(tier.b / "cut", 10 * KIB)
    (tier.b / "emptied").write_bytes(b"again")

    def map_it():  # In a child, since a page fault keeps the proxy's threads from running.
        with opened(tier.b / "mapped") as fd, mmap.mmap(fd, 0, prot=mmap.PROT_READ) as pages:
            assert_bytes(pages[:], DATA)

    Child(map_it).result()
    with libweft.native(tier.b / "native") as file:
        assert_bytes(libweft.read(file, 0, len(DATA)), DATA)
    weft("migrate", "-c", 2, "-S", "64K", tier.b / "migrated")
    with opened(tier.b / "migrated") as fd:
        assert os.lseek(fd, 0, os.SEEK_HOLE) == len(DATA)
    assert gets(proxy, "emptied") == gets(proxy, "migrated") == 0

    for name, data in {"written": DATA[:5] + b"new" + DATA[8:], "appended": DATA + b"end",
                       "punched": bytes(8 * KIB) + DATA[8 * KIB:], "cut": DATA[:10 * KIB],
                       "emptied": b"again", "held": b"12" + DATA[2:]}.items():
        assert_holds(tier.a / name, data)
        assert state(tier.a / name) == "resident"
    assert_holds(tier.b / "migrated", DATA)
    assert weft_json("getstripe", tier.a / "migrated")["extents"][0]["stripe_count"] == 2


def test_no_object_that_a_file_needs_or_a_stranger_wrote_is_replaced(tier):
    path = tier.a / "x"
    write_synced(path, DATA)
    release(path)
    path.rename(tier.a / "y")
    write_synced(path, b"second")
    assert "holds another file" in refusal("archive", path)
    assert_holds(tier.b / "y", DATA)
    weft("tier", "archive", tier.a / "y")
    weft("tier", "archive", path)
    write_synced(path, b"third!")
    weft("tier", "archive", path)
    assert tier.bucket.get("p/x") == b"third!"

    twin = tier.a.with_name(tier.a.name + "-twin")
    weft("tier", "import", tier.bucket.url("p"), twin)
    write_synced(path, b"fourth")
    assert "holds another file" in refusal("archive", path)
    assert_holds(twin / "x", b"third!")

    tier.bucket.put("p/theirs", b"theirs")
    write_synced(tier.a / "theirs", b"ours")
    assert "someone else" in refusal("archive", tier.a / "theirs")
    (tier.a / "y").unlink()
    assert tier.bucket.list() == {"p/x": 6, "p/y": len(DATA), "p/theirs": 6}


def test_an_object_changed_behind_our_back_is_an_error_and_frees_nothing(tier):
    for name in ("changed", "gone", "kept", "lost"):
        write_synced(tier.a / name, DATA)
    weft("tier", "archive", tier.a)
    weft("tier", "release", tier.a / "changed", tier.a / "gone")
    tier.bucket.put_many({"p/changed": DATA[::-1], "p/kept": DATA[::-1]})
    tier.bucket.delete("p/gone")
    tier.bucket.delete("p/lost")

    for name in ("changed", "gone"):
        with fails_with(errno.EIO):
            (tier.b / name).read_bytes()
        assert tier.bucket.url(f"p/{name}") in refusal("fetch", tier.a / name)
    assert tier.bucket.url("p/changed") in "".join(tier.cluster.logs().values())
    for name in ("kept", "lost"):
        assert tier.bucket.url(f"p/{name}") in refusal("release", tier.a / name)
        assert state(tier.a / name) == "resident"
        assert_holds(tier.b / name, DATA)
    release(tier.a / "lost")


def test_nothing_is_released_to_an_object_that_is_cold_or_will_expire(tier, proxy):
    file = tier.a / "file"
    write_synced(file, DATA)
    weft("tier", "archive", file)
    for header in ({"x-amz-storage-class": "GLACIER"}, {"x-amz-storage-class": "DEEP_ARCHIVE"},
                   {"x-amz-archive-status": "ARCHIVE_ACCESS"}):
        proxy.add_headers("HEAD", headers=header)
        assert "cold storage" in refusal("release", file)

    rule = (b"<LifecycleConfiguration><Rule><ID>old</ID><Status>Enabled</Status><Filter/>"
            b"<Expiration><Days>30</Days></Expiration></Rule></LifecycleConfiguration>")
    md5 = base64.b64encode(hashlib.md5(rule).digest()).decode()
    tier.bucket.call("PUT", query={"lifecycle": ""}, body=rule, headers={"content-md5": md5})
    assert "lifecycle rule" in refusal("release", file)
    assert state(file) == "archived"

    tier.bucket.put("p/theirs", DATA)
    for verb, name in ("import", ""), ("fetch", "theirs"), ("release", "theirs"):
        weft("tier", verb, tier.a / name)

    tier.bucket.call("DELETE", query={"lifecycle": ""})
    proxy.add_headers("HEAD", headers={"x-amz-storage-class": "GLACIER_IR"})
    weft("tier", "release", file)
    proxy.refuse("GET", status=403, code="InvalidObjectState", times=None)
    assert "restore it" in refusal("fetch", file)


def test_a_versioned_bucket_gives_a_released_file_back_once_the_newer_versions_go(tier):
    tier.bucket.call("PUT", query={"versioning": ""}, body=b"<VersioningConfiguration>"
                     b"<Status>Enabled</Status></VersioningConfiguration>")
    write_synced(tier.a / "file", DATA)
    release(tier.a / "file")
    newer = [tier.bucket.call(method, "p/file")[0].headers["x-amz-version-id"]
             for method in ("PUT", "DELETE")]
    for words in ("has been deleted", "has changed"):
        assert words in refusal("fetch", tier.a / "file")
        tier.bucket.call("DELETE", "p/file", query={"versionId": newer.pop()})
    assert_holds(tier.b / "file", DATA)


def test_a_name_that_is_not_utf_8_cannot_be_archived(tier):
    file = tier.a / os.fsdecode(b"caf\xe9")
    write_synced(file, DATA)
    assert "UTF-8" in refusal("archive", file)
    assert not tier.bucket.list()


@pytest.mark.parametrize("data", (DATA, THREE_PARTS), ids=("whole", "parts"))
def test_a_file_written_during_its_archiving_is_not_marked(tier, proxy, data):
    write_synced(tier.a / "file", data)
    rule = proxy.hold("PUT", times=None)
    with under_way("archive", tier.a / "file") as command:
        rule.wait()
        assert tier.bucket.uploads("p/file") == (1 if data is THREE_PARTS else 0)
        with opened(tier.b / "file", os.O_WRONLY) as fd:
            put(fd, b"new", 0)
            rule.release()
            assert "changed while it was archived" in command.communicate()[1]
    assert "not archived" in refusal("release", tier.a / "file")
    assert tier.bucket.uploads("p/file") == 0
    weft("tier", "archive", tier.a / "file")
    assert_bytes(tier.bucket.get("p/file"), b"new" + data[3:])


def test_busy_stores_and_cut_connections_cost_a_retry(tier, proxy):
    write_synced(tier.a / "file", THREE_PARTS)
    rules = [proxy.refuse("PUT", "partNumber=1", times=2),
             proxy.cut_request("PUT", "partNumber=2", after=1000),
             proxy.lose_answer("POST", "uploadId")]
    release(tier.a / "file")
    rules += [proxy.refuse("GET", "file", times=2), proxy.cut("GET", "file", after=2)]
    assert_holds(tier.b / "file", THREE_PARTS)
    assert [rule.hits for rule in rules] == [2, 1, 1, 2, 1]


def test_wrong_credentials_and_a_missing_bucket_are_named(tier, proxy):
    other = tier.a / "other"
    assert "NoSuchBucket" in refusal("import", "s3://missing/p", other)
    assert "SignatureDoesNotMatch" in refusal("attach", other, tier.bucket.url(),
                                              "--profile", "wrong")
    assert not other.exists()

    write_synced(tier.a / "file", DATA)
    weft("tier", "archive", tier.a / "file")
    proxy.refuse(status=403, code="InvalidAccessKeyId", times=None)
    assert tier.bucket.url("p/file") in refusal("release", tier.a / "file")
    assert state(tier.a / "file") == "archived"
    assert "weft tier attach" in refusal("archive", tier.cluster.a)
    weft("tier", "policy", tier.a, "--release-above", "101%", expect=2)


def test_a_fetch_may_outlast_the_deadline_but_a_store_that_stays_busy_is_an_error(tier, proxy):
    write_synced(tier.a / "slow", DATA)
    write_synced(tier.a / "refused", DATA)
    release(tier.a / "slow")
    rule = proxy.hold("GET", "slow", times=None)
    killed = Child(assert_holds, tier.b / "slow", DATA)
    rule.wait()
    reader = Child(assert_holds, tier.b / "slow", DATA)
    since = time.monotonic()

    proxy.refuse("PUT", times=None)
    assert "SlowDown" in refusal("archive", tier.a / "refused")
    assert state(tier.a / "refused") == "resident"
    assert killed.kill()
    assert not reader.ready(max(0, since + DEADLINE + 0.5 - time.monotonic()))
    rule.release()
    reader.result()


def test_policies_archive_and_release_by_age_and_by_fullness(tier):
    for hours, name in enumerate(("new", "aging", "open", "old")):
        write_synced(tier.a / name, DATA)
        os.utime(tier.a / name, (0, time.time() - hours * 3600))

    def settles_at(**wanted):
        assert within(30, lambda: states(tier.a) == wanted, 0.1), states(tier.a)

    with opened(tier.b / "open"):
        weft("tier", "policy", tier.a, "--archive-after", "30min", "--release-after", "90min")
        settles_at(new="resident", aging="archived", open="archived", old="released")
    settles_at(new="resident", aging="archived", open="released", old="released")
    weft("tier", "policy", tier.a, "--release-above", "500K")
    settles_at(new="resident", aging="released", open="released", old="released")
    weft("tier", "policy", tier.a, "--release-above", "0%")
    settles_at(new="released", aging="released", open="released", old="released")
    weft("tier", "detach", tier.a)
    assert_holds(tier.b / "new", DATA)


@pytest.mark.root
def test_owners_archive_readers_fetch_and_quotas_hold(tier, scratch):
    path = tier.a / "file"
    write_synced(path, DATA)
    os.chown(path, ADA, ADA)
    assert "server key" in refusal("attach", tier.a, tier.bucket.url("p"), user=ADA)
    assert "only the owner" in refusal("archive", path, user=EVE)
    weft("tier", "archive", path, user=ADA)
    assert "only the owner" in refusal("release", path, user=EVE)
    weft("tier", "release", path, user=ADA)

    weft("setquota", "-u", ADA, "-B", "100K", tier.cluster.a)
    assert "quota" in refusal("fetch", path, user=EVE)
    weft("setquota", "-u", ADA, "-B", 0, tier.cluster.a)
    weft("key", "new", scratch / "ro.key", "--cluster", tier.cluster.config, "--read-only")
    weft("mount", tier.cluster.config, scratch / "ro", "--key", scratch / "ro.key")
    seen = scratch / "ro" / tier.a.name / "file"
    assert_holds(seen, DATA)
    assert "Read-only" in refusal("release", seen)
    subprocess.run(["umount", scratch / "ro"], check=True)


def test_a_killed_mover_costs_a_retry(tier, proxy):
    write_synced(tier.a / "file", DATA)
    release(tier.a / "file")
    rule = proxy.hold("GET", "file", times=None)
    reader = Child(assert_holds, tier.b / "file", DATA)
    rule.wait()
    for id in (0, 1):
        tier.cluster.services["storage", id].kill()
    rule.release()
    for id in (0, 1):
        tier.cluster.start_service("storage", id)
    reader.result()
    tier.cluster.await_healthy()
    weft("fsck", tier.cluster.a)


def test_a_file_released_since_the_backup_is_not_lost_by_a_restore(tier, scratch):
    write_synced(tier.a / "file", DATA)
    write_synced(tier.a / "overwritten", DATA)
    for name in ("small", "later"):
        write_synced(tier.a / name, b"small")
    weft("tier", "archive", tier.a)
    weft("tier", "release", tier.a / "small")
    weft("backup", scratch / "backup", tier.cluster.a)
    used = tier.cluster.used_bytes()
    weft("tier", "release", tier.a / "file")
    assert within(20, lambda: tier.cluster.used_bytes() <= used - len(DATA), 0.2)
    with opened(tier.a / "overwritten", os.O_WRONLY) as fd:
        put(fd, b"new", 0)
        os.fsync(fd)
    for name in ("small", "later"):
        with opened(tier.a / name, os.O_WRONLY | os.O_APPEND) as fd:
            put(fd, DATA)
    tier.cluster.down()
    weft("restore", scratch / "backup", tier.cluster.directory)
    tier.cluster.up()
    tier.cluster.mount(tier.cluster.b)
    assert "not archived" in refusal("release", tier.b / "overwritten")
    assert_holds(tier.b / "overwritten", b"new" + DATA[3:])
    assert state(tier.b / "file") == "released"
    assert_holds(tier.b / "file", DATA)
    # The shard counts the blocks that it did not know of, in order of inode.
    assert within(30, lambda: (tier.b / "later").stat().st_blocks * 512 >= len(DATA), 0.1)
    assert state(tier.b / "small") == "released"
    assert_holds(tier.b / "small", b"small")


@pytest.mark.slow
def test_a_restored_shard_releases_nothing_until_it_has_checked_its_files(tier, scratch):
    cluster, path = tier.cluster, tier.b / "file"
    weft("setstripe", "-c", 1, "-i", 1, path)
    write_synced(path, DATA)
    weft("tier", "archive", path)
    weft("backup", scratch / "backup", cluster.a)
    with opened(path, os.O_WRONLY) as fd:
        put(fd, b"new", 0)
        os.fsync(fd)
    cluster.down()
    weft("restore", scratch / "backup", cluster.directory)
    for service in set(cluster.services) - {("storage", 1)}:
        cluster.start_service(*service)

    # The shards wait 20 s for the file's server, and then let clients in.
    mount = ("mount", cluster.config, cluster.a)
    assert within(120, lambda: weft(*mount, expect=None).returncode == 0, 0.1)
    assert within(60, lambda: "releases nothing" in refusal("release", tier.a / "file"), 0.1)
    cluster.up()
    cluster.mount(cluster.b)
    assert within(60, lambda: state(path) == "resident", 0.1)
    assert_holds(path, b"new" + DATA[3:])


@pytest.mark.parametrize("restart_first", (False, True))
def test_a_file_just_written_stays_archived_when_its_shard_restarts(tier, restart_first):
    def restart_shards():
        for id in range(2):
            tier.cluster.services["meta", id].kill()
        for id in range(2):
            tier.cluster.start_service("meta", id)

    with opened(tier.a / "file", os.O_WRONLY | os.O_CREAT) as fd:
        put(fd, DATA)
        os.fsync(fd)
        if restart_first:
            restart_shards()
    weft("tier", "archive", tier.a / "file")
    if not restart_first:
        restart_shards()
    # The shard looks into what was being written, a second after every client is back.
    (tier.b / "other").write_bytes(DATA)
    assert not within(3, lambda: state(tier.b / "file") != "archived", interval=0.2)
    weft("tier", "release", tier.b / "file")
    assert_holds(tier.a / "file", DATA)
