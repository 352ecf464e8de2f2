"""weft.File, with every kind of host buffer."""

import array
import contextlib
import errno
import gc
import mmap
import os
import pickle
import random
import signal
import sys
import threading
import time
import types
import weakref

import numpy
import pytest
import torch
from harness.files import KIB, MIB, assert_bytes, noise, opened
from harness.processes import Child, as_user
from samples import bits, counted

import weft

SIZE = 3 * MIB + 1000
DATA = noise(SIZE)
BUFFERS = {
    "bytearray": lambda size: bytearray(size),
    "memoryview": lambda size: memoryview(bytearray(size + 3))[3:],
    "array": lambda size: array.array("I", bytes(size)),
    "mmap": lambda size: mmap.mmap(-1, size),
    "numpy": lambda size: numpy.zeros((2, size // 8), numpy.float32),
    "datetime": lambda size: numpy.zeros(size // 8, "datetime64[s]"),
    "tensor": lambda size: torch.zeros(3, size // 4, dtype=torch.bfloat16)[1:],
    "parameter": lambda size: torch.nn.Parameter(torch.zeros(size // 4)),
}


def contents(buffer):
    if isinstance(buffer, torch.Tensor):
        return bits(buffer)
    return buffer.tobytes() if isinstance(buffer, numpy.ndarray) else bytes(buffer)


@contextlib.contextmanager
def fails_with(code):
    with pytest.raises(OSError) as caught:
        yield
    assert caught.value.errno == code and caught.value.strerror


@contextlib.contextmanager
def storage_frozen(cluster):
    with contextlib.ExitStack() as thaw:
        for (role, _), process in cluster.services.items():
            if role == "storage":
                thaw.enter_context(process.frozen())
        yield thaw.close


@pytest.fixture
def file(a):
    (a / "data").write_bytes(DATA)
    with weft.open(a / "data", "r+") as file:
        yield file


@pytest.mark.parametrize("kind", BUFFERS)
def test_reads_into_and_writes_from(kind, file, a, b):
    size = MIB + 8
    buffer = BUFFERS[kind](size)
    with counted() as moved, weft.open(a / "copy", "x") as copy:
        assert file.read_into(buffer, 1234) == size
        assert copy.write(buffer, 5) == size
    assert_bytes(contents(buffer), DATA[1234:1234 + size])
    assert_bytes((b / "copy").read_bytes(), bytes(5) + DATA[1234:1234 + size])
    assert moved["host_read_bytes"] == moved["host_write_bytes"] == size


def test_read_only_memory_is_written_from_and_never_read_into(file, b):
    with mmap.mmap(-1, 8 * KIB, prot=mmap.PROT_READ) as zeros:
        for source in (b"constant", numpy.frombuffer(b"12345678"), zeros):
            file.write(source, 0)
            assert (b / "data").read_bytes().startswith(contents(source))
            with pytest.raises(ValueError, match="read-only"):
                file.read_into(source)
        gc.collect()  # The traceback holds a view of the mapping.


def test_reads_are_short_only_at_the_end(file):
    buffer = bytearray(b"?" * 100)
    assert file.read_into(buffer, SIZE - 10) == 10
    assert buffer[:10] == DATA[-10:]
    assert file.read_into(buffer, SIZE + 10) == 0
    assert file.read_into(bytearray()) == file.write(torch.empty(0), 0) == 0


def test_size_truncate_and_modes(file, a, b):
    assert file.size() == SIZE
    file.truncate(MIB)
    file.sync()
    assert file.size() == (b / "data").stat().st_size == MIB
    with weft.open(a / "data") as reader, fails_with(errno.EBADF):
        reader.write(b"x", 0)
    with fails_with(errno.EEXIST):
        weft.open(a / "data", "x")
    with weft.open(a / "data", "wb") as emptied:
        assert emptied.size() == 0
    with pytest.raises(ValueError, match="mode"):
        weft.open(a / "data", "a")


def test_opens_by_descriptor_and_without_a_mount(file, a, shared):
    buffer = bytearray(SIZE)
    with opened(a / "data") as fd:
        with weft.open(fd) as same:
            assert same.read_into(buffer) == SIZE
        assert os.pread(fd, 10, 0) == DATA[:10]
    with weft.connect(shared.config) as cluster, \
            weft.open(f"/{a.name}/new", "w", cluster=cluster) as new:
        new.write(buffer, 0)
    assert_bytes((a / "new").read_bytes(), DATA)


def test_scattered_batch_of_more_than_a_queue(file):
    chance = random.Random(1)
    offsets = [chance.randrange(SIZE - 100) for _ in range(2500)]
    rows = numpy.zeros((len(offsets), 100), numpy.uint8)
    assert file.read_batch(map(weft.Range, rows, offsets)) == [100] * len(offsets)
    assert_bytes(rows.tobytes(), b"".join(DATA[offset:offset + 100] for offset in offsets))


def test_strided_ranges(file, b):
    want = numpy.frombuffer(DATA, numpy.uint8, 300 * 10_000).reshape(300, 10_000).copy()
    columns = numpy.zeros((300, 700), numpy.uint8)
    assert file.read_batch([weft.Range(columns, 50, count=300, stride=10_000)]) == [columns.size]
    assert (columns == want[:, 50:750]).all()
    file.write_batch([weft.Range(columns, 9000, count=300, stride=10_000)])
    want[:, 9000:9700] = columns
    assert_bytes((b / "data").read_bytes(), want.tobytes() + DATA[want.size:])


@pytest.mark.parametrize("part, error, words", [
    (weft.Range(numpy.zeros((4, 4)).T, 0), ValueError, "not contiguous"),
    (weft.Range(torch.zeros(4, 4)[:, :2], 0), ValueError, "not contiguous"),
    (weft.Range(torch.zeros(4, 4).to_sparse(), 0), ValueError, "not contiguous"),
    (weft.Range(memoryview(bytearray(8))[::2], 0), ValueError, "not contiguous"),
    (weft.Range(types.SimpleNamespace(__cuda_array_interface__={
        "shape": (4, 4), "strides": (4, 16), "typestr": "<f4", "data": (4096, False)}), 0),
     ValueError, "not contiguous"),
    (weft.Range(numpy.array([None]), 0), ValueError, "Python objects"),
    (weft.Range(torch.zeros(4, device="meta"), 0), ValueError, "on meta"),
    (weft.Range(torch.zeros(4, dtype=torch.complex64).conj(), 0), ValueError, "lazy"),
    (weft.Range("text", 0), TypeError, "not str"),
    (weft.Range(bytearray(8), -1), ValueError, "offset"),
    (weft.Range(bytearray(8), 1 << 64), ValueError, "offset"),
    (weft.Range(bytearray(8), 0, count=3, stride=8), ValueError, "equal pieces"),
    (weft.Range(bytearray(8), 0, count=0), ValueError, "equal pieces"),
    (weft.Range(bytearray(8), 0, count=2, stride=-4), ValueError, "stride"),
])
def test_bad_range_is_refused(part, error, words, file):
    with pytest.raises(error, match=words):
        file.read_batch([part])


def test_errors_carry_their_cause(file, a, scratch):
    with fails_with(errno.ENOENT):
        weft.open(a / "absent")
    with fails_with(errno.ENOENT):
        weft.connect(scratch / "absent.toml")
    (scratch / "local").touch()
    with fails_with(errno.EXDEV):
        weft.open(scratch / "local")
    with pytest.raises(ValueError, match="null byte"):
        weft.open(f"{a}/data\0more")
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(file)
    file.close()
    with fails_with(errno.EBADF):
        file.read_into(bytearray(1))


@pytest.mark.root
def test_file_that_the_caller_may_not_read(file, a):
    (a / "data").chmod(0o600)
    with as_user(1234), fails_with(errno.EACCES):
        weft.open(a / "data")


def test_other_threads_run_during_a_read(file, shared):
    buffer = bytearray(SIZE)
    reader = threading.Thread(target=file.read_into, args=(buffer,))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # Now the GIL changes hands only when its holder lets go.
    try:
        with storage_frozen(shared):
            reader.start()
            time.sleep(0.3)
            assert reader.is_alive()
    finally:
        sys.setswitchinterval(interval)
    reader.join()
    assert_bytes(bytes(buffer), DATA)


def test_interrupted_read_lets_go_of_its_buffer_before_it_raises(file, shared):
    def interrupted():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        buffer = numpy.zeros(SIZE, numpy.uint8)
        file.read_into(bytearray(SIZE))
        with storage_frozen(shared) as thaw:
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            threading.Timer(0.8, thaw).start()
            with pytest.raises(KeyboardInterrupt):
                file.read_into(buffer)
            buffer[:] = 0
            time.sleep(1)
        assert not buffer.any()
        freed = weakref.ref(buffer)
        del buffer
        gc.collect()
        assert freed() is None

    Child(interrupted).result()


@pytest.mark.parametrize("inherited", [True, False])
def test_forked_data_loader_workers(inherited, file, a):
    class Records(torch.utils.data.Dataset):
        def __len__(self):
            return 48

        def __getitem__(self, index):
            record = torch.empty(64 * KIB, dtype=torch.uint8)
            (file if inherited else weft.open(a / "data")).read_into(record, index * len(record))
            return record

    loader = torch.utils.data.DataLoader(Records(), batch_size=4, num_workers=2,
                                         multiprocessing_context="fork")
    for _ in range(2):  # The parent uses the file before and after each fork.
        assert bits(Records()[1]) == DATA[64 * KIB:128 * KIB]
        assert_bytes(b"".join(map(bits, loader)), DATA[:3 * MIB])
