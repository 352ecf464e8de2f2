"""`weft init` and `weft join` on loopback, where each copy of the config stands for a host."""

import contextlib
import json
import shutil
import socket
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import new_cluster
from harness.cluster import weft, weft_json
from harness.files import MIB, assert_holds, noise, write_synced


def contents(directory):
    """All that a change below it would show in."""
    return {path: (path.stat().st_mtime_ns, path.stat().st_mode,
                   path.is_file() and path.read_bytes())
            for path in (directory, *directory.rglob("*"))}


def join(host, *words, expect=0):
    done = weft("join", *words, "--cluster", host.config, "--json", expect=expect)
    return done.stderr if expect else [json.loads(line) for line in done.stdout.splitlines()]


@pytest.fixture
def new_host(request, scratch):
    """The first is a new cluster's, and runs its coordinator. Later ones copy its files."""
    hosts = []
    with contextlib.ExitStack() as made:
        def make():
            host = new_cluster(request, scratch / f"host{len(hosts)}")
            made.callback(host.destroy)
            hosts.append(host)
            if host is not hosts[0]:
                shutil.copytree(hosts[0].directory / "keys", host.directory / "keys")
                shutil.copy(hosts[0].config, host.config)
                (host.directory / "logs").mkdir()
                return host
            with socket.create_server(("127.0.0.1", 0)) as probe:
                address = "127.0.0.1:%d" % probe.getsockname()[1]
            weft("init", host.directory, "--coordinator", address, "--provider", "tcp")
            join(host, "coordinator")
            return host

        yield make


def test_hosts_that_join_at_once_get_ids_of_their_own_and_keep_them(new_host):
    first = new_host()
    hosts = [new_host() for _ in range(3)]

    def join_both(host):
        return (join(host, "storage", host.directory / "a", host.directory / "b")
                + join(host, "meta", host.directory / "m"))

    with ThreadPoolExecutor(len(hosts)) as pool:
        joined = list(pool.map(join_both, hosts))
    first.await_healthy()
    assert sorted(first.each("meta", "shard")) == [0, 1, 2]
    assert sorted(target["id"] for targets in first.each("storage", "targets")
                  for target in targets) == list(range(6))
    first.mount(first.b)
    write_synced(first.b / "data", noise(20 * MIB))

    host, text, pids = hosts[0], hosts[0].config.read_text(), first.each("storage", "pid")
    running = [{**service, "started": False} for service in joined[0]]
    assert join_both(host) == running
    assert host.config.read_text() == text and first.each("storage", "pid") == pids

    # A config that is handed out anew lacks the host's servers, whether or not they run.
    shutil.copy(first.config, host.config)
    assert join_both(host) == running
    weft("down", host.directory)
    shutil.copy(first.config, host.config)
    assert join_both(host) == joined[0]
    assert host.config.read_text() == text
    first.unmount(first.b)
    first.mount(first.b)
    assert_holds(first.b / "data", noise(20 * MIB))

    more = join(host, "storage", host.directory / "a", host.directory / "c")
    assert [(service["id"], service["started"]) for service in more] == \
        [(joined[0][0]["id"], False), (3, True)]


def test_a_shard_with_one_copy_moves_to_a_host_that_joins(new_host):
    old, new = new_host(), new_host()
    join(old, "storage", old.directory / "a")
    join(old, "meta", old.directory / "m")
    old.await_healthy()
    old.mount(old.b)
    write_synced(old.b / "data", noise(MIB))
    old.unmount(old.b)

    join(new, "meta", new.directory / "m", "--shard", 0)
    old.await_healthy()
    weft("drain", old.directory, "--meta", 0)
    weft("retire", old.directory, "--meta", 0)
    old.await_healthy()
    assert old.each("meta", "id") == [1]
    old.mount(old.b)
    assert_holds(old.b / "data", noise(MIB))


