"""Does a schedule's faults to a cluster, one at a time."""

import re
import shutil
import signal
import time
from collections.abc import Callable
from typing import Any

from harness.cluster import Cluster, weft
from soak.record import CLUSTER, Finding, Found
from soak.schedule import Fault, Kind

Name = tuple[str, int]

# These are never killed, since a restart would hide what they leak. Meta 1 starts as the primary
# of shard 1. The last two are frozen instead when they lead, so that others do take over.
LONG_LIVED = {("storage", 0), ("meta", 1), ("coordinator", 0), ("etcd", 0)}
KILLED_STORAGE = (1, 2)  # The one with the highest id is replaced.
HEALING_SECONDS = 180
MOVING_SECONDS = 300


class Saboteur:
    def __init__(self, cluster: Cluster, pause: Callable[[float], None],
                 note: Callable[[str], None]) -> None:
        """`pause` lets time pass, and raises Found if something goes wrong meanwhile."""
        self._cluster, self._pause, self._note = cluster, pause, note

    def inflict(self, fault: Fault) -> None:
        """Returns once the cluster is healthy again."""
        if fault.kind is Kind.REPLACE_STORAGE:
            self._replace_storage(fault)
        else:
            self._take_down(fault)

    def _take_down(self, fault: Fault) -> None:
        victim = self._victim(fault)
        if victim in LONG_LIVED:
            self._note("freeze {} {}".format(*victim))
            with self._cluster.services[victim].frozen():
                self._pause(fault.down_seconds)
        else:
            self._note("kill {} {}".format(*victim))
            self._cluster.services.pop(victim).kill()
            self._pause(fault.down_seconds)
            self._cluster.start_service(*victim)
        self._await_health()

    def _victim(self, fault: Fault) -> Name:
        if fault.kind in (Kind.KILL_STORAGE, Kind.REPLACE_STORAGE):
            return "storage", KILLED_STORAGE[fault.pick % len(KILLED_STORAGE)]
        if fault.kind is Kind.KILL_FOLLOWER:
            return "meta", 3
        role = {Kind.KILL_PRIMARY: "meta", Kind.UNSEAT_COORDINATOR: "coordinator",
                Kind.UNSEAT_ETCD: "etcd"}[fault.kind]
        return role, next(service["id"] for service in self._await_health()
                          if service["role"] == role and service["leading"]
                          and not service.get("shard"))

    def _await_health(self) -> list[dict[str, Any]]:
        """Gives the services."""
        deadline = time.monotonic() + HEALING_SECONDS
        while time.monotonic() < deadline:
            status = self._cluster.status(expect=None)
            services: list[dict[str, Any]] = status["services"]
            leaders = {service["role"] for service in services if service.get("leading")}
            if status["healthy"] and leaders == {"meta", "coordinator", "etcd"}:
                return services
            self._pause(0.5)
        raise Found(Finding(CLUSTER, f"it has not healed in {HEALING_SECONDS} s:\n" +
                            weft("status", self._cluster.directory, expect=None).stdout))

    def _administer(self, *words: object) -> None:
        self._note(" ".join(map(str, words)))
        weft(*words, self._cluster.directory, timeout=MOVING_SECONDS)
        self._pause(0)

    def _replace_storage(self, fault: Fault) -> None:
        cluster = self._cluster
        servers = sorted(id for role, id in cluster.services if role == "storage")
        old = servers[-1]
        self._note(f"add storage {old + 1}")
        weft("up", cluster.directory, "--servers", len(servers) + 1)
        for service in self._await_health():
            if (service["role"], service["id"]) == ("storage", old + 1):
                cluster.adopt_service(service)
        self._administer("rebalance")
        self._administer("drain", "--storage", old, "--no-wait")
        self._take_down(fault)
        self._administer("drain", "--storage", old)
        self._administer("retire", "--storage", old)
        retired = cluster.services.pop(("storage", old))
        retired.signal(signal.SIGTERM)
        if not retired.ends_within(HEALING_SECONDS):
            raise Found(Finding(CLUSTER, f"storage {old} does not stop"))
        text, count = re.subn(rf"\[\[storage\]\]\nid = {old}\n(.+\n)+", "",
                              cluster.config.read_text())
        assert count == 1
        cluster.config.write_text(text)
        shutil.rmtree(cluster.directory / f"storage{old}")
