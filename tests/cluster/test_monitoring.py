"""Metrics, the dashboard, the alerts and the logs."""

import contextlib
import errno
import itertools
import json
import os
import re
import shutil
import socket
import subprocess
import tomllib

import pytest

from harness.cluster import REPOSITORY, weft, weft_json
from harness.files import (KIB, MIB, assert_bytes, assert_holds, fails_with, noise, opened,
                           write_synced)
from harness.mounts import is_mounted
from harness.processes import Child, run, within
from harness.prometheus import MONITORING, Prometheus, Scrape, bring_out_families, fetch

needs_prometheus = pytest.mark.skipif(not shutil.which("prometheus"),
                                      reason="needs Debian's prometheus")
ALERTS = MONITORING / "alerts.yml"
PAGE = REPOSITORY / "docs/monitoring.md"


def addresses_of(cluster):
    """Of the services by role and id, and of the first mount."""
    services = cluster.status(expect=None)["services"]
    return {**{(each["role"], each["id"]): each["metrics"] for each in services},
            "mount": weft_json("stats", cluster.a)["metrics"]}


def connect(address):
    host, _, port = address.rpartition(":")
    return socket.create_connection((host, int(port)), timeout=30)


@needs_prometheus
def test_promtool_accepts_the_rules_and_each_alert_fires_in_their_tests():
    run("promtool", "check", "config", "--lint-fatal", MONITORING / "prometheus.yml")
    run("promtool", "check", "rules", "--lint-fatal", ALERTS)
    tests = REPOSITORY / "tests/tools/alerts_test.yml"
    run("promtool", "test", "rules", tests)
    alerts = set(re.findall(r"alert: (\w+)", ALERTS.read_text()))
    assert alerts == set(re.findall(r'alertname="(\w+)"', tests.read_text()))
    assert alerts == set(re.findall(r"`(Weft\w+)`", PAGE.read_text()))


@needs_prometheus
def test_promtool_accepts_every_page_and_none_names_a_file(shared, a, b):
    bring_out_families(a, b, "confidential")
    families = set()
    for address in addresses_of(shared).values():
        scrape = Scrape(address)
        checked = subprocess.run(["promtool", "check", "metrics"], input=scrape.text, text=True,
                                 capture_output=True)
        assert checked.returncode == 0, checked.stderr
        assert "confidential" not in scrape.text and str(shared.directory) not in scrape.text
        families |= scrape.families

    name = r"\b(?:weft|process)_[a-z_]+"
    assert families == set(re.findall(name, PAGE.read_text()))
    used = re.findall(name, ALERTS.read_text())
    assert families >= {each.removesuffix("_bucket") for each in used}


@needs_prometheus
def test_prometheus_scrapes_all_and_every_query_of_the_dashboard_has_data(shared, a, b, scratch):
    dashboard = json.loads((MONITORING / "dashboard.json").read_text())
    targets = weft("metrics", a, "--json").stdout
    with Prometheus(scratch / "prometheus", targets, shared.watch) as prometheus:
        everyone = [1] * (len(shared.services) + 1)
        assert within(40, lambda: prometheus.values('up{job="weft"}') == everyone, 0.2)
        cluster, = prometheus.ask("label/cluster/values", **{"match[]": "weft_build_info"})
        assert cluster == shared.status()["cluster"]

        empty = [query["expr"].replace("$cluster", cluster).replace("$__rate_interval", "1m")
                 for panel in dashboard["panels"] for query in panel.get("targets", ())]
        assert len(empty) > 30
        names = itertools.count()

        def work_and_ask():
            name = str(next(names))
            write_synced(b / name, noise(256 * KIB))
            write_synced(a / f"{name}-own", a.joinpath(name).read_bytes())
            empty[:] = [query for query in empty if not prometheus.values(query)]
            return not empty

        assert within(30, work_and_ask, 0.5), empty
        rules = [rule for group in prometheus.ask("rules")["groups"] for rule in group["rules"]]
        assert {rule["health"] for rule in rules} == {"ok"}
        assert not prometheus.values('{exported_cluster!=""}')


