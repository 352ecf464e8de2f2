"""torch.distributed.checkpoint through libweft, and against PyTorch's own reader and writer."""

import os
import tempfile

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from harness.files import names
from harness.processes import Child
from samples import assert_same, counted, sample, total_bytes
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard, distribute_tensor

from weft.torch.dcp import WeftReader, WeftWriter

DTYPES = [torch.float64, torch.bfloat16, torch.int8, torch.uint16, torch.bool, torch.complex128,
          torch.float8_e4m3fn]


def tensors(seed=0):
    return {
        **{str(dtype): sample((33, 17), dtype, seed) for dtype in DTYPES},
        "large": sample((1030, 1030), seed=seed),
        "scalar": sample((), seed=seed),
        "empty": sample((0, 3)),
        "view": sample((100, 10), seed=seed)[40:50],
    }


def saved(path, state, writer=WeftWriter):
    dcp.save(state, storage_writer=writer(path))
    return state


def loaded(path, state, reader=WeftReader, **options):
    dcp.load(state, storage_reader=reader(path, **options))
    return state


@pytest.mark.parametrize("writer, reader", [
    (WeftWriter, WeftReader), (WeftWriter, dcp.FileSystemReader), (dcp.FileSystemWriter, WeftReader)
])
def test_round_trip(writer, reader, anywhere):
    def state(seed):
        return {**tensors(seed), "transposed": sample((20, 30), seed=seed).T,
                "progress": {"step": seed, "files": [str(seed)]}}

    want = saved(anywhere / "step", state(1), writer)
    got = loaded(anywhere / "step", state(2), reader)
    assert got.pop("progress") == want.pop("progress")
    assert_same(got, want)


@pytest.mark.parametrize("writer", [WeftWriter, dcp.FileSystemWriter])
def test_tensors_are_read_in_place_through_the_library(writer, a, b):
    with counted() as moved:
        want = saved(a / "step", tensors(1), writer)
        assert_same(loaded(b / "step", tensors(2), strict=True), want)
    assert moved["host_read_bytes"] > total_bytes(want)
    assert (moved["host_write_bytes"] > total_bytes(want)) == (writer is WeftWriter)


def test_strict_mode_never_falls_back(a, scratch):
    state = saved(a / "step", {"x": sample((20, 30)).T}, dcp.FileSystemWriter)
    with pytest.raises(dcp.CheckpointException, match="'x' cannot be read in place"):
        loaded(a / "step", state, strict=True)
    with pytest.raises(dcp.CheckpointException, match="Errno 18"):
        dcp.save(state, storage_writer=WeftWriter(scratch, strict=True))


def test_strict_mode_stages_no_tensor_of_a_device(a):
    """Without a GPU, the device is "meta"."""
    class OntoDevice(dcp.DefaultLoadPlanner):
        def resolve_tensor(self, item):
            return super().resolve_tensor(item).to("meta")

    state = saved(a / "step", {"x": sample((20, 30))})
    on_device = {"model": {"x": state["x"].to("meta")}}
    refusal = "Errno 95.* does not stage a tensor that is on meta"
    with pytest.raises(OSError, match=f"{refusal}: async_save"):
        dcp.async_save(on_device, storage_writer=WeftWriter(a / "new", strict=True))
    with pytest.raises(dcp.CheckpointException, match=refusal):
        dcp.save(on_device, storage_writer=WeftWriter(a / "new", strict=True))
    with pytest.raises(dcp.CheckpointException, match=refusal):
        dcp.load(state, storage_reader=WeftReader(a / "step", strict=True), planner=OntoDevice())
    dcp.async_save(state, storage_writer=WeftWriter(a / "new", strict=True)).result()


def test_loads_into_another_dtype_and_into_tied_weights(a):
    weight = torch.arange(600.).view(20, 30)
    saved(a / "step", {"half": weight, "in": weight, "out": weight})
    tied = torch.zeros(20, 30)
    got = loaded(a / "step", {"half": tied.half(), "in": tied, "out": tied})
    assert_same(got, {"half": weight.half(), "in": weight, "out": weight})


def test_file_that_was_cut_short_is_an_error(a):
    saved(a / "step", {"x": sample((1000, 100))})
    data, = (a / "step").glob("*.distcp")
    os.truncate(data, 100_000)
    with pytest.raises(dcp.CheckpointException, match="cut short"):
        loaded(a / "step", {"x": torch.zeros(1000, 100)})


def test_old_checkpoint_stays_until_the_new_one_is_whole(a):
    class Unpublished(WeftWriter):
        def finish(self, metadata, results):
            raise OSError("the coordinator died")

    old = saved(a / "step", tensors(1))
    with pytest.raises(dcp.CheckpointException, match="the coordinator died"):
        saved(a / "step", tensors(2), Unpublished)
    assert_same(loaded(a / "step", tensors()), old)


