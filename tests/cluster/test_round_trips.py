"""What operations cost, by the counters of the mount and of the shards."""

import itertools
import mmap
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.cluster import calls_made, weft, weft_json
from harness.files import KIB, MIB, assert_bytes, assert_holds, noise, opened, put
from harness.mounts import maps_uncached_files
from harness.processes import within

pytestmark = pytest.mark.usefixtures("shared")

BACKGROUND = {"heartbeat", "announce", "get_map", "report", "reclaim"}
STORAGE = {"write", "read", "read_small", "sync_group", "cut", "punch", "map_data", "delete_data"}

FILES = 100
SLACK = 5  # For learning of the directory, which happens once however many files follow.


def calls_during(path, work):
    return calls_made(path, work, leaving_out=BACKGROUND)


def to_shards(calls):
    return sum(count for method, count in calls.items() if method not in STORAGE)


def test_a_create_is_one_round_trip(shared, a):
    def create():
        for n in range(FILES):
            os.close(os.open(a / str(n), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644))

    served = sum(requests.get("create", 0) for requests in shared.each("meta", "requests"))
    calls = calls_during(a, create)
    assert calls["create"] == FILES and to_shards(calls) <= FILES + SLACK, calls
    assert sum(each.get("create", 0) for each in shared.each("meta", "requests")) >= served + FILES


@pytest.mark.parametrize("size", (4 * KIB, 20 * KIB))
def test_a_cold_open_is_one_round_trip_and_brings_a_tiny_file_along(a, b, size):
    for n in range(FILES):
        (a / str(n)).write_bytes(noise(size, n))

    def read():
        for n in range(FILES):
            assert_holds(b / str(n), noise(size, n))

    calls = calls_during(b, read)
    assert 0 < to_shards(calls) <= FILES + SLACK, calls
    assert STORAGE.isdisjoint(calls) == (size <= 4 * KIB), calls


def test_a_second_pass_over_an_unchanged_tree_makes_no_call(a, b):
    paths = [f"class{n % 5}/part{n % 3}/{n}" for n in range(FILES)]
    for n, path in enumerate(paths):
        (a / path).parent.mkdir(parents=True, exist_ok=True)
        (a / path).write_bytes(noise((100, 20 * KIB)[n % 2]))

    def open_and_stat():
        for path in paths:
            os.close(os.open(b / path, os.O_RDONLY))
            (b / path).stat()

    assert to_shards(calls_during(b, open_and_stat)) > 0
    assert calls_during(b, open_and_stat) == {}


def test_a_listing_brings_the_attributes_along(a, b):
    for n in range(FILES):
        (a / str(n)).write_bytes(bytes(n))

    def list_long():
        assert sorted(entry.stat().st_size for entry in os.scandir(b)) == list(range(FILES))

    calls = calls_during(b, list_long)
    assert to_shards(calls) <= 2 * SLACK, calls


def test_small_sequential_writes_travel_in_large_requests(a):
    def write():
        with open(a / "log", "wb", buffering=0) as file:
            for _ in range(2048):
                file.write(bytes(4 * KIB))

    calls = calls_during(a, write)
    assert 8 * MIB // calls["write"] >= 128 * KIB, calls


def read_in_order(directory, order, size):
    for name in order:
        assert_holds(directory / name, noise(size, int(name)))


@pytest.mark.parametrize("order", (list, sorted))
def test_a_walk_has_the_next_small_files_fetched(a, b, order):
    for n in range(FILES):
        (a / str(n)).write_bytes(noise(20 * KIB, n))
    walk = order(os.listdir(b))
    begun = calls_during(b, lambda: read_in_order(b, walk[:20], 20 * KIB))["read"]
    assert begun > 20
    # What was fetched ahead is used, and is never older than the file.
    (a / walk[20]).write_bytes(noise(20 * KIB, 1000))
    assert_holds(b / walk[20], noise(20 * KIB, 1000))
    rest = calls_during(b, lambda: read_in_order(b, walk[21:], 20 * KIB))["read"]
    assert begun + rest <= FILES + SLACK


