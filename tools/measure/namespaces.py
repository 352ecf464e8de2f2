"""Hosts made of network namespaces, on one switch, with links that can be limited. Needs root.

The machine's own network is not touched. A namespace has no name: it lasts while we hold it open
or a process runs in it, so none is left behind.
"""

from __future__ import annotations

import contextlib
import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass

from commands import run

MTU = 9000  # As is usual on storage networks.
BURST_BYTES = 128 << 10  # Two of the largest packets that TCP hands to a link in one piece.
QUEUE_BYTES = 2 << 20  # A port's buffer.
MAX_HOSTS = 254


@dataclass(frozen=True)
class Namespace:
    path: str

    @property
    def wrapper(self) -> list[str]:
        """Words to put before a command. Unlike `ip netns exec`, they leave its mounts visible."""
        return ["nsenter", f"--net={self.path}"]

    def run(self, *commands: str) -> None:
        for command in commands:
            run(*self.wrapper, *command.split())


@dataclass(frozen=True)
class Host(Namespace):
    address: str


@contextlib.contextmanager
def namespace() -> Iterator[Namespace]:
    with subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; exec cat"],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as founder:
        if not (founder.stdout and founder.stdout.readline()):
            raise OSError("cannot make a network namespace")
        handle = open(f"/proc/{founder.pid}/ns/net", "rb")
    with handle:
        yield Namespace(f"/proc/{os.getpid()}/fd/{handle.fileno()}")


class Network(contextlib.ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self.hosts: list[Host] = []
        self.switch = self.enter_context(namespace())
        self.switch.run("ip link add switch up type bridge")

    def add_host(self, mbit_per_s: int | None = None) -> Host:
        """The limit holds in each direction, and counts Ethernet, IP and TCP headers."""
        number = len(self.hosts) + 1
        if number > MAX_HOSTS:
            raise OSError(f"a network has room for {MAX_HOSTS} hosts")
        host = Host(self.enter_context(namespace()).path, f"10.77.0.{number}")
        self.hosts.append(host)
        port = f"port{number}"
        self.switch.run(f"ip link add {port} mtu {MTU} master switch up type veth "
                        f"peer eth0 mtu {MTU} netns {host.path}")
        host.run("ip link set lo up", "ip link set eth0 up",
                 f"ip address add {host.address}/24 dev eth0")
        if mbit_per_s is not None:
            for end, device in ((self.switch, port), (host, "eth0")):
                end.run(f"tc qdisc add dev {device} root tbf rate {mbit_per_s}mbit "
                        f"burst {BURST_BYTES} limit {QUEUE_BYTES}")
        return host
