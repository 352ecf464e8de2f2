"""Runs every command that takes --json, in the states that bring out all of its fields."""

import json
import os
import socket
import subprocess
import time

from compatibility import pins
from conftest import new_cluster
from harness.cluster import PROGRAM, weft
from harness.files import KIB, MIB, noise, opened, put, write_synced
from harness.libweft import BUILD
from harness.processes import Child, within
from harness.s3 import applied, environment

TOURS = {}  # A function that takes a Reports and pytest's request, to the commands that it runs.

# Their keys are data, such as the names of methods.
_TABLES = {"status .services[].requests", "stats .calls", "replay .by_operation", "replay .skipped"}
_TYPES = {type(None): "null", bool: "boolean", int: "integer", float: "number", str: "string",
          list: "array", dict: "object"}


class Reports:
    """Gathers lines such as "status .services[].pid integer"."""

    def __init__(self):
        self.lines = set()
        self._commands = pins.read("commands")

    def run(self, command, *arguments, expect=0):
        """Gives the last line of what it printed."""
        has_action = arguments and f"weft {command} action {arguments[0]}" in self._commands
        printed = weft(command, "--json", *arguments, expect=expect).stdout
        return self.add(f"{command} {arguments[0]}" if has_action else command, printed)

    def add(self, name, text):
        reports = [json.loads(line) for line in text.splitlines()]
        assert reports, f"weft {name} --json printed nothing"
        for report in reports:
            self._note(f"{name} ", report)
        return reports[-1]

    def _note(self, field, value):
        self.lines.add(f"{field}{'.' if field.endswith(' ') else ''} {_TYPES[type(value)]}")
        if isinstance(value, list):
            for each in value or [None]:
                self._note(f"{field}[]", each)
        elif field in _TABLES:
            for each in value.values() or [None]:
                self._note(f"{field}.*", each)
        elif isinstance(value, dict):
            for key, each in value.items():
                self._note(f"{field}.{key}", each)


def tour(*commands):
    def register(function):
        TOURS[function] = commands
        return function

    return register


def _fixtures(request, *names):
    return map(request.getfixturevalue, names)


@tour("getstripe", "where", "getdirstripe", "placement", "migrate")
def layouts(reports, request):
    a = request.getfixturevalue("a")
    weft("setstripe", "-E", "1M", "-c", 1, "-E", -1, "-c", 2, a / "file")
    write_synced(a / "file", noise(64 * KIB))
    reports.run("getstripe", a / "file", a)
    reports.run("where", a / "file", "--offset", 1)
    reports.run("getdirstripe", a)
    reports.run("placement", a, "--data", "random", "--seed", 7, "--split", 100)
    reports.run("migrate", "-c", 2, a / "file", a / "missing", expect=1)


@tour("ckpt")
def checkpoints(reports, request):
    a = request.getfixturevalue("a")
    reports.run("ckpt", "latest", a, expect=1)
    reports.run("ckpt", "policy", a, "--keep", 1)
    for step in (1, 2):
        (a / "staging").mkdir()
        (a / "staging/rank-0").write_bytes(b"weights")
        reports.run("ckpt", "commit", a / "staging", "--step", step)
    (a / "step-3").mkdir()
    for action in ("list", "latest", "verify", "prune"):
        reports.run("ckpt", action, a, expect=None)
    for action in ("list", "latest", "verify", "prune", "policy"):
        reports.run("ckpt", action, a / "missing", expect=1)
    reports.run("ckpt", "commit", a / "missing", "--step", 4, expect=1)


@tour("trace", "replay")
def traces(reports, request):
    a, scratch = _fixtures(request, "a", "scratch")
    trace, last = scratch / "trace", a / "last"
    with subprocess.Popen([PROGRAM, "trace", a, "--json", "--calls", "-o", trace],
                          stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as tracer:
        try:
            assert within(40, lambda: not (a / "first").exists() and trace.exists()
                          and trace.stat().st_size, 0.05)
            write_synced(a / os.fsdecode(b"\xff"), noise(8 * KIB))
            os.rename(a / os.fsdecode(b"\xff"), a / os.fsdecode(b"\xfe"))
            assert within(40, lambda: not last.exists() and last.name in trace.read_text(), 0.05)
        finally:
            tracer.terminate()
    reports.add("trace", trace.read_text())
    reports.run("replay", trace, scratch, "--speed", 1000, "--keep")
    # The first fails, as it is too long, and the second is skipped.
    steps = ({"op": "symlink", "path": "/link", "to": "n" * 5000}, {"op": "ioctl", "path": "/link"})
    trace.write_text("".join(json.dumps(step) + "\n" for step in steps))
    reports.run("replay", trace, scratch, expect=1)


@tour("doctor", "gpu")
def diagnoses(reports, request):
    a, scratch, monkeypatch = _fixtures(request, "a", "scratch", "monkeypatch")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(BUILD / "stand_in"))
    reports.run("gpu", "check", a, expect=1)
    reports.run("doctor", a, expect=None)
    job = ("--", "sh", "-c", 'echo 1 > "$0"; sync "$0"', a / "file")
    reports.run("doctor", a, "--save", scratch / "saved", *job)
    reports.run("doctor", a, "--compare", scratch / "saved", *job)


