"""Several coordinators, with the map in a real etcd."""

import contextlib
import http.server
import os
import shutil
import signal
import socket
import subprocess
import threading
import tomllib

from harness.cluster import PROGRAM, weft, weft_json
from harness.files import MIB, assert_bytes, assert_holds, noise, write_synced
from harness.libweft import connected, native, read
from harness.ports import free_addresses
from harness.processes import run, within

SMALL = ("--etcd", "--servers", 1, "--shards", 1)
PATIENCE = 30


def services(where, role):
    found = weft_json("status", where, expect=None)["services"]
    return [service for service in found if service["role"] == role]


def leaders(where, role="coordinator"):
    return [service["id"] for service in services(where, role) if service["leading"]]


def await_leader(where, role="coordinator", other_than=None):
    """Waits until one leads, and gives its id."""
    seen = []

    def elected():
        seen[:] = leaders(where, role)
        return len(seen) == 1 and seen != [other_than]

    assert within(PATIENCE, elected), seen
    return seen[0]


def await_health(where):
    assert within(PATIENCE, lambda: weft_json("status", where, expect=None)["healthy"])


def change_the_map(cluster, seed):
    """A restarted server has a new address, which a mount learns only from the map."""
    cluster.services["storage", 0].kill()
    cluster.up()
    write_synced(cluster.a / f"file{seed}", noise(MIB, seed))
    assert_holds(cluster.a / f"file{seed}", noise(MIB, seed))


def test_up_starts_etcd_and_three_coordinators_and_down_keeps_the_map(make_cluster, monkeypatch):
    monkeypatch.setenv("ETCD_NAME", "meant for another etcd")
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    cluster = make_cluster(*SMALL)
    for role in ("coordinator", "etcd"):
        assert cluster.each(role, "id") == [0, 1, 2]
        assert sorted(cluster.each(role, "leading")) == [False, False, True]
        assert all(map(os.path.isdir, cluster.each(role, "dir")))
    assert os.readlink(f"/proc/{cluster.services['etcd', 0].pid}/exe").endswith("/etcd")
    assert "--id" in weft("coordinator", cluster.config, expect=2).stderr
    write_synced(cluster.a / "data", noise(MIB))

    processes = cluster.processes()
    cluster.down()
    assert not any(process.alive() for process in processes)

    # A coordinator moves out of another program's way. A member of etcd cannot.
    config = tomllib.loads(cluster.config.read_text())
    with listening(config["etcd"]["members"][1]["peer"]):
        assert "etcd 1" in weft("up", cluster.directory, expect=1).stderr
    with listening(config["coordinator"][2]["listen"]):
        cluster.up()
    assert_holds(cluster.a / "data", noise(MIB))

    cluster.down()
    for member in range(3):
        shutil.rmtree(cluster.directory / f"etcd{member}")
    assert "etcd does not hold the cluster map" in weft("up", cluster.directory, expect=1).stderr


def test_up_says_what_to_install(scratch, monkeypatch):
    monkeypatch.setenv("PATH", str(scratch / "bin"))
    (scratch / "bin").mkdir()
    (scratch / "bin/fusermount3").symlink_to("/usr/bin/fusermount3")
    assert "etcd-server" in weft("up", scratch / "cluster", "--etcd", expect=1).stderr
    assert not (scratch / "cluster/cluster.toml").exists()


def test_another_coordinator_takes_over_and_the_old_one_stays_out(make_cluster):
    cluster = make_cluster(*SMALL)
    change_the_map(cluster, 0)

    # Every kind of client finds whichever coordinator is in charge.
    first = await_leader(cluster.config)
    for dead in {first, 0}:
        cluster.services["coordinator", dead].kill()
    await_leader(cluster.a)
    cluster.mount(cluster.b)
    with native(cluster.b / "file0") as file:
        assert_bytes(read(file, 0, MIB), noise(MIB))
    with connected(cluster.config) as own, native("/file0", cluster=own) as file:
        assert_bytes(read(file, 0, MIB), noise(MIB))
    weft("df", cluster.a)
    change_the_map(cluster, 1)

    second = await_leader(cluster.config)
    sleeper = cluster.services["coordinator", second]
    sleeper.signal(signal.SIGSTOP)
    await_leader(cluster.config, other_than=second)
    # It wakes with nobody to tell it that it was replaced.
    with contextlib.ExitStack() as stack:
        for (role, _), process in cluster.services.items():
            if role in ("coordinator", "etcd") and process is not sleeper:
                stack.enter_context(process.frozen())
        sleeper.signal(signal.SIGCONT)
        status = weft_json("status", cluster.config, expect=1)
        assert status["services"][second]["leading"] is False
        assert status["copies"] is None, "it gave out its map"
    await_health(cluster.config)
    change_the_map(cluster, 2)


