"""Names, links, renames and special files."""

import contextlib
import errno
import os
import shutil
import socket
import stat
import time
from pathlib import Path

import pytest

from harness.files import (KIB, MIB, RENAME_EXCHANGE, RENAME_NOREPLACE, assert_bytes,
                           assert_holds, created, fails_with, names, noise, opened, put, rename)
from harness.processes import Child, as_user, within


@pytest.fixture
def dirs(a):
    """The names of enough directories that some pairs lie on different shards."""
    made = [f"dir{n}" for n in range(6)]
    for name in made:
        (a / name).mkdir()
    return made


def test_names_are_plain_bytes(a, b):
    raw = [b"Case", b"case", b"caf\xc3\xa9", b"cafe\xcc\x81", b"\xff\xfe\x80", b"n" * 255,
           b"two\nlines", b" padded ", b"...", b"-rf", b"a\\b:c*?", b"%2F", b"{}", b"\x01"]
    want = [os.fsdecode(name) for name in raw]
    for n, name in enumerate(want):
        (a / name).write_text(str(n))
    assert names(b) == sorted(want)
    for n, name in enumerate(want):
        assert (b / name).read_text() == str(n)


def test_a_symlink_keeps_any_target(a, b):
    for n, target in enumerate((b"missing", b"/\xff\n/..", b"x" * 4095)):
        os.symlink(target, a / str(n))
        assert os.readlink(bytes(b / str(n))) == target
        assert (b / str(n)).lstat().st_size == len(target)
    (a / "loop").symlink_to("loop")
    with fails_with(errno.ELOOP):
        (b / "loop").stat()


def test_hard_links_anywhere_share_one_inode(a, b, dirs):
    (a / "lib").write_bytes(b"original")
    for name in dirs:
        os.link(b / "lib", b / name / "lib")
    assert (a / "lib").stat().st_nlink == len(dirs) + 1
    assert {(a / name / "lib").stat().st_ino for name in dirs} == {(b / "lib").stat().st_ino}
    with fails_with(errno.EEXIST):
        os.link(a / "dir0/lib", a / "dir1/lib")
    (a / "lib").unlink()
    for gone, name in enumerate(dirs):
        (a / dirs[-1] / "lib").write_bytes(name.encode())
        assert_holds(b / name / "lib", name.encode())
        assert (b / name / "lib").stat().st_nlink == len(dirs) - gone
        (a / name / "lib").unlink()


def test_renaming_one_link_onto_another_keeps_both(a, b, dirs):
    (a / "file").touch()
    for name in dirs:
        os.link(a / "file", a / name / "link")
        rename(b / "file", b / name / "link")
        assert (a / "file").samefile(a / name / "link")


def test_rename_replaces_a_file_or_an_empty_directory(a, b, dirs):
    (a / "dir0/file").write_bytes(b"traveller")
    (a / "dir0/tree/leaf").mkdir(parents=True)
    for here, there in zip(dirs, dirs[1:]):
        (b / there / "file").write_bytes(b"victim")
        (b / there / "tree").mkdir()
        for name in ("file", "tree"):
            rename(a / here / name, a / there / name)
        assert names(b / here) == []
        assert_holds(b / there / "file", b"traveller")
        assert names(b / there / "tree") == ["leaf"]
        assert [(b / name).stat().st_nlink for name in (here, there)] == [2, 3]


@pytest.mark.parametrize("source, destination, flags, code", (
    ("file", "empty", 0, errno.EISDIR),
    ("empty", "file", 0, errno.ENOTDIR),
    ("empty", "full", 0, errno.ENOTEMPTY),
    ("full", "full/inner/below", 0, errno.EINVAL),
    ("full/inner", "full", 0, errno.ENOTEMPTY),
    ("missing", "file", 0, errno.ENOENT),
    ("file", "full/file", RENAME_NOREPLACE, errno.EEXIST),
    ("file", "full/missing", RENAME_EXCHANGE, errno.ENOENT),
    ("full", "full/inner", RENAME_EXCHANGE, errno.EINVAL),
    ("file", "full/file", RENAME_EXCHANGE | RENAME_NOREPLACE, errno.EINVAL),
))
def test_a_refused_rename_changes_nothing(a, b, source, destination, flags, code):
    (a / "full/inner").mkdir(parents=True)
    (a / "empty").mkdir()
    (a / "file").touch()
    (a / "full/file").touch()
    before = {path: path.stat().st_ino for path in a.rglob("*")}
    with fails_with(code):
        rename(b / source, b / destination, flags)
    assert {path: path.stat().st_ino for path in a.rglob("*")} == before


