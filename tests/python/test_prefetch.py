"""A hint brings files to this node before they are read."""

import itertools
import os

import weft
from harness.files import KIB, assert_holds, noise
from harness.processes import Child, within


def bytes_read():
    """By all threads of this process."""
    with open("/proc/self/io") as counts:
        return int(counts.readline().split()[1])


def test_hinted_files_are_read_in_the_background_of_a_forked_worker(a, b):
    for i in range(4):
        (a / str(i)).write_bytes(noise(4096 * KIB, i))
    os.mkfifo(a / "pipe")
    weft.prefetch(b / "missing")

    def hint():
        before = bytes_read()
        assert weft.prefetch(b / name for name in ("pipe", "missing", ".", "0", "1", "2", "3")) == 7
        assert within(20, lambda: bytes_read() - before >= 4 * 4096 * KIB, 0.1)

    Child(hint).result()
    for i in range(4):
        assert_holds(b / str(i), noise(4096 * KIB, i))


def test_an_endless_hint_is_cut_short(scratch):
    assert Child(lambda: weft.prefetch(itertools.repeat(scratch / "missing"))).result() == 4096
