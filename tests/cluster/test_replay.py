"""`weft replay` does what a trace says, in a directory of its own, and reports how it went."""

import json
import os
import random
import resource
import signal
import stat
import subprocess
from pathlib import Path

import pytest

from harness.cluster import PROGRAM, weft, weft_json
from harness.files import GIB, KIB, MIB, RENAME_EXCHANGE, names, noise
from harness.model import Model
from harness.processes import within

HOUR_NS = 3600 * 10**9


def op(name, path=None, **fields):
    return {"op": name, **({} if path is None else {"path": path}), **fields}


def lines_of(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def tree(top):
    """Each name's type, and a file's size and count of names."""
    found = {}
    for parent, directories, files in os.walk(top):
        for path in (Path(parent, name) for name in directories + files):
            info = path.lstat()
            found[str(path.relative_to(top))] = (
                (info.st_size, info.st_nlink) if stat.S_ISREG(info.st_mode)
                else stat.filemode(info.st_mode)[0])
    return found


@pytest.fixture
def target(scratch):
    (scratch / "target").mkdir()
    return scratch / "target"


@pytest.fixture
def save(scratch):
    def write(trace):
        text = trace if isinstance(trace, (str, bytes)) else lines_of(trace)
        (scratch / "trace").write_bytes(text if isinstance(text, bytes) else text.encode())
        return scratch / "trace"

    return write


@pytest.fixture
def play(save, target):
    """Gives the report of a replay that had no different result, and the directory it kept."""
    def replay(trace, *flags, where=target):
        report = weft_json("replay", "--keep", *flags, save(trace), where)
        assert report["different"] == 0, report["first_differences"]
        return report, Path(report["directory"])

    return replay


@pytest.fixture
def start(save, target):
    started = []

    def begin(trace, *flags, **options):
        started.append(subprocess.Popen([PROGRAM, "replay", *flags, save(trace), target], text=True,
                                        stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options))
        return started[-1]

    yield begin
    for process in started:
        process.kill()
        process.communicate()


def test_a_real_trace_leaves_the_same_tree_on_a_disk_and_on_weft(play, a, b, scratch, reference):
    (a / "job").mkdir()
    (b / "input").write_bytes(noise(3 * MIB + 5))
    model = Model(1, reference, (a / "job", a / "job"))
    command = [PROGRAM, "trace", a, "--output", scratch / "recorded"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as tracer:
        try:
            assert "tracing" in tracer.stderr.readline()
            (a / "input").read_bytes()
            while model.steps < 600:
                model.step()
            model.close_all()
        finally:
            tracer.terminate()
        assert " 0 dropped" in tracer.stderr.read()
    recorded = (scratch / "recorded").read_bytes()
    expected = tree(a)
    assert len(expected) > 10

    for where in (scratch, b):
        report, kept = play(recorded, "--speed", "max", where=where)
        assert tree(kept / a.name) == expected
        assert report["read_bytes"] >= report["prepared"]["bytes"] == 3 * MIB + 5

    for first in range(7):
        report, _ = play(b"".join(recorded.splitlines(keepends=True)[first::7]), "--speed", "max")
        assert report["added"] > 0


def test_a_short_trace_by_hand_is_played_and_counted(play):
    report, kept = play([
        op("read", "/data/in", offset=MIB, length=9 * MIB), op("create", "out/a"),
        op("write", "out/a", length=100), op("write", "out/a", offset=100, length=28),
        op("fsync", "out/a"), op("close", "out/a"), op("rename", "out/a", to="out/b"),
        op("stat", "out/a", result="ENOENT"), op("truncate", "out/c", size=7),
        op("setlk", "out/b"), op("unlink", "out/b", result="EACCES"),
        {"kind": "call", "op": "Write"}, {"kind": "dropped", "count": 12}])

    assert tree(kept) == {"data": "d", "data/in": (10 * MIB, 1),
                          "out": "d", "out/b": (128, 1), "out/c": (7, 1)}
    assert report["operations"] == 9
    assert (report["read_bytes"], report["written_bytes"]) == (9 * MIB, 128)
    assert report["by_operation"]["write"]["count"] == 2
    assert report["by_operation"]["write"]["trace_latency_us"] is None
    assert report["prepared"] == {"files": 2, "directories": 2, "bytes": 9 * MIB}
    assert report["skipped"] == {"failed in the trace": 1, "locks, seeks and ioctls": 1}
    assert report["dropped"] == 12


def test_a_file_with_no_path_or_an_old_one_is_found_by_its_inode(play):
    _, kept = play([op("lookup", "/data/a", inode=7), op("read", inode=7, length=10),
                    op("link", inode=7, to="/b"), op("link", "/old", inode=7, to="/c"),
                    op("read", inode=8, length=20)])

    assert tree(kept) == {"data": "d", "data/a": (10, 3), "b": (10, 3), "c": (10, 3),
                          ".inode-8": (20, 1)}


def test_old_paths_that_make_an_operation_look_impossible_do_not_break_a_recorded_trace(play):
    report, kept = play([{**record, "client_ns": 1} for record in (
        op("link", "/a", inode=7, to="/a"), op("link", "/d", inode=7, to="/d/b"),
        op("rename", "/d/b", to="/d/b"), op("rename", "/d", to="/d/e/f"),
        op("opendir", "/old", handle=1), op("rmdir", "/old"), op("readdir", "/new", handle=1),
        op("setxattr", ("/" + "x" * 255) * 15 + "/" + "x" * 250, to="user.a"))])

    assert tree(kept) == {".inode-7": (0, 3), "a": (0, 3), "d": "d", "d/b": (0, 3)}
    assert report["skipped"] == {"path unknown": 3}


def test_prepared_files_have_real_bytes_only_where_they_are_read(play):
    _, kept = play([op("lookup", "/big", size=100 * GIB, mode=stat.S_IFREG),
                    op("read", "/big", offset=50 * GIB, length=4 * KIB)], "--direct")

    assert (kept / "big").stat().st_size == 100 * GIB
    assert (kept / "big").stat().st_blocks * 512 < 16 * MIB
    with (kept / "big").open("rb") as file:
        assert len(set(os.pread(file.fileno(), 4 * KIB, 50 * GIB))) > 200


def test_the_report_sets_latencies_beside_those_of_the_trace(save, target):
    trace = save([op("write", "/a", length=MIB, time_ns=10**18, duration_ns=n * 10**6)
                  for n in (2, 2, 7)])

    rows = [line.split() for line in weft("replay", trace, target).stdout.splitlines()]
    (row,) = (row for row in rows if row[:1] == ["write"])
    assert row[1:4] == ["3", "3.0", "MiB"] and row[-1] == "7000.0"
    assert 2000 <= float(row[-3]) <= 2000 * 33 / 32
    assert names(target) == []


def test_a_failure_is_reported_with_its_line_and_its_name_as_text(start, target):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (MIB, MIB))

    process = start([op("mkdir", "/d"), op("write", "/d/\x1b[2J", offset=2 * MIB, length=5)],
                    preexec_fn=limit_files)
    output, errors = process.communicate(timeout=60)

    assert process.returncode == 1 and "1 of the trace's successes failed" in errors
    assert output.splitlines()[-1].split() == ["2", "write", "5", "bytes", "EFBIG", r"/d/\x1b[2J"]
    assert names(target) == []


def test_other_ways_to_write_a_trace_mean_the_same(save, target):
    trace = ('\ufeff{"op": "write", "path": "a//./b", "length": 1e3, "x": {"op": [1]}}\r\n \r\n\n'
             '{"op": "mkdir", "path": "/?", "path_hex": "2fff", "tid": null}')
    with save(trace).open() as file:
        done = subprocess.run([PROGRAM, "replay", "--keep", "--json", "-", target], stdin=file,
                              capture_output=True, check=True)

    assert tree(json.loads(done.stdout)["directory"]) == {"a": "d", "a/b": (1000, 1), "\udcff": "d"}


@pytest.mark.parametrize("line, cause", [
    ('{"op": "read", "pa', "ends in the middle"),
    ('{"op": read}', "not valid JSON at column 8"),
    ('[{"op": "statfs"}]', "not a JSON object"),
    ('{"op": "statfs"}\0{', "zero byte"),
    pytest.param(" " * MIB, "longer than", id="long"),
    ('{"path": "/a"}', 'no "op"'),
    ('{"op": "raed\\u001b"}', r'"raed\x1b" is not an operation'),
    ('{"op": "read", "length": 1}', 'needs a "path"'),
    ('{"op": "read", "path": "/a"}', 'needs a "length"'),
    ('{"op": "read", "path": "/a", "length": -1}', '"length" must be a whole number'),
    ('{"op": "read", "path": "/a", "length": "4k"}', "without quotes"),
    ('{"op": "read", "path": "/a", "offset": 9e18, "length": 9e18}', '"length" must be'),
    ('{"op": "stat", "path": "/a", "result": "fine"}', '"result" must be'),
    ('{"op": "unlink", "path": "/a/../../mine"}', 'has ".."'),
    ('{"op": "link", "path": "/a", "to_hex": "2e2e2f78"}', 'has ".."'),
    ('{"op": "unlink", "path": "..\\u0000x"}', "zero byte"),
    ('{"op": "rmdir", "path": "/"}', "top directory"),
    ('{"op": "rename", "path": "/a", "to": "/a/b"}', "below it"),
    pytest.param(json.dumps(op("mkdir", "/a" * 600)), "nest over", id="deep"),
])
def test_a_broken_trace_names_its_line_before_anything_is_made(save, target, line, cause):
    os.utime(target, ns=(0, 0))
    errors = weft("replay", save(f'{{"op": "mkdir", "path": "/a"}}\n\n{line}\n'), target,
                  expect=1).stderr

    assert "trace: line 3: " in errors and cause in errors
    assert target.stat().st_mtime_ns == 0


def test_only_directories_that_still_nest_count_as_deep(play, save, target):
    bury = [op("mkdir", "/new"), op("rename", "/run", to="/new/old"),
            op("rename", "/new", to="/run")]
    _, kept = play([op("mkdir", "/run"), *[*bury, op("rmdir", "/run/old")] * 600])
    assert tree(kept) == {"run": "d"}

    errors = weft("replay", save([op("mkdir", "/run"), *bury * 600]), target, expect=1).stderr
    assert f"line {3 * 500}: directories nest over 500 deep" in errors


def test_bad_operands_and_flags_are_named(save, target):
    assert "no operation to play" in weft("replay", save(""), target, expect=1).stderr
    trace = save([op("read", "/a", length=1 << 60)])
    assert "is free" in weft("replay", trace, target, expect=1).stderr
    assert "Is a directory" in weft("replay", target, target, expect=1).stderr
    assert "cannot read" in weft("replay", target / "no", target, expect=1).stderr
    assert "cannot write in" in weft("replay", trace, trace, expect=1).stderr
    assert "--speed" in weft("replay", "--speed", "0", trace, target, expect=2).stderr
    assert names(target) == []


def test_nothing_outside_the_replays_own_directory_is_touched(play, scratch, target):
    for directory in (scratch, target):
        (directory / "mine").write_text("kept")
    _, kept = play([
        op("write", "/mine", length=1), op("truncate", str(scratch / "mine")),
        op("symlink", "/up", to=".."), op("truncate", "/up/mine"),
        op("symlink", "/far", to=str(scratch / "mine")), op("write", "/far", length=1),
        op("symlink", "/stays", to="../mine"), op("symlink", "/down", to="up/mine"),
        op("mknod", "/device", mode=stat.S_IFCHR | 0o666), op("setattr", "/", mode=0o777),
        op("setattr", "/mine", mode=0o6055), op("symlink", "/top", to="./")])

    assert (scratch / "mine").read_text() == (target / "mine").read_text() == "kept"
    assert (os.readlink(kept / "stays"), os.readlink(kept / "down")) == ("___mine", "up/mine")
    assert os.readlink(kept / "top") == "__"
    assert [stat.filemode((kept / name).lstat().st_mode) for name in (".", "mine", "device")] == [
        "drwx------", "-rw-r-xr-x", "-rw-rw-rw-"]


def test_a_directory_that_takes_the_name_of_the_replays_own_is_left_alone(start, scratch, target):
    process = start([op("truncate", "/mine", size=n, time_ns=n * 10**8) for n in range(3000)])
    assert within(60, lambda: list(target.glob("*/mine")))
    (place,) = target.iterdir()
    moved = place.rename(scratch / "moved")
    place.mkdir()
    (place / "mine").write_text("kept")
    size = (moved / "mine").stat().st_size
    assert within(60, lambda: (moved / "mine").stat().st_size > size + 1)

    process.terminate()
    assert "was moved during the replay" in process.communicate(timeout=60)[1]
    assert (place / "mine").read_text() == "kept" and names(moved) == []


def test_the_pace_is_that_of_the_trace_times_the_speed(play):
    def statfs_twice(apart_ns):
        return [op("statfs", time_ns=10**18 + ns) for ns in (0, apart_ns)]

    assert play(statfs_twice(2 * 10**8))[0]["seconds"] >= 0.2
    assert play(statfs_twice(HOUR_NS), "--speed", 18000)[0]["seconds"] >= 0.2
    report, _ = play(statfs_twice(HOUR_NS), "--speed", "max")
    assert report["trace_seconds"] == 3600 and report["late_us"] is None


def test_threads_wait_only_for_what_they_depend_on_and_an_interrupt_cleans_up(start, target):
    process = start([op("create", "/late", tid=1, time_ns=HOUR_NS),
                     op("link", "/late", to="/dependent", tid=2, time_ns=0),
                     op("mkdir", "/after-dependent", tid=2, time_ns=0),
                     op("mkdir", "/free", tid=3, time_ns=0)], "--keep")
    assert within(60, lambda: list(target.glob("*/free")))
    assert [path.name for path in target.glob("*/*")] == ["free"]

    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=60) == ("", "weft: interrupted\n")
    assert process.returncode == 1 and names(target) == []


