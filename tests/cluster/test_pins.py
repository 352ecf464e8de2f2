"""No interface loses or changes anything, or gains it unnoticed. See docs/compatibility.md."""

import csv
import itertools
import re

import pytest

from compatibility import libraries, pins, program
from compatibility.reports import TOURS, Reports
from harness import libweft
from harness.cluster import weft, weft_json
from harness.prometheus import Scrape, bring_out_families, fetch

pytestmark = pytest.mark.limit(240)


def test_the_c_interface(scratch):
    names = (libweft.call("counter_name", index) for index in itertools.count())
    counters = [f"counter {name.decode()}" for name in itertools.takewhile(bool, names)]
    pins.check("c", [*libraries.c_interface(scratch), *counters])


def test_the_python_interface():
    pins.check("python", libraries.python_interface())


def test_the_commands_and_their_flags(scratch):
    pins.check("commands", program.commands(scratch))


def test_the_options_of_fstab_and_the_flags_that_mount_passes_on(scratch):
    program.write_toml(scratch / "cluster.toml", program.CONFIG)
    options = ("ro,rw,key=k,subdir=/s,log=l,metrics=*:9,cache=c,cache-size=1G,defaults,auto,noauto,"
               "nofail,_netdev,nouser,comment=c,exec,async,nosuid,nodev,noatime,nodiratime,"
               "relatime,x-systemd.automount")
    done = program.mount_helper(scratch / "cluster.toml", "-n", "-v", "-t", "weft", "-o", options)
    assert done.returncode == 0, f"a line of fstab that worked must keep working: {done.stderr}"


def test_the_keys_of_a_config(scratch):
    path = scratch / "cluster.toml"
    pins.check("config", program.keys(program.CONFIG, path, lambda: program.mount_helper(path)))


def test_the_keys_of_a_grid(scratch):
    path = scratch / "grid.toml"
    pins.check("grid", program.keys(program.GRID, path,
                                    lambda: weft("sweep", "--dry-run", path, expect=None)))


@pytest.mark.parametrize("tour", TOURS, ids=lambda tour: tour.__name__)
def test_the_fields_of_json(tour, request):
    reports = Reports()
    tour(reports, request)
    pins.check_fields(TOURS[tour], reports.lines)


def test_every_command_that_takes_json_has_its_fields_pinned():
    commands = [line.split() for line in pins.read("commands")]
    toured = set(itertools.chain(*TOURS.values()))
    pinned = {re.match(r"[a-z ]+", line)[0].strip() for line in pins.read("json")}
    wanted = set()
    for command in (words[1] for words in commands if words[2:] == ["--json"]):
        actions = [words[3] for words in commands if words[1:3] == [command, "action"]]
        wanted |= {f"{command} {action}" for action in actions} or {command}
    wanted.remove("key init")  # It prints nothing.
    missing = {name for name in wanted if name not in pinned or name.split()[0] not in toured}
    assert not missing, "run these in a tour of compatibility/reports.py, and pin what they print"


def test_the_columns_of_csv(scratch):
    (scratch / "grid.toml").write_text('repeats = 1\nclients = 1\nbytes = "1M"\n')
    weft("sweep", scratch / "grid.toml", "--out", scratch / "out")
    pins.check("csv", (f"{path.name} {column}" for path in scratch.glob("out/*.csv")
                       for column in next(csv.reader(path.read_text().splitlines()))))


def test_the_metrics_with_their_types_labels_and_route(shared, a, b):
    bring_out_families(a, b, "file")
    found = set()
    for service in weft_json("metrics", shared.directory):
        (address,) = service["targets"]
        text = Scrape(address).text
        found |= {f"{name} is a {kind}" for name, kind in re.findall(r"# TYPE (\S+) (\S+)", text)}
        found |= {f"{name} has label {label}"
                  for name, labels in re.findall(r"(?m)^(\w+){(.*)} \S+$", text)
                  for label in re.findall(r'(\w+)="[^"]*"', labels)
                  if label not in ("cluster", "role", "service")}
        found |= {f"every sample has label {label}" for label in ("cluster", "role", "service")
                  if all(f'{label}="' in line for line in re.findall(r"(?m)^\w.*", text))}
        # Any other path gets the list of routes.
        found |= {f"GET {route}" for route in re.findall(r"/\S+", fetch(address, "/?")[1])}
    pins.check("metrics", found)
