"""`weft sweep` runs every point, resumes without mixing results, and leaves nothing running."""

import contextlib
import csv
import json
import re
import signal
import statistics
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest

from harness.cluster import PROGRAM
from harness.processes import Process, within

DOCS = Path(__file__).resolve().parents[2] / "docs"
SMALL = 'clients = 2\nshards = 1\nbytes = "2M"\n'
LOCAL = 'mode = "local"\nrepeats = 1\nclients = 2\nservers = 2\nshards = 1\n'
ENDLESS = 30_000_000  # Files.


class Sweep:
    def __init__(self, directory):
        self.grid, self.out = directory / "grid.toml", directory / "grid.sweep"
        self.journal = self.out / "journal.jsonl"
        self.started = []

    def start(self, grid, *flags):
        self.grid.write_text(grid)
        self.started.append(subprocess.Popen(
            [PROGRAM, "sweep", self.grid.name, *flags], cwd=self.grid.parent, text=True,
            stdout=subprocess.PIPE, stderr=subprocess.PIPE))
        return self.started[-1]

    def run(self, grid, *flags, expect=0):
        process = self.start(grid, *flags)
        output, self.errors = process.communicate()
        assert process.returncode == expect, self.errors
        return output

    def report(self, grid, expect=0):
        return json.loads(self.run(grid, "--json", expect=expect))

    def recorded(self):
        return self.journal.read_bytes().count(b"\n") if self.journal.exists() else 0

    def rows(self, name):
        with (self.out / name).open(newline="") as file:
            return list(csv.DictReader(file))

    def plots(self):
        return [ElementTree.parse(path).getroot() for path in sorted(self.out.glob("*.svg"))]

    def processes(self):
        """Those of its local cluster."""
        found = []
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with contextlib.suppress(OSError):
                if bytes(self.out / "cluster") in path.read_bytes():
                    found.append(Process(int(path.parent.name)))
        return found

    def mounts(self):
        return [line for line in Path("/proc/mounts").read_text().splitlines()
                if str(self.out) in line]

    def assert_no_cluster(self):
        assert not self.processes() and not self.mounts() and not (self.out / "cluster").exists()

    def await_first_file(self):
        assert within(60, (self.out / "cluster/client0/trial/0.0/0.0").exists, interval=0.1)

    def start_endless(self):
        process = self.start(f'{LOCAL}workload = "create"\nfiles = {ENDLESS}\n')
        self.await_first_file()
        return process

    def fail_a_local_trial(self):
        process = self.start_endless()
        Process(int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())).kill()
        _, errors = process.communicate()
        assert process.returncode == 1 and "died" in errors
        self.assert_no_cluster()
        return errors


@pytest.fixture
def sweep(scratch):
    made = Sweep(scratch)
    yield made
    for process in made.started:
        process.kill()
        process.communicate()
    for process in made.processes():
        process.kill()


def texts_of(plot):
    return [each.text for each in plot.findall("{*}text")]


def heights_of(plot, colour):
    """The bottom, the mark and the top of each of a series' error bars, in the axis's units."""
    paths = [(each.get("stroke"), each.get("d")) for each in plot.findall("{*}path")]
    lines = [float(found[1]) for _, steps in paths
             if (found := re.fullmatch(r"M\S+ (\S+)H\S+", steps))]
    top = [each.text for each in plot.findall("{*}text") if each.get("text-anchor") == "end"][-1]
    own = [steps for stroke, steps in paths if stroke == colour]
    for bar, mark in zip(own, own[1:]):
        if ends := re.fullmatch(r"M\S+ (\S+)h-3h6h-3V(\S+)h-3h6", bar):
            places = (ends[1], re.match(r"M\S+ ([\d.]+)", mark)[1], ends[2])
            yield [float(top) * (lines[0] - float(y)) / (lines[0] - lines[-1]) for y in places]


