#pragma once

#include <cstdint>
#include <string>

#include "common/rpc/requester.h"
#include "common/runtime/clock.h"

namespace weft::trace {

// Where a record's time went. The parts add up to its duration.
struct Split {
  Duration client{};    // In the mount, or waiting there for anything but a server.
  Duration network{};   // What the server did not account for, and its transfers of data.
  Duration queue{};     // At a storage server, for a buffer or for the job's turn.
  Duration disk{};      // The rest of a storage server's time.
  Duration metadata{};  // All of the time in a shard or the coordinator.
};

// One operation that the kernel asked of a mount, or one call that the mount made to a server.
// What does not apply is 0 or empty. The comments give the keys in JSON where they differ.
struct Record {
  enum class Kind : uint8_t { operation, call };

  Kind kind = Kind::operation;  // "kind": "op" or "call".
  int64_t time_ns = 0;  // When it began, since 1970. Records come in the order of their ends.
  Duration duration{};  // "duration_ns"
  JobId job{};          // As text: "slurm:4211", "user:1000", "background" or "unknown".
  uint32_t uid = 0;
  uint32_t thread = 0;  // "tid". The opener's, for what the kernel does by itself, like a release.

  // An operation as the metrics name it ("lookup", "read", "flush", "release"), or a call's method.
  std::string op;

  // From the top of the mount, which is "/": "/data/a.bin". Empty if it is not known, and for
  // calls. An operation on a handle has the name by which the file was opened.
  std::string path;

  // The new path of a rename or a link, the content of a symlink, or the name of an xattr.
  std::string to;

  uint64_t inode = 0;   // For a lookup, or what makes a name, the inode that it gave.
  uint64_t handle = 0;  // Given by open, create and opendir. A mount never gives one twice.
  uint64_t offset = 0;  // Of read, write, readdir, fallocate and lseek.
  uint64_t length = 0;  // Asked for by read, write, readdir, fallocate and the xattr operations.
  uint64_t bytes = 0;   // Moved by a read or a write, be it an operation or a call.

  // The file's size as lookup, getattr, setattr, open and create leave it.
  uint64_t size = 0;

  // open, create, read and write: O_*. rename: RENAME_*. fallocate: FALLOC_FL_*. lseek: whence.
  // setattr: FATTR_* of <linux/fuse.h>. fsync: 1 for data only. setxattr: XATTR_*.
  uint32_t flags = 0;

  // Type and permissions, as lookup, getattr, setattr and whatever makes a name leave them.
  uint32_t mode = 0;

  int error = 0;  // "errno". Beside it, "result" is "ok" or a name such as "ENOENT".

  // "target 3", "shard 0", "storage 1" or "coordinator 0". For an operation, the one that it
  // waited for longest, and empty if it waited for none.
  std::string server;

  Split split;  // "client_ns", "network_ns", "queue_ns", "disk_ns" and "metadata_ns".
};

// One JSON object, without a newline. It always has "kind", "time_ns", "duration_ns", "job", "uid",
// "tid", "op", "path", "inode", "offset", "length", "server", the split, "errno" and "result". The
// other keys are left out while they are 0 or empty.
//
// In a "path" or a "to" that is not UTF-8, each stray byte becomes U+FFFD, and "path_hex" or
// "to_hex" follows with all of its bytes. No control character is printed as it is.
void append_json_line(const Record& record, std::string& text);

// A trace has one more kind of line, wherever records were lost: {"kind":"dropped","count":12}
std::string dropped_line(uint64_t count);

}  // namespace weft::trace
