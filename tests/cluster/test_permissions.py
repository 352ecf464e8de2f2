"""Owners, modes and POSIX ACLs, as other users meet them."""

import ctypes
import errno
import os
import stat

import pytest

from harness.files import assert_holds, created, fails_with, libc, mode_of, names, opened, put
from harness.processes import as_user, run

pytestmark = pytest.mark.root

ADA, BEN, EVE = 61001, 61002, 61003
TEAM = 61000
UTIME_NOW, UTIME_OMIT = (1 << 30) - 1, (1 << 30) - 2


def make(path, mode, owner=0, group=0, directory=False):
    if directory:
        path.mkdir()
    else:
        path.write_bytes(b"data")
    os.chown(path, owner, group)
    path.chmod(mode)


def set_times(fd, atime_ns, mtime_ns):
    libc("futimens", fd, (ctypes.c_long * 4)(0, atime_ns, 0, mtime_ns))


def access(path, user, groups=()):
    """What opening allows this user, such as "rw"."""
    allowed = ""
    with as_user(user, groups):
        for letter, flags in (("r", os.O_RDONLY), ("w", os.O_WRONLY)):
            try:
                os.close(os.open(path, flags))
                allowed += letter
            except PermissionError:
                pass
    return allowed


def acl_of(path):
    return run("getfacl", "--numeric", "--omit-header", "--no-effective", path).split()


def test_modes_apply_to_owner_supplementary_group_and_others(a, b):
    make(a / "file", 0o640, ADA, TEAM)
    assert access(b / "file", ADA) == "rw"
    assert access(b / "file", BEN, [*range(100, 150), TEAM]) == "r"
    assert access(b / "file", EVE) == ""


def test_chmod_and_chown_shut_a_user_out_on_the_other_node_at_once(a, b):
    make(a / "dir", 0o755, directory=True)
    make(a / "dir/file", 0o600, ADA)
    assert access(b / "dir/file", ADA) == "rw"
    (a / "dir").chmod(0o700)
    assert access(b / "dir/file", ADA) == ""
    (a / "dir").chmod(0o711)
    assert access(b / "dir/file", ADA) == "rw"
    os.chown(a / "dir/file", BEN, -1)
    assert access(b / "dir/file", ADA) == ""


def test_only_the_owner_changes_attributes(a, b):
    make(a / "file", 0o666, ADA, ADA)
    with as_user(BEN):
        for change in (lambda path: path.chmod(0o600), lambda path: os.chown(path, BEN, -1),
                       lambda path: os.utime(path, (1, 1))):
            with fails_with(errno.EPERM):
                change(b / "file")
        os.utime(b / "file")
    with as_user(ADA, [TEAM]):
        os.chown(b / "file", -1, TEAM)
        with fails_with(errno.EPERM):
            os.chown(b / "file", -1, EVE)
    assert (a / "file").stat().st_gid == TEAM


def test_the_creator_of_a_read_only_file_can_write_it(a, b):
    a.chmod(0o777)
    with as_user(ADA), created(a / "file", 0o444) as fd:
        put(fd, b"written")
        os.ftruncate(fd, 5)
    assert_holds(b / "file", b"writt")
    assert access(b / "file", ADA) == "r"


def test_a_setgid_directory_hands_down_its_group(a, b):
    make(a / "team", 0o2770, 0, TEAM, directory=True)
    for root, user in ((a, ADA), (b, BEN)):
        with as_user(user, [TEAM], umask=0o002):
            (root / "team/run").mkdir(exist_ok=True)
            with opened(root / "team/run/notes", os.O_WRONLY | os.O_CREAT | os.O_APPEND,
                        0o666) as fd:
                put(fd, b"x")
    assert access(b / "team/run/notes", EVE) == ""
    assert ((b / "team/run").stat().st_gid, mode_of(b / "team/run")) == (TEAM, 0o2775)
    notes = (b / "team/run/notes").stat()
    assert (notes.st_uid, notes.st_gid, notes.st_size) == (ADA, TEAM, 2)


def test_an_outsider_cannot_make_a_setgid_program_in_a_setgid_directory(a, b):
    make(a / "team", 0o2777, 0, TEAM, directory=True)
    with as_user(EVE):
        os.close(os.open(a / "team/program", os.O_CREAT, 0o2755))
    assert mode_of(b / "team/program") == 0o755