def test_every_output_has_the_same_figures_and_says_simulated(sweep):
    grid = """
        repeats = 3
        clients = 4
        bytes = "2M"
        stripe_count = 1
        data_policy = "random"
        servers = [2, 3]
        model.drive_write = "10MiB/s"
        plot.y = "seconds"
    """
    report = sweep.report(grid)
    trials, points = sweep.rows("trials.csv"), sweep.rows("points.csv")
    assert sorted((row["servers"], row["seed"]) for row in trials) == [
        (servers, seed) for servers in "23" for seed in "123"]

    [plot] = sweep.plots()
    bars = list(heights_of(plot, "#0072b2"))
    for point, row, bar in zip(report["points"], points, bars, strict=True):
        times = [float(each["seconds"]) for each in trials if each["servers"] == row["servers"]]
        spread = {"min": min(times), "median": statistics.median(times), "max": max(times)}
        assert spread["min"] >= 8 / 10 / point["settings"]["servers"]  # What the drives allow.
        assert point["seconds"] == spread
        assert {name: float(row[f"seconds_{name}"]) for name in spread} == spread
        assert point["mib_per_s"]["median"] == pytest.approx(8 / spread["median"])
        assert bar == pytest.approx(list(spread.values()), abs=0.002)
    assert any(top > 1.1 * bottom for bottom, _, top in bars)

    assert report["simulated"] and {row["mode"] for row in trials + points} == {"simulated"}
    assert "Simulated, not measured" in texts_of(plot)
    assert "least to the greatest" in " ".join(texts_of(plot))
    assert "No figure here is measured" in sweep.run(grid)
    assert "No figure here is measured" in (sweep.out / "index.html").read_text()


def test_a_changed_grid_runs_only_what_is_new_and_loses_nothing(sweep):
    first = SMALL + "repeats = 1\nservers = [1, 2]\n"
    before = sweep.report(first)["points"]
    wider = sweep.report(SMALL.replace("2M", "2048K") + "repeats = 2\nservers = [3, 2, 1]\n")
    assert wider["succeeded"] == sweep.recorded() == 6 and "do not fit" not in sweep.errors

    slower = sweep.report(first + 'model.drive_write = "1MB/s"\n')["points"]
    assert sweep.recorded() == 8 and "do not fit this grid or this build of weft: 6" in sweep.errors
    assert all(point["seconds"]["min"] > 2 for point in slower)
    assert len(sweep.rows("trials.csv")) == 2

    assert sweep.report(first)["points"] == before and sweep.recorded() == 8


def test_another_build_reuses_nothing(sweep, scratch):
    sweep.run(SMALL + "repeats = 1\n")
    other = scratch / "weft"
    other.write_bytes(PROGRAM.read_bytes() + b"\0")
    other.chmod(0o755)
    done = subprocess.run([other, "sweep", sweep.grid, "--out", sweep.out], capture_output=True)
    assert done.returncode == 0 and b"do not fit" in done.stderr and sweep.recorded() == 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_it_resumes_after_a_signal_and_a_torn_line(sweep, number):
    grid = 'workload = "create"\nclients = 1\nrepeats = 1\nfiles = [1, 2, {}]\n'
    process = sweep.start(grid.format(ENDLESS))
    assert within(60, lambda: sweep.recorded() == 2)
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
    assert within(60, children.read_text)
    trial = Process(int(children.read_text()))
    process.send_signal(number)
    output, errors = process.communicate()
    assert trial.ends_within(30) and sweep.recorded() == 2
    if number == signal.SIGINT:
        assert process.returncode == 1 and "resumes" in errors and "1 did not run" in output
        assert [row["repeats"] for row in sweep.rows("points.csv")] == ["1", "1", "0"]

    kept, torn = sweep.journal.read_text().splitlines()
    sweep.journal.write_text(f'{kept}\n{{"id": 7}}\n{torn[:-5]}')
    assert sweep.report(grid.format(3))["succeeded"] == 3
    assert "1 of 3 trials done" in sweep.errors and "journal.jsonl:2: " in sweep.errors
    records = [json.loads(line) for line in sweep.journal.read_text().splitlines()]
    assert [record.get("operations") for record in records] == [1, None, 2, 3]


def test_a_failed_trial_is_recorded_and_the_rest_go_on(sweep):
    grid = SMALL + "repeats = 1\ncopies = 2\nservers = [1, 2]\n"
    failed, fine = sweep.report(grid, expect=1)["points"]
    [failure] = failed["failures"]
    assert "copies" in failure["error"] and failed["seconds"] is None and fine["repeats"] == 1
    assert f"servers 1, repeat 1, failed: {failure['error']}" in sweep.errors
    assert [row["error"] for row in sweep.rows("trials.csv")] == [failure["error"], ""]
    assert "<h2>Failures</h2>" in (sweep.out / "index.html").read_text()
    assert "Trials that failed or did not run: 1 of 2." in texts_of(sweep.plots()[0])
    sweep.run(grid, expect=1)
    assert sweep.recorded() == 3


def test_a_trial_that_overruns_or_dies_fails(sweep):
    grid = f'workload = "create"\nclients = 1\nrepeats = 1\nfiles = {ENDLESS}\n'
    sweep.run(grid + 'timeout = "10ms"\n', expect=1)
    assert "timeout of 10ms" in sweep.rows("trials.csv")[0]["error"]

    process = sweep.start(grid)
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
    assert within(60, children.read_text)
    other = subprocess.run([PROGRAM, "sweep", sweep.grid, "-o", sweep.out], capture_output=True)
    assert other.returncode == 1 and b"in use by another weft process" in other.stderr
    Process(int(children.read_text())).kill()
    assert process.wait() == 1 and "died" in sweep.rows("trials.csv")[0]["error"]


