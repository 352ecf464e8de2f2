"""Keys, as users and administrators meet them. tests/sim/trust_test.cc has the nodes that cheat."""

import contextlib
import errno
import os
import shutil
import subprocess
import time

import pytest

from harness import libweft
from harness.cluster import PROGRAM, weft, weft_json
from harness.files import assert_holds, fails_with, mode_of, names, noise, opened
from harness.mounts import detach_below
from harness.processes import Child, as_user, run, within

MIB = 1 << 20
ADA, NOBODY = 61001, 65534
DATA = noise(3 * MIB)


@pytest.fixture
def mount_with(shared, scratch):
    """Mounts the shared cluster with a new key that has these flags."""
    def mount(*flags, mount_flags=()):
        key, path = scratch / "team.key", scratch / "limited"
        weft("key", "new", key, "--cluster", shared.config, *flags)
        weft("mount", shared.config, path, "--key", key, *mount_flags)
        return path

    yield mount
    detach_below(scratch)


def copy_config(cluster, folder, *keys):
    """The cluster's config on a host that has only these key files."""
    (folder / "keys").mkdir(parents=True)
    for key in keys:
        shutil.copy(key, folder / "keys")
    return shutil.copy(cluster.config, folder)


def test_up_makes_private_keys_that_no_log_shows(shared):
    for name in ("server.key", "client.key"):
        key = shared.directory / "keys" / name
        assert mode_of(key) == 0o600
        assert weft_json("key", "show", key)["kind"] == key.stem
        secret = key.read_text()[16:40]
        assert not any(secret in text for text in shared.logs().values())


def test_no_key_and_a_wrong_key_are_refused_with_the_cause(shared, scratch):
    config = copy_config(shared, scratch / "host")
    mount = ("mount", config, scratch / "mnt")
    assert "cannot read the key" in weft(*mount, expect=1).stderr
    weft("key", "init", "--cluster", config)
    assert "the key is not this cluster's" in weft(*mount, expect=1).stderr
    assert "the key is not this cluster's" in weft("status", config, expect=1).stdout
    with open(config, "r+") as file:
        text = file.read()
        file.seek(0)
        file.write('keys = "none"\n' + text)
    assert "the key is not this cluster's" in weft(*mount, expect=1).stderr
    assert not os.path.ismount(scratch / "mnt")


def test_a_client_key_looks_but_neither_serves_nor_administers(shared, scratch):
    config = copy_config(shared, scratch / "host", shared.directory / "keys/client.key")
    assert weft_json("status", config)["healthy"]
    for command in (("fsck",), ("scrub",), ("backup", scratch / "backup")):
        assert "server key" in weft(*command, "--cluster", config, expect=1).stderr
    assert "server.key" in weft("key", "new", scratch / "x.key", "--cluster", config,
                                expect=1).stderr
    shutil.copy(shared.directory / "keys/client.key", scratch / "host/keys/server.key")
    assert "not the server key" in weft("storage", config, "--id", 0, expect=1).stderr


@pytest.mark.root
def test_a_user_without_a_key_has_the_mounts_pass(shared, a):
    assert weft_json("status", a, user=ADA)["healthy"]
    assert "server key" in weft("fsck", a, user=ADA, expect=1).stderr
    assert "cannot read the key" in weft("status", shared.config, user=ADA, expect=1).stderr
    (a / "file").write_bytes(DATA)
    libweft.call("version")

    def read():
        with as_user(ADA), libweft.native(a / "file") as file:
            return libweft.read(file, 0, len(DATA)) == DATA

    assert Child(read).result()


def test_a_read_only_key_reads_and_nothing_else(a, mount_with):
    (a / "file").write_bytes(DATA)
    here = mount_with("--read-only") / a.name
    assert_holds(here / "file", DATA)
    with opened(here / "file") as fd:
        os.fsync(fd)
    with libweft.native(here / "file") as file:
        assert libweft.read(file, 0, len(DATA)) == DATA
    with fails_with(errno.EROFS):
        (here / "new").touch()


@pytest.mark.root
def test_root_is_nobody_under_a_key_that_squashes_it(a, mount_with):
    for name, owner, mode in (("roots", 0, 0o600), ("adas", ADA, 0o600), ("open", 0, 0o644)):
        (a / name).write_bytes(DATA)
        os.chown(a / name, owner, owner)
        (a / name).chmod(mode)
    a.chmod(0o1777)
    here = mount_with("--root-squash") / a.name

    assert_holds(here / "open", DATA)
    for refused in (lambda: (here / "roots").read_bytes(), lambda: (here / "adas").read_bytes(),
                    lambda: (here / "open").write_bytes(b""), lambda: os.truncate(here / "adas", 0),
                    lambda: (here / "adas").unlink(), lambda: (here / "adas").chmod(0o666),
                    lambda: (here / "adas").rename(here / "mine"),
                    lambda: (here.parent / "x").mkdir(),
                    lambda: os.setxattr(here / "adas", "user.x", b"")):
        with fails_with(errno.EACCES, errno.EPERM):
            refused()
    with as_user(ADA):
        assert_holds(here / "adas", DATA)

    (here / "new").write_bytes(DATA)
    assert ((a / "new").stat().st_uid, (a / "new").stat().st_gid) == (NOBODY, NOBODY)
    with fails_with(errno.EPERM):
        os.chown(here / "new", 0, 0)
    with libweft.native(here / "new", os.O_RDWR) as file:
        libweft.write(file, 0, DATA[::-1])
    assert_holds(a / "new", DATA[::-1])


