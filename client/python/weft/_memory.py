"""Finds the bytes behind a buffer, an array or a tensor."""

from __future__ import annotations

import ctypes
import math
import sys
from typing import Any, NamedTuple


class Memory(NamedTuple):
    address: int
    size: int
    owner: object  # The bytes stay in place while this lives.
    read_only: bool = False
    on_gpu: bool = False
    synchronized: bool = False  # The GPU's earlier work on them has ended.


class _PyBuffer(ctypes.Structure):
    _fields_ = [("address", ctypes.c_void_p), ("rest", ctypes.c_void_p * 10)]


# ctypes' own from_buffer() refuses memory that is read-only.
_get_buffer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.POINTER(_PyBuffer),
                                ctypes.c_int)(("PyObject_GetBuffer", ctypes.pythonapi))
_release_buffer = ctypes.PYFUNCTYPE(None, ctypes.POINTER(_PyBuffer))(
    ("PyBuffer_Release", ctypes.pythonapi))


def _require_contiguous(contiguous: bool, buffer: object) -> None:
    if not contiguous:
        raise ValueError(f"the {type(buffer).__name__} is not contiguous; use a contiguous copy")


def _of_tensor(tensor: Any, torch: Any) -> Memory:
    _require_contiguous(tensor.layout == torch.strided and tensor.is_contiguous(), tensor)
    if tensor.device.type not in ("cpu", "cuda"):
        raise ValueError(f"the tensor is on {tensor.device}, not on the CPU or a CUDA device")
    if tensor.is_conj() or tensor.is_neg():
        raise ValueError("the tensor is a lazy view; use resolve_conj() and resolve_neg()")
    if tensor.nbytes and not tensor.data_ptr():
        raise ValueError(f"the {type(tensor).__name__} has no memory of its own")
    if tensor.is_cuda:
        torch.cuda.current_stream(tensor.device).synchronize()
    return Memory(tensor.data_ptr(), tensor.nbytes, tensor.untyped_storage(),
                  on_gpu=tensor.is_cuda, synchronized=tensor.is_cuda)


def _of_array(array: Any) -> Memory:
    _require_contiguous(array.flags.c_contiguous, array)
    if array.dtype.hasobject:
        raise ValueError("the array holds Python objects, not bytes")
    return Memory(array.ctypes.data, array.nbytes, array, not array.flags.writeable)


def _of_cuda_array(array: object, interface: dict[str, Any]) -> Memory:
    shape, strides = interface["shape"], interface.get("strides")
    item_size = int(interface["typestr"][2:].partition("[")[0])
    size = item_size * math.prod(shape)
    _require_contiguous(not size or not strides or all(
        shape[dim] == 1 or stride == item_size * math.prod(shape[dim + 1:])
        for dim, stride in enumerate(strides)), array)
    address, read_only = interface["data"]
    # Producers need not name their stream, so it is left to libweft to wait for them all.
    return Memory(address, size, array, read_only, on_gpu=True)


def _of_buffer(buffer: Any) -> Memory:
    try:
        view = memoryview(buffer)  # While it lives, the buffer cannot be resized or closed.
    except TypeError:
        raise TypeError(f"expected a buffer, an array or a tensor, not {type(buffer).__name__}"
                        ) from None
    _require_contiguous(view.c_contiguous, buffer)
    exported = _PyBuffer()
    _get_buffer(view, exported, 0)
    address = exported.address or 0
    _release_buffer(exported)
    return Memory(address, view.nbytes, view, view.readonly)


def memory_of(buffer: object) -> Memory:
    # Whoever has a tensor or an array has imported its library.
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if torch and isinstance(buffer, torch.Tensor):
        return _of_tensor(buffer, torch)
    if numpy and isinstance(buffer, numpy.ndarray):
        return _of_array(buffer)
    if interface := getattr(buffer, "__cuda_array_interface__", None):
        return _of_cuda_array(buffer, interface)
    return _of_buffer(buffer)
