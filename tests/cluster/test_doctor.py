"""`weft doctor`, on planted causes and on jobs that time their own waits."""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness.cluster import PROGRAM, weft, weft_json
from harness.files import KIB, MIB, noise, write_synced
from harness.libweft import BUILD
from harness.processes import run, within

pytestmark = pytest.mark.unsanitized("its jobs are new Pythons, which lack the sanitizer's runtime")

SOURCE = (Path(__file__).parent / "harness/timed_job.py").read_text()
USER = 4321 if os.geteuid() == 0 else None
MAX_TRACES = 8

# The doctor samples a job's sleeps about every 10 ms. Turns as short as that would leave a random
# error of over 3 points in a run of 2 s.
IN_BURSTS = {"burst": 0.15, "sleeps": 0.5}


def job(habit, path, **options):
    return ["/usr/bin/python3", "-S", "-c", SOURCE, habit, str(path),
            *(f"{name}={value}" for name, value in options.items())]


def together(*jobs):
    return ["sh", "-c", " ".join(shlex.join(each) + " &" for each in jobs) + " wait"]


@contextlib.contextmanager
def running(habit, path, slurm=None, **options):
    """A job beside the test, from its first step on."""
    environment = {**os.environ, "SLURM_JOB_ID": str(slurm)} if slurm else None
    with subprocess.Popen(job(habit, path, seconds=600, **options), stdout=subprocess.PIPE,
                          env=environment) as process:
        try:
            assert process.stdout.readline() == b"started\n"
            yield process
        finally:
            process.kill()


def examine(place, command, *flags, **options):
    """The report, with the mean of the jobs' own figures as `own_share`."""
    done = weft("doctor", place, "--json", *flags, "--", *command, **options)
    shares = [float(share) for share in re.findall(r"waited ([0-9.e-]+)", done.stderr)]
    return {**json.loads(done.stdout), "own_share": sum(shares) / len(shares) if shares else None}


def assert_finds(cause, report):
    __tracebackhide__ = True
    print(f"{cause}: {report['storage_wait_share']:.3f}, by itself {report['own_share']:.3f}")
    assert report["cause"] == cause, report
    assert abs(report["storage_wait_share"] - report["own_share"]) <= 0.1, report
    assert report["evidence"] and sum(report["split"].values()) == pytest.approx(1)


def mend(report):
    """Type the report's commands into a shell."""
    assert report["commands"], report
    run("bash", "-ec", "\n".join(report["commands"]),
        env={**os.environ, "PATH": f"{PROGRAM.parent}:{os.environ['PATH']}"})


def striped_file(path, size, *flags):
    weft("setstripe", *flags, path)
    write_synced(path, noise(size))
    return path


@pytest.fixture
def slow(module_cluster):
    """Its two drives are so slow that they are the limit, however busy the machine is."""
    return module_cluster("--servers", 2, "--shards", 2,
                          settings={"storage.throttle": "8M", "client.buffers": "16M"})


@pytest.fixture
def dataset(slow):
    path = slow.a / "dataset"
    return path if path.exists() else striped_file(path, 4 * MIB, "-c", -1, "-S", "256K")


def test_a_silent_server_is_named_and_a_slow_one_is_drained(make_cluster):
    cluster = make_cluster("--servers", 3, "--shards", 1)
    data = striped_file(cluster.a / "data", 1536 * KIB, "-c", -1, "-S", "64K")
    with running("read", data) as reader, cluster.services["storage", 1].frozen():
        report = weft_json("doctor", cluster.a, "--pid", reader.pid, "--duration", "1s")
    assert report["cause"] == "server_down" and "storage 1" in report["evidence"][0], report
    assert report["storage_wait_share"] > 0.5

    cluster.services["storage", 2].kill()
    cluster.configure({"storage.throttle": "512K"})
    cluster.start_service("storage", 2)
    cluster.await_healthy()
    run(*job("read", data, seconds=0))  # Until the mount has found the server again.
    report = examine(cluster.a, job("read", data, steps=2, computes=0.5))
    assert_finds("slow_server", report)
    assert "storage 2" in report["summary"]
    assert report["split"]["disk"] + report["split"]["server_queue"] > 0.5
    mend(report)
    assert within(30, lambda: cluster.each("storage", "used_bytes")[2] == 0, 0.2)


