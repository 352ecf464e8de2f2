"""What the scripts that print tables share: their options, checked data, output and errors."""

from __future__ import annotations

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NoReturn

from commands import STOP_SIGNALS
from workloads import MIB, WorkloadError, block

DROP_EVERY = 16  # Blocks.
Row = dict[str, Any]


@dataclass(frozen=True)
class Table:
    """Its rows have the same keys. A key that ends in "share" or "change" is a fraction."""

    name: str
    method: str
    rows: list[Row]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return int(text)


def medians(rounds: Sequence[Row]) -> Row:
    return {key: statistics.median(row[key] for row in rounds) for key in rounds[0]}


def check_file(path: Path, name: str, indices: range, size: int = MIB,
               drop_behind: bool = False) -> None:
    """Reads a file, which must hold these blocks of the named data, and nothing else."""
    buffer = bytearray(size)
    with path.open("rb", buffering=0) as file:
        for place, index in enumerate(indices):
            if file.readinto(buffer) != size or not buffer.startswith(block(name, index, size)):
                raise WorkloadError(f"{path} is wrong in the {size} bytes from {place * size}")
            if drop_behind and (place + 1) % DROP_EVERY == 0:
                os.posix_fadvise(file.fileno(), 0, file.tell(), os.POSIX_FADV_DONTNEED)
        if file.read(1):
            raise WorkloadError(f"{path} is too long")


def cell(key: str, value: object) -> str:
    if not isinstance(value, float):
        return "-" if value is None else str(value)
    if key.endswith("share"):
        return f"{value:.1%}"
    if key.endswith("change"):
        return f"{value:+.0%}"
    return f"{value:,.0f}" if value >= 100 else f"{value:.2f}"


def as_text(table: Table) -> str:
    lines = [list(table.rows[0]), *([cell(*item) for item in row.items()] for row in table.rows)]
    widths = [max(map(len, column)) for column in zip(*lines)]
    return "\n".join([table.method, *("  ".join(map(str.rjust, line, widths)) for line in lines)])


def stop(number: int, _: object) -> NoReturn:
    for other in STOP_SIGNALS:  # The cleaning up must get to its end.
        signal.signal(other, signal.SIG_IGN)
    sys.exit(128 + number)


def conduct(arguments: argparse.ArgumentParser,
            measure: Callable[[argparse.Namespace], list[Table]]) -> None:
    arguments.add_argument("--json", action="store_true")
    options = arguments.parse_args()
    if os.geteuid() != 0:
        arguments.error("must run as root")
    for number in STOP_SIGNALS:
        signal.signal(number, stop)
    try:
        tables = measure(options)
    except (WorkloadError, OSError, subprocess.SubprocessError) as error:
        sys.exit(f"error: {error}")
    if options.json:
        print(json.dumps({table.name: asdict(table) for table in tables}))
    else:
        print("\n\n".join(map(as_text, tables)))
