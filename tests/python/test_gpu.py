"""GPU memory: the CUDA array interface on the stand-in driver, and tensors on a real GPU."""

import ctypes
import os
import sys

import pytest
from harness.cluster import PROGRAM
from harness.files import MIB, assert_bytes, noise
from harness.processes import run

import weft

STAND_IN = PROGRAM.parent.parent / "stand_in"
SIZE = 2 * MIB + 1000


class DeviceArray:
    """Its bytes are still on their way, on a stream that the interface does not name."""

    def __init__(self, content):
        cuda = ctypes.CDLL("libcuda.so.1")
        context, stream, address = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_uint64()
        staged, size = ctypes.c_void_p(), ctypes.c_size_t(len(content))
        assert cuda.cuInit(0) == 0
        assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
        assert cuda.cuCtxPushCurrent_v2(context) == 0
        assert cuda.cuStreamCreate(ctypes.byref(stream), 1) == 0
        assert cuda.cuMemAlloc_v2(ctypes.byref(address), size) == 0
        assert cuda.cuMemHostAlloc(ctypes.byref(staged), size, 0) == 0
        ctypes.memmove(staged, content, len(content))
        assert cuda.cuMemcpyHtoDAsync_v2(address, staged, size, stream) == 0
        self.__cuda_array_interface__ = {"shape": (len(content) // 4,), "typestr": "<f4",
                                         "data": (address.value, False), "version": 2}


def copy_through_the_device(path):
    with weft.open(path, "x+") as file:
        file.write(DeviceArray(noise(SIZE)), 3)
        array = DeviceArray(bytes(SIZE))
        assert file.read_into(array, 3) == SIZE
        file.write(array, 3 + SIZE)
    counters = weft.counters()
    assert (counters["staged_read_bytes"], counters["staged_write_bytes"]) == (SIZE, 2 * SIZE)
    with weft.open(path, strict=True) as file, pytest.raises(OSError, match="direct"):
        file.read_into(array)
    assert weft.counters() == counters


def read_strictly_while_the_device_is_full_and_after(path):
    array = DeviceArray(bytes(SIZE))
    with weft.open(path, strict=True) as file:
        with pytest.raises(OSError, match="load the checksum kernel: CUDA_ERROR_OUT_OF_MEMORY"):
            file.read_into(array)
        del os.environ["STAND_IN_IS_FULL"]
        with pytest.raises(OSError, match="RDMA"):  # The kernel has loaded, and this is TCP.
            file.read_into(array)


def round_trip_of_tensors(directory):
    import torch
    from weft.torch import load_file, load_slice, save_file

    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.randn(2048, 2048, device="cuda").cumsum(0)
        save_file({"x": tensor}, f"{directory}/model")
        assert torch.equal(load_file(f"{directory}/model", 0)["x"], tensor)
        assert torch.equal(load_slice(f"{directory}/model", 1, 2, 1, 0)["x"], tensor[:, 1024:])


def in_new_process(work, argument, **variables):
    """Once CUDA has started in a process, it could not fork for the other tests."""
    run(sys.executable, "-c", f"import test_gpu; test_gpu.{work.__name__}({str(argument)!r})",
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **variables})


def test_cuda_array_is_staged_and_strict_mode_refuses(a, b):
    assert (STAND_IN / "libcuda.so.1").exists(), "build the target cuda_stand_in"
    in_new_process(copy_through_the_device, a / "data", LD_LIBRARY_PATH=str(STAND_IN))
    assert_bytes((b / "data").read_bytes(), bytes(3) + noise(SIZE) * 2)


def test_kernel_that_found_no_room_is_loaded_later(a):
    (a / "data").write_bytes(noise(SIZE))
    in_new_process(read_strictly_while_the_device_is_full_and_after, a / "data",
                   LD_LIBRARY_PATH=str(STAND_IN), STAND_IN_IS_FULL="1")


def test_cuda_tensors(anywhere):
    import torch

    if not torch.cuda.device_count():
        pytest.skip("needs a GPU, and a PyTorch that was built with CUDA")
    in_new_process(round_trip_of_tensors, anywhere)