def test_exchange_swaps_a_file_and_a_directory(a, b, dirs):
    for name in dirs:
        (a / name / "item/leaf").mkdir(parents=True)
        (a / f"{name}.item").write_bytes(b"file")
        assert (b / name / "item").is_dir() and (b / f"{name}.item").is_file()
        rename(a / name / "item", a / f"{name}.item", RENAME_EXCHANGE)
        assert_holds(b / name / "item", b"file")
        assert names(b / f"{name}.item") == ["leaf"]
        assert (b / name).stat().st_nlink == 2
    assert b.stat().st_nlink == 2 + 2 * len(dirs)


def test_rmdir_refuses_a_directory_that_the_other_node_filled(a, b, dirs):
    for name in dirs:
        assert names(a / name) == []
        (b / name / "file").touch()
        with fails_with(errno.ENOTEMPTY):
            (a / name).rmdir()


def test_nothing_can_be_made_in_a_directory_that_the_other_node_removed(a, b):
    (a / "dir").mkdir()
    with opened(b / "dir") as handle:
        (a / "dir").rmdir()
        with fails_with(errno.ENOENT):
            os.open("file", os.O_CREAT, dir_fd=handle)
        with fails_with(errno.ENOENT):
            os.mkdir("sub", dir_fd=handle)


@pytest.mark.root
@pytest.mark.parametrize("make", (Path.touch, Path.mkdir))
@pytest.mark.parametrize("again", (os.mkdir, os.mkfifo, lambda path: os.symlink("to", path),
                                   lambda path: os.close(os.open(path, os.O_CREAT | os.O_EXCL))))
def test_a_name_exists_when_the_other_node_has_moved_there_what_was_just_seen(a, b, make, again):
    make(a / "old")
    with opened(b, os.O_DIRECTORY) as directory, contextlib.chdir(directory):
        os.stat("old")
        Child(os.rename, a / "old", a / "new").result()
        with fails_with(errno.EEXIST):
            again("new")


def is_freed(path):
    """Whether the shard has let go of the inode. The mount passes this question on to it."""
    try:
        os.getxattr(path, "system.weft.path")
    except OSError as error:
        return error.errno == errno.ESTALE
    return False


@pytest.mark.parametrize("remover, user", [("other node", None), ("same node", None),
                                           pytest.param("other node", 61001,
                                                        marks=pytest.mark.root)])
def test_a_removed_working_directory_is_empty_and_has_no_links(request, a, b, remover, user):
    def work():
        os.chdir(b / "dir")
        before = os.stat(".")
        yield
        assert request.config.getoption("--local") or within(60, lambda: is_freed("."), 0.1)
        with as_user(user) if user else contextlib.nullcontext():
            after = os.stat(".")
            assert (after.st_nlink, after.st_mode) == (0, stat.S_IFDIR | 0o757)
            assert (after.st_ino, after.st_uid) == (before.st_ino, before.st_uid)
            assert names(".") == names(".") == os.listxattr(".") == []
            for attempt in (lambda: os.stat("file"), lambda: os.open("file", os.O_CREAT),
                            lambda: os.mkdir("sub"), lambda: os.symlink("to", "link")):
                with fails_with(errno.ENOENT):
                    attempt()
        with fails_with(errno.ENOENT):
            os.rename(b / "outside", "file")
        os.chdir("..")
        yield names(".")

    (a / "outside").touch()
    (a / "dir").mkdir()
    (a / "dir").chmod(0o757)
    child = Child(work)
    child.step()
    ((a if remover == "other node" else b) / "dir").rmdir()
    assert child.step() == ["outside"]
    child.kill()


def test_inode_numbers_agree_everywhere_and_survive_rename(a, b):
    (a / "from/dir").mkdir(parents=True)
    (a / "to").mkdir()
    for n in range(20):
        (a / f"from/dir/{n}").touch()

    def numbers(directory):
        return {name: (directory / name).stat().st_ino for name in names(directory)}

    before = numbers(a / "from/dir")
    assert len(set(before.values())) == 20
    with opened(b / "from/dir") as handle:
        (a / "from/dir").rename(a / "to/dir")
        assert os.stat("0", dir_fd=handle).st_ino == before["0"]
    for root in (a, b):
        assert numbers(root / "to/dir") == before
        assert {entry.name: entry.inode() for entry in os.scandir(root / "to/dir")} == before
        assert (root / "to/dir/..").samefile(root / "to")