def test_the_figures_are_those_of_the_work_on_every_reactor(make_cluster):
    cluster = make_cluster("--servers", 1, "--targets", 2, "--shards", 1,
                           settings={"storage.reactors": 2, "client.reactors": 2})
    weft("mount", cluster.config, cluster.b, "--metrics", "127.0.0.1:0")
    second = weft_json("stats", cluster.b)["metrics"]
    at = addresses_of(cluster)
    listed = weft_json("metrics", cluster.directory)
    assert sorted(each["targets"][0] for each in listed) == sorted([second, *at.values()])

    weft("setstripe", "-c", 2, "-S", "1M", cluster.a / "data")
    write_synced(cluster.a / "data", noise(4 * MIB))
    assert_holds(cluster.b / "data", noise(4 * MIB))
    with fails_with(errno.ENODATA):
        os.removexattr(cluster.a / "data", "user.absent")

    writer, reader, storage = Scrape(at["mount"]), Scrape(second), Scrape(at["storage", 0])
    assert writer.sum("weft_mount_written_bytes_total") == 4 * MIB
    assert reader.sum("weft_mount_read_bytes_total") == 4 * MIB
    assert writer.sum("weft_operation_duration_seconds_count", operation="fsync") == 1
    assert writer.sum("weft_operation_errors_total", operation="removexattr", error="ENODATA") == 1
    assert writer.sum("weft_operation_faults_total") == 0
    for number in "01":
        assert storage.sum("weft_target_written_bytes_total", target=number) == 2 * MIB
        assert storage.sum("weft_target_read_bytes_total", target=number) >= 2 * MIB
        assert storage.sum("weft_target_used_bytes", target=number) == 2 * MIB
        assert storage.sum("weft_reactor_cpu_seconds_total", reactor=number) > 0
    assert storage.sum("weft_request_duration_seconds_count", method="write") \
        == writer.sum("weft_call_duration_seconds_count", method="write") >= 4
    assert storage.sum("weft_requests_running", method="write") == 0
    assert Scrape(at["meta", 0]).sum("weft_shard_entries") == 1


def test_faults_show_in_the_figures_that_the_alerts_use(make_cluster):
    cluster = make_cluster("--servers", 2, "--shards", 1)
    at = addresses_of(cluster)
    marker = b"this block is about to rot"
    write_synced(cluster.a / "data", marker + noise(256 * KIB))
    cluster.down()
    cluster.flip_byte(marker)
    cluster.up()
    assert addresses_of(cluster) == at
    with fails_with(errno.EIO):
        (cluster.a / "data").read_bytes()
    assert Scrape(at["mount"]).sum("weft_incidents_total", kind="corrupt_data") > 0
    assert Scrape(at["mount"]).sum("weft_operation_faults_total", error="EIO") > 0

    def groups(state):
        return Scrape(at["coordinator", 0]).sum("weft_cluster_groups", state=state)

    whole = groups("in_sync")
    cluster.services["storage", 1].kill()
    assert within(30, lambda: groups("unavailable") == whole / 2 > 0, 0.2)
    assert Scrape(at["coordinator", 0]).sum("weft_cluster_target_up", target="1") == 0
    # Or Prometheus would forget it just when it matters.
    assert at["storage", 1] in weft("metrics", cluster.directory).stdout


def test_lookups_in_one_directory_run_side_by_side(make_cluster):
    cluster = make_cluster("--servers", 1, "--shards", 1, second_mount=True,
                           settings={"lease": "30s", "session_timeout": "60s"})
    mount, names = addresses_of(cluster)["mount"], ("one", "two")
    (cluster.b / "dir").mkdir()
    for name in names:
        (cluster.b / "dir" / name).touch()

    def look(name):
        os.chdir(cluster.a / "dir")
        yield
        yield os.stat(name).st_size

    lookers = [Child(look, name) for name in names]
    for looker in lookers:
        looker.step()
    with cluster.services["meta", 0].frozen():
        for looker in lookers:
            looker.resume()
        assert within(20, lambda: Scrape(mount).sum("weft_operations_running",
                                                    operation="lookup") == 2)
    assert [looker.result() for looker in lookers] == [0, 0]


@pytest.mark.root
def test_bytes_that_are_lost_with_a_connection_are_not_called_corrupt(make_cluster):
    cluster = make_cluster("--servers", 1, "--shards", 1, second_mount=True,
                           settings={"client.reactors": 1, "storage.reactors": 1})
    at, data = addresses_of(cluster), noise(512 * KIB)
    write_synced(cluster.b / "data", data)
    write_synced(cluster.a / "first", noise(8 * KIB))  # Which connects this mount to the server.
    address, = cluster.each("storage", "address")

    def read_at_once():
        with opened(cluster.a / "data", os.O_RDONLY | os.O_DIRECT) as fd:
            assert_bytes(os.read(fd, len(data)), data)

    def reads(who, figure):
        with contextlib.suppress(AssertionError):  # There is no figure before the first.
            return Scrape(at[who]).sum(figure, method="read")

    # The bytes and the reply are in the server's socket, which is more than the mount's holds.
    with contextlib.ExitStack() as later:
        with cluster.services["storage", 0].frozen():
            reader = Child(read_at_once)
            assert within(30, lambda: reads("mount", "weft_calls_running"))
            Scrape(at["mount"])  # In a later turn, so the request has left.
            later.enter_context(cluster.mounts[cluster.a].frozen())
        assert within(30, lambda: reads(("storage", 0), "weft_request_duration_seconds_count"))
        cut = run("ss", "-HtK", "state", "established", "src", address)
    reader.result()
    if not cut:
        pytest.skip("this kernel cannot end a connection for ss")
    assert Scrape(at["mount"]).sum("weft_incidents_total", kind="corrupt_data") == 0


