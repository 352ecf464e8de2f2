"""weft.torch against safetensors itself."""

import errno
import itertools
import json
import os
import tracemalloc

import pytest
import safetensors
import safetensors.torch
import torch
from harness.files import GIB, MIB, mode_of, names
from samples import assert_same, counted, sample, total_bytes

import weft
from weft.torch import load_file, load_slice, save_file

DTYPES = [dtype for dtype in safetensors.torch._SIZE if dtype]


def every_kind():
    shapes = [(), (0,), (3, 0, 2), (1,), (5, 7), (3, 41, 67)]
    tensors = {f"{dtype} {shape}": sample(shape, dtype, seed) for seed, (dtype, shape)
               in enumerate(itertools.product(DTYPES, shapes))
               if shape or dtype != torch.float4_e2m1fn_x2}
    return {**tensors, 'huge "pages" é\n': sample((1031, 1033))}


def test_loads_what_safetensors_saved(anywhere):
    path = anywhere / "model"
    safetensors.torch.save_file(every_kind(), path, {"format": "pt"})
    loaded, theirs = load_file(path), safetensors.torch.load_file(path)
    assert_same(loaded, every_kind())
    assert_same(loaded, theirs)
    assert all(tensor.untyped_storage().nbytes() == tensor.nbytes for tensor in loaded.values())


def test_safetensors_loads_what_was_saved(anywhere):
    path = anywhere / "model"
    save_file(every_kind(), path, {"step": "7"})
    assert_same(safetensors.torch.load_file(path), every_kind())
    with safetensors.safe_open(path, "pt") as file:
        assert file.metadata() == {"step": "7"}
    save_file({}, path)
    assert safetensors.torch.load_file(path) == load_file(path) == {}
    assert names(anywhere) == ["model"]


def test_bytes_go_through_the_library_and_reach_other_nodes(a, b, shared):
    tensors = every_kind()
    with counted() as moved:
        save_file(tensors, a / "model", strict=True)
        assert_same(load_file(b / "model", strict=True), tensors)
    assert moved["host_write_bytes"] == moved["host_read_bytes"] == (b / "model").stat().st_size
    with weft.connect(shared.config) as cluster:
        assert_same(load_file(f"/{a.name}/model", cluster=cluster), tensors)


def test_strict_mode_never_falls_back(a, scratch):
    tensors = {"x": sample((4,))}
    for directory in (a, scratch):
        save_file(tensors, directory / "model")
    for call in (lambda: load_file(scratch / "model", strict=True),
                 lambda: save_file(tensors, scratch / "other", strict=True)):
        with pytest.raises(OSError) as caught:
            call()
        assert caught.value.errno == errno.EXDEV
    assert names(scratch) == ["model"]
    assert load_file(a / "model", device="meta")["x"].is_meta
    with pytest.raises(OSError, match="no direct path"):
        load_file(a / "model", device="meta", strict=True)


@pytest.mark.parametrize("dim", [0, 1, 2, -1])
def test_slices_are_those_of_chunk(dim, anywhere):
    tensors = {str(shape): sample(shape, torch.int16) for shape in
               [(), (10,), (2, 1), (0, 6), (9, 3001), (7, 5, 301), (4, 3, 5, 2)]}
    safetensors.torch.save_file(tensors, anywhere / "model")
    for rank in range(4):
        want = dict(tensors)
        for name, tensor in tensors.items():
            if -tensor.dim() <= dim < tensor.dim():
                want[name] = (*tensor.chunk(4, dim), *[tensor.narrow(dim, 0, 0)] * 3)[rank]
        assert_same(load_slice(anywhere / "model", rank, 4, dim), want)


