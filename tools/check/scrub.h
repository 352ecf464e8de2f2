#pragma once

#include <functional>

#include "common/cluster/cluster_view.h"
#include "common/proto/storage.pb.h"

namespace weft::check {

struct ScrubReport {
  struct Damage {
    pb::ScrubReply::Finding chunk;
    std::vector<std::string> paths;  // None if no file has the data.
  };

  size_t groups = 0;
  size_t groups_done = 0;
  uint64_t checked_bytes = 0;
  std::vector<Damage> damage;
  std::map<GroupId, Error> unchecked;
  Status named;  // Whether the shards could be asked for the paths.
};

// Has every group verify and repair its chunks. `progress` hears of each step.
Task<Result<ScrubReport>> scrub(ClusterView* cluster,
                                std::function<void(const ScrubReport&)> progress);

}  // namespace weft::check
