#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/disk/file_disk.h"
#include "tools/cli/command.h"

// The folder in which a mount keeps its cache of file data.
namespace weft {

inline constexpr cli::Flag cache_flag{"--cache", "DIR",
                                      "Keep what is read in this folder, on a local drive"};
inline constexpr cli::Flag cache_size_flag{"--cache-size", "SIZE",
                                           "How much it may take there, such as 800G"};

struct CacheWish {
  std::string dir;
  uint64_t size_bytes = 0;

  // Nothing if neither flag is given.
  static Result<std::optional<CacheWish>> from(const cli::Arguments& arguments);
};

// One mount's claim on a folder. Destroy the reactor's tasks before it.
class CacheFolder {
 public:
  // Fails for a folder that is the wrong choice: in use, not ours, or with other data. One on a
  // drive that is full or broken has no disk, and says why.
  static Result<CacheFolder> open(EventLoop& loop, const std::string& dir);

  [[nodiscard]] Disk* disk() const { return disk_.get(); }
  [[nodiscard]] const std::string& trouble() const { return trouble_; }

 private:
  Status attach(EventLoop& loop, const std::string& dir);

  Descriptor lock_;
  std::unique_ptr<Ring> ring_;
  std::unique_ptr<FileDisk> disk_;
  std::string trouble_;
};

}  // namespace weft