def test_a_coordinator_stays_in_charge_without_any_one_member_and_io_without_all(make_cluster):
    cluster = make_cluster(*SMALL, second_mount=True)
    head = await_leader(cluster.config, "etcd")
    with cluster.services["etcd", head].frozen():
        await_leader(cluster.config, "etcd", other_than=head)
        # Only a save can put another in charge.
        leader = await_leader(cluster.config)
        cluster.services["coordinator", leader].signal(signal.SIGTERM)
        await_leader(cluster.config, other_than=leader)
    cluster.up()

    for member in (0, 1):
        cluster.services["etcd", member].kill()
    assert within(PATIENCE, lambda: not leaders(cluster.config))
    assert [each["state"] for each in services(cluster.config, "etcd")][:2] == ["down", "down"]
    assert all("etcd at" in each["trouble"] for each in services(cluster.config, "coordinator"))
    write_synced(cluster.a / "data", noise(4 * MIB))
    assert_holds(cluster.b / "data", noise(4 * MIB))
    change_the_map(cluster, 0)


@contextlib.contextmanager
def listening(address="127.0.0.1:0"):
    """Takes connections and never answers."""
    host, port = address.split(":")
    with socket.create_server((host, int(port))) as server:
        yield f"{host}:{server.getsockname()[1]}"


@contextlib.contextmanager
def running(log, *command):
    with open(log, "w") as output:
        process = subprocess.Popen([str(word) for word in command], stdin=subprocess.DEVNULL,
                                   stdout=output, stderr=output)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def write_config(folder, endpoints, **files):
    lines = "".join(f'{key} = "{name}"\n' for key, name in files.items())
    (folder / "cluster.toml").write_text(f"""format_version = 1
cluster = "lab"
provider = "tcp"
keys = "none"
coordinator = {{ listen = "{free_addresses(1)[0]}", dir = "coordinator" }}
meta = [{{ id = 0, dir = "meta" }}]
storage = [{{ id = 0, targets = [{{ id = 0, dir = "target" }}] }}]
[etcd]
endpoints = {endpoints}
{lines}""")
    return folder / "cluster.toml"


def outcome(folder, endpoints, **files):
    """Runs a coordinator until it takes charge or complains, and gives the line that says so."""
    log, config = folder / "coordinator.log", write_config(folder, endpoints, **files)

    def verdicts():
        return [line for line in log.read_text().splitlines()
                if "in charge" in line or "etcd at" in line]

    with running(log, PROGRAM, "coordinator", config):
        assert within(PATIENCE, verdicts), log.read_text()
    return verdicts()[0]


def make_certificate(folder, name, authority=None):
    """etcd's gateway shows the server's certificate to etcd itself, so it is a client's too."""
    signed = ["-CA", f"{authority}.pem", "-CAkey", f"{authority}.key",
              "-addext", "basicConstraints=CA:FALSE", "-addext", "subjectAltName=IP:127.0.0.1",
              "-addext", "extendedKeyUsage=serverAuth,clientAuth"] if authority else []
    run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc",
        "-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem", *signed,
        cwd=folder)


def test_tls_checks_both_sides(scratch):
    for name, authority in (("ca", None), ("other", None), ("etcd", "ca"), ("weft", "ca")):
        make_certificate(scratch, name, authority)
    client, peer = free_addresses(2)
    url, own = f"https://{client}", {"cert": "weft.pem", "key": "weft.key"}
    with running(scratch / "etcd.log", "etcd", "--data-dir", scratch / "etcd",
                 "--listen-client-urls", url, "--advertise-client-urls", url,
                 "--listen-peer-urls", f"http://{peer}",
                 "--initial-advertise-peer-urls", f"http://{peer}",
                 "--initial-cluster", f"default=http://{peer}", "--client-cert-auth",
                 "--trusted-ca-file", scratch / "ca.pem", "--cert-file", scratch / "etcd.pem",
                 "--key-file", scratch / "etcd.key"):
        assert within(PATIENCE, lambda: "serving client" in (scratch / "etcd.log").read_text())
        assert "certificate problem" in outcome(scratch, [url], ca="other.pem", **own)
        assert "etcd at" in outcome(scratch, [url], ca="ca.pem")
        assert "in charge" in outcome(scratch, [url], ca="ca.pem", **own)
    config = write_config(scratch, [url], ca="absent.pem")
    assert str(scratch / "absent.pem") in weft("coordinator", config, expect=1).stderr


class NotEtcd(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.wfile.write(b"HTTP/1.0 404 Not Found\r\n\r\n\x1b[2Jno such page")


def test_each_bad_endpoint_is_named_with_its_fault(scratch):
    with listening() as silent, http.server.HTTPServer(("127.0.0.1", 0), NotEtcd) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            closed, other = free_addresses(1)[0], f"127.0.0.1:{server.server_port}"
            complaint = outcome(scratch, [closed, silent, other])
        finally:
            server.shutdown()
    assert f"{closed}: cannot connect" in complaint
    assert f"{silent}: no answer" in complaint
    assert f"{other}: it does not answer as etcd" in complaint and "\x1b" not in complaint
