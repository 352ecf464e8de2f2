"""Work that keeps every kind of operation under way, across shards."""

import contextlib
import errno
import itertools
import mmap
import os
import random
import shutil

from harness.files import KEEP_SIZE, KIB, PUNCH_HOLE, created, fallocate, noise, put
from harness.processes import Child, within


class Churn:
    """Processes that make, move, link, cut and remove things below a directory, until stopped."""

    def __init__(self, *views):
        """Each view is the same directory, as one node sees it."""
        for n in range(4):
            (views[0] / f"d{n}").mkdir(parents=True)
        works = list(itertools.product((self._move_directories, self._change_files), views))
        self._steps = memoryview(mmap.mmap(-1, 8 * len(works))).cast("q")
        self._children = [Child(self._count, slot, work, view)
                          for slot, (work, view) in enumerate(works)]
        self.run_on()

    def run_on(self, steps=5):
        """Return once every process has done some more."""
        goals = [done + steps for done in self._steps]

        def reached():
            return all(done >= goal for done, goal in zip(self._steps, goals))

        within(60, lambda: reached() or any(child.ready() for child in self._children))
        for child in self._children:
            if child.ready():
                child.result()
        assert reached()

    def stop(self):
        for child in self._children:
            child.kill()

    def _count(self, slot, work, top):
        for n in itertools.count():
            work(top, f"{slot}-{n}", f"{slot}-{n - 8}", random.Random(f"{slot}-{n}"))
            self._steps[slot] += 1

    @staticmethod
    def _move_directories(top, name, old, chance):
        made = top / f"d{chance.randrange(4)}/new{name}"
        (made / "inner").mkdir(parents=True)
        (made / "file").write_bytes(name.encode())
        os.link(made / "file", made / "inner/link")
        made.rename(top / f"dir{name}")
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(top / f"dir{old}")

    @staticmethod
    def _change_files(top, name, old, chance):
        path = top / f"d{chance.randrange(4)}/new{name}"
        with created(path) as fd:
            put(fd, noise(200 * KIB))
            if chance.random() < 0.3:
                os.fsync(fd)
            os.ftruncate(fd, chance.choice((0, 70 * KIB, 200 * KIB)))
            put(fd, noise(50 * KIB), 30 * KIB)
        path.rename(top / f"file{name}")
        try:
            (top / f"file{old}").unlink()
        except OSError as error:
            assert error.errno == errno.ENOENT


def punch_forever(path):
    with created(path) as fd:
        while True:
            put(fd, noise(256 * KIB), 0)
            os.fsync(fd)
            fallocate(fd, PUNCH_HOLE | KEEP_SIZE, 0, 256 * KIB)
