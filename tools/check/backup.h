#pragma once

#include <optional>

#include "common/cluster/cluster_view.h"
#include "common/config/config.h"
#include "common/runtime/event_loop.h"

namespace weft::check {

struct BackupSummary {
  uint32_t shards = 0;
  uint64_t inodes = 0;
  uint64_t bytes = 0;
};

// backup.cc
Task<Result<BackupSummary>> back_up(ClusterView* cluster, std::string path);

// Whether a record outlives the processes and clients of its moment, and is not one copy's own.
bool is_backed_up(std::string_view key);

struct RestoreSummary {
  struct Server {
    Config::Meta meta;
    std::optional<std::string> aside;  // Where the store that it had is now.
  };

  int64_t unix_seconds = 0;  // Of the backup.
  std::vector<Server> restored;
};

// restore.cc. Replaces the stores of these servers, whose directories it makes if need be. It
// replaces none until all the new ones are whole.
Result<RestoreSummary> restore(EventLoop& loop, const Config& config,
                               const std::vector<Config::Meta>& servers, const std::string& path);

}  // namespace weft::check
