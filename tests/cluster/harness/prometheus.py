"""Scraping a process, and a real Prometheus on loopback."""

import contextlib
import errno
import http.client
import json
import os
import re
import shutil
import subprocess
import urllib.parse

from harness.cluster import REPOSITORY
from harness.files import MIB, assert_holds, fails_with, noise, write_synced
from harness.processes import within

MONITORING = REPOSITORY / "tools/monitoring"


def bring_out_families(a, b, name):
    """Those of errors appear with the first one. A file and an xattr get the name."""
    write_synced(a / name, noise(MIB))
    assert_holds(b / name, noise(MIB))
    with fails_with(errno.ENOTEMPTY):
        a.rmdir()
    with fails_with(errno.ENODATA):
        os.getxattr(a, f"user.{name}")


def fetch(address, path="/metrics", method="GET", headers=None):
    """The status and the body."""
    with contextlib.closing(http.client.HTTPConnection(address, timeout=20)) as connection:
        connection.request(method, path, headers=headers or {})
        response = connection.getresponse()
        return response.status, response.read().decode()


class Scrape:
    def __init__(self, address):
        status, self.text = fetch(address)
        assert status == 200, self.text
        self.families = set(re.findall(r"(?m)^# TYPE (\S+)", self.text))
        lines = re.findall(r"(?m)^(\w+){(.*)} (\S+)$", self.text)
        self._samples = [(name, dict(re.findall(r'(\w+)="([^"]*)"', labels)), float(value))
                         for name, labels, value in lines]

    def sum(self, name, **labels):
        """Of the samples that have these labels. There must be one."""
        values = [value for its, own, value in self._samples
                  if its == name and labels.items() <= own.items()]
        assert values, f"there is no {name} with {labels}"
        return sum(values)


class Prometheus(contextlib.AbstractContextManager):
    """With the config and the rules that Weft ships, but in a hurry."""

    def __init__(self, directory, targets, watch):
        shutil.copytree(MONITORING, directory)
        config, self._log = directory / "prometheus.yml", directory / "log"
        config.write_text(config.read_text().replace("interval: 15s", "interval: 1s"))
        (directory / "weft-targets.json").write_text(targets)
        with self._log.open("w") as log:
            self._child = subprocess.Popen(
                ["prometheus", f"--config.file={config}", f"--storage.tsdb.path={directory}/data",
                 "--web.listen-address=127.0.0.1:0"],
                stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        watch("service", self._child.pid)

    def __exit__(self, *_):
        self._child.kill()
        self._child.wait()

    def ask(self, what, **parameters):
        assert within(40, lambda: "Server is ready" in self._log.read_text(), 0.1), \
            self._log.read_text()
        address = re.search(r'"Listening on" address=(127\.0\.0\.1:\d+)', self._log.read_text())[1]
        status, body = fetch(address, f"/api/v1/{what}?{urllib.parse.urlencode(parameters)}")
        assert status == 200, (parameters, body)
        return json.loads(body)["data"]

    def values(self, query):
        """Those that are numbers: a quantile of nothing is not."""
        values = [series["value"][1] for series in self.ask("query", query=query)["result"]]
        return [float(value) for value in values if value != "NaN"]
