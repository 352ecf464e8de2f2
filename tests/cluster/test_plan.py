"""weft plan, which needs no cluster."""

import json
import re

import pytest

from harness.cluster import REPOSITORY, weft, weft_json

PAGE = (REPOSITORY / "docs/planning.md").read_text()
GB, TB = 10**9, 10**12


def plan(flags):
    return weft_json("plan", *flags.split())


def refusal(flags, expect=2):
    return weft("plan", *flags.split(), expect=expect).stderr


def test_a_70b_model_has_the_known_figures():
    flags = ("--params 70B --bytes-per-param 6 --keep 24 --window 15min --extra 26TB --gpus 64 "
             "--read-per-gpu 1GB/s")
    found = plan(flags)
    assert found["weights_bytes"] == 140 * GB
    assert found["checkpoint_bytes"] == 420 * GB
    assert found["retained_bytes"] == 10080 * GB
    assert found["capacity_bytes"] == 36220 * GB
    assert round(found["burst_bytes_per_s"] / GB, 2) == 0.47
    assert found["read_bytes_per_s"] == 64 * GB
    text = weft("plan", *flags.split()).stdout
    assert re.search(r"10\.08 TB += 24 x 420 GB", text)
    assert "assumed rates, not a measurement" in text


@pytest.mark.parametrize("flags, weights, checkpoint", (
    ("", 2, 14),
    ("--precision fp32", 4, 12),
    ("--precision fp8 --optimizer adam8", 1, 7),
    ("--optimizer sgd", 2, 10),
    ("--optimizer none", 2, 2),
))
def test_precision_and_optimizer_set_the_bytes_of_a_parameter(flags, weights, checkpoint):
    found = plan(f"--params 1000M {flags}")
    assert (found["weights_bytes"], found["checkpoint_bytes"]) == (weights * GB, checkpoint * GB)


@pytest.mark.parametrize("flags, servers, limit", (
    ("--dataset 36TB", 3, "capacity"),
    ("--dataset 36.1TB", 4, "capacity"),
    ("--dataset 36TB --copies 2", 6, "capacity"),
    ("--dataset 1TiB --copies 3", 3, "copies"),
    ("--dataset 1TB --gpus 100 --read-per-gpu 1GB/s", 2, "bandwidth"),
    ("--dataset 1TB --gpus 100 --read-per-gpu 1GB/s --link 100Gb/s", 4, "bandwidth"),
    ("--dataset 1TB --gpus 100 --read-per-gpu 1GB/s --drive-read 1GB/s", 9, "bandwidth"),
    ("--params 36B --window 7s --keep 1", 2, "bandwidth"),
    ("--params 36B --window 7s --keep 1 --copies 2", 4, "bandwidth"),
))
def test_the_tightest_limit_sets_the_servers(flags, servers, limit):
    found = plan(f"--drive-size 2TB --fill 50 {flags}")
    assert (found["servers"], found["drives"], found["limit"]) == (servers, 12 * servers, limit)


def test_object_storage_that_keeps_up_leaves_only_ten_minutes_of_data_in_weft():
    tiers = plan("--dataset 1PB --gpus 10 --read-per-gpu 1GB/s --object-rate 20GB/s")["tiers"]
    assert (tiers["weft"]["bytes"], tiers["object"]["bytes"]) == (6 * TB, 1000 * TB)


def test_the_worked_examples_are_what_the_command_gives():
    examples = re.findall(r"```sh\nweft plan ([^`]*)```\n\n((?:\|.*\n)+)", PAGE)
    assert len(examples) == 2
    for flags, table in examples:
        steps = {step["key"]: (step["arithmetic"], step["figure"])
                 for step in plan(flags.replace("\\\n", ""))["steps"]}
        rows = re.findall(r"^\| `(\w+)` \| (.*) \| (.*) \|$", table, re.M)
        assert len(rows) == len(table.splitlines()) - 2
        for key, *shown in rows:
            assert tuple(shown) == steps[key], key


def test_the_page_has_every_flag_and_key():
    flags = set(re.findall(r"^ +(--[\w-]+)", weft("plan", "--help").stdout, re.M))
    assert len(flags) > 20
    assert [word for word in (*flags, *plan("--params 1B")) if f"`{word}`" not in PAGE] == []


def test_rates_come_from_a_real_benchmark(scratch):
    report = weft_json("bench", "-w", "checkpoint", "-s", 0.001, "-r", 1, "-q", scratch)
    (scratch / "bench.json").write_text(json.dumps(report))
    rates = {each["phase"]: each["rate"]["median"] * 2**20 for each in report["results"]}
    found = plan(f"--params 1B --copies 2 --bench {scratch}/bench.json --bench-servers 4")
    assert found["rates"] == "measured"
    assert found["server_write_bytes_per_s"] == pytest.approx(rates["checkpoint_write"] / 4, abs=1)
    assert found["server_read_bytes_per_s"] == pytest.approx(rates["checkpoint_restore"] / 4, abs=1)


def test_a_report_that_will_not_do_is_named(scratch):
    def results(*pairs):
        return json.dumps({"results": [
            {"path": path, "phase": phase, "unit": "MiB/s", "rate": {"median": rate}}
            for path, rate in pairs for phase in ("checkpoint_write", "stream_read")]})

    path = scratch / "bench.json"
    flags = f"--params 1B --bench {path} --bench-servers 1"
    assert str(path) in refusal(flags, 1)
    for text, cause in (("{", "not the output"), ("[" * 100_000, "not the output"),
                        ('{"results": [1]}', "not the output"), (results(), "lacks a rate"),
                        (results(("/a", 0)), "lacks a rate"),
                        (results(("/a", 1), ("/b", 2)), "/a /b")):
        path.write_text(text)
        assert cause in refusal(flags, 1)
    assert plan(f"{flags} --bench-dir /b")["server_read_bytes_per_s"] == 2 * 2**20


@pytest.mark.parametrize("flags, cause", (
    ("", "--params or --dataset"),
    ("--params 70Q", "--params"),
    ("--params nan", "--params"),
    ("--params 1e999", "--params"),
    ("--params 1B --extra 26T", "26TB"),
    ("--params 1B --read-per-gpu 1GB", "1GB/s"),
    ("--params 1B --gpus 0", "--gpus"),
    ("--params 1B --keep 1.5", "--keep"),
    ("--params 1B --link 0", "--link"),
    ("--params 1B --window 0s", "--window"),
    ("--params 1B --window 2h", "--interval"),
    ("--params 1B --optimizer lion", "adam, adam8, none, sgd"),
    ("--params 1B --optimizer sgd --bytes-per-param 6", "both"),
    ("--params 1B --object-rate 1GB/s", "--dataset"),
    ("--params 1B --bench x", "--bench-servers"),
    ("--params 1B stray", "stray"),
))
def test_bad_usage_names_its_cause(flags, cause):
    assert cause in refusal(flags)
