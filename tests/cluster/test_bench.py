"""`weft bench` does the work that it reports, checks it, and leaves nothing behind."""

import contextlib
import json
import os
import signal
import subprocess
import time
import zlib
from html.parser import HTMLParser
from pathlib import Path

import pytest

from harness.cluster import PROGRAM

TINY = ("--scale", 0.001, "--repeats", 1)
ENDLESS = ("--workload", "checkpoint", "--scale", 0.01, "--repeats", 1000)
OPEN_MPI = ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")
LAUNCHERS = [OPEN_MPI, ("PMI_RANK", "PMI_SIZE"), ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")]
CHUNK = 4 << 20


@pytest.fixture
def start(scratch):
    """Starts the benchmark, as one rank of a launcher's if given a place."""
    started = []

    def begin(*arguments, place=None, launcher=OPEN_MPI):
        environment = {key: value for key, value in os.environ.items()
                       if not key.startswith(("OMPI_", "PMI", "SLURM_"))}
        environment.update(zip(launcher, map(str, place or ())))
        started.append(subprocess.Popen(
            [PROGRAM, "bench", "--quiet", "--address", "127.0.0.1", *map(str, arguments)],
            env=environment, text=True, start_new_session=True,
            stdout=subprocess.PIPE, stderr=subprocess.PIPE))
        return started[-1]

    yield begin
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.communicate()


def finish(process, expect=0):
    output, errors = process.communicate(timeout=60)
    assert process.returncode == expect, errors
    return errors if expect else output


def written_files(directory, process):
    """Yields each of the run's files that holds data, while the run lasts."""
    seen = set()
    while process.poll() is None:
        with contextlib.suppress(FileNotFoundError):
            for path in set(directory.glob("weft-bench-*/*/*/0")) - seen:
                if path.stat().st_size >= CHUNK:
                    seen.add(path)
                    yield path
        time.sleep(0.002)


def test_every_workload_reports_its_work_on_weft_beside_a_local_disk(start, a, scratch):
    (scratch / "mine").write_text("kept")
    report = json.loads(finish(start("-n", 2, "-w", "all", "--json", *TINY, a, scratch)))

    assert report["settings"]["ranks"] == "2" and "no official" in report["note"]
    assert report["settings"]["cold_cache"] == "posix_fadvise"
    for path in (a, scratch):
        results = {each["phase"]: each for each in report["results"] if each["path"] == str(path)}
        assert len(results) == 20
        assert results["checkpoint_restore"]["bytes"] == 2 * CHUNK
        assert results["ior_hard_read"]["bytes"] == 2 * 4 * 47008
        assert results["mdtest_hard_read"]["bytes"] == 2 * 2 * 3901
        assert results["list"]["operations"] == 2 * 10
        for model, batch in (("unet3d", 7), ("resnet50", 400), ("cosmoflow", 1)):
            assert results[model]["operations"] == 2 * 4 * batch
            assert 0 < results[model]["utilisation_percent"] <= 100
        for each in results.values():
            work = each["bytes"] / 2**20 if each["unit"] == "MiB/s" else each["operations"]
            assert each["rate"]["median"] == pytest.approx(work / each["seconds"][0])
            assert each["latency_us"]["p50"] <= each["latency_us"]["max"] > 0
    assert os.listdir(a) == [] and os.listdir(scratch) == ["mine"]
    assert (scratch / "mine").read_text() == "kept"


@pytest.mark.parametrize("launcher", LAUNCHERS, ids=lambda names: names[0])
def test_ranks_of_a_launcher_meet_through_two_mounts(start, a, b, launcher):
    flags = ("-w", "ior_hard,metadata", "--scale", 0.001, "--repeats", 2, "--json")
    ranks = [start(*flags, (a, b)[rank % 2], place=(rank, 3), launcher=launcher)
             for rank in range(3)]
    outputs = [finish(rank) for rank in ranks]

    assert outputs[1:] == ["", ""]
    results = {each["phase"]: each for each in json.loads(outputs[0])["results"]}
    assert results["ior_hard_read"]["bytes"] == 3 * 2 * 4 * 47008
    assert len(results["ior_hard_read"]["seconds"]) == 2
    assert os.listdir(a) == []


def test_paths_stay_text_in_a_page_that_needs_no_other_file(start, scratch):
    directory, page = scratch / "<script>&amp;\"'{}", scratch / "page.html"
    directory.mkdir()
    table = finish(start("-w", "small", "--html", page, *TINY, directory, scratch))

    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.extend([tag, *dict(attributes)])
    parser.handle_data = texts.append
    parser.feed(page.read_text())
    assert tags.count("figure") == 2 and tags.count("rect") == 4
    assert not {"script", "link", "src", "href"} & set(tags)
    assert str(directory) in texts and str(directory) in table and "small_read" in table


@pytest.mark.parametrize("harm", ["flip", "truncate"])
def test_damaged_data_fails_the_run(start, scratch, harm):
    process = start("-n", 2, *ENDLESS, scratch)
    for path in written_files(scratch, process):
        with contextlib.suppress(FileNotFoundError), path.open("r+b") as file:
            if harm == "flip":
                os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, 70001)[0] ^ 1]), 70001)
            else:
                file.truncate(70001)
    errors = finish(process, expect=1)
    assert ("wrong byte at offset 70001" if harm == "flip" else "at offset") in errors
    assert os.listdir(scratch) == []


