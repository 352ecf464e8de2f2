"""All that a user can see of a stored cluster, as its manifest records it."""

import hashlib
import os
import stat

from harness.cluster import weft_json

# What was under way when the services were killed. The manifest has only the bytes of these.
INTERRUPTED = "interrupted"


def digest(data):
    return hashlib.sha256(data).hexdigest()


def tree(root):
    """Each path with what POSIX says of it. It reads no released file, which would fetch it."""
    found = {}

    def visit(path):
        status = path.lstat()
        facts = found[str(path.relative_to(root))] = {
            "mode": stat.filemode(status.st_mode), "owner": [status.st_uid, status.st_gid],
            "inode": status.st_ino, "links": status.st_nlink,
            "times_ns": [status.st_atime_ns, status.st_mtime_ns, status.st_ctime_ns],
            "xattrs": {name: os.getxattr(path, name, follow_symlinks=False).hex()
                       for name in os.listxattr(path, follow_symlinks=False)}}
        if stat.S_ISLNK(status.st_mode):
            facts["target"] = os.readlink(path)
        elif stat.S_ISDIR(status.st_mode):
            for child in path.iterdir():
                if child != root / INTERRUPTED:
                    visit(child)
        elif stat.S_ISREG(status.st_mode):
            facts.update(size=status.st_size, blocks=status.st_blocks)
            if not path.name.startswith("released"):
                facts["sha256"] = _digest_of_data(path, status.st_size)
        else:
            facts["device"] = status.st_rdev

    visit(root)
    return found


def _digest_of_data(path, size):
    """A huge sparse file has its data at the two ends, and the middle is sampled."""
    piece = 4 << 20
    starts = range(0, size, piece) if size <= 4 * piece else (0, size // 2, size - piece)
    with path.open("rb") as file:
        return digest(b"".join(os.pread(file.fileno(), piece, start) for start in starts))


def answer(question, place):
    """What a command such as "getstripe {}/mnt/file" says, with {} for the cluster's folder."""
    def portable(value):
        if isinstance(value, dict):
            return {key: portable(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(portable, value))
        return value.replace(str(place), "{}") if isinstance(value, str) else value

    return portable(weft_json(*(word.replace("{}", str(place)) for word in question.split())))


def narrowed(got, want):
    """Without the fields that later releases have added."""
    if isinstance(got, dict) and isinstance(want, dict):
        return {key: narrowed(got[key], want[key]) for key in got if key in want}
    if isinstance(got, list) and isinstance(want, list) and len(got) == len(want):
        return list(map(narrowed, got, want))
    return got
