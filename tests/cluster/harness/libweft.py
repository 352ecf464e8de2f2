"""libweft's C interface, as it is, with nothing in between that could hide a fault."""

import contextlib
import ctypes
import functools
import mmap
import os
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_uint64, c_void_p

from harness.cluster import PROGRAM

BUILD = PROGRAM.parents[1]
LIBRARY = os.environ.get("WEFT_LIBRARY", BUILD / "lib/libweft.so")

READ, WRITE = 0, 1
SOURCE_ONLY = 2
UNTOUCHED = b"\xa5"


class Request(ctypes.Structure):
    _fields_ = [("operation", c_uint32), ("flags", c_uint32)] + [
        (name, c_uint64) for name in
        ("file", "buffer", "offset", "buffer_offset", "length", "count", "stride", "tag")]


class Completion(ctypes.Structure):
    _fields_ = [("tag", c_uint64), ("result", c_int64)]


HANDLE = c_uint64
FUNCTIONS = {
    "version": (c_char_p,),
    "error": (c_char_p,),
    "connect": (c_int, c_char_p, POINTER(HANDLE)),
    "disconnect": (c_int, HANDLE),
    "open": (c_int, HANDLE, c_char_p, c_int, c_uint32, POINTER(HANDLE)),
    "open_fd": (c_int, c_int, POINTER(HANDLE)),
    "size": (c_int64, HANDLE),
    "truncate": (c_int, HANDLE, c_uint64),
    "sync": (c_int, HANDLE),
    "close": (c_int, HANDLE),
    "register": (c_int, c_void_p, c_size_t, c_uint32, POINTER(HANDLE)),
    "unregister": (c_int, HANDLE),
    "read": (c_int64, HANDLE, c_uint64, HANDLE, c_uint64, c_uint64),
    "write": (c_int64, HANDLE, c_uint64, HANDLE, c_uint64, c_uint64),
    "queue_create": (c_int, c_uint32, POINTER(HANDLE)),
    "submit": (c_int, HANDLE, POINTER(Request), c_size_t),
    "wait": (c_int, HANDLE, POINTER(Completion), c_size_t, c_size_t, c_int),
    "queue_destroy": (c_int, HANDLE),
    "counter_name": (c_char_p, c_size_t),
    "counter": (c_int, c_char_p, POINTER(c_uint64)),
}


@functools.cache
def _library():
    library = ctypes.CDLL(str(LIBRARY))
    for name, (result, *arguments) in FUNCTIONS.items():
        function = getattr(library, f"weft_{name}")
        function.restype, function.argtypes = result, arguments
    return library


def call(name, *arguments):
    """Call weft_NAME, and raise a failure with its cause."""
    result = getattr(_library(), f"weft_{name}")(*arguments)
    if isinstance(result, int) and result < 0:
        raise OSError(-result, call("error").decode())
    return result


def make(name, *arguments):
    """Call a function whose last argument takes a number, and give that."""
    number = c_uint64()
    call(name, *arguments, byref(number))
    return number.value


@contextlib.contextmanager
def _owned(handle, destroy):
    try:
        yield handle
    finally:
        call(destroy, handle)


def connected(config):
    return _owned(make("connect", os.fsencode(config)), "disconnect")


def native(path, flags=os.O_RDONLY, cluster=0, mode=0o644):
    return _owned(make("open", cluster, os.fsencode(path), flags, mode), "close")


def queue_of(depth):
    return _owned(make("queue_create", depth), "queue_destroy")


def address_of(memory):
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


@contextlib.contextmanager
def registered(content):
    """Give a handle and its memory, which holds these bytes or so many UNTOUCHED ones."""
    content = UNTOUCHED * content if isinstance(content, int) else content
    memory = mmap.mmap(-1, max(len(content), 1), flags=mmap.MAP_PRIVATE)
    memory[:len(content)] = content
    with _owned(make("register", address_of(memory), len(content), 0), "unregister") as buffer:
        yield buffer, memory


def read(file, offset, length):
    """Read to an odd address, and require that no byte around the range changes."""
    with registered(length + 2) as (buffer, memory):
        got = call("read", file, offset, buffer, 1, length)
        assert memory[:1] == memory[-1:] == UNTOUCHED
        return memory[1:1 + got]


def write(file, offset, data):
    with registered(b"." + data) as (buffer, _):
        assert call("write", file, offset, buffer, 1, len(data)) == len(data)


def submit(queue, requests):
    call("submit", queue, (Request * len(requests))(*requests), len(requests))


def wait(queue, least, most, timeout_ms=-1):
    """The results, by tag."""
    completions = (Completion * most)()
    count = call("wait", queue, completions, least, most, timeout_ms)
    return {each.tag: each.result for each in completions[:count]}


def batch(requests):
    """Run the requests as one batch, and give their results in order."""
    for tag, request in enumerate(requests):
        request.tag = tag
    with queue_of(len(requests)) as queue:
        submit(queue, requests)
        results = wait(queue, len(requests), len(requests))
    return [results[tag] for tag in range(len(requests))]


@contextlib.contextmanager
def counted():
    """Give a dictionary that afterwards says how far each counter rose."""
    names = []
    while name := call("counter_name", len(names)):
        names.append(name)
    before, rises = {name: make("counter", name) for name in names}, {}
    yield rises
    rises.update({name.decode(): make("counter", name) - before[name] for name in names})
