"""setstripe, getstripe and where, and whether the bytes go where they say."""

import os

import pytest

from harness.cluster import weft, weft_json
from harness.files import KIB, MIB, assert_holds, names, noise, write_synced
from harness.processes import as_user

pytestmark = pytest.mark.usefixtures("shared")

ADA, EVE = 61001, 61003
EVERY_TARGET = [0, 1, 2, 3]
FAST_TARGETS = [1, 3]


def setstripe(flags, path, **options):
    return weft("setstripe", *flags.split(), path, **options)


def shape(path):
    """(end, stripe count, stripe size) of each extent."""
    return [(extent["end"], extent["stripe_count"], extent["stripe_size"])
            for extent in weft_json("getstripe", path)["extents"]]


def targets(path, extent=-1):
    return [target for (target,) in weft_json("getstripe", path)["extents"][extent]["stripes"]]


def target_at(path, offset):
    (target,) = weft_json("where", path, "--offset", offset)["targets"]
    return target


def test_the_stock_layout_grows_from_the_inode_to_one_target_to_all(a, b):
    for size, count in ((4 * KIB, 0), (4 * KIB + 1, 1), (4 * MIB, 1), (8 * MIB, 4)):
        (a / str(size)).write_bytes(noise(size))
        place = weft_json("where", b / str(size))
        assert (place["inline"], len(place["targets"])) == (count == 0, count)
    assert shape(b / str(size)) == [(4 * MIB, 1, MIB), (None, 4, MIB)]


@pytest.mark.parametrize("flags, count, size", (
    ("-c 2 -S 64K", 2, 64 * KIB),
    ("-c -1 -S 4M", 4, 4 * MIB),
    ("-c 0 -S 0", 1, MIB),
    ("-c3 -S192k", 3, 192 * KIB),
    ("--stripe-count=3 --stripe-size 1536K", 3, 1536 * KIB),
))
def test_a_file_keeps_its_layout_and_its_bytes(a, b, flags, count, size):
    setstripe(flags, a / "file")
    (b / "file").write_bytes(noise(9 * MIB + 5))
    assert weft("getstripe", "-c", a / "file").stdout == f"{count}\n"
    assert weft("getstripe", "-S", a / "file").stdout == f"{size}\n"
    assert len(set(targets(a / "file"))) == count
    assert_holds(a / "file", noise(9 * MIB + 5))
    os.truncate(a / "file", 2 * size - 1)
    os.truncate(a / "file", 9 * MIB)
    assert_holds(b / "file", noise(9 * MIB + 5)[:2 * size - 1].ljust(9 * MIB, b"\0"))


@pytest.mark.parametrize("flags, want", (
    ("-c 3 -i 2", [2, 3, 0]),
    ("-o 3,0-1", [3, 0, 1]),
    ("-c -1 -i 3 -p fast", [3, 1]),
))
def test_stripes_go_to_the_chosen_targets_in_order(shared, a, b, flags, want):
    def writes():
        return [requests.get("write", 0) for requests in shared.each("storage", "requests")]

    setstripe(flags, a / "file")
    before = writes()
    write_synced(a / "file", noise(6 * MIB))
    assert [target for target, now in enumerate(writes()) if now > before[target]] == sorted(want)
    assert targets(b / "file") == want
    assert [target_at(b / "file", n * MIB + MIB - 1) for n in range(6)] == (want * 3)[:6]


def test_progressive_extents_each_have_their_own_stripes(a, b):
    setstripe("-E 1M -c 1 -S 64K -o 2 -E 3M -c 2 -p fast -E -1 -c -1 -S 2M -p none", a / "file")
    (a / "file").write_bytes(noise(11 * MIB))
    assert shape(b / "file") == [(MIB, 1, 64 * KIB), (3 * MIB, 2, 64 * KIB), (None, 4, 2 * MIB)]
    assert [sorted(targets(b / "file", n)) for n in range(3)] == [[2], FAST_TARGETS, EVERY_TARGET]
    assert target_at(b / "file", MIB - 1) == 2
    assert target_at(b / "file", MIB) in FAST_TARGETS
    assert_holds(b / "file", noise(11 * MIB))


