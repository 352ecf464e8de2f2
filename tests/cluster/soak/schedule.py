"""Which faults a run holds, and when. Every cycle of a run holds the same ones."""

import dataclasses
import enum
import random

PARTS = 6  # The first and the last of these are compared.
SHORTEST_CYCLE_SECONDS = 60  # Its faults and their healing take about that long.
USUAL_CYCLE_SECONDS = 600
ROUND_SECONDS = 100  # A longer cycle holds each kill that often, and one replacement in all.


class Kind(enum.Enum):
    KILL_STORAGE = "kill a storage server"
    KILL_PRIMARY = "kill a shard's primary"
    KILL_FOLLOWER = "kill a shard's follower"
    UNSEAT_COORDINATOR = "unseat the coordinator"
    UNSEAT_ETCD = "unseat etcd's leader"
    REPLACE_STORAGE = "replace a storage server, and kill another during the drain"


@dataclasses.dataclass(frozen=True)
class Fault:
    kind: Kind
    at_seconds: float  # From the start of its cycle. It also waits for the one before to heal.
    down_seconds: float
    pick: int  # Chooses among equal victims.


@dataclasses.dataclass(frozen=True)
class Schedule:
    cycles: int
    cycle_seconds: float
    faults: tuple[Fault, ...]

    @property
    def has_parts(self) -> bool:
        """Whether the run divides into PARTS that hold the same faults."""
        return self.cycles % PARTS == 0


def plan(seconds: float, seed: int) -> Schedule:
    if seconds < PARTS * SHORTEST_CYCLE_SECONDS:
        cycles = max(1, int(seconds // SHORTEST_CYCLE_SECONDS))
    else:
        cycles = PARTS * max(1, int(seconds / PARTS // USUAL_CYCLE_SECONDS))
    chance = random.Random(seed)
    # A server is either back before the others give it up, or stays away until they have.
    brief, long = (0.0, 2.0), (4.0, 6.0)
    kills = [(Kind.KILL_STORAGE, long), (Kind.KILL_PRIMARY, long), (Kind.KILL_FOLLOWER, brief),
             (Kind.UNSEAT_COORDINATOR, long), (Kind.UNSEAT_ETCD, long)]
    more = max(0, int(seconds / cycles // ROUND_SECONDS) - 1)
    outages = [(Kind.REPLACE_STORAGE, brief), *kills * (1 + more),
               *[(Kind.KILL_STORAGE, brief), (Kind.KILL_PRIMARY, brief)] * more]
    chance.shuffle(outages)
    slot = seconds / cycles / len(outages)
    return Schedule(cycles, seconds / cycles, tuple(
        Fault(kind, (place + chance.uniform(0, 0.25)) * slot, chance.uniform(*down),
              chance.randrange(1 << 16))
        for place, (kind, down) in enumerate(outages)))