def test_further_lists_get_a_plot_each_and_old_plots_go(sweep):
    grid = SMALL + 'repeats = 1\nfiles = 5\nservers = [1, 2]\nworkload = {}\n'
    sweep.run(grid.format('["read", "stat"]'))
    reads, stats = map(texts_of, sweep.plots())
    assert {"workload=read", "MiB/s, simulated", "servers"} <= set(reads)
    assert {"workload=stat", "Operations/s, simulated", "servers"} <= set(stats)
    sweep.run(grid.format('"read"'))
    assert len(sweep.plots()) == 1


@pytest.mark.parametrize("line, complaint", [
    ("stripe_cont = 2", 'unknown key; did you mean "stripe_count"?'),
    ('"\\u001b[2J" = 2', "\\x1b[2J: unknown key"),
    ('servers = "four"', '"four" is not a whole number'),
    ("servers = 1.5", '"1.5" is not a whole number'),
    ("servers = [[1, 2]]", "a list of those"),
    ("servers = []", "the list is empty"),
    ('bytes = ["1M", "1024K"]', "1 MiB is in the list twice"),
    ("stripe_size = 4M", "go in plain quotes"),
    ("stripe_size = 4", "multiple of"),
    ('data_policy = "fastest"', "there are round-robin, random"),
    ('directory_policy = "random"', "is not a directory policy"),
    ('workload = "train"', "is not a workload"),
    ("repeats = [1, 2]", "a whole number from 1 to 100"),
    ('mode = "real"', "none of simulated, local"),
    ("slow_server = 2", "belongs under [model]"),
    ("model.servers = 2", "belongs above"),
    ("model.slow_server = nan", "not a number from 1 to 1000"),
    ('model.server_link = "10G"', "is not a rate"),
    ("model.link_latency = 25", "not a duration with a unit"),
    ('plot.x = "shards"', "none of clients"),
    (f"files = {list(range(1, 1367))}", "4098 points, and the most is 4096"),
], ids=lambda text: text[:24])
def test_a_broken_grid_names_its_line(sweep, line, complaint):
    sweep.run(f"# A grid.\nclients = [1, 2, 3]\n{line}\n", expect=1)
    assert sweep.errors.startswith("weft: grid.toml:3: ") and complaint in sweep.errors
    assert not sweep.out.exists()


@pytest.mark.parametrize("grid, complaint", [
    ("servers = [\n1,\n0,\n]", ':3: servers: "0" is not'),
    ('mode = "local"\n\nclients = 65', ":3: clients: a local cluster has at most 64"),
    ('mode = "local"\n\n[model]\nslow_server = 2', ":3: model: only the simulator"),
    ('workload = "stat"\n[plot]\ny = "mib_per_s"', ":3: plot.y: "),
    ("", ":1: the grid gives nothing to run")])
def test_a_grid_that_cannot_run_names_its_line(sweep, grid, complaint):
    sweep.run(grid, expect=1)
    assert complaint in sweep.errors


@pytest.mark.parametrize("name", ["index.html", "journal.jsonl"])
def test_it_keeps_out_of_a_directory_with_other_files(sweep, name):
    sweep.out.mkdir()
    (sweep.out / name).write_text("mine")
    sweep.run(SMALL, expect=1)
    assert "holds other files" in sweep.errors
    assert [(path.name, path.read_text()) for path in sweep.out.iterdir()] == [(name, "mine")]


def test_it_leaves_a_cluster_and_logs_that_no_sweep_made(sweep):
    sweep.run(SMALL + "repeats = 1\n")
    for name in ("cluster", "logs"):
        (sweep.out / name).mkdir()
        (sweep.out / name / "mine").touch()
    sweep.run(SMALL + "repeats = 2\n")
    sweep.run(LOCAL, expect=1)
    assert "which is in the way" in sweep.errors
    (sweep.out / "cluster").rename(sweep.out / "aside")

    assert "logs are dropped" in sweep.fail_a_local_trial()
    for name in ("aside", "logs"):
        assert [path.name for path in (sweep.out / name).iterdir()] == ["mine"]


def test_the_logs_of_the_last_failed_trial_are_kept(sweep):
    sweep.fail_a_local_trial()
    (sweep.out / "logs/coordinator.log").rename(sweep.out / "logs/old.log")
    sweep.fail_a_local_trial()
    assert (sweep.out / "logs/coordinator.log").exists()
    assert not (sweep.out / "logs/old.log").exists()


