#pragma once

#include <map>

#include "common/cluster/cluster_view.h"
#include "common/proto/storage.pb.h"

namespace weft::meta {

// For work that visits every group. It waits out a fail-over, but gives up within seconds on a
// target that the coordinator knows to be down, and then does not ask that target again.
class Groups : Pinned {
 public:
  explicit Groups(ClusterView& cluster) : cluster_(cluster) {}

  // Does the work for each group of the map, `width` at a time. Gives those for which it failed.
  Task<std::map<GroupId, Error>> for_each(size_t width, std::function<Task<Status>(GroupId)> work);

  // Visits the group's data from the id `first`, and before `end`.
  Task<Status> list(GroupId group, uint64_t first, uint64_t end,
                    std::function<void(const pb::DataList::Data&)> visit);

  // The request may run more than once.
  template <class Request, class Reply>
  Task<Result<Reply>> call(Method<Request, Reply> method, GroupId group, Request request,
                           Duration timeout) {
    request.set_group(raw(group));
    for (const Instant since = now();;) {
      WEFT_CO_ASSIGN(const TargetId asked, cluster_.map().primary_of(group));
      if (silent_.contains(asked)) co_return fail(silent_.at(asked));
      const bool down = cluster_.map().targets().at(asked).down;
      auto reply =
          co_await cluster_.call(method, group, request, {.timeout = down ? last_chance : timeout});
      if (reply || !co_await is_worth_retrying(group, asked, down, since, reply.error())) {
        co_return reply;
      }
    }
  }

 private:
  static constexpr Duration last_chance = 1s;

  Task<bool> is_worth_retrying(GroupId group, TargetId asked, bool down, Instant since,
                               Error error);

  ClusterView& cluster_;
  std::map<TargetId, Error> silent_;
};

}  // namespace weft::meta
