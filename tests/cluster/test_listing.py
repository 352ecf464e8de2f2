"""Listings that stay right while entries come and go."""

import ctypes
import itertools
import os
import struct

from harness.files import assert_names, libc, names, opened
from harness.processes import Child

_SYS_GETDENTS64 = {"x86_64": 217, "aarch64": 61}[os.uname().machine]


def read_entries(fd, buffer_size=512):
    """One getdents call, as (name, the offset after it)."""
    buffer = ctypes.create_string_buffer(buffer_size)
    size = libc("syscall", _SYS_GETDENTS64, fd, buffer, buffer_size)
    entries, at = [], 0
    while at < size:
        _, offset, length = struct.unpack_from("QqH", buffer, at)
        entries.append((os.fsdecode(buffer[at + 19:at + length].partition(b"\0")[0]), offset))
        at += length
    return entries


def batches(fd):
    return iter(lambda: read_entries(fd), [])


def fill(directory, prefix, count):
    made = [f"{prefix}{n}" for n in range(count)]
    for name in made:
        os.mknod(directory / name)
    return made


def test_a_listing_gives_types_and_both_dots(a, b):
    (a / "file").touch()
    (a / "dir").mkdir()
    (a / "link").symlink_to("dir")
    assert {entry.name: (entry.is_file(), entry.is_dir(follow_symlinks=False), entry.is_symlink())
            for entry in os.scandir(b)} == {
        "file": (True, False, False), "dir": (False, True, False), "link": (False, False, True)}
    with opened(b) as fd:
        assert_names([name for batch in batches(fd) for name, _ in batch],
                     [".", "..", "file", "dir", "link"])


def test_deleting_entries_as_they_are_listed_misses_none(a, b):
    fill(a, "file", 600)
    with opened(b) as fd:
        for root, batch in zip(itertools.cycle((a, b)), batches(fd)):
            for name in {name for name, _ in batch} - {".", ".."}:
                (root / name).unlink()
    assert names(a) == []


def test_an_offset_resumes_a_listing_on_another_node_after_its_entry_is_gone(a, b):
    fill(a, "file", 300)
    with opened(a) as fd:
        entries = [entry for batch in batches(fd) for entry in batch]
    files = [at for at, (name, _) in enumerate(entries) if name.startswith("file")]
    for at in files[10::100]:
        (a / entries[at][0]).unlink()
        with opened(b) as fd:
            os.lseek(fd, entries[at][1], os.SEEK_SET)
            assert_names([name for batch in batches(fd) for name, _ in batch],
                         [name for name, _ in entries[at + 1:]])


def test_entries_that_stay_are_listed_once_while_others_come_and_go(a, b):
    stable = fill(a, "stable", 300)

    def churn():
        for step in range(15):
            for name in fill(a, f"churn{step}-", 40):
                (a / name).unlink()

    writer = Child(churn)
    while True:
        for root in (a, b):
            listed = names(root)
            assert len(listed) == len(set(listed))
            assert_names([name for name in listed if name.startswith("stable")], stable)
        if writer.ready():
            break
    writer.result()


def test_a_listing_that_spans_a_split_gives_each_old_entry_once(a, b, split_entries):
    old = fill(a, "old", split_entries // 2)
    with opened(b) as fd:
        listed = read_entries(fd) + read_entries(fd)
        new = fill(a, "new", 2 * split_entries)
        listed += [entry for batch in batches(fd) for entry in batch]
    listed = [name for name, _ in listed]
    assert len(listed) == len(set(listed))
    assert_names([name for name in listed if name.startswith("old")], old)
    assert_names(names(b), old + new)
