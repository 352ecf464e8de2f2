#include "meta/data/sweeper.h"

#include "common/kv/numbered.h"
#include "common/proto/storage_methods.h"
#include "common/runtime/log.h"
#include "meta/store/keys.h"

namespace weft::meta {
namespace {

constexpr size_t width = 4;
constexpr Duration first_retry = 1s;
constexpr Duration longest_retry = 5min;
constexpr Duration delete_timeout = 10s;

}  // namespace

Status Sweeper::recover() {
  return scan_numbered<pb::UnusedIds, 1>(store_.records(), make_key(key::unused_tag), "",
                                         [this](std::string_view key, const pb::UnusedIds& range) {
                                           ranges_[key_number(key, 0)] = range.end();
                                           return true;
                                         });
}

void Sweeper::start() {
  if (!ranges_.empty()) spawn(run());
}

Task<> Sweeper::run() {
  // By then each client knows what was lost, or is fenced.
  while (!co_await sessions_.await_reclaims(now() + settings_.deadline)) {
  }
  co_await sweep_everywhere();
  // What they had already sent may land until its deadline.
  co_await sleep_for(settings_.deadline);
  co_await sweep_everywhere();

  Batch batch;
  for (const auto& [first, end] : ranges_) batch.erase(make_key(key::unused_tag, first));
  std::ignore = store_.append(std::move(batch));  // Else the next start sweeps them again.
}

Task<> Sweeper::sweep_everywhere() {
  std::set<GroupId> swept;
  for (Duration pause = first_retry;; pause = std::min(2 * pause, longest_retry)) {
    if (co_await cluster_.refresh()) {
      Groups groups(cluster_);
      const auto failures =
          co_await groups.for_each(width, std::bind_front(&Sweeper::sweep, this, &groups, &swept));
      if (failures.empty()) co_return;
      log::warning("cannot look for data that a power cut left behind yet: {}",
                   failures.begin()->second.message());
    }
    co_await sleep_for(pause);
  }
}

Task<Status> Sweeper::sweep(Groups* groups, std::set<GroupId>* swept, GroupId group) {
  if (swept->contains(group)) co_return {};
  std::vector<uint64_t> found;
  for (const auto& [first, end] : ranges_) {
    WEFT_CO_TRY(co_await groups->list(group, first, end, [&found](const pb::DataList::Data& data) {
      if (!data.deleted() || data.allocated_bytes() > 0) found.push_back(data.id());
    }));
  }
  while (!found.empty()) {
    pb::DeleteRequest request;
    for (; !found.empty() && request.data_size() < max_deletes_per_request; found.pop_back()) {
      pb::DataRef& data = *request.add_data();
      data.set_group(raw(group));
      data.set_map_version(cluster_.map().version());
      data.set_data_id(found.back());
    }
    WEFT_CO_ASSIGN(const NodeId node, cluster_.map().node_of(group));
    WEFT_CO_TRY(co_await cluster_.endpoint().call(method::delete_data, node, request,
                                                  {.timeout = delete_timeout}));
  }
  swept->insert(group);
  co_return {};
}

}  // namespace weft::meta