@tour("bench", "plan", "sweep")
def studies(reports, request):
    scratch = request.getfixturevalue("scratch")
    reports.run("bench", scratch, "-w", "stream,cosmoflow", "--scale", 0.0001, "--repeats", 1)
    reports.run("plan", "--params", "70B", "--gpus", 1024, "--dataset", "60TB")
    grid = scratch / "grid.toml"
    grid.write_text('repeats = 1\nclients = 1\nbytes = "1M"\n')
    reports.run("sweep", grid, "--dry-run")
    reports.run("sweep", grid, "--out", scratch / "passed")
    grid.write_text('repeats = 1\ntimeout = "1ms"\nbytes = "100G"\n')
    reports.run("sweep", grid, "--out", scratch / "failed", expect=1)


def _keep_busy(directory):
    with opened(directory / "busy", os.O_RDWR | os.O_CREAT) as fd:
        while True:
            put(fd, noise(8 * KIB), 0)
            os.fsync(fd)
            os.path.exists(directory / "missing")
            time.sleep(0.02)


@tour("status", "df", "stats", "metrics", "top", "clients", "evict", "share", "quota", "key",
      "dataset")
def watching(reports, request):
    make_cluster, scratch = _fixtures(request, "make_cluster", "scratch")
    cluster = make_cluster("--servers", 1, "--shards", 1, "--cache", scratch / "cache",
                           "--cache-size", "8M", second_mount=True)
    a = cluster.a
    (a / "data").mkdir()
    weft("setquota", "-p", a / "data", "-B", "1G", "-I", 100)
    write_synced(a / "data/file", noise(64 * KIB))
    for action in ("seal", "status", "warm", "unseal"):
        reports.run("dataset", action, a / "data",
                    *(("--cache-time", "0s") if action == "seal" else ()))
    reports.run("key", "new", scratch / "key", "--cluster", cluster.config, "--name", "guest",
                "--subdir", a / "data", "--expires", "1h")
    reports.run("key", "show", scratch / "key")
    reports.run("quota", "-p", a / "data")
    for command in ("status", "df", "stats", "metrics"):
        reports.run(command, a)
    reports.run("share", a, "--job", f"user:{os.getuid()}", "--cap", "1G")
    load = Child(_keep_busy, a)
    reports.run("share", a, "--interval", "200ms")
    # A frame lacks the rows of a service that was slow to answer.
    assert within(40, lambda: all(map(
        reports.run("top", a, "--interval", "200ms", "--count", 2).get,
        ("jobs", "clients", "servers", "shards"))))
    load.kill()
    (second,) = [each for each in reports.run("clients", a)["clients"]
                 if each["mount_point"] == str(cluster.b)]
    reports.run("evict", second["session"], "--cluster", cluster.config)


@tour("backup", "restore", "fsck", "scrub", "rebalance", "drain", "retire")
def repairs(reports, request):
    make_cluster, scratch = _fixtures(request, "make_cluster", "scratch")
    cluster = make_cluster("--servers", 2, "--shards", 1)
    place = cluster.directory
    for seed in range(6):
        weft("setstripe", "-i", 0, "-c", 1, cluster.a / str(seed))
        write_synced(cluster.a / str(seed), noise(MIB, seed))
    reports.run("rebalance", place, "--dry-run")
    reports.run("drain", place, "--storage", 0, "--dry-run")
    reports.run("backup", scratch / "backup", place)
    cluster.flip_byte(noise(MIB, 0)[:64])
    reports.run("scrub", place, expect=1)

    cluster.services["storage", 0].kill()
    reports.run("scrub", place, expect=1)
    reports.run("fsck", place, expect=1)
    reports.run("retire", place, "--storage", 0, "--accept-data-loss")
    cluster.down()
    reports.run("restore", scratch / "backup", place)


@tour("init", "join")
def joining(reports, request):
    host = new_cluster(request, request.getfixturevalue("scratch") / "host")
    request.addfinalizer(host.destroy)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = "127.0.0.1:%d" % probe.getsockname()[1]
    reports.run("init", host.directory, "--coordinator", address, "--provider", "tcp")
    reports.run("join", "coordinator", "--cluster", host.config)
    for role in ("meta", "storage"):
        reports.run("join", role, host.directory / role, "--cluster", host.config)


@tour("tier")
def object_tier(reports, request):
    minio, make_cluster = _fixtures(request, "minio", "make_cluster")
    bucket = minio.bucket()
    bucket.put_many({"in/new": b"imported", "in/taken": b"skipped"})
    with applied(environment(minio.endpoint)):
        a = make_cluster("--servers", 1, "--shards", 1).a
        (a / "in").mkdir()
        (a / "in/taken").touch()
        reports.run("tier", "import", bucket.url("in"), a / "in")
        reports.run("tier", "attach", a / "out", bucket.url("out"), "--endpoint", minio.endpoint,
                    "--region", "us-east-1")
        write_synced(a / "out/file", noise(8 * KIB))
        for action in ("archive", "release", "fetch"):
            reports.run("tier", action, a / "out/file", a / "out/missing", expect=1)
        reports.run("tier", "status", "--recursive", a / "out")
        for limit in ("1T", "99%"):
            reports.run("tier", "policy", a / "out", "--archive-after", "1h",
                        "--release-after", "2h", "--release-above", limit)
        reports.run("tier", "detach", a / "out")
