#include "tools/cluster/holdings.h"

#include <set>

#include "meta/data/groups.h"

namespace weft {
namespace {

constexpr size_t width = 16;

// A group's largest files are those that gain the most from stripes on distinct targets.
constexpr size_t sampled_files = 32;

Task<Status> measure(meta::Groups* groups, Holdings* holdings, GroupId group) {
  Holdings::Group held;
  std::set<std::pair<uint64_t, uint64_t>> largest;
  WEFT_CO_TRY(co_await groups->list(group, 0, UINT64_MAX, [&](const pb::DataList::Data& data) {
    if (data.deleted() || data.allocated_bytes() == 0) return;
    held.bytes += data.allocated_bytes();
    largest.emplace(data.allocated_bytes(), data.id());
    if (largest.size() > sampled_files) largest.erase(largest.begin());
  }));
  for (const auto& [bytes, id] : largest) held.largest.push_back(id);
  holdings->groups[raw(group)] = std::move(held);
  co_return {};
}

}  // namespace

Task<Result<Holdings>> measure_holdings(ClusterView* cluster, const Survey* found,
                                        std::function<bool(const pb::Copies&)> is_needed) {
  Holdings holdings;
  meta::Groups groups(*cluster);
  const auto failures =
      co_await groups.for_each(width, std::bind_front(measure, &groups, &holdings));
  for (const auto& [group, error] : failures) {
    if (!is_needed(*cluster->map().copies_of(group))) continue;
    co_return fail(error.code, "no copy of group {} answers, so it cannot move: {}", raw(group),
                   error.message());
  }
  for (const ServiceState& service : found->services) {
    if (!service.report) continue;
    for (const pb::TargetReport& target : service.report->targets()) {
      if (!target.fault().empty()) continue;
      holdings.targets[target.id()] = {.free_bytes = target.free_bytes(),
                                       .filesystem = target.filesystem()};
    }
  }
  co_return holdings;
}

}  // namespace weft