def test_a_directory_hands_its_default_down_until_it_is_dropped(a, b):
    (b / "before").touch()
    stock = shape(b / "before")
    setstripe("-c 2 -S 128K -p fast", a)
    (b / "sub").mkdir()
    for name in ("file", "sub/file"):
        (b / name).write_bytes(noise(MIB))
        assert shape(a / name) == [(None, 2, 128 * KIB)]
        assert sorted(targets(a / name)) == FAST_TARGETS
    assert weft("getstripe", "-p", b / "sub").stdout == "fast\n"

    setstripe("-d", a)
    (b / "after").touch()
    (b / "sub/file").rename(b / "moved")
    assert shape(a / "after") == shape(a / "before") == stock
    assert shape(a / "moved") == shape(a / "sub") == [(None, 2, 128 * KIB)]


def test_small_files_spread_over_the_targets(a):
    for n in range(16):
        (a / str(n)).write_bytes(noise(8 * KIB))
    assert {target_at(a / str(n), 0) for n in range(16)} == set(EVERY_TARGET)


def test_a_layout_is_not_an_xattr_for_cp_to_copy(a):
    setstripe("-c 2", a / "file")
    assert os.listxattr(a / "file") == []


def test_a_file_with_data_keeps_its_layout(a, b):
    for size in (10, MIB):
        (a / str(size)).write_bytes(noise(size))
        before = shape(b / str(size))
        assert "has data" in setstripe("-c 2", b / str(size), expect=1).stderr
        assert shape(a / str(size)) == before
        assert_holds(b / str(size), noise(size))


@pytest.mark.parametrize("flags, status, named", (
    ("-c 5", 1, "stripe count"),
    ("-c 3 -p fast", 1, "fast"),
    ("-p absent", 1, "absent"),
    ("-i 9", 1, "target 9"),
    ("-o 0 -p fast", 1, "target 0"),
    ("-c -2", 2, "stripe-count"),
    ("-S 1000", 2, "64 KiB"),
    ("-o 1,1", 2, "twice"),
    ("-E 4M -c 1", 2, "end of the file"),
    ("-E 4M -E 2M -E -1", 2, "after"),
    ("--overstripe-count=8", 2, "--overstripe-count"),
    ("-L mdt", 2, "-L"),
))
def test_an_impossible_layout_is_refused_and_changes_nothing(a, b, flags, status, named):
    setstripe("-c 2", a)
    for path in (a, a / "new"):
        assert named in setstripe(flags, path, expect=status).stderr
    assert names(b) == []
    assert shape(b) == [(None, 2, MIB)]


@pytest.mark.root
def test_an_owner_needs_no_root_and_others_may_only_look(a, b):
    os.chown(a, ADA, ADA)
    a.chmod(0o777)
    setstripe("-c 2", a, user=ADA)
    setstripe("-c 3", a / "file", user=ADA)
    with as_user(ADA):
        (a / "file").chmod(0o666)
    for path in (b, b / "file"):
        setstripe("-c 4", path, user=EVE, expect=1)
    assert weft("getstripe", "-c", b, b / "file", user=EVE).stdout == "2\n3\n"
    assert weft_json("where", b / "file", user=EVE)["inode"] == (a / "file").stat().st_ino


def test_a_path_off_the_mount_is_refused_and_nothing_is_made(scratch):
    for command in (("setstripe", "-c", 1, scratch / "new"), ("mkdir", scratch / "new"),
                    ("getstripe", scratch), ("getdirstripe", scratch), ("where", scratch)):
        assert "not on a Weft mount" in weft(*command, expect=1).stderr
    assert names(scratch) == []