@pytest.mark.parametrize("threads", [3, 256])
def test_work_that_threads_hand_on_is_played_in_order(play, threads):
    trace = []
    for n in range(200):
        file = {"path": f"/tmp/{n % 5}", "handle": n + 1}
        trace += [op("mkdir", "/tmp"), op("create", **file), op("write", **file, length=n + 1),
                  op("read", **file, length=n + 1), op("release", **file),
                  op("rename", "/tmp", to=f"/{n}")]
    report, kept = play([{**record, "tid": n % 7} for n, record in enumerate(trace)],
                        "--threads", threads)

    assert (report["added"], report["threads"]) == (0, min(threads, 7))
    assert {name: file for name, file in tree(kept).items() if file != "d"} == {
        f"{n}/{n % 5}": (n + 1, 1) for n in range(200)}


@pytest.mark.parametrize("seed", range(5))
def test_any_sequence_of_operations_gets_the_results_that_it_claims(play, seed):
    """As in a trace that is thinly sampled, no operation can count on an earlier one."""
    choose = random.Random(seed).choice
    trace = []
    while len(trace) < 3000:
        path, to = ("/".join(choose("abc") for _ in range(choose((1, 2, 3)))) for _ in "12")
        file = {"path": path, "handle": choose(range(6))}
        extent = {"offset": choose((0, 5000)), "length": choose((1, 9000))}
        if path.startswith(to) or to.startswith(path):
            continue
        trace.append({"tid": choose(range(5)), "inode": choose(range(4)), **choose([
            *(op(name, path) for name in "stat readlink mkdir mknod unlink rmdir".split()),
            *(op(name, **file) for name in "create open opendir readdir flush close".split()),
            *(op(name, **file, **extent) for name in ("read", "write")),
            op("truncate", **file, size=choose((0, 6000))), op("setattr", **file, mode=0),
            op("lookup", path, result="ENOENT"), op("create", path, result="EEXIST"),
            *(op(f"{verb}xattr", path, to="user.a") for verb in "set get list remove".split()),
            op("getxattr", path, to="user.a", result="ENODATA"), op("setattr", path),
            op("symlink", path, to="a"), op("link", path, to=to), op("rename", path, to=to),
            op("rename", path, to=to, flags=RENAME_EXCHANGE)])})

    report, kept = play(trace)
    assert report["operations"] > 2500
    assert set(names(kept)) <= {*"abc", ".inode-1", ".inode-2", ".inode-3"}


def test_a_trace_may_leave_more_files_open_than_the_process_can(start):
    process = start([op("write", f"/{n % 150}", handle=n % 150 + 1, length=1) for n in range(300)],
                    "--json",
                    preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)))
    output, errors = process.communicate(timeout=60)

    assert process.returncode == 0, errors
    assert json.loads(output)["written_bytes"] == 300


@pytest.mark.unsanitized("a sanitizer holds on to freed memory")
def test_memory_does_not_grow_with_the_lines(start, target):
    def peak_kib(count):
        trace = "".join(f'{{"op":"stat","path":"/{n}","errno":2,"tid":{n // 1000}}}\n'
                        for n in range(count))
        process = start(trace + lines_of([op("mkdir", "/end", time_ns=0),
                                          op("statfs", time_ns=HOUR_NS)]), "--threads", "2")
        assert within(80, lambda: list(target.glob("*/end")))
        status = Path(f"/proc/{process.pid}/status").read_text()
        process.terminate()
        process.wait()
        return int(status.split("VmHWM:")[1].split()[0])

    assert peak_kib(340_000) - peak_kib(140_000) < 8 * KIB