@pytest.mark.parametrize("writer", [WeftWriter, dcp.FileSystemWriter])
def test_new_checkpoint_removes_the_files_of_the_old_one(writer, a):
    saved(a / "step", tensors(1), writer)
    new = saved(a / "step", tensors(2))
    assert_same(loaded(a / "step", tensors()), new)
    assert len(names(a / "step")) == 2


def test_of_two_saves_that_overlap_the_last_to_finish_is_whole(a, b):
    class Overtaken(WeftWriter):
        def finish(self, metadata, results):
            saved(b / "step", tensors(2))
            assert_same(loaded(a / "step", tensors()), tensors(2))
            super().finish(metadata, results)

    saved(a / "step", tensors(1), Overtaken)
    assert_same(loaded(b / "step", tensors()), tensors(1))
    assert len(names(a / "step")) == 2


def test_checkpoint_survives_a_power_cut(make_cluster, loop_disk):
    disk = loop_disk(1 << 30)
    cluster = make_cluster("--servers", 2, "--shards", 2, directory=disk.path / "cluster")
    Child(lambda: saved(cluster.a / "step", tensors(1)) and None).result()
    disk.cut_power()
    cluster.destroy()
    disk.restore_power()
    cluster.up()
    assert_same(loaded(cluster.a / "step", tensors(), dcp.FileSystemReader), tensors(1))


def test_asynchronous_save_holds_the_state_as_it_was(a):
    state = tensors(1)
    with counted() as moved:
        saving = dcp.async_save(state, storage_writer=WeftWriter(a / "step"))
        state["large"].zero_()
        saving.result()
    assert moved["host_write_bytes"] > total_bytes(state)
    assert_same(loaded(a / "step", tensors(), dcp.FileSystemReader), tensors(1))


def on_ranks(nodes, world_size, work):
    """Runs work(directory) in a process group, whose ranks take the nodes in turn."""
    def run(store, rank):
        dist.init_process_group("gloo", f"file://{store}/store", rank=rank, world_size=world_size)
        work(nodes[rank % 2] / "step")
        dist.barrier()

    with tempfile.TemporaryDirectory() as store:
        children = [Child(run, store, rank) for rank in range(world_size)]
        for child in children:
            child.result()


def whole(seed):
    return {"rows": sample((512, 1024), torch.int32, seed), "replicated": sample((9,), seed=seed),
            "uneven": sample((7, 5, 11), torch.int64, seed), "few": sample((1, 2, 2), seed=seed)}


def sharded(seed, *dims):
    """The tensors of whole(), cut over a mesh with a dimension for each of `dims`."""
    mesh = init_device_mesh("cpu", (2, 2) if len(dims) == 2 else (dist.get_world_size(),))
    return {name: tensor if name == "replicated" else distribute_tensor(
        tensor, mesh, [Shard(dim % tensor.dim()) for dim in dims], src_data_rank=None)
        for name, tensor in whole(seed).items()}


def local(state):
    return {name: tensor.to_local() if isinstance(tensor, DTensor) else tensor
            for name, tensor in state.items()}


@pytest.mark.parametrize("writer", [WeftWriter, dcp.FileSystemWriter])
def test_two_ranks_save_and_any_number_resume(writer, nodes):
    def resume(path, *dims):
        with counted() as moved:
            got = local(loaded(path, sharded(2, *dims), strict=True))
        assert_same(got, local(sharded(1, *dims)))
        assert 0 < moved["host_read_bytes"] - total_bytes(got) < 20_000

    def round_trip(path):
        saved(path, sharded(1, 0), writer)
        resume(path, 0)

    on_ranks(nodes, 2, round_trip)
    on_ranks(nodes, 3, lambda path: resume(path, 1))
    on_ranks(nodes, 4, lambda path: resume(path, 1, 2))
    for reader in (WeftReader, dcp.FileSystemReader):
        assert_same(loaded(nodes[0] / "step", whole(2), reader), whole(1))


def test_two_ranks_save_asynchronously(nodes):
    on_ranks(nodes, 2, lambda path: dcp.async_save(
        sharded(1, 1), storage_writer=WeftWriter(path)).result())
    assert_same(loaded(nodes[0] / "step", whole(2), dcp.FileSystemReader), whole(1))


def test_ranks_that_do_not_coordinate_keep_each_other_s_files(nodes):
    def save_twice(path):
        saved(path, sharded(0, 0))
        for seed in (1, 2):
            dcp.save(sharded(seed, 0), storage_writer=WeftWriter(path), use_collectives=False)
        assert_same(local(loaded(path, sharded(3, 0))), local(sharded(2, 0)))

    on_ranks(nodes, 2, save_twice)
    assert len(names(nodes[0] / "step")) == 4
