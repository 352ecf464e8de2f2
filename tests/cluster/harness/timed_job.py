"""A job that times its own waits on storage: python -c SOURCE HABIT PATH [NAME=VALUE...]

It prints "started" after its first step, and in the end the share of its life that it waited.
"""

import itertools
import mmap
import os
import sys
import time

now = time.perf_counter
KIB = 1 << 10


def read_pieces(path, size, flags=os.O_DIRECT):
    """Backwards, so that nothing is read ahead."""
    fd, memory = os.open(path, flags), mmap.mmap(-1, size)
    for offset in itertools.cycle(range(os.fstat(fd).st_size - size, -1, -size)):
        yield os.preadv(fd, [memory], offset)


def read_files(directory):
    for name in itertools.cycle(os.listdir(directory)):
        fd = os.open(f"{directory}/{name}", os.O_RDONLY)
        os.read(fd, 64 * KIB)
        yield os.close(fd)


def create_files(directory):
    for number in itertools.count():
        yield os.close(os.open(f"{directory}/{os.getpid()}-{number}", os.O_CREAT | os.O_WRONLY))


def write_pieces(path, size):
    fd, data = os.open(path, os.O_CREAT | os.O_WRONLY), b"x" * size
    for number in itertools.count():
        yield os.pwrite(fd, data, number % 64 * size)


HABITS = {"read": lambda path: read_pieces(path, 1024 * KIB),
          "read_tiny": lambda path: read_pieces(path, 4 * KIB),
          "read_cached": lambda path: read_pieces(path, 4 * KIB, os.O_RDONLY),
          "write": lambda path: write_pieces(path, 1024 * KIB),
          "write_tiny": lambda path: write_pieces(path, 100),
          "read_files": read_files,
          "create": create_files}


def compute(seconds):
    until = now() + seconds
    while now() < until:
        sum(range(1000))


def main(habit, path, seconds=2.0, steps=1, batch=1, burst=0.0, computes=0.0, sleeps=0.0):
    """After each batch of steps it computes and sleeps, for these multiples of the batch's wait.

    A batch goes on for at least `burst` seconds, so its grain is the same on any machine.
    """
    with open("/proc/self/schedstat") as accounts:
        began = now() - sum(map(int, accounts.read().split()[:2])) / 1e9
    work, waited, done = HABITS[habit](path), 0.0, 0
    end = now() + seconds
    while done < steps or now() < end:
        start, count = now(), 0
        while count < batch or now() - start < burst:
            next(work)
            count += 1
        took = now() - start
        if done == 0:
            print("started", flush=True)
        waited, done = waited + took, done + count
        compute(computes * took)
        if sleeps:
            time.sleep(sleeps * took)
    print("waited", waited / (now() - began), flush=True)
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:3], **{name: float(value)
                            for name, value in (word.split("=") for word in sys.argv[3:])})
