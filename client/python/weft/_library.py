"""Finds libweft and calls it. ctypes releases the GIL for the length of each call."""

from __future__ import annotations

import ctypes
import errno
import functools
import itertools
import operator
import os
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

STRICT, SOURCE_ONLY, SYNCHRONIZED = 1, 2, 4
READ, WRITE = 0, 1

_SONAME = "libweft.so.0"


class Request(ctypes.Structure):
    _fields_ = [("operation", c_uint32), ("flags", c_uint32), ("file", c_uint64),
                ("buffer", c_uint64), ("offset", c_uint64), ("buffer_offset", c_uint64),
                ("length", c_uint64), ("count", c_uint64), ("stride", c_uint64), ("tag", c_uint64)]


class Completion(ctypes.Structure):
    _fields_ = [("tag", c_uint64), ("result", c_int64)]


# The result of each function, then its arguments.
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "weft_version": (c_char_p,),
    "weft_error": (c_char_p,),
    "weft_connect": (c_int, c_char_p, POINTER(c_uint64)),
    "weft_disconnect": (c_int, c_uint64),
    "weft_open": (c_int, c_uint64, c_char_p, c_int, c_uint32, POINTER(c_uint64)),
    "weft_open_fd": (c_int, c_int, POINTER(c_uint64)),
    "weft_size": (c_int64, c_uint64),
    "weft_truncate": (c_int, c_uint64, c_uint64),
    "weft_sync": (c_int, c_uint64),
    "weft_close": (c_int, c_uint64),
    "weft_register": (c_int, c_void_p, c_size_t, c_uint32, POINTER(c_uint64)),
    "weft_unregister": (c_int, c_uint64),
    "weft_queue_create": (c_int, c_uint32, POINTER(c_uint64)),
    "weft_submit": (c_int, c_uint64, POINTER(Request), c_size_t),
    "weft_wait": (c_int, c_uint64, POINTER(Completion), c_size_t, c_size_t, c_int),
    "weft_queue_destroy": (c_int, c_uint64),
    "weft_counter_name": (c_char_p, c_size_t),
    "weft_counter": (c_int, c_char_p, POINTER(c_uint64)),
}


def _location() -> str:
    if chosen := os.environ.get("WEFT_LIBRARY"):
        return chosen
    package = Path(__file__).resolve().parent
    places = [package / _SONAME]
    # Only in a checkout: above an installed package lie directories that are not ours.
    if package.parts[-3:-1] == ("client", "python"):
        places.append(package.parents[2] / "build/lib" / _SONAME)
    return str(next((place for place in places if place.exists()), _SONAME))


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(_location())
        for name, (result, *arguments) in _PROTOTYPES.items():
            function = getattr(library, name)
            function.restype, function.argtypes = result, arguments
    except (OSError, AttributeError) as error:
        raise OSError(errno.ELIBACC, f"cannot load libweft: {error}. Install Weft, or set "
                      "WEFT_LIBRARY to the path of libweft.so") from None
    return library


def check(result: int) -> int:
    """Raises a negated errno, with the cause of this thread's last failure."""
    if result < 0:
        raise OSError(-result, os.fsdecode(_library().weft_error()))
    return result


def call(name: str, *arguments: object) -> int:
    return check(getattr(_library(), name)(*arguments))


def fetch(name: str, *arguments: object) -> int:
    """Calls a function that gives a handle or a number through its last argument."""
    value = c_uint64()
    call(name, *arguments, ctypes.byref(value))
    return value.value


def unsigned(name: str, value: int, bits: int = 63) -> int:
    """Checks a number on its way to C, since ctypes would wrap it around in silence."""
    value = operator.index(value)
    if not 0 <= value < 1 << bits:
        raise ValueError(f"the {name} must be from 0 to 2**{bits} - 1, not {value}")
    return value


def version() -> str:
    """The version of libweft."""
    return os.fsdecode(_library().weft_version())


def counters() -> dict[str, int]:
    """libweft's counters for this process, which tell what path the bytes took."""
    names = itertools.takewhile(bool, map(_library().weft_counter_name, itertools.count()))
    return {name.decode(): fetch("weft_counter", name) for name in names}
