"""Everyday programs give right results on the mount."""

import hashlib
import os
import random
import stat

import pytest

from harness.files import KIB, MIB, assert_holds, created, noise, put
from harness.processes import run


def describe(root):
    """Everything about a tree that an archiving copy must keep, by path."""
    found, first_names = {}, {}
    for path in sorted(root.rglob("*")):
        name, info = str(path.relative_to(root)), path.lstat()
        content = None
        if stat.S_ISREG(info.st_mode):
            content = hashlib.sha1(path.read_bytes()).hexdigest()
        elif stat.S_ISLNK(info.st_mode):
            content = os.readlink(path)
        xattrs = {key: os.getxattr(path, key) for key in os.listxattr(path, follow_symlinks=False)}
        found[name] = (oct(info.st_mode), info.st_uid, info.st_gid, info.st_mtime_ns, content,
                       xattrs, first_names.setdefault(info.st_ino, name))
    return found


@pytest.fixture
def tree(scratch):
    root, choose = scratch / "tree", random.Random(1)
    for n in range(120):
        path = root / f"d{n % 5}/e{n % 3}/file {n}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(noise(choose.choice((0, 1, 4095, 4096, 4097, 100 * KIB)), n))
        path.chmod(choose.choice((0o644, 0o600, 0o755, 0o444)))
    (root / "large").write_bytes(noise(9 * MIB + 1))
    with created(root / "sparse") as fd:
        put(fd, b"island", 6 * MIB)
        os.ftruncate(fd, 12 * MIB)
    os.link(root / "large", root / "d1/linked")
    (root / "d2/symlink").symlink_to("../large")
    os.mkfifo(root / "d3/fifo")
    os.setxattr(root / "large", "user.origin", b"\0\xff")
    if os.geteuid() == 0:
        os.chown(root / "d4", 61001, 61000)
    for n, path in enumerate(sorted(root.rglob("*"))):
        os.utime(path, ns=(0, 1_500_000_000_123_456_789 + n * 10**9), follow_symlinks=False)
    return root


def test_cp_copies_a_tree_in_across_and_out(a, b, tree, scratch):
    run("cp", "-a", tree, a / "first")
    run("cp", "-a", b / "first", b / "second")
    run("cp", "-a", a / "second", scratch / "back")
    assert describe(b / "first") == describe(scratch / "back") == describe(tree)


def test_tar_extracts_and_archives_a_tree(a, b, tree):
    run("tar", "--format=posix", "--xattrs", "--sparse", "-cf", a / "tree.tar", "-C", tree, ".")
    (b / "out").mkdir()
    run("tar", "--xattrs", "-xpf", b / "tree.tar", "-C", b / "out")
    assert describe(a / "out") == describe(tree)
    # tar fails if a file's size or ctime moves while it reads.
    run("tar", "--sparse", "-cf", a / "again.tar", "-C", a / "out", ".")
    run("tar", "--compare", "-f", b / "again.tar", "-C", tree)


def test_rsync_copies_and_updates_a_tree(a, b, tree):
    rsync = ("rsync", "-aHX", "--delete", "--modify-window=-1", f"{tree}/")
    run(*rsync, a / "copy")
    assert describe(b / "copy") == describe(tree)
    with created(tree / "large") as fd:
        put(fd, b"changed", 5 * MIB - 3)
    (tree / "d0").rename(tree / "d1/moved")
    run(*rsync, "--inplace", "--no-whole-file", b / "copy")
    assert describe(a / "copy") == describe(tree)
    assert run(*rsync, "--checksum", "--itemize-changes", a / "copy") == ""


def test_git_clones_commits_and_repacks(a, b, tree):
    def git(directory, *arguments):
        alone = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        return run("git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid",
                   "-c", "core.compression=0", "-C", directory, *arguments, env=alone)

    git(tree, "init")
    git(tree, "add", ".")
    git(tree, "commit", "-m", "First")
    git(a, "clone", "--no-local", tree, "clone")
    assert git(b / "clone", "status", "--porcelain") == ""
    assert_holds(b / "clone/large", (tree / "large").read_bytes())
    git(b / "clone", "mv", "d0", "renamed")
    git(b / "clone", "commit", "-m", "Second")
    git(a / "clone", "gc")
    git(b, "clone", "clone", "linked")
    git(a / "linked", "fsck", "--full", "--strict")
    assert git(a / "linked", "log", "--format=%s").split() == ["Second", "First"]


@pytest.mark.parametrize("job", (
    "--rw=write --bs=1m --size=64m",
    "--rw=randwrite --bsrange=1000-200000 --bs_unaligned --size=16m",
    "--rw=randwrite --bs=47008 --size=12m --numjobs=3",
    "--rw=randwrite --bs=4k --size=6m --direct=1 --ioengine=libaio --iodepth=16",
    "--rw=randwrite --bs=16k --size=8m --ioengine=mmap",
), ids=("sequential", "random-unaligned", "records", "direct", "mmap"))
def test_fio_verifies_on_both_nodes(a, b, scratch, job):
    fio = ("fio", "--name=data", "--verify=crc32c", "--verify_fatal=1", "--randseed=1",
           *job.split())
    run(*fio, f"--directory={a}", cwd=scratch)
    run(*fio, f"--directory={b}", "--verify_only", cwd=scratch)
