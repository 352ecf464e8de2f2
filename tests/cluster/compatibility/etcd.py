"""One member of etcd on loopback, whose keys can be taken out and put in."""

import base64
import contextlib
import http.client
import json
import subprocess

from harness.ports import free_addresses
from harness.processes import within


class Etcd(contextlib.AbstractContextManager):
    def __init__(self, directory, watch=lambda role, pid: None):
        self.address, peer = free_addresses(2)
        self.url = f"http://{self.address}"
        self._child = subprocess.Popen(
            ["etcd", f"--data-dir={directory}", f"--listen-client-urls={self.url}",
             f"--advertise-client-urls={self.url}", f"--listen-peer-urls=http://{peer}",
             f"--initial-advertise-peer-urls=http://{peer}",
             f"--initial-cluster=default=http://{peer}"],
            stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        watch("service", self._child.pid)
        assert within(40, self._serves, 0.05), "etcd did not start"

    def __exit__(self, *_):
        self._child.kill()
        self._child.wait()

    def _serves(self):
        with contextlib.suppress(OSError, AssertionError, http.client.HTTPException):
            return self.dump() == {}

    def _call(self, method, **fields):
        body = json.dumps({name: base64.b64encode(each).decode() for name, each in fields.items()})
        with contextlib.closing(http.client.HTTPConnection(self.address, timeout=20)) as link:
            link.request("POST", f"/v3/kv/{method}", body)
            response = link.getresponse()
            assert response.status == 200, response.read()
            return json.load(response)

    def dump(self):
        """The keys that outlast a lease, with their values in hex."""
        pairs = self._call("range", key=b"/weft/", range_end=b"/weft0").get("kvs", [])
        return {base64.b64decode(pair["key"]).decode(): base64.b64decode(pair["value"]).hex()
                for pair in pairs if "lease" not in pair}

    def load(self, dump):
        for key, value in dump.items():
            self._call("put", key=key.encode(), value=bytes.fromhex(value))