def test_a_drive_that_is_not_blank_is_refused_untouched(new_host, make_cluster, scratch):
    other = make_cluster("--servers", 1, "--shards", 1)
    other.down()
    host = new_host()
    drives = scratch / "drives"
    (drives / "blank").mkdir(parents=True)
    (drives / "photos/data").mkdir(parents=True)
    (drives / "file").touch()
    shutil.copytree(other.directory / "storage0/target0", drives / "target")
    shutil.copytree(other.directory / "meta0", drives / "meta")
    shutil.copytree(other.directory / "storage0/target0", drives / "unlocked")
    (drives / "unlocked/weft.lock").unlink()
    before, text = contents(drives), host.config.read_text()

    for role, name, cause in (("storage", "photos", 'other data, such as "data"'),
                              ("meta", "photos", "other data"),
                              ("storage", "file", "Not a directory"),
                              ("storage", "target", "belongs to cluster"),
                              ("storage", "unlocked", "belongs to cluster"),
                              ("meta", "meta", "belongs to cluster"),
                              ("storage", "meta", "other data"),
                              ("storage", "blank/inner", "overlap"),
                              ("storage", "unmounted/weft", "No such file")):
        assert cause in join(host, role, drives / "blank", drives / name, expect=1)
    assert host.config.read_text() == text

    # A config that was written by hand is held to the same.
    for name, cause in (("photos", "other data"), ("target", "belongs to"), ("meta", "other data")):
        host.config.write_text(
            f'{text}[[storage]]\nid = 0\ntargets = [{{ id = 0, dir = "{drives / name}" }}]\n')
        assert cause in weft("storage", host.config, "--id", 0, expect=1).stderr
    assert contents(drives) == before


def test_join_refuses_what_contradicts_the_config(new_host):
    host = new_host()
    drive = host.directory / "drive"
    drive.mkdir(0o755)
    join(host, "storage", drive, "--pool", "fast")
    assert drive.stat().st_mode & 0o777 == 0o700
    text = host.config.read_text()
    for words, cause in ((("meta", drive), "storage 0"),
                         (("storage", drive / "inner"), "storage 0"),
                         (("storage", drive, "--pool", "slow"), "other flags"),
                         (("storage", drive, "--metrics-port", 9), "other flags"),
                         (("storage", host.directory / "new", "--pool", "a b"), '"a b"'),
                         (("meta", host.directory / "new", "--shard", 1), "without gaps")):
        assert cause in join(host, *words, expect=1)
    for words in (("client",), ("storage",), ("coordinator", drive), ("meta", drive, "--pool", "a"),
                  ("storage", drive, "--shard", 0), ("meta", drive, drive, "--port", 9),
                  ("coordinator", "--metrics-port", 9)):
        join(host, *words, expect=2)
    assert "weft join" in weft("up", host.directory, expect=1).stderr
    assert host.config.read_text() == text


def test_init_takes_each_form_of_address_and_replaces_nothing(scratch):
    made = weft_json("init", scratch, "--coordinator", "a.example,10.0.0.2:9000", "--copies", 2,
                     "--coordinator", "::2,[::3],[::3]:9000", "--metrics-port", 9470)
    config = tomllib.loads((scratch / "cluster.toml").read_text())
    assert [each["listen"] for each in config["coordinator"]] == \
        ["a.example:7400", "10.0.0.2:9000", "[::2]:7400", "[::3]:7400", "[::3]:9000"]
    assert [each["metrics"] for each in config["coordinator"]] == ["*:9470"] * 4 + ["*:9471"]
    assert config["cluster"] == made["cluster"] and config["settings"] == {"copies": 2}
    assert {key.name: key.stat().st_mode & 0o777 for key in scratch.glob("keys/*.key")} == \
        {"server.key": 0o600, "client.key": 0o600, "etcd.key": 0o600}
    before = contents(scratch)
    assert "already" in weft("init", scratch, "--coordinator", "b", expect=1).stderr

    for words in ((), ("a,b",), ("a,a,a",), ("a b",), ("0.0.0.0",), ("a:0",), ("*",),
                  ("a", "--network", "10.0.0.0"), ("a", "--network", "10.0.0.0/33"),
                  ("a", "--etcd-endpoint", "b"), ("a", "--copies", 4)):
        weft("init", scratch / "new", *("--coordinator",) * bool(words), *words, expect=2)
    assert contents(scratch) == before

    weft("init", scratch / "new", "--coordinator", "a,b", "--etcd-endpoint", "http://c:2379")
    assert tomllib.loads((scratch / "new/cluster.toml").read_text())["etcd"] == \
        {"endpoints": ["http://c:2379"]}