@pytest.mark.root
def test_it_ends_no_other_process_and_removes_nothing_through_a_mount(sweep, scratch):
    process = sweep.start_endless()
    process.kill()
    process.communicate()
    (scratch / "up").write_text("read line")
    alike = subprocess.Popen(["sh", "up", sweep.out / "cluster"], cwd=scratch,
                             stdin=subprocess.PIPE)
    sweep.started.append(alike)
    mine, within_cluster = scratch / "mine", sweep.out / "cluster/mine"
    for path in (mine, within_cluster):
        path.mkdir()
    (mine / "file").touch()

    # The mount is in a namespace that ends with the command.
    script = 'mount --bind "$1" "$2" && exec "$3" sweep "$4" --out "$5"'
    done = subprocess.run(["unshare", "-m", "sh", "-c", script, "sh", mine, within_cluster, PROGRAM,
                           sweep.grid, sweep.out], capture_output=True, text=True)
    assert done.returncode == 1 and f"something is mounted at {within_cluster}" in done.stderr
    sweep.run(SMALL + "repeats = 1\n")
    assert (mine / "file").exists() and alike.poll() is None
    alike.kill()
    alike.wait()
    sweep.assert_no_cluster()


def test_hostile_titles_and_file_names_stay_text(sweep):
    title = "=1+1,\"</title><script>a</script>&amp;'{}\\"
    sweep.run(f"{SMALL}repeats = 1\ntitle = {json.dumps(title)}\n")
    assert sweep.rows("points.csv")[0]["title"] == "'" + title
    assert title in "".join(texts_of(sweep.plots()[0]))
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.extend([tag, *dict(attributes)])
    parser.handle_data = texts.append
    parser.feed((sweep.out / "index.html").read_text())
    assert f"{title} (simulated)" in texts and not {"script", "link", "src", "href"} & set(tags)

    sweep.grid = sweep.grid.with_name("@\x1b[2J\n\udcff\uffff.toml")
    shown = r"@\x1b[2J\x0a\xff\uffff"
    output = sweep.run(SMALL + "repeats = 1\n", "--out", sweep.out)
    assert output.startswith(shown) and shown in texts_of(sweep.plots()[0])
    assert sweep.rows("trials.csv")[0]["title"] == "'" + shown


def test_the_documented_grids_are_valid(sweep):
    manual = (DOCS / "sweep.md").read_text()
    grids = [path.read_text() for path in DOCS.glob("studies/*.toml")]
    assert len(grids) >= 2
    for grid in grids + re.findall(r"```toml\n(.*?)```", manual, re.S):
        assert json.loads(sweep.run(grid, "--dry-run", "--json"))["points"] > 1
    assert not sweep.out.exists()
    for key in sweep.report(SMALL + "repeats = 1\n")["points"][0]["settings"]:
        assert f"`{key.removeprefix('model.')}`" in manual


def test_a_local_cluster_goes_after_ctrl_c(sweep):
    process = sweep.start(f'{LOCAL}workload = "create"\nfiles = {ENDLESS}\nsplit = "never"\n'
                          'directory_policy = "hash"\nstripe_size = "128K"\nstripe_count = 2\n')
    sweep.await_first_file()
    assert len(sweep.mounts()) == 2
    trial = sweep.out / "cluster/client1/trial"
    rules, layout = (json.loads(subprocess.check_output([PROGRAM, *words, "--json", trial]))
                     for words in (["placement"], ["getstripe", "-d"]))
    assert (rules["directories"], rules["split"]) == ("hash", "never")
    assert [(each["stripe_size"], each["stripe_count"]) for each in layout["extents"]] == [
        (128 << 10, 2)]

    process.send_signal(signal.SIGINT)
    assert process.wait() == 1 and sweep.recorded() == 0
    assert not (sweep.out / "logs").exists()
    sweep.assert_no_cluster()


def test_local_trials_run_and_clear_up_after_a_killed_sweep(sweep):
    process = sweep.start_endless()
    process.kill()
    process.communicate()
    assert sweep.processes() and sweep.mounts()

    report = sweep.report(LOCAL + 'workload = "read"\nbytes = "1536K"\ncopies = [1, 3]\n', expect=1)
    sweep.assert_no_cluster()
    fine, failed = report["points"]
    assert not report["simulated"] and "3 copies need" in failed["failures"][0]["error"]
    assert fine["mib_per_s"]["median"] * fine["seconds"]["median"] == pytest.approx(3)
    assert "simulated" not in (sweep.out / "index.html").read_text().lower()