def test_each_tensor_has_its_own_dimension(a):
    tensors = {name: sample((8, 6), seed=len(name)) for name in ("up", "down", "whole")}
    save_file(tensors, a / "model")
    assert_same(load_slice(a / "model", 1, 2, {"up": 0, "down": 1}.get), {
        "up": tensors["up"][4:], "down": tensors["down"][:, 3:], "whole": tensors["whole"]})
    with pytest.raises(ValueError, match="'up' of shape .* has no dimension 2"):
        load_slice(a / "model", 0, 2, {"up": 2}.get)
    with pytest.raises(ValueError, match="no rank 2"):
        load_slice(a / "model", 2, 2)


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_an_eighth_moves_under_a_sixth(dim, a):
    tensors = {name: sample((16, 64, 4096), torch.bfloat16, ord(name)) for name in "qk"}
    safetensors.torch.save_file(tensors, a / "model")
    with counted() as moved:
        part = load_slice(a / "model", 3, 8, dim)
    assert_same(part, {name: tensor.chunk(8, dim)[3] for name, tensor in tensors.items()})
    assert total_bytes(part) <= moved["network_bytes"] < total_bytes(tensors) / 6


def test_refuses_to_save_what_safetensors_refuses(a):
    base = sample((4, 4))
    for tensors, error, words in [
        ({"x": base, "y": base}, RuntimeError, "'x' and 'y' share memory"),
        ({"x": base, "y": base[3]}, RuntimeError, "share memory"),
        ({"x": base.T}, ValueError, "'x' is not contiguous"),
        ({"x": base.to_sparse()}, ValueError, "'x' is sparse"),
        ({"x": [1]}, ValueError, "a tensor"),
        ([base], ValueError, "a dict"),
    ]:
        with pytest.raises(error):
            safetensors.torch.save_file(tensors, a / "model")
        with pytest.raises(error, match=words):
            save_file(tensors, a / "model")
    for tensors, metadata, words in [
        ({"x": base.to(torch.complex128)}, None, "which safetensors lacks"),
        ({"__metadata__": base}, None, "cannot be named"),
        ({"x": base}, {"step": 7}, "strings to strings"),
    ]:
        with pytest.raises(ValueError, match=words):
            save_file(tensors, a / "model", metadata)
    assert names(a) == []

    apart = {"x": base[:2], "y": base[2:], "learnt": torch.nn.Parameter(base.clone())}
    save_file(apart, a / "model")
    assert_same(load_file(a / "model"), apart)


def test_draft_is_never_more_open_than_the_file_that_it_replaces(anywhere, monkeypatch):
    save_file({}, anywhere / "model")
    (anywhere / "model").chmod(0o600)
    seen, open_file = [], weft.open
    monkeypatch.setattr(weft, "open", lambda fd, **options: (
        seen.append(os.fstat(fd).st_mode & 0o777), open_file(fd, **options))[1])
    save_file({}, anywhere / "model")
    assert seen == [0o600]


def test_replacing_keeps_links_and_permissions(anywhere):
    save_file({}, anywhere / "model")
    (anywhere / "model").chmod(0o640)
    (anywhere / "link").symlink_to("model")
    save_file({"x": sample((4,))}, anywhere / "link")
    assert list(load_file(anywhere / "model")) == ["x"] and mode_of(anywhere / "model") == 0o640
    os.mkfifo(anywhere / "pipe")
    with pytest.raises(OSError, match="regular file"):
        save_file({}, anywhere / "pipe")


def test_save_that_fills_the_cluster_leaves_the_old_file(make_cluster, loop_disk):
    disk = loop_disk(384 * MIB)
    mount = make_cluster("--servers", 1, "--shards", 1, directory=disk.path / "cluster").a
    old = {"x": sample((1000, 100))}
    save_file(old, mount / "model")
    with pytest.raises(OSError) as caught:
        save_file({"x": torch.empty(400 * MIB, dtype=torch.uint8)}, mount / "model")
    assert caught.value.errno == errno.ENOSPC
    assert names(mount) == ["model"]
    assert_same(load_file(mount / "model"), old)


