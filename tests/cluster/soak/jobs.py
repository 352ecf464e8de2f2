"""The jobs. Each prepares its files, yields 0, and then yields the work of each step for ever.

None paces itself, and none tries anything twice.
"""

import contextlib
import dataclasses
import functools
import itertools
import random
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import weft as libweft

from harness.cluster import weft, weft_json
from harness.files import KIB, MIB, names
from harness.model import Mismatch, Model
from soak.content import LARGEST, Wrong, check, content, read_back, write

KEEP, ARCHIVE_EVERY = 3, 4
CHECKPOINT = {"rank-0.pt": 12 * MIB + 1234, "rank-1.pt": 5 * MIB - 1, "state.json": 700}
SAMPLES = 600
SAMPLE_SIZES = (2 * KIB, 30 * KIB, 110 * KIB, 110 * KIB, 110 * KIB, MIB + 5)
SHARDS = 3  # The large files that the side path reads.
RANGE_SIZES = (100, 4 * KIB, 64 * KIB + 1, MIB, 3 * MIB + 7)
MODEL_STEPS = 500


@dataclasses.dataclass(frozen=True)
class Site:
    """Where the jobs run."""

    config: Path
    plain: Path  # A mount without a cache drive.
    cached: Path
    bucket: Any
    scratch: Path  # A local directory.


Steps = Iterator[float]


@dataclasses.dataclass(frozen=True)
class Job:
    name: str
    unit: str
    steps: Callable[[Site, random.Random], Steps]


def _files_of(step: int) -> dict[str, memoryview]:
    return {name: content(f"{step}/{name}", size) for name, size in CHECKPOINT.items()}


def _read_step(mount: Path, step: int) -> None:
    for name, data in _files_of(step).items():
        read_back(mount / f"run/step-{step}/{name}", data)


def _release_step(site: Site, step: int, mount: Path) -> None:
    for name, data in _files_of(step).items():
        key = f"run/step-{step}/{name}"
        check(site.bucket.url(key), site.bucket.get(key), data)
    weft("tier", "release", mount / f"run/step-{step}")
    state = weft("tier", "status", mount / f"run/step-{step}/rank-0.pt").stdout
    if "released" not in state:
        raise Wrong(f"step {step} was not released: {state}")


def _expire_step(site: Site, step: int) -> None:
    """Weft deletes no object, so this stands for the bucket's lifecycle rule."""
    for name in (".weft-manifest", *CHECKPOINT):
        site.bucket.delete(f"run/step-{step}/{name}")
    (site.plain / f"run/.weft-ckpt/archived-{step}").unlink()


def checkpoints(site: Site, chance: random.Random) -> Steps:
    weft("tier", "attach", site.plain / "run", site.bucket.url("run"))
    weft("ckpt", "policy", site.plain / "run", "--keep", KEEP, "--archive-every", ARCHIVE_EVERY)
    yield 0
    for step in itertools.count(1):
        ours, theirs = chance.sample((site.plain, site.cached), 2)
        (ours / "run/staging").mkdir()
        for mount, (name, data) in zip(itertools.cycle((ours, theirs)), _files_of(step).items()):
            write(mount / "run/staging" / name, data)
        done = weft_json("ckpt", "commit", ours / "run/staging", "--step", step)
        if done["problems"]:
            raise OSError(f"the commit of step {step} warns: {done['problems']}")

        kept = range(max(1, step - KEEP + 1), step + 1)
        there = [name for name in names(theirs / "run") if name != ".weft-ckpt"]
        if there != sorted(f"step-{each}" for each in kept):
            raise Wrong(f"after step {step} the run holds {there}")
        if step % ARCHIVE_EVERY == 0:
            _release_step(site, step, ours)
            if step > ARCHIVE_EVERY:
                _expire_step(site, step - ARCHIVE_EVERY)
        _read_step(theirs, step)
        _read_step(ours, kept[0])
        yield sum(CHECKPOINT.values()) / MIB


def epochs(site: Site, chance: random.Random, cached: bool) -> Steps:
    top = "sealed" if cached else "unsealed"
    writer, reader = (site.plain, site.cached) if cached else (site.cached, site.plain)
    samples = [(f"{top}/{n % 10}/{n}", SAMPLE_SIZES[n % len(SAMPLE_SIZES)]) for n in range(SAMPLES)]
    for name, size in samples:
        (writer / name).parent.mkdir(parents=True, exist_ok=True)
        write(writer / name, content(name, size))
    if cached:
        weft("dataset", "seal", writer / top)
    yield 0
    while True:
        for name, size in chance.sample(samples, len(samples)):
            read_back(reader / name, content(name, size))
            yield 1


def side_path(site: Site, chance: random.Random) -> Steps:
    shards = [f"shards/{n}" for n in range(SHARDS)]
    (site.cached / "shards").mkdir()
    for name in shards:
        write(site.cached / name, content(name, LARGEST))
    cluster = libweft.connect(site.config)
    openers: list[Callable[[str], libweft.File]] = [
        lambda name: libweft.open(site.plain / name),
        lambda name: libweft.open(f"/{name}", cluster=cluster)]
    held = {(opener, name): opener(name) for opener in openers for name in shards[1:]}
    buffers = [bytearray(size) for size in RANGE_SIZES]
    yield 0
    while True:
        opener, name = chance.choice(openers), chance.choice(shards)
        offsets = [chance.randrange(LARGEST - len(buffer)) for buffer in buffers]
        with contextlib.ExitStack() as opened:
            file = held.get((opener, name)) or opened.enter_context(opener(name))
            sizes = file.read_batch(map(libweft.Range, buffers, offsets))
        for buffer, offset, size in zip(buffers, offsets, sizes):
            check(f"{name} through libweft, from byte {offset}", buffer[:size],
                  content(name, LARGEST)[offset:offset + len(buffer)])
        yield sum(sizes) / MIB


def churn(site: Site, chance: random.Random) -> Steps:
    """The model remembers every inode, so it starts afresh on an empty tree now and then."""
    reference, ours, theirs = (root / "churn" for root in (site.scratch, site.plain, site.cached))
    yield 0
    while True:
        reference.mkdir()
        ours.mkdir()
        seed = chance.randrange(1 << 32)
        model = Model(seed, reference, (ours, theirs))
        try:
            for _ in range(MODEL_STEPS):
                model.step()
                yield 1
            model.audit()
        except Mismatch as mismatch:
            raise Wrong("\n".join([f"{mismatch}, with the model's seed {seed}, after:",
                                   *model.history])) from None
        finally:
            model.close_all()
        shutil.rmtree(reference)
        shutil.rmtree(theirs)


SIDE_PATH = Job("side path", "MiB", side_path)
JOBS = (Job("checkpoints", "MiB", checkpoints),
        Job("cached epochs", "files", functools.partial(epochs, cached=True)),
        Job("uncached epochs", "files", functools.partial(epochs, cached=False)),
        SIDE_PATH,
        Job("churn", "operations", churn))
