#!/usr/bin/env python3
"""Usage: tensors.py DIRECTORY, which is on a Weft mount."""

import sys
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp

import weft
import weft.torch
from weft.torch.dcp import WeftReader, WeftWriter

directory = Path(sys.argv[1])
device = "cuda" if torch.cuda.is_available() else "cpu"
model = torch.nn.Linear(1024, 1024, device=device)

# Any part of any file, into memory of your own.
with weft.open(directory / "weight.bin", "w+") as file:
    file.write(model.weight, 0)
    row = torch.empty(1024, device=device)
    file.read_into(row, 7 * row.nbytes)
print("row 7 is equal:", torch.equal(row, model.weight[7]))

# safetensors, whole and for one rank of eight.
path = directory / "model.safetensors"
weft.torch.save_file(model.state_dict(), path)
model.load_state_dict(weft.torch.load_file(path, device=device))
part = weft.torch.load_slice(path, rank=3, world_size=8, device=device)
print("rank 3 is equal:", torch.equal(part["weight"], model.weight.chunk(8)[3]))

# A checkpoint, which is saved while training goes on.
saving = dcp.async_save({"model": model}, storage_writer=WeftWriter(directory / "step-1"))
resumed = torch.nn.Linear(1024, 1024, device=device)
saving.result()
dcp.load({"model": resumed}, storage_reader=WeftReader(directory / "step-1"))
print("the checkpoint is equal:", torch.equal(resumed.weight, model.weight))

print(weft.counters())
