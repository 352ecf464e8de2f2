"""Judges a record, and words the result."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from soak import trends
from soak.record import BYTES, CLUSTER, DESCRIPTORS, DISK, ERRORS, FSCK, MEMORY, RATES, Record
from soak.schedule import PARTS, SHORTEST_CYCLE_SECONDS, Schedule

Report = dict[str, Any]

# The heading of each kind of trend, and the unit that it names.
_TABLES = {RATES: ("Work a second", 1), MEMORY: ("Memory, MiB", 1 << 20),
           DESCRIPTORS: ("Descriptors", 1), DISK: ("Disk, MiB", 1 << 20)}


def judge(record: Record, schedule: Schedule, seed: int) -> Report:
    checks, findings, figures = [BYTES, ERRORS, CLUSTER, FSCK], list(record.findings), []
    if schedule.has_parts and len(record.laps) == schedule.cycles + 1:
        checks += _TABLES
        figures = trends.rates(record.laps) + trends.levels(record.laps, record.samples)
        findings += trends.judge(figures, record.samples)
    failed = {finding.check for finding in findings}
    return {
        "passed": not findings, "seed": seed,
        "seconds": record.samples[-1].seconds if record.samples else 0,
        "cycles": max(0, len(record.laps) - 1), "planned_cycles": schedule.cycles,
        "checks": {**dict.fromkeys(checks + list(_TABLES), "not judged"),
                   **{check: "failed" if check in failed else "passed" for check in checks}},
        "findings": [dataclasses.asdict(finding) for finding in findings],
        "jobs": record.jobs, "fsck": record.fsck,
        "long_lived": sorted(trends.long_lived(record.samples)) if record.samples else [],
        "trends": [{**dataclasses.asdict(trend), "base": trend.base, "holds": trend.holds}
                   for trend in figures],
        "events": [dataclasses.asdict(event) for event in record.events]}


def _table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join("  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()
                     for first, *rest in rows)


def _trend_table(report: Report, check: str) -> str:
    heading, unit = _TABLES[check]
    rows = [[heading, *(f"{part + 1}/{PARTS}" for part in range(PARTS)), "Change", ""]]
    for trend in (each for each in report["trends"] if each["check"] == check):
        rows.append([trend["name"] + " *" * (trend["name"] in report["long_lived"]),
                     *(f"{value / unit:,.1f}" for value in trend["parts"]),
                     f"{trend['parts'][-1] / trend['base'] - 1:+.0%}" if trend["base"] else "-",
                     "" if trend["holds"] else "FAILS"])
    return _table(rows)


def as_text(report: Report) -> str:
    blocks = [f"Seed {report['seed']}: {report['cycles']} of {report['planned_cycles']} cycles of "
              f"faults in {report['seconds']:.0f} s.",
              _table([["Job", "Work", "Slowest step"], *(
                  [name, f"{job['work']:,.0f} {job['unit']}",
                   f"{job['slowest_step_seconds']:.1f} s"]
                  for name, job in report["jobs"].items())])]
    if report["trends"]:
        blocks += [*(_trend_table(report, check) for check in _TABLES), "* Never restarted."]
    else:
        blocks.append("Rates and levels are judged only in a finished run of "
                      f"{PARTS * SHORTEST_CYCLE_SECONDS} s or more.")
    blocks.append(_table([["Check", "Result"], *report["checks"].items()]))
    blocks += [f"{finding['check']}: {finding['detail']}" for finding in report["findings"]]
    return "\n\n".join([*blocks, "The soak passed." if report["passed"] else "The soak FAILED."])
