#include "tools/check/scrub.h"

#include <sys/stat.h>

#include "common/kv/record.h"
#include "common/proto/inode.pb.h"
#include "common/proto/storage_methods.h"
#include "meta/data/groups.h"
#include "meta/store/keys.h"
#include "tools/check/paths.h"

namespace weft::check {
namespace {

// Each has one request under way, so jobs keep most of the drives' time.
constexpr size_t least_width = 4;
constexpr size_t targets_per_worker = 2;

constexpr Duration map_timeout = 8s;
constexpr Duration scrub_timeout = 60s;

using Progress = std::function<void(const ScrubReport&)>;

Task<Status> scrub_group(meta::Groups* groups, ScrubReport* report, const Progress* progress,
                         GroupId group) {
  // A scrub may take long, so a quick question finds a server that is gone.
  WEFT_CO_TRY(co_await groups->list(group, UINT64_MAX - 1, UINT64_MAX, [](const auto&) {}));
  pb::ScrubRequest request;
  for (bool more = true; more;) {
    WEFT_CO_ASSIGN(const auto reply,
                   co_await groups->call(method::scrub, group, request, scrub_timeout));
    more = reply.more();
    if (more && std::pair(reply.data_id(), reply.chunk()) <=
                    std::pair(request.data_id(), request.chunk())) {
      co_return fail(EPROTO, "the scrub of group {} does not advance", raw(group));
    }
    request.set_data_id(reply.data_id());
    request.set_chunk(reply.chunk());
    for (const auto& chunk : reply.findings()) report->damage.push_back({.chunk = chunk});
    report->checked_bytes += reply.checked_bytes();
    if (!more) ++report->groups_done;
    (*progress)(*report);
  }
  co_return {};
}

Task<Status> add_paths(ScrubReport* report, Snapshot& snapshot) {
  std::map<uint64_t, InodeId> owners;
  std::set<ShardId> homes;
  for (const auto& damage : report->damage) {
    owners[damage.chunk.data_id()] = {};
    homes.insert(home_of(InodeId{damage.chunk.data_id()}));
  }
  std::set<InodeId> wanted;
  const auto note = [&](std::string_view /*key*/, std::string_view value) {
    const auto inode = parse_record<pb::Inode>(value);
    if (inode && S_ISREG(inode->mode()) && owners.contains(inode->data_id())) {
      wanted.insert(owners[inode->data_id()] = InodeId{inode->id()});
    }
    return Status();
  };
  for (const ShardId shard : snapshot.shards()) {
    if (!homes.contains(shard)) continue;
    WEFT_CO_TRY(co_await snapshot.scan(shard, make_key(meta::key::inode_tag), note));
  }
  WEFT_CO_ASSIGN(auto paths, co_await paths_of(snapshot, std::move(wanted)));
  for (auto& damage : report->damage) damage.paths = paths[owners[damage.chunk.data_id()]];
  co_return {};
}

}  // namespace

Task<Result<ScrubReport>> scrub(ClusterView* cluster, Progress progress) {
  WEFT_CO_TRY(co_await cluster->refresh(map_timeout));
  ScrubReport report{.groups = static_cast<size_t>(cluster->map().message().groups_size())};
  meta::Groups groups(*cluster);
  report.unchecked = co_await groups.for_each(
      std::max(least_width, cluster->map().targets().size() / targets_per_worker),
      std::bind_front(scrub_group, &groups, &report, &progress));
  if (!report.damage.empty()) {
    report.named = co_await Snapshot::with(*cluster, std::bind_front(add_paths, &report));
  }
  std::ranges::sort(report.damage, {}, [](const ScrubReport::Damage& damage) {
    return std::make_tuple(std::cref(damage.paths), damage.chunk.offset(), damage.chunk.target());
  });
  co_return report;
}

}  // namespace weft::check
