"""A short soak passes, and each of its verdicts can fail."""

import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from harness.cluster import PROGRAM, REPOSITORY
from harness.files import MIB, names, opened, put
from harness.mounts import mount_table
from harness.processes import within

PYTHON_PATH = [str(REPOSITORY / "tests/cluster"), str(REPOSITORY / "client/python")]
sys.path += PYTHON_PATH

from soak import content, jobs, report, schedule  # noqa: E402
from soak.record import Finding, Lap, Record, Sample  # noqa: E402
from soak.worker import Worker  # noqa: E402

HOUR = 3600


@contextlib.contextmanager
def soak(scratch, *arguments):
    """As tools/soak starts it, once that has built everything. Afterwards nothing may be left."""
    variables = {"PYTHONPATH": ":".join(PYTHON_PATH), "WEFT_BIN": str(PROGRAM),
                 "WEFT_LIBRARY": str(PROGRAM.parents[1] / "lib/libweft.so.0"),
                 "SOAK_OF_TEST": str(scratch)}
    with subprocess.Popen([sys.executable, "-m", "soak", *arguments, "--work", scratch], text=True,
                          env={**os.environ, **variables}, start_new_session=True,
                          stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()

    def heirs():
        for path in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if f"SOAK_OF_TEST={scratch}\0".encode() in path.read_bytes():
                    yield path

    assert within(20, lambda: not list(heirs()), 0.2), list(heirs())
    assert not [place for place, _ in mount_table() if place.is_relative_to(scratch)]
    assert all(name.startswith("weft-soak-logs-") for name in names(scratch))


def await_jobs(process):
    assert "cycle 1 of" in (line := process.stderr.readline()), line + process.stderr.read()


@pytest.mark.slow
@pytest.mark.limit(600)
@pytest.mark.usefixtures("minio_program")
@pytest.mark.unsanitized("the soak is a new Python, which lacks the sanitizer's runtime")
def test_every_job_outlasts_a_cycle_of_every_fault(reference):
    with soak(reference, "40s", "--json") as process:
        out, err = process.communicate()
        assert process.returncode == 0, out + err
    result = json.loads(out)
    assert result["passed"] and result["fsck"]["clean"] and result["cycles"] == 1
    assert result["checks"]["bytes"] == "passed" and result["checks"]["rates"] == "not judged"
    assert all(result["jobs"][job.name]["work"] > 0 for job in jobs.JOBS)
    assert {name.split()[0] for name in result["long_lived"]} == {
        "storage", "meta", "coordinator", "etcd", "mount", "libweft"}
    assert not names(reference)


@pytest.mark.slow
@pytest.mark.limit(300)
@pytest.mark.usefixtures("minio_program")
@pytest.mark.unsanitized("the soak is a new Python, which lacks the sanitizer's runtime")
def test_a_changed_byte_fails_the_run_and_its_logs_are_kept(reference):
    with soak(reference, "1h") as process:
        await_jobs(process)
        (shard,) = reference.glob("weft-soak-*/cluster/mnt/shards/0")
        with opened(shard, os.O_WRONLY) as fd:
            put(fd, b"\0", 16 * MIB)
        out, err = process.communicate()
    assert process.returncode == 1
    assert "bytes: side path: shards/0" in out and "FAILED" in out
    (logs,) = reference.iterdir()
    assert str(logs) in err and "storage0.log" in names(logs)


@pytest.mark.slow
@pytest.mark.limit(300)
@pytest.mark.usefixtures("minio_program")
@pytest.mark.unsanitized("the soak is a new Python, which lacks the sanitizer's runtime")
def test_ctrl_c_leaves_nothing_running(reference):
    with soak(reference, "1h") as process:
        await_jobs(process)
        os.killpg(process.pid, signal.SIGINT)
        process.communicate()
    assert process.returncode == 128 + signal.SIGINT


@pytest.mark.parametrize("change", (lambda data: data[:-1], lambda data: data + b"\1",
                                    lambda data: data[:MIB + 7] + b"\0" + data[MIB + 8:]))
def test_reading_back_notices_any_difference(scratch, change):
    data = content.content("name", 2 * MIB + 1)
    content.write(scratch / "file", data)
    content.read_back(scratch / "file", data)
    (scratch / "file").write_bytes(change(bytes(data)))
    with pytest.raises(content.Wrong):
        content.read_back(scratch / "file", data)


def test_the_churn_notices_mounts_that_disagree(reference):
    for name in ("plain", "cached/churn"):
        (reference / name).mkdir(parents=True)
    site = jobs.Site(None, reference / "plain", reference / "cached", None, reference)
    with pytest.raises(content.Wrong, match="the model's seed"):
        list(jobs.churn(site, random.Random(1)))


@pytest.mark.parametrize("step, cause", (
    (lambda: os.stat("/dev/null/file"), "Not a directory"),
    (lambda: os.kill(os.getpid(), signal.SIGKILL), "died of signal 9"),
    (lambda: time.sleep(HOUR), "hung")))
def test_a_job_that_fails_dies_or_hangs_is_a_finding(step, cause):
    worker = Worker(jobs.Job("job", "steps", lambda *_: iter(step, "never")), None, 1)
    if cause == "hung":
        worker.patience_seconds = 0
    while not (finding := worker.poll()):
        time.sleep(0.01)
    assert finding.check == "errors" and cause in finding.detail


@pytest.mark.parametrize("seconds, cycles", ((40, 1), (359, 5), (360, 6), (HOUR, 6), (2e4, 30)))
def test_a_cycle_holds_every_fault_and_a_long_run_divides_into_equal_parts(seconds, cycles):
    plan = schedule.plan(seconds, 7)
    assert (plan.cycles, plan.has_parts) == (cycles, seconds >= 360)
    assert plan.cycles * plan.cycle_seconds == pytest.approx(seconds)
    assert {fault.kind for fault in plan.faults} == set(schedule.Kind)
    assert plan == schedule.plan(seconds, 7) != schedule.plan(seconds, 8)


def verdicts(speed=lambda time: 100, pid=lambda time: 1, findings=(), **levels):
    """The checks that an hour fails. Each argument is a function of the time, from 0 to 1."""
    plan = schedule.plan(HOUR, 1)
    record = Record(laps=[Lap(0, {"steady": 0, "job": 0})], findings=list(findings))
    for cycle in range(1, plan.cycles + 1):
        done = record.laps[-1].work["job"] + speed((cycle - 0.5) / plan.cycles)
        record.laps.append(Lap(cycle * plan.cycle_seconds, {"steady": 1e6 * cycle, "job": done}))
    for seconds in range(0, HOUR, 10):
        record.samples.append(Sample(seconds, {"meta 0": pid(seconds / HOUR)}, {
            check: {"meta 0": levels.get(check, lambda time: 50)(seconds / HOUR)}
            for check in ("memory", "descriptors", "disk")}))
    result = report.judge(record, plan, 1)
    failed = {check for check, verdict in result["checks"].items() if verdict != "passed"}
    assert result["passed"] == (not failed) == ("FAILED" not in report.as_text(result))
    return failed


@pytest.mark.parametrize("check, unit", (("memory", MIB), ("descriptors", 1), ("disk", 10 * MIB)))
@pytest.mark.parametrize("level, fails", (
    (lambda time: 100, False),
    (lambda time: min(100, 400 * time), False),  # A cache fills.
    (lambda time: 100 + 50 * (time * 30 % 1), False),  # It saws.
    (lambda time: 1000 if 0.95 < time < 0.96 else 100, False),
    (lambda time: 1 + 2 * time, False),  # Too little to tell.
    (lambda time: 100 + 30 * time, True),
    (lambda time: 100 + 50 * (time * 30 % 1) + 40 * time, True),
    (lambda time: 100 if time < 0.8 else 120, True)))
def test_a_level_must_stop_rising(check, unit, level, fails):
    assert verdicts(**{check: lambda time: level(time) * unit}) == ({check} if fails else set())


def test_restarts_cannot_hide_a_leak():
    assert verdicts(memory=lambda time: 1000 * MIB * (time * 30 % 1),
                    pid=lambda time: int(time * 30)) == {"memory"}


@pytest.mark.parametrize("speed, fails", (
    (lambda time: 100 if time < 0.5 else 91, False),
    (lambda time: 50 if 0.2 < time < 0.8 else 100, False),
    (lambda time: 100 if time < 5 / 6 else 89, True),
    (lambda time: 0, True)))
def test_each_job_must_end_within_a_tenth_of_its_first_speed(speed, fails):
    assert verdicts(speed) == ({"rates"} if fails else set())


@pytest.mark.parametrize("check", ("bytes", "errors", "cluster", "fsck"))
def test_any_finding_fails_its_check(check):
    assert verdicts(findings=[Finding(check, "why")]) == {check}
