"""Mistakes and bad surroundings get an error that names the cause, and harm nothing."""

import contextlib
import errno
import os
import re
import socket
import struct
import tomllib
from pathlib import Path

import pytest

from harness.cluster import weft
from harness.files import MIB, assert_holds, fails_with, noise, opened, write_synced
from harness.mounts import is_mounted
from harness.processes import within

LOOPBACK = "127.0.0.1"


@pytest.fixture
def config(request, scratch):
    """The config of a cluster that never ran, whose coordinator's port this test holds."""
    if request.config.getoption("--local"):
        pytest.skip("needs Weft, not a local directory")
    with socket.create_server((LOOPBACK, 0)) as listener:
        (scratch / "cluster.toml").write_text(f"""format_version = 1
cluster = "test"
provider = "tcp"
[coordinator]
listen = "{LOOPBACK}:{listener.getsockname()[1]}"
dir = "coordinator"
[[meta]]
id = 0
dir = "meta0"
[[storage]]
id = 0
targets = [{{ id = 0, dir = "target0" }}]
[settings]
lease = "4s"
""")
        weft("key", "init", "--cluster", scratch)
        yield scratch / "cluster.toml"


@pytest.mark.parametrize("right, wrong, named", (
    ("[coordinator]", "[coordinator", "cluster.toml:4"),
    ("lease", "leese", "leese"),
    ('"4s"', '"soon"', "soon"),
    ('"4s"', '"5min"', "session_timeout"),
    ('"meta0"', '"target0"', "target0"),
    ('dir = "coordinator"', "", "dir"),
    ("format_version = 1", "format_version = 2", "newer"),
))
def test_a_bad_config_is_refused_with_its_fault(config, right, wrong, named):
    config.write_text(config.read_text().replace(right, wrong))
    for command in (("coordinator", config), ("storage", config, "--id", 0)):
        error = weft(*command, expect=1, timeout=20).stderr
        assert "cluster.toml" in error and named in error
    assert sorted(config.parent.iterdir()) == [config, config.with_name("keys")]


def test_a_missing_config_or_service_is_named(config):
    assert "absent.toml" in weft("coordinator", config.with_name("absent.toml"), expect=1).stderr
    for role in ("meta", "storage"):
        done = weft(role, config, "--id", 7, expect=None, timeout=20)
        assert done.returncode in (1, 2) and "7" in done.stderr.replace(str(config), "")


def test_a_port_in_use_is_named(config):
    address = tomllib.loads(config.read_text())["coordinator"]["listen"]
    error = weft("coordinator", config, expect=1, timeout=30).stderr
    assert address in error and "in use" in error


@pytest.mark.parametrize("role", ("meta", "storage"))
def test_a_directory_that_another_server_holds_is_refused(shared, a, b, role):
    (a / "before").write_bytes(noise(8 * MIB))
    error = weft(role, shared.config, "--id", 0, expect=1, timeout=30).stderr
    assert "holds" in error and str(shared.directory) in error
    assert shared.status()["healthy"]
    (a / "after").write_bytes(noise(8 * MIB, 1))
    assert_holds(b / "before", noise(8 * MIB))
    assert_holds(b / "after", noise(8 * MIB, 1))


def test_another_clusters_data_is_refused_untouched(make_cluster):
    cluster = make_cluster("--servers", 1, "--shards", 1)
    write_synced(cluster.a / "data", noise(MIB))
    cluster.down()
    text = cluster.config.read_text()
    cluster.config.write_text(re.sub(r"(?m)^cluster = .*", 'cluster = "stranger"', text))
    done = weft("up", cluster.directory, expect=1)
    assert "belongs to" in done.stderr and not is_mounted(cluster.a)
    cluster.config.write_text(text)
    cluster.up()
    assert_holds(cluster.a / "data", noise(MIB))


