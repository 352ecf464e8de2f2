"""Jobs, their weights and caps, and `weft share`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness.cluster import weft, weft_json
from harness.files import MIB, assert_holds, noise, write_synced
from harness.processes import run, within

pytestmark = pytest.mark.skipif("slurm" in Path("/proc/self/cgroup").read_text(),
                                reason="its processes all belong to the Slurm job that runs it")

READ_NATIVELY = """
import ctypes, mmap, os, sys
from harness.libweft import call, make
memory = mmap.mmap(-1, 1 << 20)
place = ctypes.addressof(ctypes.c_char.from_buffer(memory))
file = make("open_fd", os.open(sys.argv[1], os.O_RDONLY))
assert call("read", file, 0, make("register", place, len(memory), 0), 0, len(memory)) == len(memory)
call("close", file)
"""


def in_job(number):
    """An environment. Without a number, it is of no Slurm job."""
    environment = {key: value for key, value in os.environ.items() if key != "SLURM_JOB_ID"}
    return environment if number is None else {**environment, "SLURM_JOB_ID": str(number)}


def dd(source, target):
    return ["dd", f"if={source}", f"of={target}", "bs=1M", "status=none"]


def jobs(cluster):
    report = weft_json("share", cluster.directory, "--interval", "1ms")
    return {job["job"]: job for job in report["jobs"]}


def count(cluster, job, field):
    return jobs(cluster).get(job, {}).get(field, 0)


def test_use_counts_for_the_slurm_job_or_the_user_and_a_migration_for_neither(shared, a, b,
                                                                              scratch):
    user = f"user:{os.geteuid()}"
    (scratch / "source").write_bytes(noise(2 * MIB))
    run(*dd(scratch / "source", a / "file"), env=in_job(4211))
    run(*dd(b / "file", os.devnull), env=in_job(4212))
    seen = jobs(shared)
    assert seen["slurm:4211"]["written_bytes"] >= 2 * MIB and seen["slurm:4211"]["read_bytes"] == 0
    assert seen["slurm:4212"]["read_bytes"] >= 2 * MIB and seen["slurm:4212"]["written_bytes"] == 0
    assert "slurm:4211" in weft("share", a, "--interval", "1ms").stdout

    run(*dd(scratch / "source", a / "own"), env=in_job(None))
    assert count(shared, user, "written_bytes") >= 2 * MIB

    before = count(shared, "background", "written_bytes")
    weft("migrate", "-c", 2, "-S", "256K", a / "file")
    assert count(shared, "background", "written_bytes") >= before + 2 * MIB


@pytest.mark.unsanitized("a new Python lacks the sanitizer's runtime")
def test_libweft_names_its_own_job(shared, a):
    write_synced(a / "file", noise(MIB))
    run(sys.executable, "-c", READ_NATIVELY, a / "file", env=in_job(4213),
        cwd=Path(__file__).parent)
    assert count(shared, "slurm:4213", "read_bytes") >= MIB


def test_a_cap_holds_one_job_back_until_it_is_lifted_and_outlives_a_restart(make_cluster, scratch):
    cluster = make_cluster("--servers", 2, "--shards", 1, "--copies", 2)
    weft("share", cluster.directory, "--job", "slurm:7", "--cap", "64K", "--weight", 300)
    cluster.down()
    # Far off, so that no request passes the cap for being due.
    cluster.configure({"deadline": "1h", "storage.throttle": "200M"})
    cluster.up()
    assert jobs(cluster)["slurm:7"].items() >= {"weight": 300, "cap_bytes_per_s": 65536}.items()

    data = noise(16 * MIB)
    (scratch / "source").write_bytes(data)
    for name, lift in (("first", ["--off"]), ("second", ["--job", "slurm:7", "--reset"])):
        assert weft_json("share", cluster.directory, "--on")["sharing"]
        writer = subprocess.Popen(dd(scratch / "source", cluster.a / name), env=in_job(7))
        try:
            assert within(30, lambda: count(cluster, "slurm:7", "queued") > 1)
            # On the same mount, and past the same targets.
            write_synced(cluster.a / f"beside-{name}", data)
            assert_holds(cluster.a / f"beside-{name}", data)
            assert writer.poll() is None
            weft("share", cluster.directory, *lift)
            assert writer.wait(60) == 0
        finally:
            writer.kill()
        assert_holds(cluster.a / name, data)
    assert jobs(cluster)["slurm:7"].items() >= {"weight": 100, "cap_bytes_per_s": None}.items()


@pytest.mark.parametrize("flags, complaint", [
    ("--weight 5", "--job"),
    ("--job slurm:1", "--weight"),
    ("--job 17 --weight 5", "is not a job"),
    ("--job slurm:x --weight 5", "--job"),
    ("--job slurm:1 --weight 0", "--weight"),
    ("--job slurm:1 --cap 5", "at least 64 KiB"),
    ("--on --off", "either"),
])
def test_bad_terms_are_refused_by_name(flags, complaint):
    assert complaint in weft("share", *flags.split(), expect=2).stderr
