"""Fixtures for tests on real mounts. docs/testing.md says how to use them."""

import contextlib
import faulthandler
import os
import resource
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness", "scenario")

from harness.cluster import PROGRAM, Cluster  # noqa: E402
from harness.files import GIB  # noqa: E402
from harness.hosts import Hosts  # noqa: E402
from harness.mounts import (  # noqa: E402
    LoopDisk, detach_below, filesystem_type, keep_mounts_private)
from harness.ports import keep_ports_private  # noqa: E402
from harness.processes import Child  # noqa: E402
from harness.s3 import MINIO, Minio  # noqa: E402
from harness.watchdog import Watchdog  # noqa: E402

LIMIT_SECONDS = 90
SANITIZER_SLOWDOWN = 5
LOG_TAIL_LINES = 30
SPLIT_ENTRIES = 256

WORKSPACE = pytest.StashKey[Path]()
WATCHDOG = pytest.StashKey[Watchdog]()
CLUSTERS = pytest.StashKey[list]()
OVERDUE = pytest.StashKey[str]()


def pytest_addoption(parser):
    parser.addoption("--local", action="store_true",
                     help="check the tests themselves, on a local directory in place of Weft")
    parser.addoption("--shards", type=int, default=4, help="shards of the shared cluster")
    parser.addoption("--copies", type=int, default=1, help="copies of the shared cluster")
    parser.addoption("--reactors", type=int, help="reactors of each mount and storage server")
    parser.addoption("--sanitized", action="store_true",
                     help="WEFT_BIN has a sanitizer, whose runtime is preloaded in this process")


def pytest_configure(config):
    if config.getoption("--sanitized"):
        # That was for Python alone. The program has its own runtime, and must not leak.
        os.environ.pop("LD_PRELOAD", None)
        os.environ["LSAN_OPTIONS"] = os.environ.get("LSAN_OPTIONS", "") + ":detect_leaks=1"


def pytest_sessionstart(session):
    if hasattr(session.config, "workerinput") and os.geteuid() == 0:
        keep_mounts_private()
        keep_ports_private()
    os.umask(0o022)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # Not tmp_path, which other users cannot enter.
    workspace = Path(tempfile.mkdtemp(prefix="weft-test-")).resolve()
    workspace.chmod(0o755)
    session.config.stash[WORKSPACE] = workspace
    session.config.stash[WATCHDOG] = Watchdog(workspace)


def pytest_unconfigure(config):
    if WATCHDOG in config.stash:
        config.stash[WATCHDOG].close()


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("root") and os.geteuid() != 0:
            item.add_marker(pytest.mark.skip(reason="needs root"))
        unsanitized = item.get_closest_marker("unsanitized")
        if unsanitized and item.config.getoption("--sanitized"):
            item.add_marker(pytest.mark.skip(reason=unsanitized.args[0]))


@contextlib.contextmanager
def time_limit(item):
    marker = item.get_closest_marker("limit")
    seconds = marker.args[0] if marker else LIMIT_SECONDS
    if item.config.getoption("--sanitized"):
        seconds *= SANITIZER_SLOWDOWN

    def expire(*_):
        item.stash[OVERDUE] = f"still running after {seconds} s"
        pytest.fail(item.stash[OVERDUE])

    item.stash[OVERDUE] = None
    signal.signal(signal.SIGALRM, expire)
    faulthandler.register(signal.SIGALRM, sys.__stderr__, chain=True)  # Shows where it hung.
    try:
        with item.config.stash[WATCHDOG].limit(seconds):
            yield
    finally:
        faulthandler.unregister(signal.SIGALRM)
        signal.signal(signal.SIGALRM, signal.SIG_IGN)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_setup(item):
    item.stash[CLUSTERS] = []
    with time_limit(item):
        yield


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item):
    with time_limit(item):
        yield


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_teardown(item):
    with time_limit(item):
        for child in list(Child.running):
            child.kill(patience=1)
        yield


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    # The signal's exception is lost if it lands while pytest is catching another.
    if item.stash.get(OVERDUE, None) and not report.failed:
        report.outcome, report.longrepr = "failed", item.stash[OVERDUE]
    if not report.failed:
        return
    for cluster, earlier in item.stash.get(CLUSTERS, []):
        with contextlib.suppress(OSError):
            for name, text in cluster.logs().items():
                if lines := text[len(earlier.get(name, "")):].splitlines():
                    report.sections.append((name, "\n".join(lines[-LOG_TAIL_LINES:])))


def new_directory(config):
    directory = Path(tempfile.mkdtemp(dir=config.stash[WORKSPACE]))
    directory.chmod(0o755)
    return directory


def new_cluster(request, directory):
    if request.config.getoption("--local"):
        pytest.skip("needs Weft, not a local directory")
    assert PROGRAM.is_file(), f"there is no {PROGRAM}; build it, or set WEFT_BIN"
    cluster = Cluster(directory, request.config.stash[WATCHDOG].watch)
    request.node.stash[CLUSTERS].append((cluster, {}))
    return cluster


def start(request, cluster, flags, settings, pools=None):
    if reactors := request.config.getoption("--reactors"):
        settings = {"storage.reactors": reactors, "client.reactors": reactors, **(settings or {})}
    # On a machine with an RDMA device, "auto" would leave loopback.
    cluster.up("--provider", "tcp", *flags)
    if settings or pools:
        cluster.restart_with(settings, pools)


