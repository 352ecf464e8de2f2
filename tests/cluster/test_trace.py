"""weft trace: what it records, for whom, and what it does when its reader is slow or gone."""

import contextlib
import errno
import json
import os
import signal
import stat
import subprocess
import threading

import pytest

from harness.cluster import PROGRAM, weft
from harness.files import KIB, MIB, created, fails_with, noise, opened, put, write_synced
from harness.processes import Process, as_user, run, within

PARTS = ("client_ns", "network_ns", "queue_ns", "disk_ns", "metadata_ns")
MAX_READERS = 8
ALICE, BOB = 61001, 61002


class Trace:
    """A running `weft trace`. After the block, its lines are in `text` and `lines`."""

    def __init__(self, scratch, path, *flags, user=None):
        self.file = scratch / f"trace-{len(list(scratch.glob('trace-*')))}"
        identity = {} if user is None else {"user": user, "group": user, "extra_groups": []}
        with self.file.open("wb") as output, PROGRAM.open("rb") as program:
            self.process = subprocess.Popen(
                [PROGRAM, "trace", path, *map(str, flags)], stdout=output, stderr=subprocess.PIPE,
                executable=f"/proc/self/fd/{program.fileno()}", pass_fds=[program.fileno()],
                cwd="/", text=True, **identity)
        self.greeting = self.process.stderr.readline()
        self.is_on = "tracing the mount" in self.greeting

    def __enter__(self):
        assert self.is_on, self.greeting
        return self

    def __exit__(self, failure, *_):
        self.process.send_signal(signal.SIGKILL if failure else signal.SIGINT)
        self.summary = self.process.communicate()[1]
        if not failure:
            assert self.process.returncode == 0, self.summary
            self.text = self.file.read_text(encoding="utf-8")
            self.lines = [json.loads(line) for line in self.text.split("\n")[:-1]]

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def all(self, kind="op", **wanted):
        return [line for line in self.lines if {"kind": kind, **wanted}.items() <= line.items()]

    def one(self, **wanted):
        found = self.all(**wanted)
        assert len(found) == 1, (wanted, found)
        return found[0]


def total(records, key):
    return sum(record.get(key, 0) for record in records)


def look_for(path, times):
    """The kernel asks the mount each time about a name that is missing."""
    for _ in range(times):
        assert not os.access(path, os.F_OK)


def skip_without_namespaces(user=None):
    if (user or os.geteuid()) != 0 and subprocess.run(["unshare", "-Urm", "true"], user=user,
                                                      cwd="/").returncode != 0:
        pytest.skip("the kernel gives ordinary users no mount namespace")


def test_operations_come_with_their_files_ranges_and_results(a, scratch):
    top = f"/{a.name}"
    with Trace(scratch, a) as trace:
        (a / "d").mkdir(0o750)
        with created(a / "d/f", 0o640) as fd:
            inode = os.fstat(fd).st_ino
            put(fd, noise(8 * KIB), 4 * KIB)
            os.fdatasync(fd)
        os.link(a / "d/f", a / "hard")
        os.symlink("d/f", a / "soft")
        os.rename(a / "d", a / "e")
        os.truncate(a / "e/f", 5000)
        os.setxattr(a / "e/f", "user.colour", b"red")
        with opened(a / "e/f", os.O_RDONLY | os.O_DIRECT) as fd:
            assert len(os.pread(fd, 4 * KIB, 4 * KIB)) == 904
        with fails_with(errno.ENOTEMPTY):
            os.rmdir(a / "e")
        os.unlink(a / "e/f")

    assert trace.one(op="mkdir", path=f"{top}/d")["mode"] == stat.S_IFDIR | 0o750
    assert trace.all(op="lookup", path=f"{top}/d/f", errno=errno.ENOENT, result="ENOENT")
    create = trace.one(op="create", path=f"{top}/d/f", inode=inode, mode=stat.S_IFREG | 0o640,
                       uid=os.getuid(), tid=threading.get_native_id(), result="ok")
    assert create["flags"] & os.O_ACCMODE == os.O_RDWR
    through = {"handle": create["handle"], "inode": inode, "tid": create["tid"]}
    trace.one(op="write", path=f"{top}/d/f", offset=4 * KIB, length=8 * KIB, bytes=8 * KIB,
              **through)
    trace.one(op="fsync", flags=1, **through)
    trace.one(op="release", **through)
    trace.one(op="link", path=f"{top}/d/f", to=f"{top}/hard")
    trace.one(op="symlink", path=f"{top}/soft", to="d/f")
    trace.one(op="rename", path=f"{top}/d", to=f"{top}/e")
    trace.one(op="setattr", path=f"{top}/e/f", size=5000)
    trace.one(op="setxattr", path=f"{top}/e/f", to="user.colour", length=3)
    reopen = trace.one(op="open", path=f"{top}/e/f", size=5000)
    trace.one(op="read", path=f"{top}/e/f", handle=reopen["handle"], offset=4 * KIB, bytes=904)
    trace.one(op="rmdir", path=f"{top}/e", result="ENOTEMPTY")
    trace.one(op="unlink", path=f"{top}/e/f")
    assert not trace.all("call")
    assert f"{len(trace.lines)} recorded, 0 dropped" in trace.summary