def test_a_key_for_a_project_mounts_it_and_can_work_there(a, mount_with):
    project = a / "vision"
    (project / "old").mkdir(parents=True)
    (project / "old/file").write_bytes(DATA)
    weft("setquota", "-p", project, "-B", "64M")
    top = mount_with("--subdir", project)
    assert top.stat().st_ino == project.stat().st_ino and names(top) == names(project)
    assert os.statvfs(top).f_blocks * os.statvfs(top).f_frsize == 64 * MIB
    assert_holds(top / "old/file", DATA)

    (top / "old/file").rename(top / "moved")
    (top / "old").rmdir()
    with libweft.native(top / "moved", os.O_RDWR) as file:
        libweft.write(file, 0, DATA[::-1])
    assert_holds(project / "moved", DATA[::-1])
    assert within(20, lambda: weft_json("quota", "-p", top)["quotas"][0]["used_files"] == 2, 0.2)


def test_only_a_projects_own_directory_gets_a_key(shared, a, scratch):
    (a / "vision/below").mkdir(parents=True)
    make = ("key", "new", scratch / "team.key", "--cluster", shared.config, "--subdir")
    assert "weft setquota -p" in weft(*make, a / "vision", expect=1).stderr
    weft("setquota", "-p", a / "vision")
    assert "inside a project" in weft(*make, a / "vision/below", expect=1).stderr
    assert not (scratch / "team.key").exists()


def test_a_mount_of_a_subdirectory_stays_coherent_at_its_top(a, mount_with):
    top = mount_with(mount_flags=("--subdir", f"/{a.name}/"))
    assert top.stat().st_ino == a.stat().st_ino and names(top) == names(a)
    (a / "file").write_bytes(DATA)
    a.chmod(0o750)
    assert mode_of(top) == 0o750
    (top / "file").rename(top / "moved")
    assert_holds(a / "moved", DATA)


@pytest.mark.root
def test_a_container_uses_a_bound_directory_with_no_key_and_no_network(a, scratch):
    (a / "file").write_bytes(DATA)
    a.chmod(0o777)
    (scratch / "data").mkdir()
    run("setpriv", f"--reuid={ADA}", f"--regid={ADA}", "--clear-groups",
        "unshare", "--map-root-user", "--mount", "--net", "sh", "-c",
        'mount --bind "$0" "$1" && cp "$1/file" "$1/copy"', a, scratch / "data")
    assert_holds(a / "copy", DATA)
    assert (a / "copy").stat().st_uid == ADA


def test_a_subdirectory_that_is_not_there_is_named(shared, scratch):
    error = weft("mount", shared.config, scratch / "mnt", "--subdir", "no/such", expect=1).stderr
    assert "/no/such: No such file" in error


def test_a_key_ends_when_it_is_revoked_or_expires(make_cluster, scratch):
    cluster = make_cluster("--servers", 1, "--shards", 1, settings={"capability_life": "1s"})
    weft("key", "new", scratch / "old.key", "--cluster", cluster.config)
    ends = weft_json("key", "new", scratch / "brief.key", "--cluster", cluster.config,
                     "--expires", "1s")["expires_unix_seconds"]
    cluster.down()
    cluster.config.write_text('revoked_keys = ["old"]\n' + cluster.config.read_text())
    cluster.up()

    (cluster.a / "file").write_bytes(DATA)
    with libweft.native(cluster.a / "file") as file:
        assert libweft.read(file, 0, MIB) == DATA[:MIB]
        ends = max(ends, time.time() + 1)
        assert within(5, lambda: time.time() > ends)
        assert libweft.read(file, 0, MIB) == DATA[:MIB]  # Each call gets a new capability.
    for name, cause in (("old", "is revoked"), ("brief", "has expired")):
        assert cause in weft("mount", cluster.config, cluster.b, "--key", scratch / f"{name}.key",
                             expect=1).stderr


@pytest.mark.slow
@pytest.mark.unsanitized("a sanitizer's own memory counts as resident")
def test_a_flood_from_a_peer_without_a_key_costs_little_memory_and_stops_no_client(make_cluster):
    cluster = make_cluster("--servers", 1, "--shards", 1)
    (cluster.a / "file").write_bytes(DATA)
    status = cluster.status()
    before = {name: process.resident_bytes() for name, process in cluster.services.items()}

    with contextlib.ExitStack() as flood:
        strangers = [flood.enter_context(subprocess.Popen(
            [PROGRAM.parent / "stranger", status["cluster"], service["role"], service["address"]],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE)) for service in status["services"]]
        assert within(30, lambda: all(
            "over 64 KiB" in text and "refused a peer" in text
            for name, text in cluster.logs().items() if not name.startswith("mount")), 0.2)
        cluster.mount(cluster.b)
        for number in range(20):
            (cluster.b / str(number)).write_bytes(DATA[number:])
            assert_holds(cluster.a / str(number), DATA[number:])
        sent = [int(stranger.communicate()[0]) for stranger in strangers]

    assert min(sent) > 1000
    assert cluster.each("meta", "sessions") == [2]
    growth = {name: process.resident_bytes() - before[name]
              for name, process in cluster.services.items()}
    print(f"sent {sent}, and the services grew by {growth}")
    assert max(growth.values()) < 64 * MIB
    assert all(len(text) < MIB // 8 for text in cluster.logs().values())
