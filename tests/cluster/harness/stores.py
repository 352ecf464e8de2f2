"""The records of a stopped cluster's shards, for tests to damage."""

import re
import struct
import subprocess

from harness.cluster import PROGRAM

# Field numbers, from the .proto files.
INODE_LINKS, INODE_ALLOCATED, INODE_PARENT, INODE_DATA, INODE_CUTS = 5, 7, 12, 20, 24
INODE_PROJECT, INODE_LAYOUT, INODE_PARTITIONS = 13, 21, 27
LAYOUT_EXTENT, EXTENT_GROUPS = 1, 3
ENTRY_INODE, ENTRY_TYPE = 3, 4
PARTITION_LAST_HASH, PARTITION_ENTRIES = 3, 4


def key(tag, *numbers):
    return tag.encode() + struct.pack(f">{len(numbers)}Q", *numbers)


def home(inode):
    return inode >> 54


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


# In protobuf the last occurrence of a field wins, so appending one of these changes a record.
def number(field, value):
    return varint(field << 3) + varint(value)


def fixed(field, value):
    return varint(field << 3 | 1) + struct.pack("<Q", value)


def nested(field, value):
    return varint(field << 3 | 2) + varint(len(value)) + value


def fields(record):
    """The last value of each field."""
    found, at = {}, 0

    def take_varint():
        nonlocal at
        value = shift = 0
        while True:
            value, shift, at = value | (record[at] & 127) << shift, shift + 7, at + 1
            if record[at - 1] < 128:
                return value

    while at < len(record):
        field, kind = divmod(take_varint(), 8)
        if kind == 0:
            found[field] = take_varint()
        else:
            size = 8 if kind == 1 else take_varint()
            value, at = record[at:at + size], at + size
            found[field] = int.from_bytes(value, "little") if kind == 1 else value
    return found


class Stores:
    """A dict of records for each shard. Leaving the block stores what was changed in them."""

    def __init__(self, cluster):
        self._name = re.search(r'^(?:cluster|name) = "(.*)"', cluster.config.read_text(), re.M)[1]
        self._dirs = sorted(cluster.directory.glob("meta*/store"))
        self._before = [self._edit(shard, []) for shard in range(len(self._dirs))]
        self.shards = [dict(records) for records in self._before]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for shard, (old, new) in enumerate(zip(self._before, self.shards)):
            self._edit(shard, [f"x{name.hex()}" for name in old.keys() - new.keys()]
                       + [f"x{name.hex()} x{value.hex()}" for name, value in new.items()
                          if old.get(name) != value])

    def _edit(self, shard, lines):
        done = subprocess.run(
            [PROGRAM.with_name("store_edit"), self._dirs[shard], self._name, f"shard {shard}"],
            input="".join(f"{line}\n" for line in lines), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return dict([bytes.fromhex(word[1:]) for word in line.split()]
                    for line in done.stdout.splitlines())

    def inode(self, inode):
        return fields(self.shards[home(inode)][key("I", inode)])

    def change_inode(self, inode, more):
        self.shards[home(inode)][key("I", inode)] += more

    def entry(self, directory, name):
        """The records of the shard that has this name, and its key."""
        (found,) = [(records, stored) for records in self.shards for stored in records
                    if stored[:9] == key("E", directory) and stored[17:] == name.encode()]
        return found
