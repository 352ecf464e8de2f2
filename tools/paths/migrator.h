#pragma once

#include <chrono>
#include <functional>

#include "common/proto/migration.pb.h"
#include "common/runtime/result.h"

namespace weft {

// Has a mount migrate one file after another, a step at a time, at a rate that holds across them.
class Migrator {
 public:
  struct Options {
    uint64_t bytes_per_second = 0;  // 0 is no limit.
    int attempts = 1;               // For a file that changes while it is copied.
    bool inherited = false;         // The layouts are directories' defaults.
  };
  using Watcher = std::function<void(const pb::MigrationProgress&)>;

  explicit Migrator(Options options) : options_(options) {}

  // The file is open on a mount. The watcher hears of every step.
  Result<pb::MigrationProgress> migrate(int fd, const pb::LayoutSpec& layout, const Watcher& watch);

 private:
  using Clock = std::chrono::steady_clock;

  Result<pb::MigrationProgress> attempt(int fd, const pb::LayoutSpec& layout, const Watcher& watch);
  void pace(Clock::time_point began, uint64_t bytes) const;

  Options options_;
};

}  // namespace weft
