"""What libweft reads and writes, through a mount and with none."""

import errno
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.cluster import weft, weft_json
from harness.files import (KIB, MIB, assert_bytes, assert_holds, created, fails_with, mode_of,
                           noise, opened, put)
from harness.libweft import (READ, UNTOUCHED, WRITE, Request, batch, call, connected, counted,
                             make, native, queue_of, read, registered, submit, wait, write)
from harness.processes import Child

CREATE = os.O_RDWR | os.O_CREAT
SEEDS = [int(seed) for seed in os.environ.get("WEFT_SEED", "1").split()]


@pytest.fixture(params=("mount", "no mount"))
def open_native(request, shared, a):
    """Opens a name in the test's directory, either way."""
    if request.param == "mount":
        yield lambda name, flags=os.O_RDONLY: native(a / name, flags)
    else:
        with connected(shared.config) as cluster:
            yield lambda name, flags=os.O_RDONLY: native(f"/{a.name}/{name}", flags, cluster)


def picked(data, request):
    """What a read should give."""
    starts = (request.offset + i * request.stride for i in range(request.count or 1))
    return b"".join(data[start:start + request.length] for start in starts)


def test_reads_at_any_alignment_stop_at_the_end_of_the_file(open_native, b):
    data = noise(9 * MIB + 1234)
    (b / "file").write_bytes(data)
    with open_native("file") as file:
        assert call("size", file) == len(data)
        for offset in (0, 1, 4095, 4096, MIB - 1, 4 * MIB, len(data) - 1, len(data), 1 << 62):
            for length in (0, 1, 4096, 16 * KIB, 16 * KIB + 1, MIB, 5 * MIB + 7):
                assert_bytes(read(file, offset, length), data[offset:offset + length],
                             f"{length} bytes at {offset}")


def test_writes_at_any_alignment_leave_holes_of_zeros(open_native, b):
    model = bytearray()
    with open_native("file", CREATE) as file:
        for offset, length in ((5, 3), (4090, 10), (MIB - 1, 20 * KIB), (6 * MIB + 1, 3 * MIB)):
            model.extend(bytes(offset - len(model)) + noise(length, offset))
            write(file, offset, noise(length, offset))
        write(file, 20 * MIB, b"")
        call("sync", file)
        assert_bytes(read(file, 0, 10 * MIB), model)
    assert_holds(b / "file", model)
    assert 3 * MIB < (b / "file").stat().st_blocks * 512 < 3 * MIB + 64 * KIB


def test_a_file_in_its_inode_is_read_without_a_target_and_survives_a_write(open_native, b):
    (b / "file").write_bytes(noise(3000))
    os.truncate(b / "file", 3 * MIB)
    data = noise(3000).ljust(3 * MIB, b"\0")
    with open_native("file", os.O_RDWR) as file, registered(300 * 7) as (buffer, memory):
        with counted() as rises:
            assert_bytes(read(file, 11, 4 * MIB), data[11:])
            request = Request(READ, 0, file, buffer, 5, 0, 7, 300, 13)
            assert batch([request]) == [len(memory)]
        assert_bytes(memory[:], picked(data, request))
        assert rises["requests"] == 0
        write(file, 1000, b"new")
    assert_holds(b / "file", data[:1000] + b"new" + data[1003:])


def test_a_column_slice_is_a_few_requests_and_moves_only_its_bytes(open_native, b):
    data = noise(8 + 8 * MIB)
    (b / "tensor").write_bytes(data)
    with open_native("tensor") as file, registered(MIB) as (buffer, memory):
        whole = [Request(READ, 0, file, buffer, 8 + 3 * KIB, 0, KIB, 1024, 8 * KIB)]
        by_row = [Request(READ, 0, file, buffer, 8 + 3 * KIB + row * 8 * KIB, row * KIB, KIB)
                  for row in reversed(range(1024))]
        for requests in (whole, by_row):
            memory[:] = UNTOUCHED * MIB
            with counted() as rises:
                assert sum(batch(requests)) == MIB
            assert_bytes(memory[:], picked(data, whole[0]))
            assert rises["requests"] == 8
            assert rises["network_bytes"] == rises["host_read_bytes"] == MIB


