#!/usr/bin/env python3
"""Trains a small model, with checkpoints in DIRECTORY/run. Kill it at any time and run it again:
it ends with the weights of an unbroken run. DIRECTORY is on a Weft mount, and gets a dataset too.
"""

from __future__ import annotations

import argparse
import hashlib
import io
import itertools
import json
import random
import shutil
import statistics
import tarfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader

import weft.checkpoint
from weft.torch import Saver

SAMPLES, SHARDS, FEATURES, CLASSES = 256, 4, 256, 4
BATCH, WORKERS = 16, 2
STEPS_PER_EPOCH = SAMPLES // BATCH


def encode(index: int) -> bytes:
    """A label, and features that hint at it."""
    label = index % CLASSES
    noise = random.Random(index).randbytes(FEATURES)
    return bytes([label, *(byte // 2 + 127 * (place % CLASSES == label)
                           for place, byte in enumerate(noise))])


def decode(sample: bytes) -> tuple[torch.Tensor, int]:
    return torch.tensor(list(sample[1:])) / 255, sample[0]


def decode_record(record: dict[str, bytes]) -> tuple[torch.Tensor, int]:
    return decode(record["bin"])


def make_dataset(data: Path, kind: str) -> None:
    draft = data.with_suffix(".new")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    if kind == "files":
        for index in range(SAMPLES):
            (draft / f"{index:06}.bin").write_bytes(encode(index))
    else:
        for shard in range(SHARDS):
            with tarfile.open(draft / f"{shard:06}.tar", "w") as archive:
                for index in range(shard * SAMPLES // SHARDS, (shard + 1) * SAMPLES // SHARDS):
                    member = tarfile.TarInfo(f"{index:06}.bin")
                    member.size = 1 + FEATURES
                    archive.addfile(member, io.BytesIO(encode(index)))
    draft.rename(data)


class SmallFiles:
    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return decode(self.paths[index].read_bytes())


def batches(data: Path, kind: str, done: int) -> Iterator[Any]:
    """Those that follow `done` steps. The order depends on nothing but the epoch."""
    first_epoch, skipped = divmod(done, STEPS_PER_EPOCH)
    for epoch in itertools.count(first_epoch):
        paths = sorted(data.iterdir())
        random.Random(epoch).shuffle(paths)
        if kind == "files":
            dataset, skipped = SmallFiles(paths[skipped * BATCH:]), 0
        else:  # A stream cannot seek, so what was done is read again and dropped.
            import webdataset
            shards = webdataset.WebDataset([str(path) for path in paths], shardshuffle=False)
            dataset = shards.map(decode_record)
        # Without a generator of its own, a loader draws from the one that dropout uses.
        loader = DataLoader(dataset, BATCH, num_workers=WORKERS, generator=torch.Generator(),
                            multiprocessing_context="fork")
        yield from itertools.islice(loader, skipped, None)
        skipped = 0


def train(options: argparse.Namespace) -> dict[str, object]:
    data, run = options.directory / options.dataset, options.directory / "run"
    if not data.exists():
        make_dataset(data, options.dataset)
    torch.manual_seed(0)
    torch.set_num_threads(1)  # Sums must come out the same on any machine's count of cores.
    model = torch.nn.Sequential(torch.nn.Linear(FEATURES, options.width), torch.nn.ReLU(),
                                torch.nn.Dropout(0.1), torch.nn.Linear(options.width, CLASSES))
    optimizer = torch.optim.Adam(model.parameters())

    stalls = []
    with Saver(run) as saver:
        weft.checkpoint.policy(run, keep=2)
        done, state = saver.restore() or (0, None)
        if state:
            model.load_state_dict(state["model"])
            optimizer.load_state_dict(state["optimizer"])
            torch.set_rng_state(state["random"])

        steps = range(done + 1, options.steps + 1)
        for step, (features, labels) in zip(steps, batches(data, options.dataset, done)):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(features), labels).backward()
            optimizer.step()
            time.sleep(options.step_seconds)
            if step % options.every == 0 or step == options.steps:
                began = time.monotonic()
                saver.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(),
                            "random": torch.get_rng_state()}, step, blocking=options.blocking)
                stalls.append(time.monotonic() - began)

    weights = hashlib.sha256()
    for tensor in model.state_dict().values():
        weights.update(tensor.numpy().tobytes())
    return {"resumed_from_step": done, "weights_sha256": weights.hexdigest(),
            "checkpoints": len(stalls), "mean_stall_seconds": statistics.mean(stalls or [0])}


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("directory", type=Path, metavar="DIRECTORY")
    arguments.add_argument("--dataset", choices=("files", "webdataset"), default="files")
    arguments.add_argument("--steps", type=int, default=200)
    arguments.add_argument("--every", type=int, default=20, help="steps between checkpoints")
    arguments.add_argument("--blocking", action="store_true", help="wait for each checkpoint")
    arguments.add_argument("--width", type=int, default=1024, help="of the hidden layer")
    arguments.add_argument("--step-seconds", type=float, default=0,
                           help="added to each step, to stand for a GPU's work")
    print(json.dumps(train(arguments.parse_args())), flush=True)


if __name__ == "__main__":
    main()
