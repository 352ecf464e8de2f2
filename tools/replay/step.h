#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "common/runtime/clock.h"

namespace weft::replay {

// clang-format off
enum class Op : uint8_t {
  lookup, getattr, setattr, readlink, statfs,
  mkdir, mknod, symlink, link, rename, unlink, rmdir,
  create, open, read, write, fallocate, fsync, flush, release,
  opendir, readdir, fsyncdir, releasedir,
  setxattr, getxattr, listxattr, removexattr,
  getlk, setlk, setlkw, lseek, ioctl, other,
};

inline constexpr auto op_names = std::to_array<std::string_view>({
  "lookup", "getattr", "setattr", "readlink", "statfs",
  "mkdir", "mknod", "symlink", "link", "rename", "unlink", "rmdir",
  "create", "open", "read", "write", "fallocate", "fsync", "flush", "release",
  "opendir", "readdir", "fsyncdir", "releasedir",
  "setxattr", "getxattr", "listxattr", "removexattr",
  "getlk", "setlk", "setlkw", "lseek", "ioctl", "other",
});
// clang-format on
static_assert(op_names.size() == static_cast<size_t>(Op::other) + 1);

constexpr std::string_view name_of(Op op) { return op_names[static_cast<size_t>(op)]; }

template <class... Ops>
constexpr bool is_any(Op op, Ops... ops) {
  return ((op == ops) || ...);
}

constexpr bool changes_names(Op op) { return op >= Op::mkdir && op <= Op::create; }
constexpr bool has_two_paths(Op op) { return is_any(op, Op::link, Op::rename); }
constexpr bool opens(Op op) { return is_any(op, Op::create, Op::open, Op::opendir); }
constexpr bool closes(Op op) { return is_any(op, Op::release, Op::releasedir); }
constexpr bool names_xattr(Op op) {
  return is_any(op, Op::setxattr, Op::getxattr, Op::removexattr);
}

// Whether its path is surely known, since the kernel gave a directory and a name.
constexpr bool goes_by_name(Op op) {
  return op == Op::lookup || (changes_names(op) && op != Op::link);
}

// A trace says too little of these to repeat them.
constexpr bool is_opaque(Op op) { return op >= Op::getlk; }

// The replay's own directory, at the top of its tree. No trace may name it.
inline constexpr std::string_view wings = ".weft-wings";

inline constexpr int no_slot = -1;

// The part of a step that is stored as it lies in memory. Most of it is as in trace::Record.
struct Numbers {
  Op op = Op::other;
  bool added = false;     // By the planner, for what the trace left out. It is not measured.
  bool recorded = false;  // By `weft trace`, and not written by hand.
  int error = 0;
  uint32_t flags = 0;
  uint32_t mode = 0;
  int slot = no_slot;  // The descriptor that it opens, uses or closes.
  uint64_t file = 0;   // Stands for the file, under any name.
  uint64_t line = 0;
  uint64_t thread = 0;
  uint64_t inode = 0;
  uint64_t handle = 0;
  uint64_t offset = 0;
  uint64_t length = 0;
  uint64_t bytes = 0;
  uint64_t size = 0;
  std::optional<Duration> time;  // Since any origin.
  std::optional<Duration> duration;
};

// One operation of a trace, which becomes one system call.
struct Step : Numbers {
  // Relative, and without "..". The top is ".". Empty if the trace does not know it.
  std::string path;
  std::string to;  // Such a path, a symlink's content, or an xattr's name.
};

}  // namespace weft::replay