def test_a_file_that_was_open_before_the_trace_has_its_path(a, scratch):
    (a / "old").write_bytes(noise(100))
    with created(a / "new") as new, opened(a / "old", os.O_RDONLY | os.O_DIRECT) as old:
        os.pread(old, 10, 0)
        with Trace(scratch, a / "old") as trace:
            os.fchmod(new, 0o600)
            os.pread(old, 10, 0)
    trace.one(op="setattr", path=f"/{a.name}/new")
    trace.one(op="read", path=f"/{a.name}/old")


def test_an_open_file_follows_its_directory_to_a_new_name(a, scratch):
    (a / "before/d").mkdir(parents=True)
    with created(a / "before/d/f") as fd, opened(a) as top, Trace(scratch, a) as trace:
        os.fsync(fd)
        os.rename("before", "after", src_dir_fd=top, dst_dir_fd=top)
        os.fsync(fd)
    paths = [record["path"] for record in trace.all(op="fsync")]
    assert paths == [f"/{a.name}/before/d/f", f"/{a.name}/after/d/f"]


def test_a_link_has_its_source_though_the_new_directory_is_looked_up_later(a, b, scratch):
    (a / "source").touch()
    (b / "unseen").mkdir()
    with Trace(scratch, a) as trace:
        os.link(a / "source", a / "unseen/link")
    trace.one(op="link", path=f"/{a.name}/source", to=f"/{a.name}/unseen/link")


def test_odd_names_stay_text_and_lose_nothing(a, scratch):
    texts = ['"},{"\\', "line\nbreak\t", "\x1b[2J\x7f\x9b", "100%41", "é日本🙂", "\x01" * 255]
    strays = [b"\xff\xfe", b"cut\xe6\x97", b"\xc0\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80"]
    names = [text.encode() for text in texts] + strays
    with Trace(scratch, a) as trace:
        for name in names:
            os.symlink(name, os.fsencode(a) + b"/" + name)

    def exact(record, key):
        return bytes.fromhex(record.get(f"{key}_hex", "")) or record[key].encode()

    links = trace.all(op="symlink")
    assert [exact(link, "to") for link in links] == names
    assert [exact(link, "path") for link in links] == [f"/{a.name}/".encode() + n for n in names]
    assert ["path_hex" in link for link in links] == [False] * len(texts) + [True] * len(strays)
    assert trace.text.replace("\n", "").isprintable()


def test_a_path_too_long_to_use_is_left_empty(a, scratch):
    with contextlib.ExitStack() as stack, Trace(scratch, a) as trace:
        fd = stack.enter_context(opened(a))
        for _ in range(20):
            os.mkdir("d" * 250, dir_fd=fd)
            fd = os.open("d" * 250, os.O_RDONLY, dir_fd=fd)
            stack.callback(os.close, fd)
    paths = [record["path"] for record in trace.all(op="mkdir")]
    assert paths[15] == f"/{a.name}" + ("/" + "d" * 250) * 16
    assert paths[19] == ""


def test_each_record_has_its_job(a, scratch):
    environment = {**os.environ, "SLURM_JOB_ID": "4211"}
    with Trace(scratch, a, "--calls") as trace:
        # The job is read from /proc, so the process stays until the trace has told of it.
        with subprocess.Popen(["sh", "-c", 'while read _; do : > "$0"; done', a / "f"], bufsize=0,
                              stdin=subprocess.PIPE, env=environment) as job:
            def named():
                job.stdin.write(b"\n")
                return b'"slurm:4211"' in trace.file.read_bytes()

            assert within(30, named, 0.1)
    assert {record["tid"] for record in trace.all(job="slurm:4211")} == {job.pid}