def test_shuffled_reads_have_nothing_fetched_in_vain(a, b):
    for n in range(FILES):
        (a / str(n)).write_bytes(noise(20 * KIB, n))
    some = random.Random(1).sample(sorted(os.listdir(b)), FILES // 2)
    assert calls_during(b, lambda: read_in_order(b, some, 20 * KIB))["read"] == len(some)


def test_evenly_spaced_records_are_fetched_ahead(a, b):
    data, stride, length = noise(32 * MIB), 200_000, 47008
    (a / "records").write_bytes(data)
    with opened(b / "records") as fd:
        def read(records):
            for at in (n * stride + stride for n in records):
                assert_bytes(os.pread(fd, length, at), data[at:at + length])

        assert calls_during(b, lambda: read(range(40)))["read"] >= 40 + 10
        assert calls_during(b, lambda: read(range(40, 140)))["read"] <= 100 * 1.2


def test_nodes_that_fill_one_directory_stop_asking_for_its_attributes(a, b):
    numbers = itertools.count()
    done, progress = threading.Event(), threading.Semaphore(0)

    # It goes on while the counters are read, since a pause starts the count of turns afresh.
    def create_in_turns():
        while not done.is_set():
            for n in itertools.islice(numbers, 1000):
                ((a, b)[n % 2] / str(n)).touch(exist_ok=False)
            progress.release()

    def asks_seldom():
        calls = calls_during(b, lambda: [progress.acquire(timeout=30) for _ in range(2)])
        return calls.get("get_attributes", 0) < calls.get("create", 0) / 2

    with ThreadPoolExecutor(1) as pool:
        creating = pool.submit(create_in_turns)
        try:
            settled = within(30, asks_seldom)
        finally:
            done.set()
        creating.result()
    assert settled

    # Its mtime still moves with every change, and comes to rest, the same on both.
    for n in itertools.islice(numbers, 200):
        before = ((b, a)[n % 2]).stat().st_mtime_ns
        ((a, b)[n % 2] / str(n)).touch(exist_ok=False)
        assert before < ((b, a)[n % 2]).stat().st_mtime_ns <= time.time_ns()
    assert within(5, lambda: a.stat().st_mtime_ns == b.stat().st_mtime_ns)
    (a / "sub").mkdir()
    assert b.stat().st_nlink == 3


def test_interleaved_records_travel_several_to_a_request(a, b):
    length, count = 47008, 400
    data = noise(length * count)
    (a / "shared").touch()

    def write(root, first):
        with opened(root / "shared", os.O_WRONLY) as fd:
            for at in range(first * length, len(data), 2 * length):
                put(fd, data[at:at + length], at)

    assert calls_during(a, lambda: write(a, 0))["write"] < count / 2 / 4
    write(b, 1)
    assert_holds(a / "shared", data)


def test_a_large_file_enters_the_page_cache_only_when_it_is_read_again(a, b):
    data = noise(MIB) * 64
    (a / "large").write_bytes(data)
    reads = [calls_during(b, lambda: assert_holds(b / "large", data)).get("read") for _ in "123"]
    assert reads[0] >= 64 and reads[2] is None
    assert bool(reads[1]) == maps_uncached_files()


def test_a_large_file_can_be_mapped_from_its_first_open(a, b):
    with opened(a / "large", os.O_WRONLY | os.O_CREAT) as fd:
        put(fd, b"old", 64 * MIB)
    with opened(b / "large") as fd, mmap.mmap(fd, 0, prot=mmap.PROT_READ) as view:
        assert view[-3:] == b"old"
        with opened(a / "large", os.O_WRONLY) as writer:
            put(writer, b"new", 64 * MIB)
        assert within(5, lambda: view[-3:] == os.pread(fd, 3, 64 * MIB) == b"new")


def test_lookups_all_over_a_split_directory_turn_into_a_listing(a, b):
    weft("mkdir", "-c", -1, a / "split")
    files = [f"split/{number}" for number in range(1000)]
    for name in files:
        (a / name).touch()
    random.Random(1).shuffle(files)
    calls = calls_during(b, lambda: [(b / name).stat() for name in files])
    assert sum(calls.values()) < len(files) / 4


def test_that_listing_brings_the_files_from_before_the_split_along(a, b):
    (a / "grown").mkdir()
    weft("placement", "--split", 400, a / "grown")
    files = [f"grown/{number}" for number in range(500)]
    for name in files:
        (a / name).touch()
    assert within(10, lambda: int(weft("getdirstripe", "-c", a / "grown").stdout) > 1)

    def fetched():
        return weft_json("stats", b)["calls"].get("get_attributes", 0)

    # Half or more of the first 400 now have their names on one shard and inodes on another.
    before = fetched()
    for name in files[400:]:
        (b / name).stat()
    assert within(10, lambda: fetched() - before > 150)
    (a / files[0]).write_bytes(b"new")
    assert [(b / name).stat().st_size for name in files] == [3] + [0] * 499
