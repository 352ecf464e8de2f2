"""weft ckpt: only whole checkpoints are seen, and pruning takes only what it may."""

import contextlib
import fcntl
import itertools
import mmap
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from harness.cluster import PROGRAM, weft, weft_json
from harness.files import KIB, assert_holds, created, names, noise, opened, put
from harness.processes import Child, within
from harness.s3 import applied, environment

KILLS = int(os.environ.get("WEFT_CHECKPOINT_KILLS", 16))
SIZES = {"rank-0.pt": 300 * KIB + 1, "optimizer/rank 1\\ü.pt": 100, "optimizer/empty": 0}


def stage(run, step, name="staging"):
    (run / name / "optimizer").mkdir(parents=True, exist_ok=True)
    for path, size in SIZES.items():
        (run / name / path).write_bytes(noise(size, step))
    return run / name


def commit(run, step):
    return weft_json("ckpt", "commit", stage(run, step), "--step", step)


def refusal(staging, step):
    return weft("ckpt", "commit", staging, "--step", step, expect=1).stderr


def start_commit(staging, step):
    return subprocess.Popen([PROGRAM, "ckpt", "commit", staging, "--step", str(step)], text=True,
                            stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)


def steps(run):
    return [each["step"] for each in weft_json("ckpt", "list", run)["checkpoints"]]


def visible(run):
    return [name for name in names(run) if name != ".weft-ckpt"]


def latest(run):
    """Its step, once every byte is found to be what stage() wrote."""
    path = Path(weft("ckpt", "latest", run).stdout.rstrip("\n"))
    step = int(path.name.removeprefix("step-"))
    for name, size in SIZES.items():
        assert_holds(path / name, noise(size, step))
    return step


def flip_byte(path, keep_mtime=False):
    before = path.stat()
    with opened(path, os.O_RDWR) as fd:
        put(fd, bytes([os.pread(fd, 1, 50)[0] ^ 1]), 50)
    if keep_mtime:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def hold_open(path, flags, data=b""):
    with opened(path, flags) as fd:
        if data:
            put(fd, data)
        yield
    yield


def test_commit_publishes_for_every_node_and_steps_sort_as_numbers(a, b):
    assert "no whole checkpoint" in weft("ckpt", "latest", b, expect=1).stderr
    assert [commit(a, step)["number"] for step in (100, 9, 20)] == [1, 2, 3]
    assert steps(b) == [9, 20, 100] and latest(b) == 100
    assert visible(b) == ["step-100", "step-20", "step-9"]
    assert len(weft_json("ckpt", "verify", b)["checkpoints"]) == 3
    assert "step-20" in weft("ckpt", "list", b).stdout
    # As after a kill that came just after the rename.
    assert weft("ckpt", "commit", b / "staging", "--step", 20).stdout == f"{b}/step-20\n"


def test_commit_refuses_bad_input_by_name(a, scratch):
    commit(a, 1)
    assert "No such file" in refusal(a / "absent", 1)
    assert "named as a step" in refusal(a / "step-1", 2)
    assert "not on a Weft mount" in refusal(stage(scratch, 2), 2)
    (a / "staging/deep").mkdir(parents=True)
    assert "holds no file" in refusal(a / "staging", 2)
    staging = stage(a, 2)
    assert "step-1 exists" in refusal(staging, 1)
    for make, kind in ((os.mkfifo, "special file"), (lambda path: path.symlink_to("/"), "symlink")):
        make(staging / "deep/odd")
        assert f"deep/odd is a {kind}" in refusal(staging, 2)
        (staging / "deep/odd").unlink()
    for words in (["commit"], ["commit", "--step=-1"], ["list", "--keep=1"], ["policy", "--keep=0"],
                  ["publish"]):
        weft("ckpt", *words, staging, expect=2)
    assert steps(a) == [1]


def test_commit_refuses_writers_on_any_node_and_not_readers(a, b):
    ways = itertools.product((a, b), ((os.O_WRONLY, b"x"), (os.O_RDWR, b"")))
    for step, (node, (flags, data)) in enumerate(ways):
        staging = stage(a, step)
        path = node / "staging/rank-0.pt"
        path.stat()  # Under the lease that this brings, the shard does not hear of an open.
        writer, reader = Child(hold_open, path, flags, data), Child(hold_open, path, os.O_RDONLY)
        writer.step()
        reader.step()
        assert "rank-0.pt: it is open for writing" in refusal(staging, step)
        writer.step()
        weft("ckpt", "commit", staging, "--step", step)
        writer.kill()
        reader.kill()


