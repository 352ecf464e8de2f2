"""Whether a run kept its speed, and whether what it uses levels off. Pure functions."""

import dataclasses
import itertools
import statistics
from collections.abc import Sequence

from soak.record import DESCRIPTORS, DISK, MEMORY, RATES, Finding, Lap, Sample
from soak.schedule import PARTS

MOST_SLOWDOWN = 0.10
MOST_GROWTH = 0.10
# Growth below these is no more than one step of an allocator, a reconnection or a file.
NOISE = {MEMORY: 4 << 20, DESCRIPTORS: 4, DISK: 32 << 20}


@dataclasses.dataclass(frozen=True)
class Trend:
    """One figure, for each part of the run."""

    check: str
    name: str
    parts: tuple[float, ...]

    @property
    def base(self) -> float:
        """What the last part is held to. A level may take the first half to fill its caches."""
        return self.parts[0] if self.check == RATES else max(self.parts[:PARTS // 2])

    @property
    def holds(self) -> bool:
        if self.check == RATES:
            return self.base > 0 and self.parts[-1] >= (1 - MOST_SLOWDOWN) * self.base
        return self.parts[-1] - self.base <= max(MOST_GROWTH * self.base, NOISE[self.check])


def _parts(laps: Sequence[Lap]) -> list[tuple[Lap, Lap]]:
    """By whole cycles, so that one which overran does not push its faults into the next part."""
    return list(itertools.pairwise(laps[::(len(laps) - 1) // PARTS]))


def rates(laps: Sequence[Lap]) -> list[Trend]:
    return [Trend(RATES, job, tuple((end.work[job] - start.work[job]) /
                                    (end.seconds - start.seconds) for start, end in _parts(laps)))
            for job in laps[0].work]


def levels(laps: Sequence[Lap], samples: Sequence[Sample]) -> list[Trend]:
    """Each part's median, for everything that was there in all parts."""
    parts = [[sample for sample in samples if start.seconds <= sample.seconds < end.seconds]
             for start, end in _parts(laps)]
    trends = []
    for check in NOISE:
        for name in sorted({name for sample in samples for name in sample.levels[check]}):
            values = [[sample.levels[check][name] for sample in part
                       if name in sample.levels[check]] for part in parts]
            if all(values):
                trends.append(Trend(check, name, tuple(map(statistics.median, values))))
    return trends


def long_lived(samples: Sequence[Sample]) -> set[str]:
    """The names that were one and the same process in every sample."""
    return {name for name, pid in samples[0].pids.items()
            if all(sample.pids.get(name) == pid for sample in samples)}


def judge(trends: Sequence[Trend], samples: Sequence[Sample]) -> list[Finding]:
    findings = [Finding(trend.check, f"{trend.name} went from {trend.base:,.1f} to "
                        f"{trend.parts[-1]:,.1f}") for trend in trends if not trend.holds]
    # A restart hides a leak, so each role needs a process that has had none.
    judged = long_lived(samples) & {trend.name for trend in trends if trend.check == MEMORY}
    roles = {name.split()[0] for sample in samples for name in sample.pids}
    return findings + [Finding(MEMORY, f"no {role} was seen to last the whole run")
                       for role in sorted(roles - {name.split()[0] for name in judged})]