def test_a_large_file_on_one_stripe_is_migrated_whatever_its_name(slow):
    data = striped_file(slow.a / "it's a $(big)\n\x1b[31m file", 8 * MIB, "-c", 1)
    report = examine(slow.a, job("read", data, steps=8, sleeps=0.5))
    assert_finds("single_stripe", report)
    assert "\x1b" not in "".join(report["evidence"] + report["commands"])
    mend(report)
    assert weft("getstripe", "-c", data).stdout.strip() == "2"


def test_many_tiny_files_are_sealed(a):
    for number in range(200):
        (a / f"images/{number % 2}").mkdir(parents=True, exist_ok=True)
        (a / f"images/{number % 2}/{number}").write_bytes(noise(2 * KIB))
    report = examine(a, together(*(job("read_files", a / f"images/{half}", steps=200, **IN_BURSTS)
                                   for half in (0, 1))))
    assert_finds("tiny_files", report)
    assert report["commands"] == [f"weft dataset seal {a}/images"]
    weft("dataset", "seal", a / "images", "--cache-time", "0s")
    weft("dataset", "unseal", a / "images")


def test_tiny_reads_end_once_the_file_is_on_the_node(a):
    write_synced(a / "table", noise(4 * MIB))
    report = examine(a, job("read_tiny", a / "table", steps=200, **IN_BURSTS))
    assert_finds("tiny_reads", report)
    assert "O_DIRECT" in report["advice"]
    mend(report)
    after = examine(a, job("read_cached", a / "table", seconds=0, steps=1024))
    assert after["operations_per_s"] * after["seconds"] < 100


def test_a_directory_that_several_nodes_change_is_hot_and_is_split(slow, scratch):
    """Two neighbours, since with one it would cool within half a second of the job's end."""
    slow.mount(scratch / "c")
    (slow.a / "logs").mkdir()
    weft("placement", "--split", "never", slow.a / "logs")
    with running("create", slow.b / "logs"), running("create", scratch / "c/logs"):
        report = examine(slow.a, job("create", slow.a / "logs", steps=100, **IN_BURSTS))
        assert_finds("hot_directory", report)
        mend(report)
        assert within(30, lambda: weft("getdirstripe", "-c", slow.a / "logs").stdout.strip() == "2")
    slow.unmount(scratch / "c")


def test_one_writer_does_not_make_a_directory_hot(a):
    report = examine(a, job("create", a, seconds=0.5, steps=100))
    assert report["cause"] == "tiny_files" and report["commands"] == [], report


def test_a_checkpoint_that_crowds_out_a_loader_is_named(slow, dataset):
    weft("setstripe", "-c", -1, "-S", "256K", slow.b / "checkpoint")
    weft("share", slow.a, "--off")
    with running("write", slow.b / "checkpoint", slurm=77, batch=8):
        report = examine(slow.a, job("read", dataset, steps=2, sleeps=0.3))
        assert_finds("checkpoint_crowding", report)
        assert any("slurm:77" in line for line in report["evidence"])
        mend(report)
    (slow.b / "checkpoint").unlink()
    shares = weft_json("share", slow.a, "--interval", "1ms")
    weights = {each["job"]: each["weight"] for each in shares["jobs"]}
    assert shares["sharing"] and weights[report["job"]] > weights["slurm:77"]
    weft("share", slow.a, "--job", report["job"], "--reset")


def test_twice_the_clients_show_against_a_saved_run_without_any_key(slow, dataset, scratch):
    scratch.chmod(0o777)
    saved, loader = scratch / "run.json", job("read", dataset, steps=10, **IN_BURSTS)
    alone = examine(slow.a, loader, "--save", saved, user=USER)
    assert_finds("bandwidth", alone)
    with running("read", slow.b / dataset.name):
        report = examine(slow.a, loader, "--compare", saved, user=USER)
    assert_finds("too_many_clients", report)
    assert report["before"]["storage_wait_share"] == alone["storage_wait_share"]
    assert report["others_bytes_per_s"] > report["before"]["others_bytes_per_s"] + MIB
    mend(report)

    text = weft("doctor", slow.a, "--compare", saved, "--", "true").stdout
    assert re.search(r"Cause +not_storage +bandwidth", text), text