@pytest.mark.parametrize("change", ("written", "added", "removed", "opened"))
def test_commit_notices_a_change_after_it_has_read(a, b, change):
    def has_lock_file(pid):
        with contextlib.suppress(FileNotFoundError):
            return any(os.readlink(fd).endswith("commit.lock")
                       for fd in Path(f"/proc/{pid}/fd").iterdir())

    weft("ckpt", "policy", a, "--keep", "all")
    staging, path = stage(a, 1), b / "staging/rank-0.pt"
    writer = Child(hold_open, path, os.O_WRONLY)
    with opened(a / ".weft-ckpt/commit.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        process = start_commit(staging, 1)
        assert within(30, lambda: has_lock_file(process.pid))
        {"written": lambda: flip_byte(path, keep_mtime=True), "removed": path.unlink,
         "added": path.with_suffix(".pt2").touch, "opened": writer.step}[change]()
    complaint = process.communicate()[1]
    assert process.returncode == 1 and "rank-0.pt" in complaint, complaint
    writer.kill()
    assert visible(b) == ["staging"]
    weft("ckpt", "commit", staging, "--step", 1)
    weft("ckpt", "verify", b / "step-1")


def test_what_was_not_committed_or_is_damaged_is_no_checkpoint(a, b):
    for step in range(1, 7):
        commit(a, step)
    flip_byte(a / "step-2/rank-0.pt", keep_mtime=True)
    flip_byte(a / "step-3/rank-0.pt")
    flip_byte(a / "step-4/.weft-manifest")
    os.truncate(a / "step-5/rank-0.pt", 5)
    (a / "step-6/optimizer/empty").unlink()
    stage(a, 7, "step-7")
    shutil.copytree(a / "step-1", a / "step-8")
    (a / "step-9").symlink_to("step-1")
    (a / "step-10").touch()
    os.utime(a / "step-1/rank-0.pt", (1, 1))

    assert steps(b) == [1, 2]
    assert weft_json("ckpt", "latest", b, "--verify")["step"] == 1
    others = weft_json("ckpt", "verify", b, expect=1)["others"]
    assert {each["step"]: each["damaged"] for each in others} == \
        {step: step <= 6 for step in range(2, 11)}
    weft("ckpt", "verify", b, "--step", 1)
    weft("ckpt", "verify", b / "step-7", expect=1)

    # Step 2 looks whole, but step 1 is the newest good one.
    weft("ckpt", "policy", a, "--keep", 1)
    before = visible(a)
    assert weft_json("ckpt", "prune", a, expect=1)["pruned"] == []
    assert visible(a) == before


def test_pruning_takes_only_what_it_committed(a, b):
    run, other = a / "run", a / "other"
    commit(other, 0)
    for step in (1, 2, 3, 10):
        commit(run, step)
    shutil.copytree(other / "step-0", run / "step-0")
    stage(run, 4, "step-4")
    (run / "step-1/optimizer/notes").write_text("mine")
    (run / "step-1/link").symlink_to(other)
    (run / "step-2/optimizer").rename(a / "moved")
    (run / "step-2/optimizer").symlink_to(a / "moved")

    assert weft_json("ckpt", "policy", run, "--keep", 1)["keep"] == 1
    done = commit(b / "run", 5)  # It is lower than the one to keep, but is spared this once.
    assert done["pruned"] == [1, 3] and ["step-2" in each for each in done["problems"]] == [True]
    assert steps(run) == [0, 5, 10]
    assert names(run / "step-1") == ["link", "optimizer"]
    assert names(run / "step-1/optimizer") == ["notes"]
    assert len(names(a / "moved")) == 2 and len(names(run / "step-4")) == 2 and latest(other) == 0
    done = commit(run, 11)
    assert (done["number"], done["pruned"]) == (6, [5, 10])


def test_what_cannot_be_archived_stays_and_fails_no_commit(a):
    assert "pile up" in weft("ckpt", "policy", a, "--keep", 1, "--archive-every", 2).stderr
    problems = [commit(a, step)["problems"] for step in (10, 20, 30, 40, 50)][-1]
    assert steps(a) == [20, 40, 50]
    assert len(problems) == 2 and all("cannot archive" in each for each in problems)
    weft("ckpt", "prune", a, expect=1)
    weft("ckpt", "policy", a, "--archive-every", "never")
    assert weft_json("ckpt", "prune", a)["pruned"] == [20, 40]


@pytest.fixture
def attached(module_cluster, minio):
    """A run, and the new bucket to whose "run/" it is attached."""
    bucket = minio.bucket()
    with applied(environment(minio.endpoint)):
        run = module_cluster("--servers", 1, "--shards", 1).a / bucket.name / "run"
        run.mkdir(parents=True)
        weft("tier", "attach", run, bucket.url("run"))
        yield run, bucket


def test_every_kth_commit_is_archived_and_can_be_brought_back(attached):
    run, bucket = attached
    weft("ckpt", "policy", run, "--keep", 1, "--archive-every", 2)
    assert [commit(run, step)["archived"] for step in (7, 10)] == [[], [10]]
    assert weft_json("ckpt", "list", run)["checkpoints"][0]["archived"]
    # An object that has gone behind our back is written again before its file goes.
    bucket.delete("run/step-10/rank-0.pt")
    done = commit(run, 11)
    assert (done["archived"], done["pruned"], done["problems"]) == ([10], [10], [])
    assert visible(run) == ["step-11"]
    assert "step 10 was archived" in refusal(stage(run, 12), 10)

    keys = bucket.list()
    assert set(keys) == {f"run/step-10/{name}" for name in (*SIZES, ".weft-manifest")}
    (run / "step-10/optimizer").mkdir(parents=True)
    for key in keys:
        (run.parent / key).write_bytes(bucket.get(key))
    weft("ckpt", "verify", run / "step-10")
    assert weft_json("ckpt", "prune", run)["pruned"] == []

    shutil.rmtree(run / "step-10")
    (run / ".weft-ckpt/archived-10").unlink()
    assert weft_json("ckpt", "commit", run / "staging", "--step", 10)["archived"] == [10]
    assert bucket.get("run/step-10/rank-0.pt") == noise(SIZES["rank-0.pt"], 12)


def test_an_archive_has_the_committed_bytes_under_the_steps_own_name(attached):
    run, bucket = attached
    weft("ckpt", "policy", run, "--keep", 1, "--archive-every", 1)
    weft("tier", "archive", stage(run, 1))
    assert weft_json("ckpt", "commit", run / "staging", "--step", 1)["archived"] == [1]
    flip_byte(run / "step-1/rank-0.pt", keep_mtime=True)
    done = commit(run, 2)
    assert done["pruned"] == [] and "does not match its checksum" in done["problems"][0]
    assert bucket.get("run/step-1/rank-0.pt") == noise(SIZES["rank-0.pt"], 1)


def test_a_released_checkpoint_is_whole_as_long_as_its_objects_are(attached):
    run, bucket = attached
    for step in (1, 2):
        commit(run, step)
    weft("tier", "archive", run / "step-2")
    weft("tier", "release", run / "step-2")
    assert steps(run) == [1, 2]
    bucket.delete("run/step-2/rank-0.pt")
    assert latest(run) == 1


def test_commits_and_prunes_may_overlap(a, b):
    weft("ckpt", "policy", a, "--keep", 2)
    commit(a, 0)
    for step in (1, 2, 3):
        stage(a, step, f"staging{step}")
    # The last is committed twice at once, as by two ranks.
    running = [start_commit(node / f"staging{step}", step)
               for node, step in ((a, 1), (b, 2), (a, 3), (b, 3))]
    while any(process.poll() is None for process in running):
        weft("ckpt", "latest", b)
    for process in running:
        complaint = process.communicate()[1]
        assert process.returncode == 0, complaint
    weft("ckpt", "prune", b)
    assert visible(a) == ["step-2", "step-3"] and latest(a) == 3
    assert commit(a, 4)["number"] == 5


def test_a_commit_that_is_killed_at_any_point_can_be_run_again(a, b):
    weft("ckpt", "policy", a, "--keep", 1)
    commit(a, 0)
    staging = stage(a, 1)
    began = time.monotonic()
    weft("ckpt", "commit", staging, "--step", 1)
    span = time.monotonic() - began
    for step in range(2, 2 + KILLS):
        process = start_commit(stage(a, step), step)
        time.sleep(span * (step - 1) / KILLS)
        process.kill()
        process.communicate()
        assert latest(b) in (step - 1, step)
        assert weft_json("ckpt", "commit", staging, "--step", step)["number"] == step + 1
        assert visible(b) == [f"step-{step}"] and latest(b) == step
    assert names(b / ".weft-ckpt") == ["commit.lock", "commits", "policy", "prune.lock"]


def test_killed_writers_mounts_and_servers_leave_latest_whole(make_cluster):
    cluster = make_cluster("--servers", 2, "--shards", 2, settings={"lease": "2s"},
                           second_mount=True)
    a, b = cluster.a / "run", cluster.b / "run"
    commit(a, 0)
    weft("ckpt", "policy", a, "--keep", 2)
    progress = memoryview(mmap.mmap(-1, 16)).cast("q")  # The last step committed, and the next.
    progress[1] = 1

    def job():
        os.setsid()
        while True:
            step, progress[1] = progress[1], progress[1] + 1
            weft("ckpt", "commit", stage(b, step, f"staging{step}"), "--step", step)
            progress[0] = step

    # A server's death only stalls the job. Then the job dies too, a little later each time.
    servers = [("storage", 0), ("meta", 0), ("meta", 1)]
    for turn, server in enumerate([*servers, *[None] * 5] * max(KILLS // 16, 1)):
        def run_on():
            goal = progress[0] + 1
            assert within(60, lambda: progress[0] >= goal or writer.ready())
            assert not writer.ready(), writer.result()
            time.sleep(0.013 * (turn % 11))

        writer = Child(job)
        run_on()
        if server:
            cluster.services[server].kill()
            cluster.start_service(*server)
            run_on()
        os.killpg(writer.pid, signal.SIGKILL)
        writer.kill()
        assert latest(a) >= progress[0]

    def write_and_wait():
        with created(b / "staging/rank-0.pt") as fd:
            put(fd, b"half")
            yield

    last, staging = latest(a), stage(a, progress[1])
    writer = Child(write_and_wait)
    writer.step()
    cluster.mounts[cluster.b].kill()
    assert "does not answer" in refusal(staging, progress[1])
    writer.kill()
    cluster.mount(cluster.b)
    assert last <= latest(b) < progress[1]
    assert commit(b, progress[1])["step"] == latest(a)
    weft("ckpt", "verify", a)