@pytest.mark.limit(180)
def test_the_figures_follow_a_drain_a_retirement_and_a_new_server(make_cluster):
    cluster = make_cluster("--servers", 1, "--targets", 2, "--shards", 1)
    at = addresses_of(cluster)
    weft("setstripe", "-o", 0, cluster.a / "data")
    write_synced(cluster.a / "data", noise(16 * MIB))

    def moves():
        scrape = Scrape(at["coordinator", 0])
        return (scrape.sum("weft_cluster_target_draining"),
                scrape.sum("weft_cluster_groups", state="moving") > 0)

    assert moves() == (0, False)
    weft("drain", cluster.directory, "--target", 0, "--rate", "1M", "--no-wait")
    assert moves() == (1, True)
    weft("drain", cluster.directory, "--target", 0, "--rate", "1G")
    assert moves() == (1, False)
    weft("retire", cluster.directory, "--target", 0)
    assert 'target="0"' not in Scrape(at["coordinator", 0]).text
    assert within(10, lambda: 'target="0"' not in Scrape(at["storage", 0]).text, 0.2)

    cluster.up("--servers", 2, "--shards", 2)
    grown = addresses_of(cluster)
    assert Scrape(grown["storage", 1]).sum("weft_target_healthy") == 2
    assert Scrape(grown["meta", 1]).sum("weft_leading") == 1


def test_a_port_in_use_costs_a_service_only_its_metrics(make_cluster):
    cluster = make_cluster("--servers", 1, "--shards", 1)
    cluster.down()
    with socket.create_server(("127.0.0.1", 0)) as other:
        taken = f"127.0.0.1:{other.getsockname()[1]}"
        text = cluster.config.read_text()
        cluster.config.write_text(text.replace(tomllib.loads(text)["storage"][0]["metrics"], taken))
        assert re.search(f"storage 0 has no metrics.*{taken}.*in use",
                         weft("up", cluster.directory).stderr)
        cluster.up()
        assert cluster.each("storage", "metrics") == [None]
        listed = weft("metrics", cluster.directory)
        assert taken not in listed.stdout and "in use" in listed.stderr

        refused = weft("mount", cluster.config, cluster.b, "--metrics", taken, expect=1)
        assert taken in refused.stderr and "in use" in refused.stderr and not is_mounted(cluster.b)
    mistyped = weft("mount", cluster.config, cluster.b, "--metrics", "80", expect=2)
    assert "--metrics" in mistyped.stderr


def test_the_endpoint_serves_one_page_and_outlasts_idle_peers(shared, a):
    address = addresses_of(shared)["meta", 0]
    assert fetch(address, "/cluster.toml")[0] == 404
    assert fetch(address, method="POST")[0] == 405
    assert fetch(address, method="HEAD") == (200, "")
    with contextlib.suppress(ConnectionError):
        assert fetch(address, headers={"Padding": "x" * 20 * KIB})[0] == 431

    def has_ended(peer):
        with contextlib.suppress(ConnectionError):
            peer.send(b"x")  # A timeout for idleness would never end it.
            with contextlib.suppress(BlockingIOError):
                return peer.recv(1) == b""
            return False
        return True

    with contextlib.ExitStack() as stack:
        peers = [stack.enter_context(connect(address)) for _ in range(40)]
        for peer in peers:
            peer.setblocking(False)
        assert within(30, lambda: sum(map(has_ended, peers)) >= len(peers) - 16, 0.2)
        write_synced(a / "meanwhile", noise(KIB))
        assert within(30, lambda: all(list(map(has_ended, peers))), 0.2)
    assert Scrape(address).sum("weft_store_healthy") == 1


def test_logs_can_be_json_to_the_last_line(make_cluster, scratch):
    cluster = make_cluster("--servers", 1, "--shards", 1, settings={"log.format": "json"})
    odd, log = scratch / 'a"\n\x1b[2J', scratch / "odd.log"
    weft("mount", cluster.config, odd, "--log", log)
    weft("mount", cluster.config, odd, "--log", log, expect=1)

    events = [json.loads(line) for line in log.read_text().splitlines()]
    shown = rf'{scratch}/a"\x0a\x1b[2J'
    assert {event["service"] for event in events} == {"mount"}
    assert any(event["level"] == "info" and shown in event["values"] for event in events)
    assert (events[-1]["level"], events[-1]["message"]) == ("error", f"{shown} is already mounted")

    last = json.loads(cluster.logs()["storage0.log"].splitlines()[-1])
    assert (last["service"], last["cluster"], last["pid"]) == (
        "storage 0", cluster.status()["cluster"], cluster.services["storage", 0].pid)