def test_a_job_that_computes_is_cleared_though_its_neighbour_waits(a):
    write_synced(a / "data", noise(MIB))
    with running("read_tiny", a / "data", sleeps=1):
        report = examine(a, job("read_tiny", a / "data", burst=0.01, computes=40))
    assert_finds("not_storage", report)
    assert not report["storage_is_the_problem"] and report["commands"] == []


def test_large_writes_that_the_kernel_cuts_in_two_are_not_tiny(a):
    large = examine(a, job("write", a / "large", seconds=0, steps=60))
    tiny = examine(a, job("write_tiny", a / "tiny", seconds=0.5, steps=200))
    assert large["cause"] != "tiny_writes" and tiny["cause"] == "tiny_writes", (large, tiny)


def test_a_worker_holds_nothing_up_while_its_parent_computes(slow, dataset):
    worker = shlex.join(job("read", dataset, seconds=1.5, steps=10))
    report = examine(slow.a, ["bash", "-c", f"{worker} & while kill -0 $! 2>&-; do :; done"])
    assert report["own_share"] > 0.5 and report["cause"] == "not_storage", report


def test_a_running_job_is_found_by_its_id_and_its_cap_is_lifted(slow, dataset):
    weft("share", slow.a, "--job", "slurm:78", "--cap", "1M")
    with running("read", dataset, slurm=78):
        report = weft_json("doctor", slow.a, "--job", "slurm:78", "--duration", "2s")
    assert (report["cause"], report["job"]) == ("capped", "slurm:78"), report
    mend(report)
    shares = weft_json("share", slow.a, "--interval", "1ms")
    assert all(each["cap_bytes_per_s"] is None for each in shares["jobs"])


def test_utilisation_is_of_the_jobs_gpus_where_nvml_names_them(a, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(BUILD / "stand_in"))
    watch = ("doctor", a, "--pid", os.getpid(), "--duration", "100ms")
    assert weft_json(*watch)["gpu_utilization"] == pytest.approx(0.65)
    monkeypatch.setenv("STAND_IN_GPU_PID", str(os.getpid()))
    assert weft_json(*watch)["gpus"] == [{"index": 1, "utilization": 0.4}]


def test_a_job_runs_as_it_would_without_the_doctor(a):
    script = 'printf "[%s]" "$@"; ls /proc/$$/fd; env | grep -v ^_= | sort | cksum; exit 7'
    command = ["sh", "-c", script, "sh", "", "--json", "--", "-h"]
    done = weft("doctor", a, "--json", "--", *command, expect=7)
    environment = {key: value for key, value in os.environ.items() if key != "WEFT_CLUSTER"}
    alone = subprocess.run(command, capture_output=True, text=True, cwd="/", env=environment)
    assert done.stderr == alone.stdout and json.loads(done.stdout)["exit_status"] == 7
    assert "cannot run no-such-program" in weft("doctor", a, "--", "no-such-program",
                                                expect=1).stderr


def test_a_signal_reaches_the_job_and_the_report_still_comes(a):
    with subprocess.Popen([PROGRAM, "doctor", a, "--", "sh", "-c", "echo up; exec sleep 600"],
                          stdout=subprocess.PIPE, text=True) as doctor:
        assert doctor.stdout.readline() == "up\n"
        doctor.terminate()
        assert "Storage is not the problem" in doctor.stdout.read()
    assert doctor.returncode == -signal.SIGTERM


@contextlib.contextmanager
def doctor_of_script(place, script):
    """From when the script has begun."""
    with subprocess.Popen([PROGRAM, "doctor", place, "--", "bash", "-c", script], text=True,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          stderr=subprocess.PIPE) as doctor:
        assert doctor.stdout.readline() == "up\n"
        yield doctor


def watcher_of(doctor):
    _job, watcher = Path(f"/proc/{doctor.pid}/task/{doctor.pid}/children").read_text().split()
    return int(watcher)


def test_a_signal_reaches_the_job_while_a_stopped_mount_holds_the_watch(slow):
    script = "trap 'echo saved; exit 7' USR1; echo up; while read -t 0.1; (($? > 128)); do :; done"
    with doctor_of_script(slow.a, script) as doctor:
        with slow.mounts[slow.a].frozen():
            assert within(30, lambda: "request_wait_answer" in
                          Path(f"/proc/{watcher_of(doctor)}/wchan").read_text())
            doctor.send_signal(signal.SIGUSR1)
            assert doctor.stdout.readline() == "saved\n"
        assert "Storage is not the problem" in doctor.stdout.read()
    assert doctor.returncode == 7