def test_neighbouring_writes_travel_together(a, b):
    with native(a / "file", CREATE) as file, registered(noise(2 * MIB)) as (buffer, _):
        with counted() as rises:
            batch([Request(WRITE, 0, file, buffer, at, at, KIB) for at in range(0, 2 * MIB, KIB)])
    assert (rises["requests"], rises["host_write_bytes"]) == (2, 2 * MIB)
    assert_holds(b / "file", noise(2 * MIB))


def test_short_rows_of_a_strided_write_travel_twelve_to_a_request(a, b):
    data, want = noise(120 * 1000), bytearray(7 + 119 * 3001 + 1000)
    for row in range(120):
        want[7 + row * 3001:7 + row * 3001 + 1000] = data[row * 1000:(row + 1) * 1000]
    with native(a / "file", CREATE) as file, registered(data) as (buffer, _), counted() as rises:
        assert batch([Request(WRITE, 0, file, buffer, 7, 0, 1000, 120, 3001)]) == [len(data)]
    assert rises["requests"] == 10
    assert_holds(b / "file", want)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("stripes", ((), ("-S", "64K", "-c", 3)), ids=("stock", "narrow"))
def test_random_batches_match_a_model(open_native, a, b, stripes, seed):
    chance, model, room = random.Random(seed), bytearray(), 3 * MIB
    if stripes:
        weft("setstripe", *stripes, a)

    def size(most):
        return chance.choice((chance.randrange(most + 1), chance.randrange(most + 1) // 256,
                              min(most, 4096 * chance.randrange(6))))

    def draw(operation, offset, place):
        count = chance.choice((0, 1, 2, 9, 70))
        length = size(room // 8 // max(count, 1))
        return Request(operation, 0, file, buffer, offset, place, length, count,
                       length + size(MIB // max(count, 1)))

    def apply(offset, data):
        if data:
            model.extend(bytes(max(0, offset - len(model))))
            model[offset:offset + len(data)] = data

    with open_native("file", CREATE) as file, registered(room) as (buffer, memory):
        for step in range(120):
            action = chance.choice(("read", "read", "write", "mount", "truncate"))
            requests, offset, place = [], size(6 * MIB), 0
            for _ in range(chance.randint(1, 7)):
                last = draw(WRITE if action == "write" else READ, offset, place)
                requests.append(last)
                place += last.length * max(last.count, 1) + chance.choice((0, 0, 3))
                offset += max(last.count - 1, 0) * last.stride + last.length
                offset += chance.choice((0, size(MIB)))
                if action == "read" and chance.random() < 0.3:
                    offset = size(6 * MIB)
            chance.shuffle(requests)

            if action == "read":
                memory[:], want = UNTOUCHED * room, bytearray(UNTOUCHED * room)
                for request, result in zip(requests, batch(requests)):
                    data = picked(model, request)
                    assert result == len(data), f"step {step}"
                    want[request.buffer_offset:request.buffer_offset + result] = data
                assert_bytes(memory[:], want, f"step {step}")
            elif action == "write":
                memory[:] = noise(room, step)
                for request, result in zip(requests, batch(requests)):
                    assert result == request.length * max(request.count, 1)
                    for i in range(request.count or 1):
                        at = request.buffer_offset + i * request.length
                        apply(request.offset + i * request.stride, memory[at:at + request.length])
            elif action == "mount":
                with opened(chance.choice((a, b)) / "file", os.O_WRONLY) as fd:
                    put(fd, data := noise(size(MIB), step), offset := size(6 * MIB))
                apply(offset, data)
            else:
                call("truncate", file, end := size(8 * MIB))
                model[:] = model[:end].ljust(end, b"\0")
            assert call("size", file) == len(model), f"step {step}"
    assert_holds(b / "file", model)


def test_a_read_sees_what_its_own_mount_has_only_buffered(a):
    with created(a / "file") as fd, native(a / "file") as file:
        data = b""
        for length in (100, 100 * KIB, 2 * MIB, 1):
            put(fd, noise(length, length))
            data += noise(length, length)
            assert_bytes(read(file, 0, 3 * MIB), data)


def test_a_write_lands_after_what_its_own_mount_has_only_buffered(a, b):
    with created(a / "file") as fd, native(a / "file", os.O_WRONLY) as file:
        put(fd, noise(100 * KIB))
        write(file, 0, noise(50 * KIB, 1))
    assert_holds(b / "file", noise(50 * KIB, 1) + noise(100 * KIB)[50 * KIB:])


def test_a_write_spoils_the_pages_the_size_and_the_read_ahead_of_its_mount(a, b):
    (a / "file").write_bytes(noise(12 * MIB))
    with opened(a / "file") as fd, native(a / "file", os.O_WRONLY) as file:
        assert_holds(b / "file", noise(12 * MIB))
        for at in range(0, 3 * MIB, MIB):
            os.pread(fd, MIB, at)
        assert os.fstat(fd).st_size == 12 * MIB
        write(file, 0, noise(13 * MIB, 1))
        assert os.fstat(fd).st_size == 13 * MIB
        assert_bytes(os.pread(fd, 14 * MIB, 0), noise(13 * MIB, 1))
        assert_holds(b / "file", noise(13 * MIB, 1))


def test_open_files_on_two_nodes_see_each_others_writes_at_once(open_native, b):
    with open_native("file", CREATE) as here, native(b / "file", os.O_RDWR) as there:
        for step in range(1, 20):
            writer, reader = (here, there) if step % 2 else (there, here)
            write(writer, 0, noise(step * 30001, step))
            assert_bytes(read(reader, 0, MIB), noise(step * 30001, step))


def test_a_file_stays_usable_after_it_is_unlinked(open_native, b):
    with open_native("file", CREATE) as file:
        (b / "file").unlink()
        write(file, 0, noise(MIB))
        assert_bytes(read(file, 0, MIB), noise(MIB))


@pytest.mark.parametrize("cut", (0, 100 * KIB + 1))
def test_a_truncate_falls_wholly_before_or_after_a_read_or_a_write(open_native, b, cut):
    data = noise(6 * MIB)
    with open_native("file", CREATE) as file, registered(data) as (source, _), \
            registered(len(data)) as (into, memory), ThreadPoolExecutor() as pool:
        def race(operation, buffer, delay):
            racing = pool.submit(call, operation, file, 0, buffer, 0, len(data))
            time.sleep(delay)
            os.truncate(b / "file", cut)
            return racing.result()

        for step in range(12):
            began = time.monotonic()
            call("write", file, 0, source, 0, len(data))
            delay = (time.monotonic() - began) * step / 12
            memory[:] = UNTOUCHED * len(data)
            got = memory[:race("read", into, delay / 4)]
            assert_bytes(got, data if len(got) > cut else data[:cut])
            assert race("write", source, delay) == len(data)
            got = read(file, 0, len(data))
            assert_bytes(got, data if len(got) > cut else data[:cut])


def test_a_sync_reaches_the_targets_that_were_written(a):
    def syncs():
        return weft_json("stats", a)["calls"].get("sync_group", 0)

    with native(a / "file", CREATE) as file:
        write(file, 0, noise(8 * MIB))
        before = syncs()
        call("sync", file)
        assert syncs() == before + 4


def test_threads_share_a_file_and_a_buffer(open_native, b):
    share = MIB + 333
    with open_native("file", CREATE) as file, registered(8 * share) as (buffer, memory):
        def work(at):
            for step in range(10):
                memory[at:at + share] = noise(share, at + step)
                assert call("write", file, at, buffer, at, share) == share
                assert_bytes(read(file, at, share), memory[at:at + share])

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(0, 8 * share, share)))
        assert_holds(b / "file", memory[:])


def test_a_forked_child_uses_its_parents_handles_while_the_parent_is_busy(open_native, b):
    data, stop = noise(4 * MIB), threading.Event()
    (b / "file").write_bytes(data)
    with open_native("file", os.O_RDWR) as file, registered(len(data)) as (buffer, memory), \
            queue_of(1) as queue, ThreadPoolExecutor() as pool:
        def keep_reading():
            while not stop.is_set():
                submit(queue, [Request(READ, 0, file, buffer, 0, 0, len(data))])
                assert wait(queue, 1, 1) == {0: len(data)}

        def worker(number):
            assert wait(queue, 1, 1) == {}
            memory[:] = bytes(len(data))
            submit(queue, [Request(READ, 0, file, buffer, 0, 0, len(data), tag=7)])
            assert wait(queue, 1, 1) == {7: len(data)}
            assert_bytes(memory[:], data)
            call("unregister", buffer)
            write(file, len(data) + number, b"%d" % number)
            call("close", file)

        reading = pool.submit(keep_reading)
        try:
            for child in [Child(worker, number) for number in range(3)]:
                child.result()
        finally:
            stop.set()
        reading.result()
        assert_bytes(read(file, 0, 5 * MIB), data + b"012")


def test_a_descriptor_stays_the_callers(a):
    with created(a / "file") as fd:
        file = make("open_fd", fd)
        write(file, 0, b"one")
        call("close", file)
        assert os.read(fd, 10) == b"one"
        file = make("open_fd", fd)
    assert read(file, 0, 10) == b"one"
    call("close", file)


def test_a_queue_bounds_what_is_not_yet_taken(a):
    (a / "file").write_bytes(noise(MIB))
    with native(a / "file") as file, registered(3) as (buffer, _), queue_of(2) as queue:
        requests = [Request(READ, 0, file, buffer, i, i, 1, tag=i) for i in range(3)]
        assert wait(queue, 1, 1) == {}
        submit(queue, requests[:1])
        with fails_with(errno.EAGAIN):
            submit(queue, requests[1:])
        assert wait(queue, 2, 2) == {0: 1}
        submit(queue, requests[1:])
        assert {**wait(queue, 1, 1), **wait(queue, 1, 1)} == {1: 1, 2: 1}


def test_paths_with_no_mount_resolve_as_the_kernel_would(shared, a):
    (a / "dir/below").mkdir(parents=True)
    (a / "dir/file").write_bytes(b"found")
    for name, target in {"relative": "dir/below", "absolute": f"/{a.name}/dir/file",
                         "loop": "loop", "dangling": "dir/new"}.items():
        (a / name).symlink_to(target)
    with connected(shared.config) as cluster:
        for path in ("dir/file", "dir//./file", "relative/../file", "absolute",
                     f"../../{a.name}/dir/file"):
            with native(f"{a.name}/{path}", cluster=cluster) as file:
                assert read(file, 0, 9) == b"found"
        for path, flags, code in (
                ("loop", 0, errno.ELOOP), ("absolute", os.O_NOFOLLOW, errno.ELOOP),
                ("dir", 0, errno.EISDIR), ("dir/file/", 0, errno.ENOTDIR),
                ("dangling", 0, errno.ENOENT), ("no/file", CREATE, errno.ENOENT),
                ("dangling", CREATE | os.O_EXCL, errno.EEXIST), ("x" * 256, 0, errno.ENAMETOOLONG)):
            with fails_with(code):
                make("open", cluster, f"{a.name}/{path}".encode(), flags, 0)
        with native(f"{a.name}/dangling", CREATE, cluster, 0o666), \
                native(f"{a.name}/absolute", os.O_WRONLY | os.O_TRUNC, cluster):
            assert mode_of(a / "dir/new") == 0o644
            assert_holds(a / "dir/file", b"")
