"""Runs a batch of requests, and keeps their memory alive for as long as libweft may touch it."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field

from weft._library import (READ, SOURCE_ONLY, STRICT, SYNCHRONIZED, Completion, Request, call,
                           check, fetch, unsigned)
from weft._memory import Memory, memory_of

_DEPTH = 1024  # Bounds the requests and registrations that a call has at one time.
# Registering faults the pages in, so the first requests run while later buffers are registered.
_SUBMIT_BYTES = 4 << 20
_WAIT_MS = 100  # Python's signal handlers run between two waits.


@dataclass(frozen=True)
class Range:
    """A buffer, and the offset in a file where its bytes belong.

    With a count, the buffer is that many equal pieces, which start `stride` apart in the file.
    """

    buffer: object
    offset: int
    count: int = 1
    stride: int = 0


@dataclass
class _Region:
    """Memory that is registered in one piece, and the requests that use it."""

    address: int
    end: int
    on_gpu: bool
    flags: int
    users: list[tuple[Memory, Request]] = field(default_factory=list)


# A region leaves only once libweft has let go of it. So if even the clean-up is interrupted, its
# memory leaks, and is not freed under a request.
_registered: dict[int, _Region] = {}


def _request(operation: int, file: int, part: Range, tag: int) -> tuple[Memory, Request]:
    memory = memory_of(part.buffer)
    if operation == READ and memory.read_only:
        raise ValueError(f"cannot read into the {type(part.buffer).__name__}: it is read-only")
    count = unsigned("count", part.count)
    if count == 0 or memory.size % count:
        raise ValueError(f"{memory.size} bytes do not divide into {count} equal pieces")
    return memory, Request(operation=operation, file=file, offset=unsigned("offset", part.offset),
                           length=memory.size // count, count=count,
                           stride=unsigned("stride", part.stride), tag=tag)


def _regions(users: list[tuple[Memory, Request]], flags: int) -> list[_Region]:
    """Host buffers that touch share a region. On a GPU, they might be separate allocations."""
    regions: list[_Region] = []
    for memory, request in sorted(users, key=lambda user: user[0].address):
        if not regions or memory.on_gpu or regions[-1].on_gpu or memory.address > regions[-1].end:
            regions.append(_Region(memory.address, memory.address, memory.on_gpu,
                                   flags | (SYNCHRONIZED if memory.synchronized else 0)))
        regions[-1].end = max(regions[-1].end, memory.address + memory.size)
        regions[-1].users.append((memory, request))
    return sorted(regions, key=lambda region: int(region.users[0][1].offset))


def _unregister(buffer: int) -> None:
    call("weft_unregister", buffer)
    del _registered[buffer]


def _register(region: _Region, cleanup: contextlib.ExitStack) -> None:
    buffer = fetch("weft_register", region.address, region.end - region.address, region.flags)
    _registered[buffer] = region
    cleanup.callback(_unregister, buffer)
    for memory, request in region.users:
        request.buffer, request.buffer_offset = buffer, memory.address - region.address


def _submit(queue: int, regions: list[_Region], registrations: contextlib.ExitStack) -> None:
    requests: list[Request] = []
    size = 0
    for region in regions:
        _register(region, registrations)
        requests += (request for _, request in region.users)
        size += region.end - region.address
        if size >= _SUBMIT_BYTES or region is regions[-1]:
            call("weft_submit", queue, (Request * len(requests))(*requests), len(requests))
            requests, size = [], 0


def _run(operation: int, file: int, ranges: list[Range], flags: int) -> list[int]:
    results = [0] * len(ranges)
    users = [_request(operation, file, part, tag) for tag, part in enumerate(ranges)]
    users = [(memory, request) for memory, request in users if memory.size]
    left = len(users)
    if not left:
        return results
    with contextlib.ExitStack() as registrations:
        queue = fetch("weft_queue_create", left)
        try:
            _submit(queue, _regions(users, flags), registrations)
            completions = (Completion * left)()
            while left:
                ended = call("weft_wait", queue, completions, left, left, _WAIT_MS)
                # From the last, since the cause on record is that of the last failure.
                for completion in reversed(completions[:ended]):
                    results[completion.tag] = check(completion.result)
                left -= ended
        finally:
            call("weft_queue_destroy", queue)  # Waits for what still runs.
    return results


def transfer(operation: int, file: int, ranges: Iterable[Range], strict: bool) -> list[int]:
    """The bytes that each range moved."""
    flags = (STRICT if strict else 0) | (0 if operation == READ else SOURCE_ONLY)
    results: list[int] = []
    rest = iter(ranges)
    while some := list(itertools.islice(rest, _DEPTH)):
        results += _run(operation, file, some, flags)
    return results
