"""A real cluster on this machine, driven through the weft program."""

import collections
import contextlib
import json
import os
import re
import signal
import subprocess
import tempfile
from pathlib import Path

from harness.files import opened, put
from harness.mounts import detach_below
from harness.processes import Process, run, within

REPOSITORY = Path(__file__).resolve().parents[3]
PROGRAM = Path(os.environ.get("WEFT_BIN", REPOSITORY / "build/bin/weft")).absolute()


def weft(*arguments, expect=0, user=None, timeout=120):
    """Run the program, and require this exit status, or any if None."""
    __tracebackhide__ = True
    identity = {} if user is None else {"user": user, "group": user, "extra_groups": []}
    environment = {key: value for key, value in os.environ.items() if key != "WEFT_CLUSTER"}
    # Output goes to files, since a daemon could keep a pipe open. The program runs through a
    # descriptor, since another user may be unable to reach the checkout.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err, \
            PROGRAM.open("rb") as program:
        if user is not None:
            identity.update(executable=f"/proc/self/fd/{program.fileno()}",
                            pass_fds=[program.fileno()])
        done = subprocess.run([str(word) for word in (PROGRAM, *arguments)], cwd="/",
                              stdin=subprocess.DEVNULL, stdout=out, stderr=err, env=environment,
                              timeout=timeout, **identity)
        done.stdout, done.stderr = (
            os.pread(file.fileno(), 1 << 24, 0).decode(errors="replace") for file in (out, err))
    if expect is not None and done.returncode != expect:
        raise AssertionError(f"weft {' '.join(done.args[1:])} exited {done.returncode}, "
                             f"not {expect}:\n{done.stdout}{done.stderr}")
    return done


def weft_json(*arguments, **options):
    return json.loads(weft(*arguments, "--json", **options).stdout)


def calls_made(path, work, leaving_out):
    """The calls, by method, that the mount of this path makes meanwhile."""
    before = collections.Counter(weft_json("stats", path)["calls"])
    work()
    calls = collections.Counter(weft_json("stats", path)["calls"]) - before
    return {method: count for method, count in calls.items() if method not in leaving_out}


class Cluster:
    """Its two nodes are the mounts `a`, which `weft up` makes, and `b`."""

    def __init__(self, directory, watch=lambda role, pid: None):
        self.directory = directory
        self.config = directory / "cluster.toml"
        self.a, self.b = directory / "mnt", directory / "second"
        self.services = {}  # (role, id) to Process.
        self.mounts = {}  # Path to Process.
        self.watch = watch
        self._started = []

    def _adopt(self, role, pid):
        self.watch(role, pid)
        self._started.append(Process(pid))
        return self._started[-1]

    def _adopt_mount(self, path):
        self.mounts[path] = self._adopt("mount", weft_json("stats", path)["pid"])

    def adopt_service(self, service):
        """Take charge of one that status() lists."""
        self.services[service["role"], service["id"]] = self._adopt("service", service["pid"])

    def up(self, *flags):
        """Start whatever is not running."""
        weft("up", self.directory, *flags)
        self.await_healthy()
        for service in self.status()["services"]:
            self.adopt_service(service)
        self._adopt_mount(self.a)

    def start_service(self, role, id):
        """Start one that has ended, and wait for nothing."""
        with (self.directory / f"logs/{role}{id}.log").open("ab") as log:
            started = subprocess.Popen([PROGRAM, role, self.config, "--id", str(id)],
                                       stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self.services[role, id] = self._adopt("service", started.pid)

    def down(self):
        if self.b in self.mounts:
            self.unmount(self.b)
        weft("down", self.directory)

    def mount(self, path, *flags):
        """Start one more client, in place of a dead one if need be."""
        detach_below(path)
        path.mkdir(exist_ok=True)
        weft("mount", self.config, path, *flags)
        self._adopt_mount(path)

    def unmount(self, path):
        run(*(["umount"] if os.geteuid() == 0 else ["fusermount3", "-u"]), path)
        assert self.mounts.pop(path).ends_within(30), "the client outlived its mount"

    def configure(self, settings=None, pools=None):
        """Edit the config of a stopped cluster. Pools map a name to target ids."""
        text = self.config.read_text()
        for pool, targets in (pools or {}).items():
            for target in targets:
                text, count = re.subn(rf"({{ id = {target},.*pools = \[)", rf'\1"{pool}", ', text)
                assert count == 1
        if settings:
            text += "" if "\n[settings]\n" in text else "\n[settings]\n"
            text += "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())
        self.config.write_text(text)

    def restart_with(self, settings=None, pools=None):
        """With `b` too, if that was mounted."""
        had_b = self.b in self.mounts
        self.down()
        self.configure(settings, pools)
        self.up()
        if had_b:
            self.mount(self.b)

    def processes(self):
        return [*self.services.values(), *self.mounts.values()]

    def kill_all(self):
        """SIGKILL everything at once, which leaves the dead mounts in place."""
        for process in self._started:
            process.signal(signal.SIGKILL)
        for process in self._started:
            process.ends_within(10)
        self.mounts.clear()

    def destroy(self):
        detach_below(self.directory, "fuse")
        self.kill_all()
        # For whatever a failed `weft up` started and never reported.
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            weft("down", self.directory, expect=None, timeout=20)
        detach_below(self.directory)

    def status(self, expect=0):
        return weft_json("status", "--cluster", self.config, expect=expect)

    def await_healthy(self, seconds=40):
        assert within(seconds, lambda: self.status(expect=None)["healthy"], 0.2), \
            weft("status", self.directory, expect=None).stdout

    def each(self, role, field):
        """One field of the status of each service with this role, in order of id."""
        services = sorted(self.status()["services"], key=lambda service: service["id"])
        return [service[field] for service in services if service["role"] == role]

    def used_bytes(self):
        return sum(self.each("storage", "used_bytes"))

    def files(self, pattern="*"):
        """The files that the services keep."""
        return [path for top in sorted(self.directory.iterdir()) if top not in (self.a, self.b)
                for path in sorted(top.rglob(pattern)) if path.is_file()]

    def flip_byte(self, context):
        """Flip the first byte of this text, wherever the targets hold it."""
        flipped = 0
        for path in self.files("data.*"):
            at = path.read_bytes().find(context)
            if at >= 0:
                with opened(path, os.O_WRONLY) as fd:
                    put(fd, bytes([context[0] ^ 0x10]), at)
                    os.fsync(fd)
                flipped += 1
        assert flipped == 1

    def disk_bytes(self):
        total = 0
        for path in self.files():
            with contextlib.suppress(FileNotFoundError):
                total += path.stat().st_blocks * 512
        return total

    def logs(self):
        """The text of each log, by file name."""
        return {path.name: path.read_text(errors="replace")
                for path in sorted(self.directory.glob("logs/*"))}
