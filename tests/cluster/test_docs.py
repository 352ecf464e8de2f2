"""The manual and the examples of --help name only commands, flags, pages and files that exist."""

import functools
import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from harness.cluster import REPOSITORY, weft
from harness.processes import run

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/**/*.md"))]
FENCED = re.compile(r"^ *```.*?\n(.*?)^ *```$", re.M | re.S)
FLAG = re.compile(r"(?<![\w-])--?[A-Za-z][\w-]*")
PATH = re.compile(r"(?<![\w/.~-])(?:\./)?((?:\.ci|client|common|docs|meta|server|tests|tools)/"
                  r"[\w./*-]*)")
# "weft" where a shell would take it for a command, and its words up to those that are not its own.
INVOCATION = re.compile(r"""(?: ^\ *(?:\$\ )? | &&\  | [|;]\  | [$<]\( )
                            (?: [A-Z_]+=\S+\  | (?:srun|mpirun)\ (?:.*?\ )? )?
                            (?:build/bin/)?weft\ (.*?)
                            (?= $ | \ (?:&&|\#|>|--)\  | \ \|\ [a-z] | ;\  )""", re.M | re.X)


def prose_of(text):
    return FENCED.sub("", text)


def code_of(text):
    """The fenced blocks and the spans, with a line for each command."""
    spans = (" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose_of(text)))
    return "\n".join([*FENCED.findall(text), *spans]).replace("\\\n", " ")


@functools.cache
def help_of(*command):
    return weft(*command, "--help").stdout


def commands():
    return re.findall(r"^  (\w+) ", help_of().partition("Examples:")[0], re.M)


def unknown_words(code):
    for line in INVOCATION.findall(code):
        command, *rest = (word.rstrip(')"') for word in line.split())
        if command in ("--help", "--version", "COMMAND"):
            continue
        if command not in commands():
            yield f"weft {command}"
            continue
        text = help_of(command)
        if "[OPTIONS] ACTION" in text and rest and rest[0].islower() and not FLAG.match(rest[0]) \
                and not set(re.findall(r"\w+", rest[0])) <= set(re.findall(r"\w+", text)):
            yield f"weft {command} {rest[0]}"
        flags = FLAG.findall(" ".join(re.findall(r"^  (-\S+)", text, re.M)))
        yield from (f"weft {command} {flag}" for flag in FLAG.findall(line) if flag not in flags)


def missing_paths(code):
    return [path for path in PATH.findall(code) if not any(REPOSITORY.glob(path.rstrip("./")))]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(text):
    return re.findall(r"\]\((?!https?://)([^)\s]+)\)", prose_of(text))


def broken_links(page, text):
    for link in links_of(text):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            yield link


def mistakes(page, text):
    code = code_of(text)
    return [*unknown_words(code), *missing_paths(code), *broken_links(page, text)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_names_only_what_exists(page):
    assert mistakes(page, page.read_text()) == []


def test_planted_mistakes_are_found():
    planted = """Type `weft upp`, `weft ckpt lastest` or `srun weft doctor
--jsn -- python -u`, read `tools/gone.py`, and see [this](docs/gone.md) and [that](#gone).

```sh
weft setstripe -c -1 -Z 4M a && weft migrate \\
    --fast a   # --comment
zcat a | weft replay --kept - /tmp | jq -r .
train --resume "$(weft ckpt latest run --checked)"
```
"""
    assert sorted(mistakes(PAGES[0], planted)) == [
        "#gone", "docs/gone.md", "tools/gone.py", "weft ckpt --checked", "weft ckpt lastest",
        "weft doctor --jsn", "weft migrate --fast", "weft replay --kept", "weft setstripe -Z",
        "weft upp"]


def test_every_command_has_examples_that_name_only_what_exists():
    for command in commands():
        examples = help_of(command).partition("Examples:")[2]
        assert command in (line.split()[0] for line in INVOCATION.findall(examples))
        assert [*unknown_words(examples), *missing_paths(examples)] == []


def test_the_readme_leads_to_every_page_and_the_reference_has_every_command():
    linked = {REPOSITORY / link.partition("#")[0] for link in links_of(PAGES[0].read_text())}
    assert set(PAGES[1:]) - linked == set()
    reference = code_of((REPOSITORY / "docs/commands.md").read_text())
    assert set(commands()) - {line.split()[0] for line in INVOCATION.findall(reference)} == set()


def test_the_plot_of_the_peers_is_drawn_from_a_saved_run(tmp_path):
    saved, picture = tmp_path / "run.json", tmp_path / "run.svg"
    command = [sys.executable, "-B", REPOSITORY / "tools/measure/compare.py", "--from", saved,
               "--plot", picture]
    medians = {"local": {"stat": 900, "unlink": 900}, "moosefs": {"stat": 10, "unlink": 80},
               "cephfs": {"stat": 20, "unlink": 40}}
    saved.write_text(json.dumps({"medians": medians}))
    assert "--weft" in subprocess.run(command, capture_output=True, text=True).stderr
    assert not picture.exists()

    saved.write_text(json.dumps({"medians": {**medians, "weft": {"stat": 50, "unlink": 60}}}))
    run(*command)
    drawing = ElementTree.parse(picture)
    assert {"Weft", "MooseFS", "CephFS", "2.50×", "0.75×"} <= set(drawing.getroot().itertext())
    widths = [float(bar.get("width")) for bar in drawing.findall("{*}rect")[-6:]]
    assert [width / widths[2] for width in widths] == \
        pytest.approx([2.5, 0.5, 1, 0.75, 1, 0.5], abs=0.01)