def test_a_sticky_directory_protects_each_users_files(a, b):
    a.chmod(0o1777)
    make(a / "adas", 0o666, ADA)
    make(a / "bens", 0o666, BEN)
    with as_user(BEN):
        for change in ((b / "adas").unlink, lambda: (b / "adas").rename(b / "taken"),
                       lambda: (b / "bens").rename(b / "adas")):
            with fails_with(errno.EPERM):
                change()
        (b / "bens").unlink()
    assert names(a) == ["adas"]


@pytest.mark.parametrize("flags, change", (
    (os.O_WRONLY, lambda fd: put(fd, b"x")),
    (os.O_WRONLY | os.O_APPEND, lambda fd: put(fd, b"x")),
    (os.O_RDWR, lambda fd: put(fd, b"x")),
    (os.O_RDWR, lambda fd: os.ftruncate(fd, 1)),
    (os.O_RDWR, lambda fd: os.posix_fallocate(fd, 0, 100)),
    (os.O_WRONLY | os.O_TRUNC, lambda fd: None),
), ids=("write-only", "append", "read-write", "ftruncate", "fallocate", "O_TRUNC"))
def test_a_users_change_of_content_clears_setuid_and_setgid(a, b, flags, change):
    make(a / "program", 0o6777)
    with as_user(ADA), opened(a / "program", flags) as fd:
        change(fd)
    assert mode_of(a / "program") == mode_of(b / "program") == 0o777


def test_roots_write_keeps_setuid_and_chown_clears_it(a, b):
    make(a / "program", 0o6755)
    with opened(a / "program", os.O_WRONLY) as fd:
        put(fd, b"x")
    assert mode_of(b / "program") == 0o6755
    os.chown(a / "program", ADA, -1)
    assert mode_of(b / "program") == 0o755


def test_trusted_xattrs_are_hidden_from_users(a, b):
    make(a / "file", 0o666)
    os.setxattr(a / "file", "trusted.tag", b"x")
    assert os.listxattr(b / "file") == ["trusted.tag"]
    with as_user(ADA):
        assert os.listxattr(b / "file") == []


def test_an_acl_grants_and_revokes_on_the_other_node_at_once(a, b):
    make(a / "file", 0o600)
    assert access(b / "file", ADA) == ""
    run("setfacl", "-m", f"u:{ADA}:rw,g:{TEAM}:r", a / "file")
    assert access(b / "file", ADA) == "rw"
    assert access(b / "file", BEN, [TEAM]) == "r"
    assert access(b / "file", EVE) == ""
    assert mode_of(b / "file") == 0o660
    run("setfacl", "-x", f"u:{ADA}", a / "file")
    assert access(b / "file", ADA) == ""


def test_chmod_sets_the_acls_mask(a, b):
    make(a / "file", 0o600)
    run("setfacl", "-m", f"u:{ADA}:rw", a / "file")
    assert access(b / "file", ADA) == "rw"
    (a / "file").chmod(0o440)
    assert access(b / "file", ADA) == "r"
    assert acl_of(b / "file") == ["user::r--", f"user:{ADA}:rw-", "group::---", "mask::r--",
                                  "other::---"]


def test_an_acl_that_a_mode_can_express_is_kept_as_the_mode(a, b):
    make(a / "file", 0o600)
    run("setfacl", "--set", "u::rwx,g::rx,o::r", a / "file")
    assert mode_of(b / "file") == 0o754
    assert os.listxattr(b / "file") == []


def test_an_acl_set_from_outside_the_group_clears_setgid(a, b):
    make(a / "program", 0o2755, ADA, TEAM)
    run("setfacl", "-m", f"u:{BEN}:r", a / "program", user=ADA, group=ADA, extra_groups=[])
    assert not (b / "program").stat().st_mode & stat.S_ISGID