def entry(shape=(2,), offsets=(0, 8), dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def framed(header, data_size=8):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + bytes(data_size)


LIES = {
    "empty": (b"", "too few"),
    "short": (b"\1\0\0", "too few"),
    "length past the file": ((99 * 10**6).to_bytes(8, "little") + b"{}", "beyond the end"),
    "length of all ones": (b"\xff" * 16, "over the limit"),
    "no header": (framed(b""), "not valid JSON"),
    "cut JSON": (framed(b'{"x": {'), "not valid JSON"),
    "bad UTF-8": (framed(b'{"\xff": 1}'), "not valid JSON"),
    "deep JSON": (framed(b"[" * 10**6), "not valid JSON"),
    "endless number": (framed(b'{"x": ' + b"9" * 10**5 + b"}"), "not valid JSON"),
    "list": (framed([]), "not a JSON object"),
    "duplicate": (framed(json.dumps({"x": entry(), "y": entry()}).replace("y\":", "x\":").encode()),
                  "'x' appears twice"),
    "entry of a number": (framed({"x": 1}), "not an object"),
    "missing field": (framed({"x": {"dtype": "F32", "shape": [2]}}), "impossible offsets"),
    "unknown dtype": (framed({"x": entry(dtype="F33")}), "dtype 'F33'"),
    "dtype of a list": (framed({"x": entry(dtype=[])}), "dtype"),
    "negative shape": (framed({"x": entry((-1, -2))}), "impossible shape"),
    "fractional shape": (framed({"x": entry((2.0,))}), "impossible shape"),
    "boolean shape": (framed({"x": entry((True, 2))}), "impossible shape"),
    "shape that wraps": (framed({"x": entry((1 << 62, 4), (0, 0))}, 0), "impossible shape"),
    "huge and empty": (framed({"x": entry((0, 1 << 62, 9), (0, 0))}, 0), "impossible shape"),
    "half a byte": (framed({"x": entry((2, 1), (0, 1), "F4")}, 1), "not whole bytes"),
    "negative offset": (framed({"x": entry(offsets=(-8, 0))}), "impossible offsets"),
    "reversed offsets": (framed({"x": entry(offsets=(8, 0))}), "impossible offsets"),
    "huge offsets": (framed({"x": entry(offsets=(1 << 64, (1 << 64) + 8))}), "impossible offsets"),
    "shape over size": (framed({"x": entry((1 << 40,))}), "has 8 bytes, but"),
    "shape under size": (framed({"x": entry((1,))}), "need 4"),
    "past the file": (framed({"x": entry((1 << 40,), (0, 1 << 42))}), "beyond the end"),
    "overlap": (framed({"x": entry(), "y": entry(offsets=(4, 12))}, 12), "'y' overlaps"),
    "gap": (framed({"x": entry(), "y": entry(offsets=(12, 20))}, 20), "gap before 'y'"),
    "bytes left over": (framed({"x": entry()}, 9), "last 1 bytes"),
    "metadata of numbers": (framed({"__metadata__": {"a": 1}, "x": entry()}), "strings"),
}


@pytest.mark.parametrize("lie", LIES)
def test_header_that_lies_is_refused_before_any_tensor_is_made(lie, a, monkeypatch):
    content, words = LIES[lie]
    (a / "model").write_bytes(content)
    monkeypatch.setattr("weft.torch._safetensors.allocate", lambda *_: pytest.fail("allocated"))
    with pytest.raises(ValueError, match=f"model is not a valid safetensors file: .*{words}"):
        load_file(a / "model")


def test_oversized_header_is_not_read(a):
    (a / "model").write_bytes((10**8 + 1).to_bytes(8, "little"))
    os.truncate(a / "model", GIB)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="100000001 bytes is over the limit"):
            load_file(a / "model")
        assert tracemalloc.get_traced_memory()[1] < MIB
    finally:
        tracemalloc.stop()
