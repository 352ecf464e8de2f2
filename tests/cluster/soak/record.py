"""What a run leaves to be judged."""

import dataclasses
from typing import Any

# The checks, by the names that findings and reports give them.
BYTES, ERRORS, CLUSTER, FSCK = "bytes", "errors", "cluster", "fsck"
MEMORY, DESCRIPTORS, DISK, RATES = "memory", "descriptors", "disk", "rates"


@dataclasses.dataclass(frozen=True)
class Finding:
    check: str
    detail: str


class Found(Exception):
    """Ends a run early."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.detail)
        self.finding = finding


@dataclasses.dataclass(frozen=True)
class Sample:
    seconds: float
    pids: dict[str, int]  # By a name such as "storage 2", whose first word is the role.
    levels: dict[str, dict[str, int]]  # For MEMORY, DESCRIPTORS and DISK, each by name.


@dataclasses.dataclass(frozen=True)
class Lap:
    """The start of the run, or the end of a cycle."""

    seconds: float
    work: dict[str, float]  # Of each job so far.


@dataclasses.dataclass(frozen=True)
class Event:
    seconds: float
    text: str


@dataclasses.dataclass
class Record:
    laps: list[Lap] = dataclasses.field(default_factory=list)
    samples: list[Sample] = dataclasses.field(default_factory=list)
    events: list[Event] = dataclasses.field(default_factory=list)
    findings: list[Finding] = dataclasses.field(default_factory=list)
    jobs: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    fsck: dict[str, Any] | None = None
