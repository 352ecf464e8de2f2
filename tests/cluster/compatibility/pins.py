"""Holds what the product offers against the lines of a file in pins/."""

import os
from pathlib import Path

import pytest

FOLDER = Path(__file__).with_name("pins")

BROKEN = """These lines of {path} no longer hold:

{lines}

A program that was written against a release must keep working in every later one. So keep the old
name, type and meaning, and add the new beside it. See docs/compatibility.md."""

UNPINNED = """These are new, and not in {path}:

{lines}

Once released they can never be removed or changed, so look at the names once more. Then pin them:

    WEFT_PIN=1 /usr/bin/python3 -m pytest tests/cluster/test_pins.py"""


def read(name):
    return set((FOLDER / f"{name}.txt").read_text().splitlines())


def settle(name, broken, new, optional=frozenset()):
    """With WEFT_PIN=1, adds the new and the optional lines. It never removes one."""
    __tracebackhide__ = True
    path = FOLDER / f"{name}.txt"

    def refuse(message, lines):
        listed = "\n".join(f"    {line}" for line in sorted(lines))
        pytest.fail(message.format(path=f"pins/{path.name}", lines=listed), pytrace=False)

    if broken:
        refuse(BROKEN, broken)
    if os.environ.get("WEFT_PIN") == "1":
        path.write_text("".join(f"{line}\n" for line in sorted(read(name) | new | optional)))
    elif new:
        refuse(UNPINNED, new)


def check(name, found):
    __tracebackhide__ = True
    pinned, found = read(name), set(found)
    settle(name, pinned - found, found - pinned)


def check_fields(commands, found):
    """For the lines of json.txt about these commands, which end in a field and its type.

    Any figure may be unknown for a moment, so a null shows that its field is there, and says
    nothing of the type. A field that has only been seen so is pinned as null.
    """
    __tracebackhide__ = True

    def by_field(lines):
        types = {}
        for field, kind in (line.rsplit(" ", 1) for line in lines):
            types.setdefault(field, set()).add(kind)
        return {field: kinds - {"null"} for field, kinds in types.items()}

    def lines(field, kinds):
        return {f"{field} {kind}" for kind in kinds or ["null"]}

    pinned = by_field(line for line in read("json") if line.split()[0] in commands)
    seen = by_field(found)
    broken, new, optional = set(), set(), set()
    for field, kinds in pinned.items():
        if field not in seen:
            broken |= lines(field, kinds)
        elif kinds and seen[field] and seen[field] != kinds:
            broken |= {f"{line} (it is now {' or '.join(sorted(seen[field]))})"
                       for line in lines(field, kinds)}
        elif seen[field]:
            optional |= lines(field, seen[field])
    for field in seen.keys() - pinned.keys():
        new |= lines(field, seen[field])
    settle("json", broken, new, optional)
