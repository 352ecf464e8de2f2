"""Runs checkpoints, epochs, side-path reads and metadata churn on a local cluster, while its
servers are killed, added and drained. docs/testing.md says what makes it fail."""

import argparse
import dataclasses
import json
import os
import re
import shutil
import signal
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

from soak import lab, report, schedule
from soak.record import Record
from soak.run import Run

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
UNIT_SECONDS = {"s": 1, "min": 60, "h": 3600}


def duration(text: str) -> float:
    found = re.fullmatch(r"(\d+(?:\.\d+)?)(s|min|h)", text)
    if not found or not float(found[1]):
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration such as 40s, 10min or 1h")
    return float(found[1]) * UNIT_SECONDS[found[2]]


def parse() -> argparse.Namespace:
    arguments = argparse.ArgumentParser(prog="tools/soak", description=__doc__)
    arguments.add_argument("duration", type=duration, help="such as 40s, 10min or 1h")
    arguments.add_argument("--seed", type=int, default=1, help="of the faults and the jobs")
    arguments.add_argument("--work", type=Path, default=Path(tempfile.gettempdir()), metavar="DIR",
                           help="where the cluster and its logs go")
    arguments.add_argument("--json", action="store_true")
    return arguments.parse_args()


def stop(number: int, _: object) -> NoReturn:
    for other in STOP_SIGNALS:  # The cleaning up must get to its end.
        signal.signal(other, signal.SIG_IGN)
    sys.exit(128 + number)


def soak(options: argparse.Namespace, logs: Path) -> report.Report:
    plan, record = schedule.plan(options.duration, options.seed), Record()
    try:
        with lab.started(logs.parent, logs) as started:
            Run(started, plan, options.seed, record).conduct()
    finally:
        (logs / "record.json").write_text(json.dumps(dataclasses.asdict(record)))
    return report.judge(record, plan, options.seed)


def main() -> int:
    options = parse()
    os.umask(0o022)
    for number in STOP_SIGNALS:
        signal.signal(number, stop)
    logs = None
    try:
        logs = Path(tempfile.mkdtemp(prefix="weft-soak-logs-", dir=options.work)).resolve()
        result = soak(options, logs)
        print(json.dumps(result) if options.json else report.as_text(result))
        if result["passed"]:
            shutil.rmtree(logs)
        return 0 if result["passed"] else 1
    except (OSError, AssertionError) as error:
        print(f"soak: cannot run: {error}", file=sys.stderr)
        return 1
    finally:
        if logs and logs.exists():
            print(f"The logs are in {logs}", file=sys.stderr)


if __name__ == "__main__":
    sys.exit(main())
