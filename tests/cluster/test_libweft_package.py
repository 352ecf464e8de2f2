"""libweft as a guest in other people's programs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from harness.cluster import REPOSITORY
from harness.files import MIB, assert_holds, noise
from harness.libweft import BUILD, FUNCTIONS, LIBRARY
from harness.processes import run

EXAMPLES = REPOSITORY / "client/api/examples"


def test_it_exports_its_header_and_links_no_part_of_a_server():
    header = (EXAMPLES.parent / "weft.h").read_text()
    declared = set(re.findall(r"^\w.* (weft_\w+)\(", header, re.M))
    symbols = run("nm", "--dynamic", "--defined-only", "--just-symbols", LIBRARY).split()
    assert {symbol.split("@")[0] for symbol in symbols} - {"WEFT_0"} == declared
    assert declared >= {f"weft_{name}" for name in FUNCTIONS}
    dynamic = run("readelf", "--dynamic", LIBRARY)
    assert "soname: [libweft.so.0]" in dynamic
    needed = re.findall(r"\(NEEDED\).*\[(.+)\]", dynamic)
    assert "libc.so.6" in needed
    assert not re.search("rocksdb|fuse|uring|fabric|cuda", " ".join(needed))


@pytest.mark.unsanitized("a plain C program cannot link a libweft that needs a sanitizer")
def test_the_example_builds_from_the_installed_files_and_runs(a, scratch):
    run("cmake", "--install", BUILD, "--component", "libweft", "--prefix", scratch / "usr")
    (description,) = scratch.rglob("weft.pc")
    flags = run("pkg-config", "--cflags", "--libs", description).split()
    run("clang-19", "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", EXAMPLES / "columns.c",
        *flags, f"-Wl,-rpath,{description.parents[1]}", "-o", scratch / "columns")
    run("cmake", "-GNinja", "-S", EXAMPLES, "-B", scratch / "made", "-DCMAKE_C_COMPILER=clang-19",
        f"-DCMAKE_PREFIX_PATH={scratch / 'usr'}")
    run("cmake", "--build", scratch / "made")
    for program in (scratch / "columns", scratch / "made/columns"):
        assert run(program, a / "matrix") == f"read {MIB} bytes; 0 rows are wrong\n"


GUEST = """
import ctypes, os, signal, sys
from pathlib import Path
from harness.files import MIB, noise
from harness.libweft import Request, make, submit, write

def masks(thread, name):
    fields = dict(line.split(":", 1) for line in Path(f"/proc/self/task/{thread}/status").open())
    return {number for number in range(1, 32) if int(fields[name], 16) >> (number - 1) & 1}

def own():
    return [masks(os.getpid(), name) for name in ("SigCgt", "SigIgn", "SigBlk")]

before = own()
file = make("open", make("connect", sys.argv[1].encode()), sys.argv[2].encode(), os.O_RDWR, 0)
write(file, 0, noise(8 * MIB))
assert own() == before
threads = set(os.listdir("/proc/self/task")) - {str(os.getpid())}
assert threads
for thread in threads:
    assert set(range(1, 32)) - masks(thread, "SigBlk") == {signal.SIGKILL, signal.SIGSTOP}

# It exits with everything open, and with reads under way.
memory = ctypes.create_string_buffer(8 * MIB)
buffer = make("register", memory, len(memory), 0)
submit(make("queue_create", 1), [Request(0, 0, file, buffer, length=len(memory))])
ctypes.CDLL(None).exit(0)
"""


@pytest.mark.unsanitized("a sanitizer takes signals, and has a thread of its own")
def test_it_leaves_signals_and_streams_alone_and_ends_its_session_at_exit(make_cluster):
    cluster = make_cluster("--servers", 2, "--shards", 1,
                           settings={"session_timeout": "5min", "deadline": "5s"})
    (cluster.a / "file").touch()
    done = subprocess.run([sys.executable, "-c", GUEST, cluster.config, "file"], text=True,
                          cwd=Path(__file__).parent, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    os.truncate(cluster.a / "file", MIB)  # It would wait for a hold that was left behind.
    assert_holds(cluster.a / "file", noise(8 * MIB)[:MIB])
