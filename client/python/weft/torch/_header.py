"""The header of a safetensors file: its length in 8 bytes, then JSON. The tensors follow it."""

from __future__ import annotations

import json
import math
import reprlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

LENGTH_BYTES = 8
_MOST_BYTES = 100_000_000  # As in safetensors.
_MOST_DIMENSIONS = 64
_METADATA = "__metadata__"

_DTYPES = {code: getattr(torch, name) for code, name in {
    "BOOL": "bool", "U8": "uint8", "U16": "uint16", "U32": "uint32", "U64": "uint64",
    "I8": "int8", "I16": "int16", "I32": "int32", "I64": "int64",
    "F4": "float4_e2m1fn_x2", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2",
    "F8_E4M3FNUZ": "float8_e4m3fnuz", "F8_E5M2FNUZ": "float8_e5m2fnuz", "F8_E8M0": "float8_e8m0fnu",
    "F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64", "C64": "complex64",
}.items() if hasattr(torch, name)}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}
_PAIRED = "F4"  # The header counts values, and PyTorch pairs of them along the last dimension.

_SHORT = reprlib.Repr()  # A hostile name must not fill the log.
_SHORT.maxstring = 200


class Entry(NamedTuple):
    """A tensor, whose offsets count from the end of the header."""

    begin: int
    end: int
    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]


def _require(holds: bool, complaint: str, *values: object) -> None:
    if not holds:
        raise ValueError(complaint.format(*map(_SHORT.repr, values)))


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = {}
    for key, value in pairs:
        _require(key not in result, "the key {} appears twice", key)
        result[key] = value
    return result


def _are_sizes(values: Any) -> bool:
    return isinstance(values, list) and all(
        type(value) is int and 0 <= value < 1 << 63 for value in values)


def _check_metadata(metadata: object) -> None:
    _require(metadata is None or isinstance(metadata, Mapping) and all(
        isinstance(text, str) for pair in metadata.items() for text in pair),
        "the metadata must map strings to strings")


def _entry(name: str, fields: Any) -> Entry:
    _require(isinstance(fields, dict), "the entry of {} is not an object", name)
    code, shape, offsets = map(fields.get, ("dtype", "shape", "data_offsets"))
    _require(isinstance(code, str) and code in _DTYPES,
             "{} has the dtype {}, which this PyTorch lacks", name, code)
    dtype = _DTYPES[code]
    # The strides of an empty tensor must not overflow either.
    _require(_are_sizes(shape) and len(shape) <= _MOST_DIMENSIONS
             and math.prod(filter(None, shape)) * dtype.itemsize < 1 << 63,
             "{} has the impossible shape {}", name, shape)
    _require(_are_sizes(offsets) and len(offsets) == 2 and offsets[0] <= offsets[1],
             "{} has the impossible offsets {}", name, offsets)
    if code == _PAIRED:
        _require(shape != [] and shape[-1] % 2 == 0, "the rows of {} are not whole bytes", name)
        shape[-1] //= 2
    begin, end = offsets
    size = math.prod(shape) * dtype.itemsize
    _require(size == end - begin, "{} has {} bytes, but its shape and dtype need {}",
             name, end - begin, size)
    return Entry(begin, end, name, dtype, tuple(shape))


def length(start: bytes, file_size: int) -> int:
    """The length of the JSON, from the first bytes of the file."""
    _require(file_size >= LENGTH_BYTES, "its {} bytes are too few for a header", file_size)
    stated = int.from_bytes(start, "little")
    _require(stated <= _MOST_BYTES, "its header of {} bytes is over the limit of {}",
             stated, _MOST_BYTES)
    _require(stated <= file_size - LENGTH_BYTES,
             "its header of {} bytes goes beyond the end of the file", stated)
    return stated


def decode(text: bytes, data_size: int) -> list[Entry]:
    """The tensors in order of offset. They cover the `data_size` bytes after the header exactly."""
    try:
        header = json.loads(text.decode(), object_pairs_hook=_without_duplicates)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"its header is not valid JSON: {error}") from None
    _require(isinstance(header, dict), "its header is not a JSON object")
    _check_metadata(header.pop(_METADATA, None))
    entries = sorted(_entry(name, fields) for name, fields in header.items())
    covered = 0
    for entry in entries:
        _require(entry.end <= data_size, "{} goes beyond the end of the file", entry.name)
        _require(entry.begin >= covered, "{} overlaps another tensor", entry.name)
        _require(entry.begin == covered, "there is a gap before {}", entry.name)
        covered = entry.end
    _require(covered == data_size, "its last {} bytes belong to no tensor", data_size - covered)
    return entries


def encode(tensors: Mapping[str, torch.Tensor], metadata: Mapping[str, str] | None,
           alignment: int) -> bytes:
    """The header for tensors that follow in this order, padded to a multiple of `alignment`."""
    _check_metadata(metadata)
    header: dict[str, object] = {} if metadata is None else {_METADATA: dict(metadata)}
    begin = 0
    for name, tensor in tensors.items():
        _require(name != _METADATA, "a tensor cannot be named {}", name)
        _require(tensor.dtype in _CODES, "{} is of {}, which safetensors lacks", name, tensor.dtype)
        code, shape = _CODES[tensor.dtype], list(tensor.shape)
        if code == _PAIRED:
            _require(shape != [], "{} needs a dimension for its pair of values", name)
            shape[-1] *= 2
        end = begin + tensor.nbytes
        header[name] = {"dtype": code, "shape": shape, "data_offsets": [begin, end]}
        begin = end
    text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-(LENGTH_BYTES + len(text)) % alignment)
    _require(len(text) <= _MOST_BYTES, "the header of {} bytes is over the limit of {}",
             len(text), _MOST_BYTES)
    return len(text).to_bytes(LENGTH_BYTES, "little") + text
