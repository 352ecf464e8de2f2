"""Free ports, and a loopback for each worker, so that none takes those of a stopped cluster."""

import contextlib
import os
import socket

from harness.files import libc
from harness.processes import run

_CLONE_NEWNET = 0x40000000

# Words to put before a command that must install a package.
ON_THE_MACHINES_NETWORK = []


def free_addresses(count):
    with contextlib.ExitStack() as held:
        probes = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return ["127.0.0.1:%d" % probe.getsockname()[1] for probe in probes]


def keep_ports_private():
    """From now on, this process and those that it starts have no network but that. Needs root."""
    machines = os.open("/proc/self/ns/net", os.O_RDONLY)
    ON_THE_MACHINES_NETWORK[:] = ["nsenter", f"--net=/proc/{os.getpid()}/fd/{machines}"]
    libc("unshare", _CLONE_NEWNET)
    run("ip", "link", "set", "lo", "up")
