"""Seeded tensors, exact comparison, and what libweft's counters say of a block of code."""

import contextlib
import math

import torch
from harness.files import noise

import weft


def sample(shape, dtype=torch.float32, seed=0):
    """Random bits, so NaNs too."""
    size = math.prod(shape) * dtype.itemsize
    if not size:
        return torch.empty(shape, dtype=dtype)
    raw = torch.frombuffer(bytearray(noise(size, seed)), dtype=torch.uint8)
    return (raw & 1 if dtype == torch.bool else raw.clone()).view(dtype).view(shape)


def bits(tensor):
    if not tensor.numel():
        return b""
    packed = tensor.detach().reshape(-1).clone(memory_format=torch.contiguous_format)
    return packed.view(torch.uint8).numpy().tobytes()


def assert_same(got, want):
    __tracebackhide__ = True
    assert sorted(got) == sorted(want)
    for name, tensor in want.items():
        assert (name, got[name].dtype, got[name].shape) == (name, tensor.dtype, tensor.shape)
        equal = bits(got[name]) == bits(tensor)
        assert equal, f"the bytes of {name} differ"


def total_bytes(tensors):
    return sum(tensor.nbytes for tensor in tensors.values())


@contextlib.contextmanager
def counted():
    """Gives a dict that afterwards holds the growth of each counter."""
    before, growth = weft.counters(), {}
    yield growth
    growth.update({name: value - before[name] for name, value in weft.counters().items()})
