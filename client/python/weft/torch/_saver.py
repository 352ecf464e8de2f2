"""Saves checkpoints while training goes on."""

from __future__ import annotations

import contextlib
import dataclasses
import errno
import logging
import os
import re
import shutil
import threading
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, TypeVar

import torch
import torch.distributed as dist

from weft import checkpoint
from weft._library import unsigned
from weft.torch._snapshot import Snapshots

_Value = TypeVar("_Value")

_LEFTOVER = re.compile(r"\.(staging|discarded)-[0-9a-f]{32}")
_CLOSE_SECONDS = 30  # A child that was just forked has our file until it first runs.

_log = logging.getLogger(checkpoint.__name__)

# A data loader's worker would inherit the file, and keep it open for writing, past the commit.
_being_written: set[int] = set()
_no_fork = threading.Lock()


def _let_go_in_child() -> None:
    _no_fork.release()
    while _being_written:
        nothing = os.open(os.devnull, os.O_WRONLY)
        os.dup2(nothing, _being_written.pop(), inheritable=False)
        os.close(nothing)


os.register_at_fork(before=_no_fork.acquire, after_in_parent=_no_fork.release,
                    after_in_child=_let_go_in_child)


@contextlib.contextmanager
def _created(path: Path) -> Iterator[IO[bytes]]:
    with _no_fork:
        file = open(path, "xb")
        _being_written.add(file.fileno())
    try:
        yield file
        file.flush()
        os.fsync(file.fileno())  # Here, so that closing keeps no fork waiting.
    finally:
        with _no_fork:
            _being_written.discard(file.fileno())
            file.close()


def _discard(staging: Path) -> None:
    """After the rename, a commit that is still running cannot publish it half removed."""
    doomed = staging.with_name(f".discarded-{uuid.uuid4().hex}")
    with contextlib.suppress(FileNotFoundError):
        staging.rename(doomed)
    shutil.rmtree(doomed, ignore_errors=True)  # The run's next saver tries again.


class Saver:
    """Saves a run's checkpoints, one at a time, as a file of torch.save() for each rank.

    A run has one saver: making it ends and removes the unfinished saves of earlier ones.

    With `group`, all of its ranks make the same calls, and each checkpoint has the states of all.
    The group must be for the saver alone, and able to send from the CPU, as is one from
    torch.distributed.new_group(backend="gloo"). A failure on any rank is raised on all.
    """

    def __init__(self, run: str | os.PathLike[str], *, group: dist.ProcessGroup | None = None):
        self._run = Path(run).absolute()
        self._group = group
        self._rank: int = 0 if group is None else group.rank()
        self._ranks: int = 1 if group is None else group.size()
        self._snapshots = Snapshots()
        self._ended = threading.Event()  # An interrupted Thread.join() cannot be repeated.
        self._ended.set()
        self._failure: BaseException | None = None
        self._last: checkpoint.Checkpoint | None = None
        self._on_first_rank(self._prepare_run)

    def restore(self, **options: Any) -> tuple[int, Any] | None:
        """The latest checkpoint's step and this rank's state, if any. Options are torch.load's."""
        self.wait()
        found = self._on_first_rank(lambda: checkpoint.latest(self._run))
        if found is None:
            return None
        if found.files != self._ranks:
            raise ValueError(f"{found.path} has {found.files} files, and not one for each of "
                             f"{self._ranks} ranks")
        options = {"map_location": "cpu", "weights_only": True, **options}
        return found.step, torch.load(self._run / found.path.name / self._file_name, **options)

    def save(self, state: object, step: int, *, blocking: bool = False) -> None:
        """Returns once `state` may change again: when it is copied, or if `blocking`, committed.

        It first waits for the save before, and raises that one's failure in place of starting.
        """
        step = unsigned("step", step)
        self.wait()
        if blocking:
            self._save(state, step)
            return
        try:
            state = self._snapshots.take(state)
        except Exception as error:
            self._agree(None, error)  # It raises, on the other ranks too.
        self._ended = threading.Event()
        try:
            # Not a daemon, so that a program that ends finishes its last checkpoint.
            threading.Thread(target=self._save_behind, args=(state, step), name="weft saver",
                             daemon=False).start()
        except RuntimeError:
            self._ended.set()
            raise

    def wait(self) -> checkpoint.Checkpoint | None:
        """Waits for the save that is under way, and gives the last that this saver committed."""
        self._ended.wait()
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure
        return self._last

    def __enter__(self) -> Saver:
        return self

    def __exit__(self, *_: object) -> None:
        self.wait()

    @property
    def _file_name(self) -> str:
        return f"rank-{self._rank}.pt"

    def _prepare_run(self) -> None:
        self._run.mkdir(parents=True, exist_ok=True)
        for name in filter(_LEFTOVER.fullmatch, os.listdir(self._run)):
            _discard(self._run / name)

    def _save_behind(self, state: object, step: int) -> None:
        try:
            self._save(state, step)
        except BaseException as error:
            _log.error("step %d was not saved: %s", step, error)  # Nobody may ever wait.
            self._failure = error
        finally:
            self._ended.set()

    def _save(self, state: object, step: int) -> None:
        # Ranks may see the run under different paths, so only names pass between them.
        staging = self._run / self._agree(f".staging-{uuid.uuid4().hex}", None)
        try:
            self._on_first_rank(staging.mkdir)
            self._on_each_rank(lambda: self._write(state, staging))
            done = self._on_first_rank(
                lambda: checkpoint.commit(staging, step, wait=_CLOSE_SECONDS))
        except BaseException:
            if self._rank == 0:
                with contextlib.suppress(OSError):
                    _discard(staging)
            raise
        self._last = dataclasses.replace(done, path=self._run.resolve() / done.path.name)

    def _write(self, state: object, staging: Path) -> None:
        with _created(staging / self._file_name) as file:
            try:
                torch.save(state, file)
            except RuntimeError as error:
                # PyTorch's complaint about its archive would hide a full disk.
                if isinstance(error.__context__, OSError):
                    raise error.__context__ from None
                raise

    def _on_first_rank(self, work: Callable[[], _Value]) -> _Value:
        value: _Value = self._on_each_rank(lambda: work() if self._rank == 0 else None)
        return value

    def _on_each_rank(self, work: Callable[[], object]) -> Any:
        try:
            value = work()
        except Exception as error:
            return self._agree(None, error)
        return self._agree(value, None)

    def _agree(self, value: object, failure: Exception | None) -> Any:
        """Gives the first rank's value, once all have got here, unless one has failed."""
        own = None
        if isinstance(failure, OSError) and failure.errno:
            own = (failure.errno, failure.strerror)
        elif failure is not None:
            own = (errno.ECANCELED, repr(failure))
        outcomes: list[Any] = [(value, own)] * self._ranks
        if self._group is not None:
            dist.all_gather_object(outcomes, (value, own), group=self._group)
        if failure is not None:
            raise failure
        for rank, (_, theirs) in enumerate(outcomes):
            if theirs:
                raise OSError(theirs[0], f"on rank {rank}: {theirs[1]}")
        return outcomes[0][0]
