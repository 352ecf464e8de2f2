"""`weft top`: its figures, whom it finds silent, and its terminal."""

import contextlib
import fcntl
import json
import os
import re
import select
import signal
import socket
import struct
import subprocess
import termios
import time

import pytest

from harness import libweft
from harness.cluster import PROGRAM, weft, weft_json
from harness.files import MIB, assert_holds, noise, write_synced
from harness.processes import Child, run, within

VIEWS = ("jobs", "clients", "servers", "shards")
ENTER, LEAVE = b"\033[?1049h", b"\033[?7h\033[?25h\033[?1049l"


class Frames:
    """A running `weft top --json`, and all that it has printed."""

    def __init__(self, cluster):
        self.process = subprocess.Popen([PROGRAM, "top", cluster.directory, "--json", "--interval",
                                         "200ms"], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
        self.seen = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    def until(self, condition):
        deadline = time.monotonic() + 40
        while True:
            frame = json.loads(self.process.stdout.readline())
            self.seen.append(frame)
            assert not any(value < 0 for view in VIEWS for row in frame[view]
                           for value in row.values() if isinstance(value, (int, float))), frame
            if condition(frame):
                return frame
            assert time.monotonic() < deadline, frame

    def until_all_are_measured(self, clients):
        """From now on, and not all in one frame, which a busy machine may never give."""
        measured = set()

        def all_are(frame):
            rows = [row for view in VIEWS[1:] for row in frame[view]
                    if view != "clients" or ":/" in row["name"]]
            measured.update(row["name"] for row in rows if row["seconds"])
            return len(frame["clients"]) >= clients and measured >= {row["name"] for row in rows}

        self.until(all_are)

    def total(self, view, key, name=""):
        """What a rate has come to, over the rows whose names end so."""
        return round(sum(row[key] * row["seconds"] for frame in self.seen for row in frame[view]
                         if row["seconds"] and row["name"].endswith(name)))


def states(frame, view):
    return {row.get("pid", row.get("id")): row["state"] for row in frame[view]}


def test_each_byte_shows_once_at_its_client_its_job_and_the_servers(make_cluster, scratch):
    cluster = make_cluster("--servers", 2, "--targets", 2, "--shards", 2,
                           settings={"storage.reactors": 2, "client.reactors": 2})
    weft("mount", cluster.config, cluster.b, "--cache", scratch / "cache", "--cache-size", "64M")
    writer, reader = str(cluster.a), str(cluster.b)
    with Frames(cluster) as frames:
        frames.until_all_are_measured(clients=2)
        write_synced(cluster.a / "file", noise(8 * MIB))
        assert_holds(cluster.b / "file", noise(8 * MIB))
        frames.until(lambda _: (frames.total("clients", "written_bytes_per_s", writer),
                                frames.total("clients", "read_bytes_per_s", reader),
                                frames.total("servers", "written_bytes_per_s")) == (8 * MIB,) * 3
                     and frames.total("servers", "read_bytes_per_s") >= 8 * MIB
                     and frames.total("shards", "changes_per_s") >= 2)
        assert frames.total("clients", "written_bytes_per_s", reader) == 0

        def shown(view, key):
            return {row["name"] for frame in frames.seen for row in frame[view]
                    if row[key] is not None and (row[key] > 0 or key == "cache_hit_share")}

        frames.until(lambda _: shown("jobs", "read_bytes_per_s"))
        assert shown("jobs", "read_bytes_per_s") <= {
            job["job"] for job in weft_json("share", cluster.a, "--interval", "1ms")["jobs"]}
        assert shown("clients", "cache_hit_share") == {f"{socket.gethostname()}:{reader}"}
        assert all(shown(view, key) for view in VIEWS[1:] for key in ("mean_ms", "p99_ms"))

        def looks_up_from_its_cache(frame):
            os.stat(cluster.a / "file")
            return any(row["name_hit_share"] == 1 for row in frame["clients"])

        frames.until(looks_up_from_its_cache)


def test_whoever_is_silent_or_down_is_shown_so_and_the_rest_go_on(make_cluster):
    cluster = make_cluster("--servers", 2, "--shards", 2, second_mount=True,
                           settings={"session_timeout": "1h"})
    first, second = cluster.mounts[cluster.a], cluster.mounts[cluster.b]
    write_synced(cluster.a / "file", noise(8 * MIB))
    with Frames(cluster) as frames:
        frames.until_all_are_measured(clients=2)
        with cluster.services["meta", 0].frozen(), second.frozen(), \
                cluster.services["coordinator", 0].frozen():
            frame = frames.until(lambda frame: frame["unanswered"] == ["coordinator 0", "meta 0"]
                                 and states(frame, "clients") == {first.pid: "up",
                                                                  second.pid: "silent"})
        assert states(frame, "shards")[0] in ("silent", "down")
        assert frame["shards"][-1]["operations_per_s"] is None

        cluster.services["storage", 1].kill()
        frames.until(lambda frame: states(frame, "servers") == {0: "up", 1: "down"})
        cluster.start_service("storage", 1)
        frames.until_all_are_measured(clients=2)

        cluster.unmount(cluster.b)
        frames.until(lambda frame: states(frame, "clients") == {first.pid: "up"})


def test_more_clients_than_one_request_names_are_all_asked(shared):
    def connect(count):
        with contextlib.ExitStack() as stack:
            for _ in range(count):
                stack.enter_context(libweft.connected(shared.config))
            yield
        yield

    program = Child(connect, 70)
    program.step()
    answered = set()

    def all_have_answered(frame):
        answered.update(row["session"] for row in frame["clients"]
                        if (row["pid"], row["state"]) == (program.pid, "up"))
        return len(answered) == 70

    with Frames(shared) as frames:
        frames.until(all_have_answered)
    program.step()


def test_printed_frames_keep_a_mounts_name_as_text(shared, scratch):
    path = scratch / "a\033[2J\nb"
    shared.mount(path)
    try:
        def printed(*flags):
            return weft("top", shared.a, "--interval", "100ms", "--by", "client", *flags).stdout

        assert within(40, lambda: r"/a\x1b[2J\x0ab " in printed("--count", 1))
        text = printed("--count", 2)
        assert re.findall(r"^[A-Z]{3,}", text, re.M) == ["CLIENT"] * 2 and "\033" not in text
        frames = [json.loads(line) for line in printed("--count", 2, "--json").splitlines()]
        assert [set(frame) & set(VIEWS) for frame in frames] == [{"clients"}] * 2
    finally:
        shared.unmount(path)


def test_it_takes_the_server_key(shared):
    done = subprocess.run([PROGRAM, "top", shared.a, "--count", "1"],
                          capture_output=True, text=True,
                          env={**os.environ, "WEFT_KEY": str(shared.directory / "keys/client.key")})
    assert (done.returncode, done.stdout) == (1, "") and "server key" in done.stderr


def test_it_ends_when_its_output_fails(shared):
    assert "standard output" in run("sh", "-c", '"$0" top "$1" --interval 100ms 2>&1 >/dev/full;'
                                    "test $? = 1", PROGRAM, shared.a)


@pytest.mark.parametrize("flags, complaint", [
    ("--by target", "job, client, server or shard"),
    ("--sort size", "name, read, write"),
    ("--interval 1ms", "from 100ms"),
    ("--count 0", "--count"),
])
def test_bad_flags_are_refused_by_name(flags, complaint):
    assert complaint in weft("top", *flags.split(), expect=2).stderr


class Pty:
    """`weft top` on a terminal, in a process group that can be stopped."""

    def __init__(self, cluster):
        self.master, self.slave = os.openpty()
        self.found = self.modes()
        self.output = b""
        self.resize(24, 100)
        self.process = subprocess.Popen(
            [PROGRAM, "top", cluster.directory, "--interval", "100ms"], process_group=0,
            stdin=self.slave, stdout=self.slave, stderr=self.slave,
            env={**os.environ, "TERM": "xterm"}, preexec_fn=self.heed_signals)

    @staticmethod
    def heed_signals():
        for number in (signal.SIGINT, signal.SIGHUP, signal.SIGTSTP):
            signal.signal(number, signal.SIG_DFL)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.master)
        os.close(self.slave)

    def modes(self):
        return termios.tcgetattr(self.slave)

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def screen(self):
        """The lines of the last page that has arrived whole."""
        pages = self.output.decode().split("\033[1H\033[K")[1:-1] or [""]
        return re.split(r"\033\[\d+H\033\[K", re.sub(r"\033\[7?m", "", pages[-1]))

    def headings(self):
        return [line.split()[0] for line in self.screen() if re.match("[A-Z]{3}", line)]

    def until(self, condition):
        readable = select.poll()  # select() takes no descriptor over 1,023.
        readable.register(self.master, select.POLLIN)

        def read_and_check():
            if readable.poll(50):
                self.output += os.read(self.master, 1 << 16)
            return condition()

        assert within(40, read_and_check, 0), self.output[-3000:]

    def until_restored(self):
        self.until(lambda: self.output.rfind(LEAVE) > self.output.rfind(ENTER) >= 0)
        assert self.modes() == self.found