def test_data_does_not_compress(start, scratch):
    data = b""
    for path in written_files(scratch, start(*ENDLESS, scratch)):
        with contextlib.suppress(FileNotFoundError):
            data = path.read_bytes()[:CHUNK]
            break
    assert len(zlib.compress(data)) > 0.99 * CHUNK


def test_ctrl_c_leaves_nothing(start, scratch):
    process = start("-n", 3, *ENDLESS, scratch)
    next(written_files(scratch, process))
    os.killpg(process.pid, signal.SIGINT)
    assert "interrupted" in finish(process, expect=1)
    assert os.listdir(scratch) == []


@pytest.mark.parametrize("victim", [0, 2])
def test_a_dead_rank_is_named_and_the_others_clean_up(start, scratch, victim):
    ranks = [start(*ENDLESS, scratch, place=(rank, 3)) for rank in range(3)]
    next(written_files(scratch, ranks[0]))
    dead = ranks.pop(victim)
    dead.kill()
    dead.communicate()
    assert f"rank {victim} has died" in "".join(finish(rank, expect=1) for rank in ranks)
    assert os.listdir(scratch) == []


def test_a_frozen_rank_ends_the_run(start, scratch):
    process = start("-n", 2, "--timeout", "3s", *ENDLESS, scratch)
    next(written_files(scratch, process))
    child = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()
    os.kill(int(child), signal.SIGSTOP)
    assert "rank 1 has made no progress" in finish(process, expect=1)
    assert os.listdir(scratch) == []


@pytest.mark.parametrize("rank, message", [(0, "rank 1 has not joined"), (1, "not found rank 0")])
def test_a_rank_does_not_wait_for_ever_alone(start, scratch, rank, message):
    assert message in finish(start("--timeout", "1s", scratch, place=(rank, 2)), expect=1)
    assert os.listdir(scratch) == []


def test_ranks_with_different_flags_are_refused(start, scratch):
    ranks = [start(*TINY, "-r", rank + 1, scratch, place=(rank, 2)) for rank in range(2)]
    assert "flags differ" in "".join(finish(rank, expect=1) for rank in ranks)
    assert os.listdir(scratch) == []


@pytest.mark.parametrize("flag, value", [("--workload", "nothing"), ("--scale", "nan"),
                                         ("--scale", "0"), ("--ranks", "0"), ("--timeout", "5")])
def test_bad_values_are_refused_by_name(start, scratch, flag, value):
    assert flag[2:] in finish(start(flag, value, scratch), expect=2)


def test_a_missing_directory_is_refused_before_any_work(start, scratch):
    assert "absent" in finish(start(scratch, scratch / "absent"), expect=1)
    assert "absent" in finish(start("--html", scratch / "absent/page.html", scratch), expect=1)
    assert os.listdir(scratch) == []


def test_the_native_workload_runs_on_weft_and_nowhere_else(start, a, scratch):
    report = json.loads(finish(start("-n", 2, "--native", "--json", *TINY, a)))
    assert [(each["phase"], each["bytes"], each["operations"]) for each in report["results"]] == [
        ("native_write", 32 << 20, 2), ("native_read", 32 << 20, 2),
        ("native_random_read_4k", 32 << 20, 8192)]
    assert "not on a Weft mount" in finish(start("--native", *TINY, scratch), expect=1)


def test_the_gpu_workload_says_which_path_it_took(start, a, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(PROGRAM.parent.parent / "stand_in"))
    results = json.loads(finish(start("-n", 2, "--gpu", "--json", *TINY, a)))["results"]
    assert [each["phase"] for each in results] == ["gpu_write", "gpu_read", "gpu_random_read_4k"]
    assert all(each["bytes"] == 32 << 20 and "staged" in each["each_rank"] for each in results)