def test_a_default_acl_is_inherited_and_overrides_the_umask(a, b):
    a.chmod(0o777)
    assert names(b) == []
    run("setfacl", "--default", "--set", f"u::rwx,u:{BEN}:rwx,g::rx,o::-", a)
    inherited = ["user::rwx", f"user:{BEN}:rwx", "group::r-x", "mask::rwx", "other::---"]
    with as_user(ADA, umask=0o077):
        (b / "sub").mkdir()
        (b / "sub/file").touch()
        os.mkfifo(b / "sub/fifo", 0o640)
        (b / "sub/link").symlink_to("file")
    assert acl_of(a / "sub") == inherited + [f"default:{entry}" for entry in inherited]
    assert acl_of(a / "sub/file") == ["user::rw-", f"user:{BEN}:rwx", "group::r-x", "mask::rw-",
                                      "other::---"]
    assert [mode_of(a / "sub" / name) for name in ("file", "fifo", "link")] == [0o660, 0o640, 0o777]
    assert access(a / "sub/file", BEN) == "rw"

    run("setfacl", "--remove-default", a)
    with as_user(ADA, umask=0o077):
        (b / "private").touch()
    assert mode_of(a / "private") == 0o600


@pytest.mark.parametrize("flags", (os.O_WRONLY, os.O_RDWR, os.O_RDWR | os.O_APPEND))
def test_a_write_drops_file_capabilities(a, b, flags):
    net_raw = (0x02000001).to_bytes(4, "little") + (1 << 13).to_bytes(16, "little")
    (a / "ping").write_bytes(b"program")
    os.setxattr(a / "ping", "security.capability", net_raw)
    with opened(a / "ping", flags) as fd:
        os.write(fd, b"patched")
    assert "security.capability" not in os.listxattr(b / "ping")


def test_a_directory_just_seen_is_judged_by_the_other_nodes_new_owner_and_sticky_bit(a, b):
    for shard in range(4):  # Directories go to the shards in turn, and their names stay on one.
        ours, theirs = a / str(shard), b / str(shard)
        make(theirs, 0o777, owner=ADA, directory=True)
        ours.stat()
        os.chown(theirs, BEN, -1)
        with as_user(ADA), fails_with(errno.EPERM):
            ours.chmod(0o700)
        os.chown(theirs, EVE, -1)
        with as_user(EVE):
            os.utime(ours, (1, 1))
        theirs.chmod(0o1777)
        with as_user(ADA), fails_with(errno.EPERM):
            os.setxattr(ours, "user.note", b"")

        # The node that makes such a change still hears of the other's rename.
        os.chown(ours, ADA, -1)
        theirs.rename(b / f"moved-{shard}")
        assert not ours.exists()


def test_an_open_file_is_judged_by_its_new_owner_when_its_bytes_changed_too(a, b):
    make(b / "file", 0o666, owner=ADA)
    with opened(a / "file"):
        for former, owner in [(ADA, BEN), (BEN, ADA)] * 10:
            (b / "file").write_bytes(b"other")
            os.chown(b / "file", owner, -1)
            with as_user(former), fails_with(errno.EPERM):
                os.utime(a / "file", (1, 1))


def test_a_former_owner_is_refused_though_the_kernel_has_not_heard(a, b):
    acl = bytes.fromhex("02000000" "01000600ffffffff" "04000400ffffffff" "20000000ffffffff")
    changes = [lambda fd: os.fchmod(fd, 0o600), lambda fd: os.fchmod(fd, 0o4666),
               lambda fd: os.utime(fd, (1, 1)), lambda fd: os.fchown(fd, -1, ADA),
               lambda fd: set_times(fd, 1, UTIME_NOW),
               lambda fd: set_times(fd, UTIME_OMIT, UTIME_NOW),
               lambda fd: set_times(fd, UTIME_NOW, UTIME_OMIT),
               lambda fd: os.setxattr(fd, "system.posix_acl_access", acl),
               lambda fd: os.removexattr(fd, "system.posix_acl_access")]
    for number, change in enumerate(changes):
        make(b / str(number), 0o666, owner=ADA)
        with opened(a / str(number)) as fd:
            os.chown(b / str(number), BEN, -1)
            with as_user(ADA), fails_with(errno.EPERM):
                change(fd)
            with as_user(ADA):
                set_times(fd, UTIME_NOW, UTIME_NOW)  # As anybody may who can write.


def test_a_capability_stands_in_for_ownership(a):
    a.chmod(0o1777)
    make(a / "file", 0o666, owner=BEN)
    capable = ("setpriv", f"--reuid={ADA}", "--inh-caps=+fowner", "--ambient-caps=+fowner")
    run(*capable, "chmod", "600", a / "file")
    assert mode_of(a / "file") == 0o600
    run(*capable, "rm", "-f", a / "file")
    assert names(a) == []