def test_on_a_terminal_it_redraws_takes_keys_fits_the_window_and_leaves_no_trace(shared):
    with Pty(shared) as pty:
        pty.until(lambda: pty.headings() == ["JOB", "CLIENT", "SERVER", "SHARD"])
        assert len(pty.screen()) == 24 and b"\n" not in pty.output
        assert not pty.modes()[3] & (termios.ECHO | termios.ICANON)

        def servers():
            return re.findall(r"^storage (\d)", "\n".join(pty.screen()), re.M)

        os.write(pty.master, b"s<<<r")
        pty.until(lambda: pty.headings() == ["SERVER"] and servers() == ["3", "2", "1", "0"])
        pty.resize(6, 40)
        pty.process.send_signal(signal.SIGWINCH)
        pty.until(lambda: len(pty.screen()) == 6)
        assert max(map(len, pty.screen())) <= 40 and servers() == ["3", "2"]

        pty.process.send_signal(signal.SIGTSTP)
        pty.until_restored()
        assert os.WIFSTOPPED(os.waitpid(pty.process.pid, os.WUNTRACED)[1])
        pty.process.send_signal(signal.SIGCONT)
        pty.until(lambda: pty.output.count(ENTER) == 2)
        os.write(pty.master, b"q")
        pty.until_restored()
        assert pty.process.wait(40) == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_it_with_the_terminal_restored(shared, number):
    with Pty(shared) as pty:
        pty.until(lambda: ENTER in pty.output)
        assert pty.modes() != pty.found
        pty.process.send_signal(number)
        pty.until_restored()
        assert pty.process.wait(40) == -number
