"""Importing the package, finding libweft, and the example."""

import os
import shutil
import sys
import tomllib
from pathlib import Path

from harness.processes import run

import weft

PACKAGE = Path(weft.__file__).parent
REPORT = """
import weft
try:
    print(weft.version())
except OSError as error:
    print(error)
"""


def loaded_library():
    weft.version()
    maps = Path("/proc/self/maps").read_text().splitlines()
    return next(line.split(maxsplit=5)[5] for line in maps if "/libweft.so" in line)


def test_needs_neither_numpy_nor_torch():
    assert run(sys.executable, "-S", "-c", REPORT).strip() == weft.version()


def test_has_the_version_of_the_library():
    project = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text())["project"]
    assert project["version"] == weft.version()


def test_finds_the_library_outside_a_checkout(scratch):
    def report(**variables):
        return run(sys.executable, "-S", "-c", REPORT,
                   env={"PATH": os.environ["PATH"], "PYTHONPATH": str(scratch), **variables})

    shutil.copytree(PACKAGE, scratch / "weft")
    library, found = Path(loaded_library()), f"{weft.version()}\n"
    assert report(WEFT_LIBRARY=str(library)) == found
    assert report(LD_LIBRARY_PATH=str(library.parent)) == found
    (scratch / "weft/libweft.so.0").symlink_to(library)
    assert report() == found

    complaint = report(WEFT_LIBRARY=str(scratch / "absent.so"))
    assert "absent.so" in complaint and "WEFT_LIBRARY" in complaint


def test_example_runs(a):
    assert run(sys.executable, PACKAGE.parent / "examples/tensors.py", a).count("equal: True") == 3
