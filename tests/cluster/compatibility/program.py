"""The commands, flags and config keys that the weft program says it has, as lines to pin."""

import json
import re
import subprocess

from harness.cluster import PROGRAM, weft

UNKNOWN = "q" * 30  # Like no key, so that the error lists them all instead of guessing one.

# Every key that is not a setting, with a value of the kind that it takes.
CONFIG = {
    "format_version": 1, "cluster": "lab", "provider": "tcp", "networks": ["127.0.0.0/8"],
    "keys": "none", "revoked_keys": ["old"],
    "coordinator": [{"id": 0, "listen": "127.0.0.1:7400", "dir": "c", "metrics": "*:9400"}],
    "etcd": {"endpoints": ["https://127.0.0.1:7410"], "ca": "ca", "cert": "cert", "key": "key",
             "members": [{"id": 0, "listen": "127.0.0.1:7410", "peer": "127.0.0.1:7411",
                          "dir": "e"}]},
    "meta": [{"id": 0, "shard": 0, "host": "node0", "listen": "*:7401", "dir": "m",
              "metrics": "*:9401"}],
    "storage": [{"id": 0, "host": "node0", "listen": "*:7402", "metrics": "*:9402",
                 "targets": [{"id": 0, "dir": "t", "pools": ["NAME"]}]}],
    "mount": {"metrics": "*:9403"}, "pools": {"NAME": {"copies": 1}}, "settings": {}}

GRID = {"servers": [1, 2], "model": {}, "plot": {}}


def mount_helper(config, *flags):
    """Runs mount.weft so that it only checks its options and the config."""
    return subprocess.run(["mount.weft", "--fake", *flags, config, config.parent],
                          executable=PROGRAM, stdin=subprocess.DEVNULL, capture_output=True,
                          text=True)


def commands(scratch):
    """From the man pages, which come from the table that the parser uses."""
    weft("manual", scratch)
    for page in scratch.glob("man*/*"):
        text = page.read_text().replace("\\-", "-")
        if usage := re.search(r"(?m)^\.B (.*)\n\[OPTIONS\] (.*)$", text):
            command, operands = usage[1], usage[2].split()
            yield command
            yield from (f"{command} takes {count}" for count in _operand_counts(operands))
            yield from (f"{command} action {name}" for name in _actions(command, operands))
            for names, value in re.findall(r"(?m)^\\fB(-.*)\\fR \\fI(.*)\\fR$", text):
                names = names.split(", ")
                key = next(name for name in names if name.startswith("--"))
                yield f"{command} {key}{' VALUE' if value else ''}"
                yield from (f"{command} {name} is {key}" for name in names if name != key)


def _operand_counts(operands):
    if "[--" in operands:
        operands = operands[:operands.index("[--")]
        yield "a command after --"
    least = sum(not word.startswith("[") for word in operands)
    yield from (f"operands: {count}" for count in range(least, len(operands) + 1))
    if operands and operands[-1].endswith("..."):
        yield "operands: more"


def _actions(command, operands):
    if operands[:1] == ["ACTION"]:
        advice = weft(command.split()[1], UNKNOWN, "/", expect=2).stderr
        return set(re.findall("[a-z]+", re.search("say (.*); see", advice)[1])) - {"or"}
    return operands[0].split("|") if operands and operands[0].islower() else []


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_toml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value)


def write_toml(path, document):
    path.write_text("".join(f"{key} = {_toml(each)}\n" for key, each in document.items()))


def keys(document, path, load):
    """Finds the keys of each table from the error that an unknown one gets.

    load() reads the document from the path, and gives the finished process.
    """
    document = json.loads(json.dumps(document))

    def attempt():
        write_toml(path, document)
        return load()

    def listed(table):
        table[UNKNOWN] = 1
        found = re.search(f"{UNKNOWN}: unknown key; the keys here are (.*)", attempt().stderr)
        del table[UNKNOWN]
        return found[1].split(", ") if found else []

    def below(table, prefix):
        names = listed(table)
        # Settings are listed with their dots, and their groups need no second look.
        groups = {name.split(".")[0] for name in names if "." in name}
        for name in set(names or table) - groups:
            yield prefix + name
            if name in table:
                inner = table[name][0] if isinstance(table[name], list) else table[name]
                if isinstance(inner, dict):
                    yield from below(inner, f"{prefix}{name}.")
            elif not prefix:  # It may be a table that the document does not know.
                for table[name] in ({}, [{}]):
                    inner = table[name][0] if table[name] else table[name]
                    yield from (f"{name}.{each}" for each in listed(inner))
                del table[name]

    done = attempt()
    assert done.returncode == 0, f"a file that was valid is refused: {done.stderr}"
    return list(below(document, ""))
