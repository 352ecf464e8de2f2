#include "meta/data/recounter.h"

#include "common/kv/numbered.h"
#include "common/layout/content.h"
#include "common/layout/layout.h"
#include "common/runtime/log.h"
#include "meta/shard.h"
#include "meta/store/keys.h"

namespace weft::meta {
namespace {

constexpr Duration interval = 1s;
constexpr Duration longest_retry = 1min;
constexpr size_t most_per_batch = 4096;

Task<Status> add_bytes_in(Groups* groups, GroupId group, uint64_t data_id, uint64_t* bytes) {
  return groups->list(group, data_id, data_id + 1, [bytes](const pb::DataList::Data& data) {
    if (!data.deleted()) *bytes += data.allocated_bytes();
  });
}

}  // namespace

Status Recounter::recover() {
  return scan_numbered_keys<1>(shard_.store.records(), make_key(key::written_tag), "",
                               [this](std::string_view key, std::string_view /*value*/) {
                                 const InodeId inode{key_number(key, 0)};
                                 marked_.insert(inode);
                                 ++doubts_[inode];
                                 return true;
                               });
}

void Recounter::start() {
  spawn(keep_unmarking());
  spawn(keep_counting());
}

void Recounter::plan_mark(InodeId inode, Edit& edit) {
  edit.batch.put(make_key(key::written_tag, inode), "");
}

Status Recounter::mark(InodeId inode) {
  if (marked_.contains(inode)) return {};
  Edit edit(shard_.store);
  plan_mark(inode, edit);
  WEFT_TRY(edit.commit());
  note_marked(inode);
  return {};
}

void Recounter::doubt(InodeId inode) {
  if (!shard_.store.inode(inode)) return;
  std::ignore = mark(inode);  // The mark only matters if we restart before the count.
  ++doubts_[inode];
}

Task<Status> Recounter::await_unmarked(InodeId inode, Instant deadline) {
  for (Duration pause = 100us; marked_.contains(inode) || doubts_.contains(inode);
       pause = std::min(2 * pause, interval)) {
    if (now() >= deadline) {
      co_return fail(ETIMEDOUT,
                     R"(its blocks are still being counted after a failure; see "weft status")");
    }
    (doubts_.contains(inode) ? counting_ : unmarking_).wake_all();
    co_await sleep_for(pause);
  }
  co_return {};
}

Task<> Recounter::keep_unmarking() {
  while (true) {
    co_await unmarking_.wait_until(now() + interval);
    for (auto next = marked_.begin(); next != marked_.end(); co_await yield()) {
      Batch batch;
      while (next != marked_.end() && batch.changes.size() < most_per_batch) {
        const InodeId inode = *next++;
        if (doubts_.contains(inode) || shard_.holds.is_written(inode)) continue;
        batch.erase(make_key(key::written_tag, inode));
        marked_.erase(inode);
      }
      // A mark that stays costs a count after the next start.
      if (!batch.changes.empty()) std::ignore = shard_.store.append(std::move(batch));
    }
  }
}

Task<> Recounter::keep_counting() {
  for (Duration pause = interval;;) {
    co_await counting_.wait_until(now() + pause);
    const Status counted = co_await count_all();
    if (!counted) log::warning("cannot count unpublished bytes yet: {}", counted.error().message());
    pause = counted ? interval : std::min(2 * pause, longest_retry);
  }
}

Task<Status> Recounter::count_all() {
  if (doubts_.empty()) co_return {};
  if (shard_.cluster.map().version() == 0) WEFT_CO_TRY(co_await shard_.cluster.refresh());
  Groups groups(shard_.cluster);
  Status pass;
  // Until every session is current, a writer may have a hold that we do not know of.
  for (auto next = doubts_.begin(); next != doubts_.end() && shard_.sessions.all_current();) {
    const auto [id, doubts] = *next++;
    if (shard_.holds.is_written(id)) continue;
    const Status counted = co_await count(&groups, id);
    if (counted || counted.failed_with(ESTALE)) {
      if (doubts_.at(id) == doubts) doubts_.erase(id);
    } else if (!counted.failed_with(EBUSY)) {
      pass = counted;
    }
    co_await yield();
  }
  co_return pass;
}

// Fails with EBUSY if a writer has come meanwhile, whose blocks would be counted twice.
Task<Status> Recounter::count(Groups* groups, InodeId id) {
  WEFT_CO_TRY(co_await shard_.cutter.finish(id, shard_.deadline()));
  WEFT_CO_ASSIGN(const pb::Inode before, shard_.store.inode(id));
  if (!S_ISREG(before.mode()) || is_lost(before) || !check_layout(before.layout())) co_return {};
  uint64_t found = 0;
  TaskGroup counts;
  for (const GroupId group : groups_of(before.layout())) {
    counts.start(add_bytes_in(groups, group, before.data_id(), &found));
  }
  if (const Status counted = co_await counts.join(); !counted) {
    shard_.cluster.refresh_soon();
    co_return counted;
  }
  // An update recalls leases, and nodes cache only striped bytes.
  if (found <= before.allocated_bytes() && before.content() != pb::Inode::STRIPED) co_return {};

  const auto raise = [&](pb::Inode& inode, Edit& /*edit*/) -> Status {
    if (shard_.holds.is_written(id) || inode.data_id() != before.data_id() ||
        inode.data_version() != before.data_version()) {
      return fail(EBUSY);
    }
    inode.set_allocated_bytes(std::max(found, inode.allocated_bytes()));
    restamp(inode);
    // The object may lack what was written and never published. But it is all that a released file
    // has: such blocks are from after a fetch that a power cut or a restore has taken back.
    if (found > 0 && !is_released(inode)) inode.clear_object();
    return {};
  };
  co_return co_await status_of(shard_.leader.update({}, id, raise));
}

}  // namespace weft::meta