def test_each_reader_samples_at_its_own_rate(a, scratch):
    with Trace(scratch, a) as whole, Trace(scratch, a, "--sample", 10) as tenth:
        for _ in range(2000):
            look_for(a / "odd", 1)
            look_for(a / "even", 1)
    for name in ("odd", "even"):
        assert len(whole.all(path=f"/{a.name}/{name}")) == 2000
        assert 100 < len(tenth.all(path=f"/{a.name}/{name}")) < 300  # Seven deviations.


def test_what_a_slow_reader_misses_is_counted_and_costs_others_nothing(a, scratch):
    first = a.joinpath(*["d" * 250] * 12)
    second = a.joinpath(*["e" * 250] * 12)
    for deep in (first, second):
        deep.mkdir(parents=True)
    # Long paths that take turns fill the mount's 8 MiB soonest.
    with opened(first) as one, opened(second) as two, \
            Trace(scratch, a) as slow, Trace(scratch, a) as other:
        with Process(slow.process.pid).frozen():
            for done in range(1000, 5000, 1000):
                for fd in (one, two) * 500:
                    assert not os.access("missing", os.F_OK, dir_fd=fd)
                assert within(30, lambda: other.file.read_bytes().count(b"/missing") == done)
    kept, dropped = slow.text.count("/missing"), total(slow.all("dropped"), "count")
    assert 2000 < kept < 3000
    # The other records that may have been dropped are the kernel's checks of the directories.
    assert 4000 - kept <= dropped <= len(other.lines) - kept
    assert f" {dropped} dropped; try --sample" in slow.summary
    assert not other.all("dropped")


@pytest.mark.root
def test_a_user_sees_only_their_own_operations_and_root_sees_all(a, scratch):
    a.chmod(0o777)
    with Trace(scratch, a, "--calls") as roots, Trace(scratch, a, "--calls", user=ALICE) as hers:
        for user in (ALICE, BOB, 0):
            with as_user(user):
                write_synced(a / f"of-{user}", noise(MIB))
    assert [record["uid"] for record in roots.all(op="create")] == [ALICE, BOB, 0]
    assert {line["uid"] for line in hers.lines} == {ALICE}
    assert f"of-{BOB}" not in hers.text and "of-0" not in hers.text
    inode = hers.one(op="create")["inode"]
    assert {call["inode"] for call in hers.all("call", op="write")} == {inode}
    assert hers.all("call", op="create")


@pytest.mark.root
def test_a_user_does_not_see_the_name_that_another_has_for_their_file(a, scratch):
    a.chmod(0o777)
    (a / "private").mkdir(0o700)
    with as_user(ALICE):
        (a / "hers").touch()
    os.link(a / "hers", a / "private/secret")
    with opened(a / "hers") as fd, Trace(scratch, a, user=ALICE) as hers:
        os.stat(a / "private/secret")
        with as_user(ALICE):
            os.fchmod(fd, 0o600)
    hers.one(op="setattr")
    assert "secret" not in hers.text