@pytest.fixture
def scratch(request):
    """An empty local directory. Whatever gets mounted below it is unmounted."""
    directory = new_directory(request.config)
    yield directory
    detach_below(directory)
    shutil.rmtree(directory, ignore_errors=True)


@pytest.fixture
def make_cluster(request, scratch):
    """Starts clusters that the test may harm, from flags of `weft up` and settings."""
    with contextlib.ExitStack() as made:
        def make(*flags, settings=None, directory=None, second_mount=False):
            cluster = new_cluster(request, directory or scratch / "cluster")
            made.callback(cluster.destroy)
            start(request, cluster, flags, settings)
            if second_mount:
                cluster.mount(cluster.b)
            return cluster

        yield make


@pytest.fixture
def hosts(request, scratch):
    """A cluster with two copies and etcd, on network namespaces."""
    if request.config.getoption("--local"):
        pytest.skip("needs Weft, not a local directory")
    with Hosts(scratch, request.config.stash[WATCHDOG].watch) as made:
        request.node.stash[CLUSTERS].append((made, {}))
        made.build()
        yield made


@pytest.fixture
def loop_disk(scratch):
    """Makes an ext4 filesystem of the given size."""
    if os.geteuid() != 0 or not os.access("/dev/loop-control", os.W_OK):
        pytest.skip("needs root and loop devices")
    return lambda size: LoopDisk(scratch / "disk", size)


@pytest.fixture
def reference(request, scratch):
    """An empty directory on ext4, whose behaviour is the promise."""
    parent = scratch
    if filesystem_type(scratch) != "ext4":
        parent = request.getfixturevalue("loop_disk")(2 * GIB).path
    (parent / "reference").mkdir()
    return parent / "reference"


@pytest.fixture(scope="session")
def minio_program(request):
    if request.config.getoption("--local"):
        pytest.skip("needs Weft, not a local directory")
    if not MINIO.is_file():
        stop = pytest.fail if os.environ.get("WEFT_REQUIRE_MINIO") else pytest.skip
        stop(f"there is no {MINIO}; tools/test installs it if micromamba is on the PATH")


@pytest.fixture(scope="session")
def minio(request, minio_program):
    """One S3 store for all tests. Each makes buckets of its own."""
    with Minio(new_directory(request.config), request.config.stash[WATCHDOG].watch) as made:
        yield made


@pytest.fixture(scope="session")
def kept():
    """Holds the shared cluster between tests, while it has one that works."""
    clusters = []
    yield clusters
    for cluster in clusters:
        cluster.destroy()


def drop_if_dead(kept):
    """Names what has died. Any test that runs out of time costs every cluster its mounts."""
    dead = [name for cluster in kept
            for name, process in {**cluster.services, **cluster.mounts}.items()
            if not process.alive()]
    if dead:
        kept.pop().destroy()
    return dead


@pytest.fixture
def shared(request, kept):
    """The cluster of all tests that do it no harm. It has four targets, two in the pool "fast"."""
    drop_if_dead(kept)
    if kept:
        cluster = kept[0]
        request.node.stash[CLUSTERS].append((cluster, cluster.logs()))
    else:
        cluster = new_cluster(request, new_directory(request.config))
        try:
            start(request, cluster,
                  ("--servers", 4, "--shards", request.config.getoption("--shards"),
                   "--copies", request.config.getoption("--copies")),
                  {"meta.split_entries": SPLIT_ENTRIES}, {"fast": (1, 3)})
            cluster.mount(cluster.b)
        except BaseException:
            cluster.destroy()
            raise
        kept.append(cluster)
    yield cluster
    if dead := drop_if_dead(kept):
        pytest.fail(f"these died during the test: {dead}", pytrace=False)


@pytest.fixture(scope="module")
def kept_for_module():
    clusters = []
    yield clusters
    for cluster in clusters:
        cluster.destroy()


@pytest.fixture
def module_cluster(request, kept_for_module):
    """Gives the cluster that a module's tests share, with two mounts. The first call starts it."""
    def get(*flags, settings=None):
        if kept_for_module:
            request.node.stash[CLUSTERS].append((kept_for_module[0], kept_for_module[0].logs()))
        else:
            kept_for_module.append(new_cluster(request, new_directory(request.config)))
            start(request, kept_for_module[0], flags, settings)
            kept_for_module[0].mount(kept_for_module[0].b)
        return kept_for_module[0]

    return get


@pytest.fixture
def shards(request, shared):
    """How many the shared cluster has, for a test that needs several."""
    count = request.config.getoption("--shards")
    if count < 2:
        pytest.skip("needs several shards")
    return count


@pytest.fixture
def split_entries():
    return SPLIT_ENTRIES


@pytest.fixture
def nodes(request, scratch):
    if request.config.getoption("--local"):
        roots = (scratch, scratch)
    else:
        cluster = request.getfixturevalue("shared")
        roots = (cluster.a, cluster.b)
    (roots[0] / f"test-{scratch.name}").mkdir()
    a, b = (root / f"test-{scratch.name}" for root in roots)
    yield a, b
    # Whatever a test leaves behind must be removable, unless its mount is already dead.
    if os.path.exists(a):
        shutil.rmtree(a)


@pytest.fixture
def a(nodes):
    """An empty directory of the shared cluster, as node A sees it."""
    return nodes[0]


@pytest.fixture
def b(nodes):
    """The same directory, as node B sees it."""
    return nodes[1]
