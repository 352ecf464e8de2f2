#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "common/runtime/descriptor.h"
#include "common/runtime/result.h"

namespace weft::checkpoint {

// Hears of each piece that has been read or archived, from several threads at once.
using Watcher = std::function<void(uint64_t bytes)>;

// An open directory. Paths below it are relative, and no symlink in them is followed. Every failure
// names its path. Threads may share it.
class Directory {
 public:
  static Result<Directory> open(std::string path);

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::string path_of(std::string_view below) const;
  [[nodiscard]] uint64_t inode() const { return inode_; }
  [[nodiscard]] dev_t device() const { return device_; }

  Result<Directory> enter(const std::string& below) const;
  Result<Directory> make_or_enter(const std::string& name) const;
  Result<std::vector<std::string>> names() const;
  Result<struct stat> status(const std::string& below) const;

  // These three fail with ELOOP for anything but a regular file.
  Result<Descriptor> open_file(const std::string& below, int flags = O_RDONLY) const;
  Result<std::string> read(const std::string& below, size_t limit) const;
  // XXH3-64 of the first `size` bytes, read past the page cache.
  Result<uint64_t> checksum(const std::string& below, uint64_t size, const Watcher& watch) const;

  // Durably, by way of draft_of(name). Writers must take turns.
  Status replace(const std::string& name, std::string_view content) const;
  static std::string draft_of(const std::string& name) { return name + ".new"; }

  // Never onto a name that exists.
  Status move(const std::string& name, const Directory& to, const std::string& new_name) const;
  Status remove(const std::string& below, bool is_directory = false) const;
  Status sync() const;

 private:
  // Where a path's last name is.
  struct Place {
    Descriptor parent;  // Unless that is this directory.
    int fd = -1;
    std::string name;
  };

  Directory() = default;
  static Result<Directory> adopt(Descriptor fd, std::string path);
  Result<Place> place_of(const std::string& below) const;

  Descriptor fd_;
  std::string path_;
  uint64_t inode_ = 0;
  dev_t device_ = 0;
};

// Whether the path led to nothing, or to another kind of thing than was expected.
inline bool is_absent(const Error& error) {
  return error.code == ENOENT || error.code == ESTALE || error.code == ENOTDIR ||
         error.code == ELOOP;
}

inline uint64_t nanoseconds_of(const timespec& time) {
  return (static_cast<uint64_t>(time.tv_sec) * 1'000'000'000) + time.tv_nsec;
}

// Calls `work` with each index below `count`, on a few threads, until one call fails.
Status in_parallel(size_t count, const std::function<Status(size_t)>& work);

}  // namespace weft::checkpoint