@pytest.mark.parametrize("size", (100, MIB))
def test_an_unlinked_open_file_stays_usable_and_leaves_no_name(a, b, size):
    (a / "tmp").mkdir()
    with created(a / "tmp/spill") as fd:
        put(fd, noise(size))
        (a / "tmp/spill").unlink()
        assert names(a / "tmp") == names(b / "tmp") == []
        (b / "tmp").rmdir()
        put(fd, b"more")
        os.fsync(fd)
        os.fchmod(fd, 0o600)
        os.ftruncate(fd, size + 2)
        assert (os.fstat(fd).st_nlink, stat.S_IMODE(os.fstat(fd).st_mode)) == (0, 0o600)
        assert_bytes(os.pread(fd, 2 * size, 0), noise(size) + b"mo")
    assert names(b) == []


def test_a_tree_can_be_removed_straight_after_its_files_close(a, b):
    for step in range(10):
        for n in range(6):
            (a / f"old{step}/{n % 2}").mkdir(parents=True, exist_ok=True)
            (a / f"old{step}/{n % 2}/{n}").write_bytes(noise(50 * KIB))
        shutil.rmtree((a, b)[step % 2] / f"old{step}")
    assert names(a) == names(b) == []


def test_a_fifo_and_a_socket_work_and_keep_their_types(a, b):
    os.mkfifo(a / "fifo", 0o640)
    writer = Child((b / "fifo").write_bytes, b"through")
    assert_holds(b / "fifo", b"through")
    writer.result()
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
        with opened(a) as directory:  # The whole path can be too long for a socket address.
            server.bind(f"/proc/self/fd/{directory}/socket")
            server.listen()
            client.connect(f"/proc/self/fd/{directory}/socket")
    assert (b / "fifo").stat().st_mode == stat.S_IFIFO | 0o640
    assert (b / "socket").is_socket()


@pytest.mark.root
@pytest.mark.parametrize("kind", (stat.S_IFCHR, stat.S_IFBLK), ids=("character", "block"))
def test_a_device_node_keeps_its_numbers(a, b, kind):
    os.mknod(a / "device", kind | 0o600, os.makedev(511, 70_000))
    found = (b / "device").stat()
    assert (found.st_mode, found.st_rdev) == (kind | 0o600, os.makedev(511, 70_000))


@pytest.mark.slow
def test_open_files_outlive_an_unlink_or_a_replacement_elsewhere(a, b):
    files = {f"{fate}{size}": noise(size, size)
             for fate in ("pruned", "replaced") for size in (100, 6 * MIB)}
    for name, data in files.items():
        (a / name).write_bytes(data)
        (b / name).stat()  # So that the open below can be answered from the cache.
    descriptors = {name: os.open(b / name, os.O_RDWR) for name in files}
    try:
        for size in (100, 6 * MIB):
            (a / f"pruned{size}").unlink()
            (a / "newer").write_bytes(b"new")
            (a / "newer").replace(a / f"replaced{size}")
        assert names(b) == ["replaced100", f"replaced{6 * MIB}"]
        time.sleep(8)  # Longer than a lease, and than deleted data takes to be freed.
        for name, fd in descriptors.items():
            put(fd, b"tail", len(files[name]))
            os.fsync(fd)
            assert os.fstat(fd).st_nlink == 0
            assert_bytes(os.pread(fd, 7 * MIB, 0), files[name] + b"tail", name)
    finally:
        for fd in descriptors.values():
            os.close(fd)


@pytest.mark.parametrize("destination", ("from/back", "elsewhere/back", "back"))
def test_a_directory_that_another_node_has_moved_can_be_renamed_at_once(a, b, destination):
    for name in ("from/moved/inner", "to", "elsewhere"):
        (a / name).mkdir(parents=True)
    assert names(b / "from/moved/inner") == []
    (a / "from/moved").rename(a / "to/moved")
    (b / "to/moved").rename(b / destination)
    assert names(a / destination) == ["inner"]