@pytest.mark.root
def test_users_cannot_take_the_last_places_from_root(a, scratch):
    with contextlib.ExitStack() as readers:
        for _ in range(MAX_READERS // 2):
            readers.enter_context(Trace(scratch, a, user=ALICE))
        assert "all the traces" in weft("trace", a, "--count", 1, user=BOB, expect=1).stderr
        readers.enter_context(Trace(scratch, a))


def test_readers_are_bounded_and_a_killed_one_leaves_its_place(a, scratch):
    readers = []
    try:
        readers.extend(Trace(scratch, a) for _ in range(MAX_READERS))
        assert all(reader.is_on for reader in readers)
        assert "all the traces" in weft("trace", a, "--duration", "1ms", expect=1).stderr
    finally:
        for reader in readers:
            reader.kill()
    assert within(30, lambda: weft("trace", a, "--duration", "1ms", expect=None).returncode == 0)
    look_for(a / "between", 1)
    with Trace(scratch, a) as later:
        look_for(a / "during", 1)
    assert "during" in later.text and "between" not in later.text


def test_it_stops_at_a_count_and_when_its_pipe_closes(a, scratch):
    with Trace(scratch, a, "--count", 5) as trace:
        look_for(a / "missing", 20)
        trace.process.wait(30)
    assert len(trace.lines) == 5
    run("bash", "-o", "pipefail", "-c", '"$0" trace "$1" | true', PROGRAM, a, timeout=30)


def test_output_on_the_traced_mount_does_not_trace_itself(a, b, scratch):
    with Trace(scratch, a, "--output", a / "out.jsonl"):
        look_for(a / "missing", 1)
        assert within(30, lambda: (a / "out.jsonl").stat().st_size > 0)
    operations = {json.loads(line)["op"] for line in (b / "out.jsonl").read_text().splitlines()}
    assert "lookup" in operations and "write" not in operations


@pytest.mark.root
def test_output_does_not_trace_itself_from_a_pid_namespace(a):
    run("unshare", "--pid", "--fork", PROGRAM, "trace", a, "--calls", "--duration", "200ms",
        "--output", a / "out.jsonl")
    operations = {json.loads(line)["op"] for line in (a / "out.jsonl").read_text().splitlines()}
    assert "lookup" in operations and "write" not in operations


def test_bad_input_is_named(a, scratch):
    assert "not on a Weft mount" in weft("trace", scratch, expect=1).stderr
    assert "cannot create" in weft("trace", a, "-o", scratch / "no/file", expect=1).stderr
    for flag, value in (("--sample", 0), ("--count", "many"), ("--duration", 5)):
        assert flag in weft("trace", a, flag, value, expect=2).stderr


def test_the_wait_for_a_slow_drive_is_split_and_names_its_target(make_cluster, scratch):
    size, rate = 8 * MIB, 32 * MIB
    cluster = make_cluster("--servers", 2, "--shards", 1, second_mount=True,
                           settings={"storage.throttle": "32M", "client.reactors": 3})
    weft("setstripe", "-c", 1, "-i", 1, cluster.a / "file")
    with Trace(scratch, cluster.a, "--calls") as writing:
        write_synced(cluster.a / "file", noise(size))
    with Trace(scratch, cluster.b, "--calls") as reading:
        assert len((cluster.b / "file").read_bytes()) == size

    for trace, method in ((writing, "write"), (reading, "read")):
        for line in trace.lines:
            assert min(line[part] for part in PARTS) >= 0
            assert sum(line[part] for part in PARTS) == line["duration_ns"]
        calls = [call for call in trace.all("call") if call["op"].startswith(method)]
        assert {call["server"] for call in calls} == {"target 1"}
        assert total(calls, "bytes") >= size
        assert total(calls, "disk_ns") >= 0.99e9 * size / rate
        waited = [op for op in trace.all() if op["disk_ns"] > 0]
        assert "target 1" in {op["server"] for op in waited}
        assert total(calls, "metadata_ns") == 0
    lookup = reading.all(op="lookup", path="/file")[0]
    assert lookup["server"] == "shard 0" and lookup["metadata_ns"] > 0 and lookup["disk_ns"] == 0


def test_a_mount_that_dies_ends_its_trace_with_an_error(make_cluster, scratch):
    cluster = make_cluster("--servers", 1, "--shards", 1)
    trace = Trace(scratch, cluster.a)
    cluster.mounts[cluster.a].kill()
    assert "the mount has stopped answering" in trace.process.communicate(timeout=30)[1]
    assert trace.process.returncode == 1


@pytest.mark.parametrize("user", (None, pytest.param(ALICE, marks=pytest.mark.root)))
def test_a_traced_mount_can_be_unmounted_and_that_ends_the_trace(shared, scratch, user):
    skip_without_namespaces(user)
    for name in ("traced", "other"):
        shared.mount(scratch / name)
    with Trace(scratch, scratch / "traced", user=user) as trace:
        shared.unmount(scratch / "other")
        with as_user(user) if user else contextlib.nullcontext():
            assert not (scratch / "traced/first").exists()
            assert within(30, lambda: b"/first" in trace.file.read_bytes())
            assert not (scratch / "traced/last").exists()
        shared.unmount(scratch / "traced")
        trace.process.wait(30)
    trace.one(op="lookup", path="/last")


def test_a_mount_that_the_doctor_watches_can_be_unmounted(shared, scratch):
    skip_without_namespaces()
    shared.mount(scratch / "watched")
    with subprocess.Popen([PROGRAM, "doctor", scratch / "watched", "--", "sh", "-c", "echo; cat"],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as doctor:
        assert doctor.stdout.readline() == "\n"
        shared.unmount(scratch / "watched")
        assert "it was unmounted" in doctor.communicate()[0]
    assert doctor.returncode == 0
