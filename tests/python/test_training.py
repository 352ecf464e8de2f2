"""weft.checkpoint, the saver, and the example training loop."""

import contextlib
import errno
import io
import json
import os
import runpy
import signal
import sys
import tempfile
import threading
from pathlib import Path

import pytest
import torch
import torch._dynamo  # Optimizers import it, which would cost each child seconds.
import torch.distributed as dist
from harness.files import fails_with, names
from harness.processes import Child, within

import weft
from weft import checkpoint
from weft.torch import Saver

EXAMPLE = Path(weft.__file__).parent.parent / "examples/train.py"


class Gate:
    """Stops a save in the middle of its file, and is saved as an empty dict."""

    def __init__(self):
        self.reached, self.opened = threading.Event(), threading.Event()

    def __deepcopy__(self, memo):
        return self

    def __reduce__(self):
        self.reached.set()
        assert self.opened.wait(60)
        return dict, ()


def visible(run):
    return [name for name in names(run) if name != ".weft-ckpt"]


def test_functions_give_what_the_command_does(a, b):
    assert checkpoint.latest(a) is None
    with fails_with(errno.ENOENT):
        checkpoint.latest(a / "absent")
    with pytest.raises(ValueError, match="--keep"):
        checkpoint.policy(a, keep=0)
    for step in (9, 10):
        (a / "staging").mkdir()
        with (a / "staging/file").open("wb") as file, fails_with(errno.ETXTBSY):
            file.write(b"12345")
            checkpoint.commit(a / "staging", step)
        assert checkpoint.commit(a / "staging", step).path == a / f"step-{step}"
    assert [(each.step, each.bytes, each.archived) for each in checkpoint.list(b)] == \
        [(9, 5, False), (10, 5, False)]

    assert checkpoint.policy(a, keep=1) == checkpoint.Policy(1, None)
    assert checkpoint.prune(b) == checkpoint.Pruning((), (9,), ())
    checkpoint.verify(checkpoint.latest(b))
    (a / "step-10/file").write_bytes(b"54321")
    with fails_with(errno.EUCLEAN):
        checkpoint.verify(b)


def test_a_save_has_the_state_of_its_call_and_outlives_a_fork(a, b):
    weight, gate = torch.zeros(1 << 19), Gate()
    state = {"gate": gate, "weight": weight, "tied": weight.detach(), "rest": [weight[:2], [1]]}
    with Saver(a) as saver:
        saver.save(state, 1)
        assert gate.reached.wait(60)
        weight += 1
        state["rest"][1].append(2)
        worker = Child(signal.pause)  # As a data loader's would, it inherits the open file.
        assert checkpoint.latest(b) is None
        gate.opened.set()
        assert saver.wait().step == 1
        worker.kill()
        saver.save(state, 2)

    for step, value, rest in ((1, 0, [1]), (2, 1, [1, 2])):
        saved = torch.load(b / f"step-{step}/rank-0.pt", weights_only=False)
        assert saved["weight"].eq(value).all() and saved["rest"][0].tolist() == [value] * 2
        assert saved["tied"] is saved["weight"] and saved["rest"][1] == rest


def test_a_failed_save_is_raised_once_and_leaves_nothing(a):
    saver = Saver(a)
    saver.save({"n": 1}, 1)
    saver.save({"n": 2}, 1)
    with fails_with(errno.EEXIST):
        saver.save({"n": 3}, 2)
    assert saver.restore() == (1, {"n": 1})
    assert visible(a) == ["step-1"]


def test_ranks_commit_together_or_not_at_all(nodes):
    def work(store, rank):
        dist.init_process_group("gloo", f"file://{store}/store", rank=rank, world_size=2)
        saver = Saver(nodes[rank], group=dist.new_group(backend="gloo"))
        saver.save({"rank": torch.tensor(rank)}, 1)
        assert saver.wait().path == nodes[rank] / "step-1"
        # The first cannot be copied, and the second cannot be written.
        for step, bad in ((2, threading.Lock()), (3, lambda: None)):
            with pytest.raises(Exception, match="pickle|local object"):
                saver.save({"bad": bad if rank == 1 else None}, step)
                saver.wait()
        assert saver.restore() == (1, {"rank": rank})
        dist.barrier()

    with tempfile.TemporaryDirectory() as store:
        for child in [Child(work, store, rank) for rank in range(2)]:
            child.result()
    assert visible(nodes[0]) == ["step-1"]
    with pytest.raises(ValueError, match="2 files"):
        Saver(nodes[0]).restore()


def example(directory, *flags):
    os.setsid()  # So that its workers and its commits can be killed with it.
    sys.argv = [str(word) for word in (EXAMPLE, directory, "--every", 4, *flags)]
    with contextlib.redirect_stdout(io.StringIO()) as output:
        runpy.run_path(str(EXAMPLE), run_name="__main__")
    return json.loads(output.getvalue())


@pytest.mark.parametrize("dataset", ("files", "webdataset"))
def test_the_example_ends_with_the_same_weights_however_it_is_killed(a, b, dataset):
    def start(directory, steps, *flags):
        return Child(example, directory, "--dataset", dataset, "--steps", steps, *flags)

    def is_saving(run, after):
        listed = names(run) if run.exists() else []
        return any(name.startswith(".staging-") for name in listed) and \
            any(name.startswith("step-") and int(name[5:]) >= after for name in listed)

    want = start(a, 36, "--blocking").result()
    (a / "run").rename(a / "unbroken")
    # In the first epoch and in the second, on one node and then the other.
    for node, after, steps in ((a, 4, 16), (b, 20, 32)):
        job = start(node, steps)
        assert within(60, lambda: is_saving(node / "run", after) or job.ready())
        if job.ready():
            job.receive()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(job.pid, signal.SIGKILL)
        job.kill()
        assert checkpoint.latest(a / "run", verify=True).step >= after

    got = start(a, 36).result()
    assert 20 <= got["resumed_from_step"] < 36 and want["resumed_from_step"] == 0
    assert got["weights_sha256"] == want["weights_sha256"]
    assert visible(b / "run") == ["step-32", "step-36"]
