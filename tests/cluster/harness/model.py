"""Random operations, applied both to a local directory and through one of two mounts.

The local directory is the model. Every errno and every result must match it, except where the
promises leave room:

- Writes reach the other node only after close or fsync, so they are synced before that node
  depends on them. Writes to disjoint bytes, and appends, do not depend on each other.
- A descriptor that was open during the other node's change takes a lock before it reads.
- A node with open files looks at a directory that the other has moved before it renames it.
- The present moment is compared as "now"; atime only as utimens leaves it; and st_blocks and a
  directory's size not at all.
"""

import collections
import contextlib
import dataclasses
import errno
import fcntl
import os
import random
import stat

from harness.files import (KEEP_SIZE, KIB, MIB, PUNCH_HOLE, RENAME_EXCHANGE, RENAME_NOREPLACE,
                           ZERO_RANGE, difference, fallocate, noise, opened, rename)
from harness.processes import as_user

NAMES = "abcdef"
USERS = (61001, 61002)
TEAM = 61000  # The first user's supplementary group.
XATTRS = ("user.a", "user.b")
BOUNDARIES = (0, 0, 4 * KIB, 4 * KIB, 8 * KIB, MIB, 4 * MIB, 5 * MIB, 8 * MIB)
LENGTHS = (1, 7, 100, 100, 4095, 4096, 4097, 16 * KIB + 1, 100_000, MIB + 3)
MAX_APPEND = 512 * KIB
MAX_HANDLES = 12
MAX_PATHS = 60
PAST_NS = 1_500_000_000 * 10**9  # utimens picks times below this, and the clock is above it.

Failure = collections.namedtuple("Failure", "errno")


class Mismatch(AssertionError):
    pass


@dataclasses.dataclass(eq=False)
class Handle:
    """One open file, in the model and on one node."""

    label: str
    node: int
    model_fd: int
    fd: int
    inode: int  # In the model.
    appends: bool
    stale: bool = False
    unpublished: list = dataclasses.field(default_factory=list)  # Of byte ranges.


def outcome(call, argument):
    try:
        return call(argument)
    except OSError as error:
        return Failure(errno.errorcode[error.errno])


def contents(path):
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def xattrs(path):
    return {name: os.getxattr(path, name) for name in os.listxattr(path)}


def listing(path):
    with os.scandir(path) as entries:
        return sorted((entry.name, entry.is_dir(follow_symlinks=False), entry.is_symlink())
                      for entry in entries)


