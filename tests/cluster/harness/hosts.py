"""A cluster with two copies and etcd, each service on a host of its own that can be cut off."""

import contextlib
import json
import subprocess
import sys

from harness.cluster import PROGRAM, REPOSITORY
from harness.mounts import detach_below
from harness.processes import Process, run, within

sys.path.append(str(REPOSITORY / "tools/measure"))
from namespaces import Network  # noqa: E402

COUNTS = {"etcd": 3, "coordinator": 3, "meta": 4, "storage": 3}
SHARDS = 2


class Hosts(contextlib.ExitStack):
    def __init__(self, directory, watch):
        super().__init__()
        self.directory, self.config = directory, directory / "cluster.toml"
        self.a, self.b = directory / "a", directory / "b"
        self.services = {}  # (role, id) to Process.
        self._watch = watch

    def build(self):
        self._network = self.enter_context(Network())
        self._client = self._network.add_host()
        self._hosts = {(role, number): self._network.add_host()
                       for role, count in COUNTS.items() for number in range(count)}
        (self.directory / "logs").mkdir()
        self.config.write_text(self._config_text())
        self.weft("key", "init", "--cluster", self.config)
        for name in self._hosts:
            self.start(name)
        assert within(40, self.healthy, 0.2), self.status()
        for path in (self.a, self.b):
            path.mkdir()
            self.weft("mount", self.config, path)
            mount = Process(json.loads(self.weft("stats", "--json", path))["pid"])
            self._watch("mount", mount.pid)
            self.callback(mount.kill)
        self.callback(detach_below, self.directory, "fuse")

    def _addresses(self, role):
        return [host.address for (its, _), host in self._hosts.items() if its == role]

    def _config_text(self):
        endpoints = [f"http://{address}:2379" for address in self._addresses("etcd")]
        lines = ["format_version = 1", 'cluster = "hosts"', 'provider = "tcp"',
                 "[settings]", "copies = 2", "[etcd]", f"endpoints = {json.dumps(endpoints)}"]
        for (role, number), host in self._hosts.items():
            place = f'dir = "{role}{number}"'
            own = {"coordinator": [f'listen = "{host.address}:7400"', place],
                   "meta": [f"shard = {number % SHARDS}", place],
                   "storage": [f"targets = [{{ id = {number}, {place} }}]"]}
            if role in own:
                lines += [f"[[{role}]]", f"id = {number}", *own[role]]
        return "\n".join(lines) + "\n"

    def _command(self, role, number):
        if role != "etcd":
            return [PROGRAM, role, self.config, "--id", str(number)]
        peers = ",".join(f"etcd{each}=http://{address}:2380"
                         for each, address in enumerate(self._addresses("etcd")))
        url = f"http://{self._hosts[role, number].address}"
        return ["etcd", f"--name=etcd{number}", f"--data-dir={self.directory}/etcd{number}",
                f"--listen-client-urls={url}:2379", f"--advertise-client-urls={url}:2379",
                f"--listen-peer-urls={url}:2380", f"--initial-advertise-peer-urls={url}:2380",
                f"--initial-cluster={peers}", "--pre-vote", "--logger=zap", "--log-level=error"]

    def start(self, name):
        with open(self.directory / "logs/{}{}.log".format(*name), "a") as log:
            child = subprocess.Popen([*self._hosts[name].wrapper, *self._command(*name)],
                                     stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self._watch("service", child.pid)
        self.services[name] = Process(child.pid)
        self.callback(child.wait)
        self.callback(child.kill)

    @contextlib.contextmanager
    def killed(self, name):
        self.services[name].kill()
        yield
        self.start(name)

    def frozen(self, name):
        return self.services[name].frozen()

    @contextlib.contextmanager
    def partitioned(self, name):
        """Packets vanish at the switch, and the host sees nothing wrong with its link."""
        port = f"port{self._network.hosts.index(self._hosts[name]) + 1}"
        self._network.switch.run(f"ip link set {port} nomaster")
        yield
        self._network.switch.run(f"ip link set {port} master switch")

    def weft(self, *arguments):
        return run(*self._client.wrapper, PROGRAM, *arguments)

    def status(self):
        done = subprocess.run([*self._client.wrapper, PROGRAM, "status", "--json", self.config],
                              capture_output=True, text=True)
        return json.loads(done.stdout)

    def healthy(self):
        return self.status()["healthy"]

    def logs(self):
        return {path.name: path.read_text(errors="replace")
                for path in sorted(self.directory.glob("logs/*"))}