def test_the_jobs_status_outlives_the_watch_and_the_reports_reader(a):
    with doctor_of_script(a, "echo up; read; exit 7") as doctor:
        os.kill(watcher_of(doctor), signal.SIGKILL)
        assert "the watch failed" in doctor.communicate("\n")[1]
    assert doctor.returncode == 7

    with doctor_of_script(a, "echo up; read; exit 0") as doctor:
        doctor.stdout.close()
        doctor.stdin.close()
        assert "cannot write the report" in doctor.stderr.read()
    assert doctor.returncode == 0


def test_a_job_runs_though_the_mount_has_no_trace_left(a):
    nested = [PROGRAM, "doctor", a, "--"] * MAX_TRACES
    done = weft("doctor", a, "--", *nested, "sh", "-c", "exit 7", expect=7)
    assert "the job runs unwatched" in done.stderr


def test_libweft_is_a_blind_spot(a):
    script = (f"import ctypes, os; ctypes.CDLL({str(BUILD / 'lib/libweft.so')!r}); "
              f"open({str(a / 'file')!r}, 'w')")
    report = examine(a, [sys.executable, "-c", script + "; import time; time.sleep(1.5)"])
    assert "libweft" in " ".join(report["blind_spots"])


@pytest.mark.root
def test_it_finds_a_directory_that_is_bound_as_in_a_container(shared, a, scratch):
    write_synced(a / "table", noise(MIB))
    script = f"""
        mount --bind {a} {scratch}
        findmnt -nlt fuse.weft -o TARGET | grep -vx {scratch} | xargs -d '\\n' umount -l
        exec "$@" """
    report = json.loads(run("unshare", "-m", "--propagation", "private", "sh", "-ec", script, "sh",
                            PROGRAM, "doctor", "--json", "--",
                            *job("read_tiny", scratch / "table", seconds=0.5, steps=200),
                            env={"PATH": os.environ["PATH"]}))
    assert report["commands"] == [f"cat {scratch}/table > /dev/null"], report


@pytest.mark.root
def test_another_users_job_is_refused(a):
    assert "another user's" in weft("doctor", a, "--pid", os.getpid(), user=USER, expect=1).stderr


@pytest.mark.root
def test_the_node_check_finds_a_small_read_ahead_and_a_silent_server(slow, monkeypatch):
    def checks(expect):
        found = weft_json("doctor", slow.a, expect=expect)["checks"]
        return {each["check"]: each for each in found if each["mount"] in (None, str(slow.a))}

    monkeypatch.setenv("LD_LIBRARY_PATH", str(BUILD / "stand_in"))
    device = slow.a.stat().st_dev
    setting = Path(f"/sys/class/bdi/{os.major(device)}:{os.minor(device)}/read_ahead_kb")
    setting.write_text("128")
    found = checks(0)
    assert found.keys() == {"provider", "reachability", "read_ahead", "locked_memory", "gpu_path"}
    assert found["read_ahead"]["result"] == "warning" and found["reachability"]["result"] == "ok"
    assert found["gpu_path"]["detail"].startswith("staged")
    mend({"commands": [found["read_ahead"]["command"].replace("sudo ", "")]})

    with slow.services["storage", 1].frozen():
        found = checks(1)
    slow.await_healthy()
    assert found["read_ahead"]["result"] == "ok" and "storage 1" in found["reachability"]["detail"]


@pytest.mark.parametrize("words, status, complaint", [
    ("python train.py", 2, 'follows "--"'),
    ("--", 2, "must follow"),
    ("--pid 1 -- true", 2, "only one"),
    ("--duration 1s -- true", 2, "--duration"),
    ("--pid 1 --duration 1", 2, "--duration"),
    ("--job 17", 2, "is not a job"),
    ("--save run.json", 2, "need --pid"),
    ("--pid 2147483647", 1, "no process"),
    ("--job slurm:4294967295", 1, "no process"),
    ("--save /no/such/run.json -- true", 1, "cannot save"),
    ("/no/such/mount -- true", 1, "/no/such/mount"),
    ("--compare /etc/passwd -- true", 1, "line 1"),
])
def test_bad_input_is_refused_by_name(words, status, complaint):
    assert complaint in weft("doctor", *words.split(), expect=status).stderr
