"""The checkpoints of a run: `weft ckpt`, as functions. Failures are OSErrors with their cause."""

from __future__ import annotations

import builtins
import errno
import json
import logging
import os
import signal
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

from weft._library import unsigned

AnyPath: TypeAlias = "str | os.PathLike[str]"

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    step: int
    path: Path
    number: int  # It was the run's first commit, its second, and so on.
    files: int
    bytes: int
    committed_unix_seconds: int
    archived: bool | None = None  # Only list() finds that out.

    def __fspath__(self) -> str:
        return os.fspath(self.path)


@dataclass(frozen=True)
class Pruning:
    archived: tuple[int, ...]
    pruned: tuple[int, ...]
    problems: tuple[str, ...]


@dataclass(frozen=True)
class Policy:
    keep: int | None
    archive_every: int | None


def _program() -> str:
    if chosen := os.environ.get("WEFT_BIN"):
        return chosen
    package = Path(__file__).resolve().parent
    if package.parts[-3:-1] == ("client", "python"):
        built = package.parents[2] / "build/bin/weft"
        if built.exists():
            return str(built)
    return "weft"


def _run(action: str, path: AnyPath, *flags: str) -> dict[str, Any]:
    """The program's report, which has "errno" if it failed."""
    words = [_program(), "ckpt", "--json", *flags, action, str(Path(path).absolute())]
    # No pipes, as subprocess has: a data loader that forks meanwhile would keep them open.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        try:
            pid = os.posix_spawnp(words[0], words, os.environ, file_actions=[
                (os.POSIX_SPAWN_DUP2, out.fileno(), 1), (os.POSIX_SPAWN_DUP2, err.fileno(), 2)])
        except OSError as error:
            raise OSError(errno.ENOEXEC, f"cannot run {words[0]}: {error.strerror}. Install Weft, "
                          "or set WEFT_BIN to the path of the weft program") from None
        try:
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        except ChildProcessError:  # SIGCHLD is ignored. The report says enough.
            status = 0
        except BaseException:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
            raise
        out.seek(0)
        err.seek(0)
        report, complaint = out.read(), err.read().decode(errors="replace").strip()
    if status == 2:
        raise ValueError(complaint)
    if status not in (0, 1) or not report:
        raise OSError(errno.EIO, f"weft ckpt {action} ended with status {status}. {complaint}")
    return dict(json.loads(report))


def _checked(report: dict[str, Any]) -> dict[str, Any]:
    if "errno" in report:
        raise OSError(report["errno"], report["cause"])
    return report


def _checkpoint(run: AnyPath, item: dict[str, Any]) -> Checkpoint:
    # Not the report's path, since JSON cannot hold every name.
    return Checkpoint(item["step"], Path(run).resolve() / f"step-{item['step']}", item["number"],
                      item["files"], item["bytes"], item["committed_unix_seconds"],
                      item["archived"] if isinstance(item.get("archived"), bool) else None)


def commit(staging: AnyPath, step: int, *, wait: float = 0) -> Checkpoint:
    """Publishes a directory as step-N of its parent, and applies that run's policy.

    Files that are open for writing get `wait` seconds to be closed. A failure to archive or prune
    is logged as a warning.
    """
    run = Path(staging).resolve().parent
    report = _checked(_run("commit", staging, f"--step={unsigned('step', step)}",
                           f"--wait={round(wait * 1000)}ms"))
    for problem in report["problems"]:
        _log.warning("%s", problem)
    return _checkpoint(run, report)


def latest(run: AnyPath, *, verify: bool = False) -> Checkpoint | None:
    """The whole checkpoint with the highest step. With `verify`, every byte of it has been read."""
    report = _run("latest", run, *["--verify"] * verify)
    for other in report.get("others", []):
        _log.warning("passing over %s: %s", other["path"], other["cause"])
    return None if report.get("errno") == errno.ENODATA else _checkpoint(run, _checked(report))


def list(run: AnyPath) -> builtins.list[Checkpoint]:
    """The whole checkpoints, in order of step."""
    return [_checkpoint(run, item) for item in _checked(_run("list", run))["checkpoints"]]


def verify(path: AnyPath) -> None:
    """Reads every byte of a checkpoint, or of all in a run, and raises unless they are whole."""
    _checked(_run("verify", path))


def policy(run: AnyPath, *, keep: int | Literal["all"] | None = None,
           archive_every: int | Literal["never"] | None = None) -> Policy:
    """Changes what is given, and returns the policy."""
    given = {"keep": keep, "archive-every": archive_every}
    flags = [f"--{name}={value}" for name, value in given.items() if value is not None]
    report = _checked(_run("policy", run, *flags))
    return Policy(report["keep"], report["archive_every"])


def prune(run: AnyPath) -> Pruning:
    """Applies the run's policy. What could not be done is in the result's `problems`."""
    report = _checked(_run("prune", run))
    return Pruning(*(tuple(report[key]) for key in ("archived", "pruned", "problems")))