def listening_ports(process):
    """The loopback ports on which this process listens."""
    sockets = set()
    for link in Path(f"/proc/{process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            sockets.add(os.readlink(link))
    loopback = "%08X" % struct.unpack("I", socket.inet_aton(LOOPBACK))
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return [int(row[1].partition(":")[2], 16) for row in rows
            if row[1].startswith(loopback) and row[3] == "0A" and f"socket:[{row[9]}]" in sockets]


def test_garbage_and_idle_connections_harm_no_service(make_cluster):
    cluster = make_cluster("--servers", 1, "--shards", 1)
    write_synced(cluster.a / "before", noise(6 * MIB))
    garbage = (b"", b"\3", b"GET / HTTP/1.1\r\n\r\n", bytes(4096), b"\xff" * 4096,
               b"WEFT" + noise(200), noise(MIB))
    with contextlib.ExitStack() as connections:
        for name, service in cluster.services.items():
            ports = listening_ports(service)
            assert ports, f"{name} listens nowhere"
            for port in ports:
                for stays_open in (False, True):
                    for message in garbage:
                        peer = socket.create_connection((LOOPBACK, port), timeout=30)
                        connections.enter_context(peer)
                        peer.settimeout(0.5)
                        with contextlib.suppress(ConnectionError, TimeoutError):
                            peer.sendall(message)
                        if not stays_open:
                            peer.close()
        cluster.mount(cluster.b)
        assert_holds(cluster.b / "before", noise(6 * MIB))
        write_synced(cluster.b / "after", noise(6 * MIB, 1))
        assert_holds(cluster.a / "after", noise(6 * MIB, 1))
    assert cluster.status()["healthy"]
    assert all(process.alive() for process in cluster.processes())


def overfill(path):
    """Write more than the disk can hold, without fsync."""
    block = noise(4 * MIB)
    with fails_with(errno.ENOSPC), opened(path, os.O_WRONLY | os.O_CREAT) as fd:
        for _ in range(160):
            os.write(fd, block)


def has_room(path, size):
    try:
        write_synced(path, noise(size))
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        return False
    return True


def test_a_full_cluster_gives_enospc_by_close_and_works_after_a_delete(make_cluster, loop_disk):
    disk = loop_disk(512 * MIB)
    cluster = make_cluster("--servers", 2, "--shards", 1, directory=disk.path / "cluster",
                           second_mount=True)
    a, b = cluster.a, cluster.b
    write_synced(a / "kept", noise(8 * MIB))
    overfill(a / "hog")
    assert within(20, lambda: os.statvfs(b).f_bavail * os.statvfs(b).f_frsize < 64 * MIB, 0.2)
    assert_holds(b / "kept", noise(8 * MIB))

    (b / "hog").unlink()
    assert within(40, lambda: has_room(a / "after", 64 * MIB), 0.5)
    assert_holds(b / "after", noise(64 * MIB))
    assert cluster.status()["healthy"]


def test_small_files_leave_room_to_open_and_delete_them(make_cluster, loop_disk):
    disk = loop_disk(128 * MIB)
    cluster = make_cluster("--servers", 1, "--shards", 1, directory=disk.path / "cluster")
    a = cluster.a
    volume = os.statvfs(disk.path)
    with opened(disk.path / "filler", os.O_WRONLY | os.O_CREAT) as fd:
        os.posix_fallocate(fd, 0, volume.f_bavail * volume.f_frsize - 10 * MIB)
    with fails_with(errno.ENOSPC):
        for n in range(10000):
            (a / str(n)).write_bytes(noise(4000, n))
    with fails_with(errno.ENOSPC):
        for n in range(10000):
            os.link(a / "0", a / f"link{n}")

    cluster.down()
    cluster.up()
    assert_holds(a / "0", noise(4000, 0))
    os.truncate(a / "1", 0)
    (a / "2").rename(a / "moved")
    for name in os.listdir(a):
        (a / name).unlink()
    assert within(40, lambda: has_room(a / "after", 4000), 0.5)


def test_a_disk_filled_by_another_program_gives_enospc_and_loses_nothing(make_cluster, loop_disk):
    disk = loop_disk(512 * MIB)
    cluster = make_cluster("--servers", 1, "--shards", 1, directory=disk.path / "cluster")
    write_synced(cluster.a / "kept", noise(8 * MIB))
    with opened(disk.path / "filler", os.O_WRONLY | os.O_CREAT) as fd, fails_with(errno.ENOSPC):
        os.posix_fallocate(fd, 0, 512 * MIB)
    overfill(cluster.a / "hog")

    (disk.path / "filler").unlink()
    assert within(40, lambda: has_room(cluster.a / "after", 8 * MIB), 0.5)
    assert all(process.alive() for process in cluster.processes())
    cluster.down()
    cluster.up()
    for name in ("kept", "after"):
        assert_holds(cluster.a / name, noise(8 * MIB))
