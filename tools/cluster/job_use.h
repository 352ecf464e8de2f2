#pragma once

#include <map>

#include "common/cluster/cluster_view.h"

// What the targets have done for each job.
namespace weft {

// The counts of each storage reactor at one moment.
struct JobUses {
  std::map<std::pair<NodeId, JobId>, pb::JobUseReply::Job> uses;
  std::map<NodeId, Error> unanswered;
};

// It takes the server key. Those that answer have our map, and so the terms in it.
Task<JobUses> ask_job_uses(ClusterView* cluster);

// Of a server's count, which starts again when the server restarts, or forgets the job.
constexpr uint64_t growth(uint64_t from, uint64_t to) { return to < from ? to : to - from; }

// Such as "slurm:4211", "user:ada" or "user:1000".
Result<JobId> parse_job(const std::string& text);

}  // namespace weft
