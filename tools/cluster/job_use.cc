#include "tools/cluster/job_use.h"

#include <set>

#include "common/config/quantity.h"
#include "common/proto/cluster_methods.h"
#include "tools/cli/output.h"
#include "tools/host/users.h"

namespace weft {
namespace {

constexpr Duration ask_timeout = 5s;

Task<Status> ask(ClusterView* cluster, NodeId reactor, JobUses* sample) {
  pb::JobUseRequest request;
  request.set_map_version(cluster->map().version());
  const auto reply = co_await cluster->endpoint().call(method::job_use, reactor, request,
                                                       {.timeout = ask_timeout});
  if (!reply) {
    sample->unanswered.emplace(reactor, reply.error());
    co_return {};
  }
  for (const auto& use : reply->jobs()) sample->uses[{reactor, JobId{use.id()}}] = use;
  co_return {};
}

}  // namespace

Task<JobUses> ask_job_uses(ClusterView* cluster) {
  std::set<NodeId> reactors;
  for (const auto& [id, target] : cluster->map().targets()) {
    if (!target.down && target.duty != pb::ClusterMap::RETIRED) reactors.insert(target.reactor);
  }
  JobUses sample;
  TaskGroup calls;
  for (const NodeId reactor : reactors) calls.start(ask(cluster, reactor, &sample));
  std::ignore = co_await calls.join();
  co_return sample;
}

Result<JobId> parse_job(const std::string& text) {
  const std::string rest = text.substr(text.find(':') + 1);
  if (text.starts_with("slurm:")) {
    WEFT_ASSIGN(const int64_t id, parse_integer(rest, 0, UINT32_MAX));
    return slurm_job(static_cast<uint32_t>(id));
  }
  if (text.starts_with("user:")) {
    WEFT_ASSIGN(const uint32_t uid, parse_user(rest));
    return user_job(uid);
  }
  return fail(EINVAL, R"("{}" is not a job, such as slurm:4211 or user:ada)", cli::printable(text));
}

}  // namespace weft
