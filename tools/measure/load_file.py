#!/usr/bin/env python3
"""weft.torch.load_file against safetensors' own, from cold caches, and what slices move.

Run it with a Python that has PyTorch and safetensors, and with PYTHONPATH=client/python.
"""

from __future__ import annotations

import mmap
import multiprocessing
import os
import shutil
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar

import safetensors.torch
import torch
from scratch_cluster import MIB, parser, started

import weft
import weft.torch

Tensors = dict[str, torch.Tensor]
Result = TypeVar("Result")

# A transformer's layer, of 98 MiB in bfloat16.
WIDTH, INNER = 2048, 5632
LAYER = {**dict.fromkeys("qkvo", (WIDTH, WIDTH)), "gate": (INNER, WIDTH), "up": (INNER, WIDTH),
         "down": (WIDTH, INNER), "norm": (WIDTH,)}


def in_child(work: Callable[..., Result], *arguments: object) -> Result:
    """Each load gets a process of its own, with no connections and no memory to reuse."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        return child.submit(work, *arguments).result()


def save_model(path: Path, layers: int) -> None:
    torch.manual_seed(0)
    safetensors.torch.save_file({
        f"{layer}.{name}": torch.randint(1 << 14, shape, dtype=torch.int16).view(torch.bfloat16)
        for layer in range(layers) for name, shape in LAYER.items()}, path)


def load_mapped(path: Path) -> Tensors:
    """safetensors only maps the file. Reading a byte of each page is the least that loads it."""
    tensors: Tensors = safetensors.torch.load_file(path)
    for tensor in tensors.values():
        raw = tensor.view(-1).view(torch.uint8)
        raw[::mmap.PAGESIZE].max()
        raw[-1].item()
    return tensors


def require_equal(got: Tensors, want: Tensors) -> None:
    if got.keys() != want.keys() or not all(torch.equal(got[name], want[name]) for name in want):
        raise SystemExit("the tensors differ from those that were saved")


def seconds_to_load(load: Callable[[Path], Tensors], path: Path, original: Path) -> float:
    began = time.monotonic()
    tensors = load(path)
    seconds = time.monotonic() - began
    require_equal(tensors, safetensors.torch.load_file(original))
    return seconds


def moved_by_slice(dim: int, path: Path, original: Path) -> tuple[int, float]:
    began = time.monotonic()
    part = weft.torch.load_slice(path, 3, 8, dim)
    seconds = time.monotonic() - began
    require_equal(part, {name: tensor.chunk(8, dim)[3] for name, tensor
                         in safetensors.torch.load_file(original).items()})
    return weft.counters()["network_bytes"], seconds


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--layers", type=int, default=11, help="of 98 MiB each")
    arguments.add_argument("--rounds", type=int, default=5)
    options = arguments.parse_args()
    loaders = {"safetensors": load_mapped, "weft": weft.torch.load_file}

    with started(options) as cluster:
        original = cluster.directory / "model"
        in_child(save_model, original, options.layers)
        size = original.stat().st_size
        with original.open("rb") as source, (cluster.mount / "model").open("wb") as copy:
            shutil.copyfileobj(source, copy, MIB)
        os.sync()

        # A new mount has nothing cached, and the servers read their disks with O_DIRECT.
        times: dict[str, list[float]] = {name: [] for name in loaders}
        for _ in range(options.rounds):
            for name, load in loaders.items():
                with cluster.new_mount() as mount:
                    times[name].append(in_child(seconds_to_load, load, mount / "model", original))
        medians = {name: statistics.median(seconds) for name, seconds in times.items()}
        for name, median in medians.items():
            print(f"{name}: {size / MIB:.0f} MiB in {median:.2f} s, {size / MIB / median:.0f} MiB/s"
                  f" (from {min(times[name]):.2f} to {max(times[name]):.2f} s)")
        print(f"weft is {medians['safetensors'] / medians['weft']:.2f} times as fast")

        for dim in (0, -1):
            moved, seconds = in_child(moved_by_slice, dim, cluster.mount / "model", original)
            print(f"1/8 along dimension {dim}: moves 1/{size / moved:.2f} of the file, "
                  f"in {seconds:.2f} s")


if __name__ == "__main__":
    main()