class Model:
    """Drives the operations. The same seed gives the same ones."""

    def __init__(self, seed, reference, mounts):
        self.random = random.Random(seed)
        self.reference, self.mounts = reference, mounts
        self.data = noise(2 * MIB, seed)
        self.history = collections.deque(maxlen=40)
        self.successes = collections.Counter()
        self.steps = 0
        self.node, self.user = 0, 0
        self.paths = {}  # Relative path to the model's lstat.
        self.handles = []
        self.inodes = {}  # The model's inode numbers to the mounts'.
        self.movers = {}  # A directory of the model, by inode number, to the node that moved it.
        self.pins = []  # Keep the model from reusing an inode number.
        self.vague_mtimes = set()  # Kernels differ on whether fallocate moves mtime.
        for root in (reference, mounts[0]):
            root.chmod(0o777)

    def step(self):
        self.steps += 1
        self.survey()
        self.node = self.random.randrange(2)
        user = self.random.choice((0, 0, 0, 0, *USERS))
        self.user = user if os.geteuid() == 0 else 0
        weights = dict(WEIGHTS)
        if len(self.paths) > MAX_PATHS:
            weights.update(unlink=40, rmdir=15)
        (name,) = self.random.choices(list(weights), list(weights.values()))
        if name in ON_HANDLES:
            if not self.handles:
                return
            handle = self.random.choice(self.handles)
            self.node = handle.node
            result = getattr(self, name)(handle)
        else:
            result = getattr(self, name)()
        if not isinstance(result, Failure):
            self.successes[name] += 1

    def audit(self):
        """Compare the whole tree through both mounts."""
        self.survey()
        self.user = 0
        for self.node in (0, 1):
            self.on_path("list", ".", listing)
            for path, info in self.paths.items():
                self.stat(path)
                if not stat.S_ISLNK(info.st_mode):
                    self.on_path("xattrs", path, xattrs)
                self.read_whole(path)

    def close_all(self):
        for fd in self.pins + [fd for each in self.handles for fd in (each.model_fd, each.fd)]:
            with contextlib.suppress(OSError):
                os.close(fd)

    # Comparing.

    def both(self, text, call, model_argument, argument):
        self.history.append(f"{self.steps}: node {'AB'[self.node]}, user {self.user}: {text}")
        groups = [TEAM] if self.user == USERS[0] else []
        with as_user(self.user, groups) if self.user else contextlib.nullcontext():
            want, got = outcome(call, model_argument), outcome(call, argument)
        if isinstance(want, Failure):
            self.history[-1] += f" = {want.errno}"
        return want, got

    def compare(self, want, got):
        if isinstance(want, os.stat_result) and isinstance(got, os.stat_result):
            self.compare_inodes(want.st_ino, got.st_ino)
            want, got = self.attributes(want, want.st_ino), self.attributes(got, want.st_ino)
        if want == got:
            return want
        if isinstance(want, bytes) and isinstance(got, bytes):
            raise Mismatch(difference(got, want))
        raise Mismatch(f"got {got!r:.300}, want {want!r:.300}")

    def compare_inodes(self, model_inode, inode):
        is_weft = self.mounts[0] != self.mounts[1]  # A local stand-in does reuse numbers.
        if is_weft and model_inode not in self.inodes and inode in self.inodes.values():
            raise Mismatch(f"inode number {inode} is used twice")
        if self.inodes.setdefault(model_inode, inode) != inode:
            raise Mismatch(f"inode number {self.inodes[model_inode]} became {inode}")

    def attributes(self, info, model_inode):
        is_set = info.st_mtime_ns < PAST_NS and model_inode not in self.vague_mtimes
        return {"mode": oct(info.st_mode), "uid": info.st_uid, "gid": info.st_gid,
                "links": info.st_nlink, "mtime": info.st_mtime_ns if is_set else "now",
                "size": None if stat.S_ISDIR(info.st_mode) else info.st_size}

    def on_roots(self, text, call):
        return self.compare(*self.both(text, call, self.reference, self.mounts[self.node]))

    def on_path(self, text, path, call):
        return self.on_roots(f"{text} {path}", lambda root: call(root / path))

    def on_handle(self, text, handle, call):
        return self.compare(*self.both(f"{text} {handle.label}", call, handle.model_fd, handle.fd))

    # What the promises require of a program.

    def inode_at(self, path):
        found = outcome(os.stat, self.reference / path)
        return None if isinstance(found, Failure) else found.st_ino

    def elsewhere(self, inode):
        return [each for each in self.handles if each.inode == inode and each.node != self.node]

    def publish(self, inode, matters=lambda handle: True):
        """Sync the other node's writes to the file."""
        for handle in self.elsewhere(inode):
            if handle.unpublished and matters(handle):
                self.history.append(f"{self.steps}: on the other node: fsync {handle.label}")
                os.fsync(handle.fd)
                handle.unpublished.clear()

    def changed(self, inode):
        for handle in self.elsewhere(inode):
            handle.stale = True

    def refresh(self, handle):
        self.publish(handle.inode)
        if handle.stale:
            self.history.append(f"{self.steps}: lock and unlock {handle.label}")
            fcntl.flock(handle.fd, fcntl.LOCK_SH)
            fcntl.flock(handle.fd, fcntl.LOCK_UN)
            handle.stale = False

    def before_renaming(self, path):
        """Gives the inode number, if it is a directory."""
        found = outcome(os.lstat, self.reference / path)
        if isinstance(found, Failure) or not stat.S_ISDIR(found.st_mode):
            return None
        if (self.movers.get(found.st_ino, self.node) != self.node
                and any(handle.node == self.node for handle in self.handles)):
            self.history.append(f"{self.steps}: look at {path}")
            os.lstat(self.mounts[self.node] / path)
        return found.st_ino

    # Choosing.

    def survey(self):
        known = {info.st_ino for info in self.paths.values()}
        self.paths, pending = {}, [""]
        while pending:
            directory = pending.pop()
            for name in sorted(os.listdir(f"{self.reference}/{directory}")):
                path = f"{self.reference}/{directory}{name}"
                info = self.paths[directory + name] = os.lstat(path)
                if info.st_ino not in known:
                    self.pins.append(os.open(path, os.O_PATH | os.O_NOFOLLOW))
                if stat.S_ISDIR(info.st_mode):
                    pending.append(f"{directory}{name}/")

    def old_path(self, is_kind=None):
        """Usually a path that exists and is of this kind."""
        if self.random.random() < 0.1:
            is_kind = None
        found = [path for path, info in self.paths.items() if not is_kind or is_kind(info.st_mode)]
        if not found or self.random.random() < 0.05:
            return self.new_path()
        return self.random.choice(found)

    def new_path(self):
        """A name in some directory, which may be taken."""
        anywhere = self.random.random() < 0.05
        parents = [f"{path}/" for path, info in self.paths.items()
                   if (anywhere or stat.S_ISDIR(info.st_mode)) and path.count("/") < 3]
        return self.random.choice(["", *parents]) + self.random.choice(NAMES)

    def offset(self):
        near = self.random.choice((0, 0, -1, 1, self.random.randint(-5000, 5000)))
        return abs(self.random.choice(BOUNDARIES) + near)

    def some_bytes(self, most=MIB + 3):
        start = self.random.randrange(MIB - 3)
        return self.data[start:start + min(self.random.choice(LENGTHS), most)]

    # Operations on paths.

    def mkdir(self):
        return self.on_path("mkdir", self.new_path(), lambda path: os.mkdir(path, 0o777))

    def rmdir(self):
        return self.on_path("rmdir", self.old_path(stat.S_ISDIR), os.rmdir)

    def unlink(self):
        return self.on_path("unlink", self.old_path(lambda mode: not stat.S_ISDIR(mode)), os.unlink)

    def symlink(self):
        # No target holds "..", so no path leads out of the tree.
        target = "/".join(self.random.choices(NAMES, k=self.random.randint(1, 2)))
        return self.on_path(f"symlink to {target} at", self.new_path(),
                            lambda path: os.symlink(target, path))

    def link(self):
        old, new = self.old_path(stat.S_ISREG), self.new_path()
        return self.on_roots(f"link {old} {new}",
                             lambda root: os.link(root / old, root / new, follow_symlinks=False))

    def rename(self):
        flags = self.random.choice((0, 0, 0, RENAME_NOREPLACE, RENAME_EXCHANGE))
        old = self.old_path()
        new = self.old_path() if flags == RENAME_EXCHANGE else self.new_path()
        directories = {self.before_renaming(path) for path in (old, new)} - {None}
        result = self.on_roots(f"rename {old} {new} flags {flags}",
                               lambda root: rename(root / old, root / new, flags))
        if not isinstance(result, Failure):
            self.movers.update(dict.fromkeys(directories, self.node))
        return result

    def stat(self, path=None):
        path = path or self.old_path()
        self.publish(self.inode_at(path))
        return self.on_path("lstat", path, os.lstat)

    def read_whole(self, path=None):
        path = path or self.old_path()
        self.publish(self.inode_at(path))
        mode = self.paths[path].st_mode if path in self.paths else 0
        read = os.readlink if stat.S_ISLNK(mode) else listing if stat.S_ISDIR(mode) else contents
        return self.on_path(read.__name__, path, read)

    def write_whole(self):
        path, data = self.new_path(), self.some_bytes()
        self.publish(self.inode_at(path))

        def write(file):
            with opened(file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666) as fd:
                return os.write(fd, data)

        result = self.on_path(f"write {len(data)} bytes as", path, write)
        self.changed(self.inode_at(path))
        return result

    def truncate(self):
        path, size = self.old_path(stat.S_ISREG), self.offset()
        self.publish(self.inode_at(path))
        self.changed(self.inode_at(path))
        return self.on_path(f"truncate to {size}", path, lambda file: os.truncate(file, size))

    def chmod(self):
        path = self.old_path()
        if os.path.isdir(self.reference / path):
            mode = self.random.choice((0o777, 0o777, 0o755, 0o770, 0o711, 0o1777, 0o2777))
        else:
            mode = self.random.choice((0o666, 0o666, 0o644, 0o660, 0o600, 0o755))
        return self.on_path(f"chmod {mode:o}", path, lambda file: os.chmod(file, mode))

    def chown(self):
        owner, group = self.random.choice((-1, 0, *USERS)), self.random.choice((-1, TEAM, *USERS))
        if os.geteuid() != 0:
            owner, group = -1, os.getegid()
        return self.on_path(f"lchown {owner}:{group}", self.old_path(),
                            lambda path: os.lchown(path, owner, group))

    def utimens(self):
        path = self.old_path()
        times = (self.random.randrange(PAST_NS), self.random.randrange(PAST_NS))
        self.publish(self.inode_at(path))

        def set_times(file):
            os.utime(file, ns=times, follow_symlinks=False)
            return os.lstat(file).st_atime_ns

        result = self.on_path(f"utimens {times}", path, set_times)
        if not isinstance(result, Failure):
            self.vague_mtimes.discard(os.lstat(self.reference / path).st_ino)
        return result

    def setxattr(self):
        name, value = self.random.choice(XATTRS), self.some_bytes(self.random.randrange(300))
        flags = self.random.choice((0, 0, os.XATTR_CREATE, os.XATTR_REPLACE))
        return self.on_path(f"setxattr {name} flags {flags}", self.old_path(),
                            lambda path: os.setxattr(path, name, value, flags))

    def removexattr(self):
        name = self.random.choice(XATTRS)
        return self.on_path(f"removexattr {name}", self.old_path(),
                            lambda path: os.removexattr(path, name))

    def getxattrs(self):
        return self.on_path("xattrs", self.old_path(), xattrs)

    def open(self):
        if len(self.handles) == MAX_HANDLES:
            self.close(self.handles[0])
        words = [self.random.choice(("RDWR", "RDWR", "RDWR", "WRONLY", "RDONLY"))]
        for word, odds in (("CREAT", 0.5), ("TRUNC", 0.15), ("APPEND", 0.2)):
            if words[0] != "RDONLY" and self.random.random() < odds:
                words.append(word)
        if "CREAT" in words and self.random.random() < 0.3:
            words.append("EXCL")
        flags = sum(getattr(os, f"O_{word}") for word in words)
        path = self.new_path() if "CREAT" in words else self.old_path(stat.S_ISREG)
        if self.handles and self.random.random() < 0.4:
            # Share a file with another descriptor, which chance alone seldom does.
            inode = self.random.choice(self.handles).inode
            path = next((name for name, info in self.paths.items() if info.st_ino == inode), path)
        if "TRUNC" in words:
            self.publish(self.inode_at(path))
            self.changed(self.inode_at(path))

        label = f"file{self.steps}"
        want, got = self.both(f"{label} = open {path} {'|'.join(words)}",
                              lambda root: os.open(root / path, flags, 0o666),
                              self.reference, self.mounts[self.node])
        if isinstance(want, Failure) or isinstance(got, Failure):
            self.pins += [fd for fd in (want, got) if isinstance(fd, int)]
            return self.compare(want, got)
        info = os.fstat(want)
        handle = Handle(label, self.node, want, got, info.st_ino, "APPEND" in words)
        handle.stale = any(other.unpublished for other in self.elsewhere(handle.inode))
        self.handles.append(handle)
        return self.close(handle) if stat.S_ISDIR(info.st_mode) else None

    # Operations on open files.

    def close(self, handle):
        self.handles.remove(handle)
        self.history.append(f"{self.steps}: close {handle.label}")
        os.close(handle.model_fd)
        os.close(handle.fd)

    def fsync(self, handle):
        handle.unpublished.clear()
        self.history.append(f"{self.steps}: fsync {handle.label}")
        os.fsync(handle.fd)

    def write(self, handle):
        if handle.appends:
            data, start = self.some_bytes(MAX_APPEND), os.fstat(handle.model_fd).st_size
            self.publish(handle.inode, lambda other: not other.appends)
            result = self.on_handle(f"append {len(data)} bytes to", handle,
                                    lambda fd: os.write(fd, data))
        else:
            data, start = self.some_bytes(), self.offset()
            self.publish(handle.inode, lambda other: other.appends or any(
                low < start + len(data) and start < high for low, high in other.unpublished))
            result = self.on_handle(f"write {len(data)} bytes at {start} of", handle,
                                    lambda fd: os.pwrite(fd, data, start))
        if not isinstance(result, Failure):
            handle.unpublished.append((start, start + len(data)))
            self.changed(handle.inode)
        return result

    def read(self, handle):
        length, start = self.random.choice(LENGTHS), self.offset()
        self.refresh(handle)
        return self.on_handle(f"read {length} bytes at {start} of", handle,
                              lambda fd: os.pread(fd, length, start))

    def fstat(self, handle):
        self.publish(handle.inode)
        return self.on_handle("fstat", handle, os.fstat)

    def ftruncate(self, handle):
        size = self.offset()
        self.publish(handle.inode)
        self.changed(handle.inode)
        return self.on_handle(f"ftruncate to {size}", handle, lambda fd: os.ftruncate(fd, size))

    def fallocate(self, handle):
        mode = self.random.choice(
            (0, KEEP_SIZE, PUNCH_HOLE | KEEP_SIZE, ZERO_RANGE, ZERO_RANGE | KEEP_SIZE))
        start, length = self.offset(), self.random.choice(LENGTHS)
        self.publish(handle.inode)
        self.changed(handle.inode)
        self.vague_mtimes.add(handle.inode)
        result = self.on_handle(f"fallocate mode {mode}, {length} bytes at {start} of", handle,
                                lambda fd: fallocate(fd, mode, start, length))
        if not isinstance(result, Failure):
            handle.unpublished.append((0, float("inf")))
        return result


ON_HANDLES = {"close": 3, "fsync": 2, "write": 20, "read": 12, "fstat": 4, "ftruncate": 3,
              "fallocate": 4}
WEIGHTS = {"mkdir": 5, "rmdir": 3, "unlink": 5, "symlink": 1, "link": 3, "rename": 10, "stat": 10,
           "read_whole": 8, "write_whole": 4, "truncate": 3, "chmod": 4, "chown": 3, "utimens": 4,
           "setxattr": 5, "removexattr": 5, "getxattrs": 3, "open": 10, **ON_HANDLES}
