"""weft placement, and whether files and directories go where its policies say."""

import errno
import os
import re

import pytest

from harness.cluster import REPOSITORY, weft, weft_json
from harness.files import MIB, assert_holds, fails_with, names, noise, write_synced
from harness.processes import within

ADA = 61001
DEFAULTS = {"data": "round-robin", "seed": 0, "directories": "round-robin", "split": "default"}


def placement(path, flags=""):
    shown = weft_json("placement", *flags.split(), path)
    assert shown.pop("path") == str(path)
    return shown


def each(command, flag, paths):
    return [int(line) for line in weft(command, flag, *paths).stdout.split()]


def known(flag):
    refusal = weft("placement", flag, "smoke", "/", expect=2).stderr
    return re.search(r"there are ([^;]*);", refusal)[1].split(", ")


def test_unknown_names_are_refused_with_the_known_ones_which_the_page_has():
    assert known("--data") == ["round-robin", "random", "free-space", "least-of-two"]
    assert known("--directories") == ["round-robin", "hash", "parent", "least-loaded"]
    page = (REPOSITORY / "docs/placement.md").read_text()
    assert all(f"| `{name}` |" in page for name in known("--data") + known("--directories"))
    assert (REPOSITORY / "meta/placement/data/random.h").read_text() in page
    for split in (15, 65537, "soon"):
        assert "never" in weft("placement", "--split", split, "/", expect=2).stderr


def test_policies_change_one_by_one_apart_from_the_layout_and_are_inherited(shared, a, b):
    assert placement(b) == DEFAULTS
    (a / "older").mkdir()
    weft("setstripe", "-c", 2, a)
    placement(a, "--data random --seed 7")
    placement(b, "--directories hash --split 100")
    chosen = {"data": "random", "seed": 7, "directories": "hash", "split": 100}
    (a / "sub/sub").mkdir(parents=True)
    assert placement(a) == placement(b / "sub/sub") == chosen
    assert placement(b / "older") == DEFAULTS
    assert each("getstripe", "-c", [b / "sub/sub"]) == [2]

    weft("setstripe", "-d", a)
    assert weft_json("getstripe", b)["kind"] == "stock"
    assert placement(b) == chosen
    assert placement(a, "--data round-robin --seed 0 --directories round-robin --split default") \
        == DEFAULTS


def test_every_data_policy_keeps_to_the_layout_and_the_bytes(shared, a, b):
    weft("setstripe", "-c", 2, "-S", "64K", "-p", "fast", a)
    for name in known("--data"):
        placement(a, f"--data {name}")
        (a / name).write_bytes(noise(MIB))
        assert_holds(b / name, noise(MIB))
        assert sorted(stripe[0] for stripe in weft_json("getstripe", b / name)["stripes"]) == [1, 3]
        weft("setstripe", "-o", "2,0", a / f"{name}.named")
        assert each("getstripe", "-i", [b / f"{name}.named"]) == [2]


def test_new_files_shun_whichever_target_is_being_written(shared, a):
    weft("setstripe", "-c", 1, "-p", "fast", a)
    placement(a, "--data least-of-two")
    probes = [a / f"probe{n}" for n in range(8)]
    for busy, idle, size in ((1, 3, MIB), (3, 1, 4 * MIB)):
        weft("setstripe", "-o", busy, a / f"load{busy}")

        def all_go_to_the_idle_one():  # With no figures they would take turns.
            write_synced(a / f"load{busy}", noise(size))
            for probe in probes:
                probe.unlink(missing_ok=True)
                probe.touch()
            return set(each("getstripe", "-i", probes)) == {idle}

        assert within(60, all_go_to_the_idle_one, 0.2)


def test_directories_go_where_their_policy_says(shards, a, b):
    weft("mkdir", "-i", 1, a / "top")
    paths = [a / f"top/{n}" for n in range(32)]

    def homes(policy, order):
        placement(b / "top", f"--directories {policy}")
        for path in order:
            path.mkdir()
        found = each("getdirstripe", "-i", paths)
        for path in paths:
            path.rmdir()
        return found

    assert set(homes("parent", paths)) == {1}
    hashed = homes("hash", paths)
    assert len(set(hashed)) > 1
    assert homes("hash", paths[1:] + paths[:1]) == hashed
    placement(a / "top", "--directories parent")
    weft("mkdir", "-i", 0, paths[0])
    assert each("getdirstripe", "-i", paths[:1]) == [0]


def test_a_directory_splits_at_its_own_threshold(shards, a, b, split_entries):
    def fill(name, count):
        (a / name).mkdir()
        for n in range(count):
            os.mknod(a / name / str(n))

    def splits(name):  # The command fails if it meets the split half-way.
        return within(20, lambda: weft("getdirstripe", "-c", b / name, expect=None).stdout
                      == f"{shards}\n", 0.1)

    placement(a, "--split never")
    fill("never", split_entries + 20)
    placement(a, "--split 16")
    fill("at", 16)
    fill("past", 17)
    assert splits("past")
    assert each("getdirstripe", "-c", [b / "never", b / "at"]) == [1, 1]

    weft("placement", "--split", "default", b / "never")
    assert splits("never")
    assert len(names(a / "never")) == split_entries + 20


def test_a_shard_refuses_what_the_command_would(shared, a):
    for fields in (b"\x0a\x05smoke", b"\x1a\x05smoke", b"\x20\x01"):
        with fails_with(errno.EINVAL):  # A LayoutSpec with this placement.
            os.setxattr(a, "system.weft.layout", b"\x82\x05" + bytes([len(fields)]) + fields)
    assert placement(a) == DEFAULTS
    (a / "file").touch()
    assert "not a directory" in weft("placement", "--data", "random", a / "file", expect=1).stderr


@pytest.mark.root
def test_anyone_may_see_the_policies_and_only_the_owner_set_them(shared, a):
    weft("placement", a, user=ADA)
    assert "owner" in weft("placement", "--data", "random", a, user=ADA, expect=1).stderr
    os.chown(a, ADA, ADA)
    assert weft_json("placement", "--data", "random", a, user=ADA)["data"] == "random"
