#include "meta/transaction/splitter.h"

#include "common/runtime/log.h"
#include "meta/shard.h"
#include "meta/store/keys.h"

namespace weft::meta {
namespace {

// The directory takes no changes during a split, so one that meets a silent shard gives up soon.
constexpr Duration split_timeout = 5s;
constexpr Duration retry_interval = 10s;
constexpr uint64_t max_split_entries = uint64_t{1} << 18;  // The transaction is held in memory.
constexpr int entries_per_change = 128;
constexpr size_t max_running = 4;

bool is_whole(const pb::Partition& partition) {
  return partition.first_hash() == 0 && partition.last_hash() == max_name_hash;
}

// Adds to the plan a new partition with its entries, and to `moved` the entries again.
Status plan_partition(Store& store, const pb::Partition& whole, HashRange range, Plan& plan,
                      std::vector<pb::Entry>& moved) {
  pb::Partition partition;
  partition.set_directory(whole.directory());
  partition.set_first_hash(range.first);
  partition.set_last_hash(range.last);
  partition.set_project(whole.project());
  partition.set_labelling(whole.labelling());
  partition.set_sealed(whole.sealed());
  if (whole.has_immutable_until()) *partition.mutable_immutable_until() = whole.immutable_until();
  std::vector<pb::Change>& changes = plan.changes[range.shard];
  WEFT_TRY(store.scan_entries(
      InodeId{whole.directory()}, range.first, [&](uint64_t hash, pb::Entry entry) {
        if (hash > range.last) return false;
        if (changes.empty() || changes.back().adopt().entries_size() == entries_per_change) {
          changes.emplace_back().mutable_adopt()->set_directory(whole.directory());
        }
        partition.set_entries(partition.entries() + 1);
        partition.set_subdirectories(partition.subdirectories() + int{S_ISDIR(entry.type())});
        *changes.back().mutable_adopt()->add_entries() = entry;
        moved.push_back(std::move(entry));
        return true;
      }));
  *changes.emplace_back().mutable_add_partition() = std::move(partition);
  return {};
}

Status keep_first_range(InodeId directory, const pb::PartitionMap& map,
                        const std::vector<pb::Entry>& moved, Edit& edit) {
  WEFT_ASSIGN(pb::Inode * inode, edit.inode(directory));
  *inode->mutable_partitions() = map;
  WEFT_ASSIGN(pb::Partition * partition, edit.partition(directory));
  partition->set_last_hash(range_at(map, 0).last);
  partition->set_entries(partition->entries() - moved.size());
  edit.leases.insert(LeaseKey::names(directory));
  for (const pb::Entry& entry : moved) {
    partition->set_subdirectories(partition->subdirectories() - int{S_ISDIR(entry.type())});
    pb::Entry gone = entry;
    gone.clear_inode();
    gone.clear_type();
    edit.replace_entry(entry, std::move(gone));
  }
  return {};
}

}  // namespace

void Splitter::consider(const pb::Partition& partition) {
  const InodeId directory{partition.directory()};
  const uint64_t threshold =
      partition.split_entries() != 0 ? partition.split_entries() : shard_.settings.split_entries;
  if (partition.entries() > threshold && is_whole(partition) &&
      partition.entries() <= max_split_entries && shard_.cluster.map().shard_count() > 1 &&
      running_.size() < max_running && running_.insert(directory).second) {
    spawn(split_in_background(directory));
  }
}

Task<> Splitter::split_in_background(InodeId directory) {
  co_await yield();
  if (const Status done = co_await split(directory); !done) {
    log::warning("cannot split directory {} yet: {}", raw(directory), done.error().message());
    co_await sleep_for(retry_interval);
  }
  running_.erase(directory);
}

Task<Status> Splitter::split(InodeId directory) {
  // Locking here first, out of order, is safe: nobody waits on the other shards for this directory.
  Claims claims;
  claims.add(key::inode(directory), Claim::exclusive);
  claims.add(key::partition(directory), Claim::exclusive);
  Plan plan;
  WEFT_CO_ASSIGN(plan.held, co_await shard_.key_locks.acquire(claims, now() + split_timeout));
  WEFT_CO_ASSIGN(const pb::Partition whole, shard_.store.partition(directory));
  if (!is_whole(whole)) co_return {};

  pb::DirectorySpec everywhere;
  everywhere.set_count(-1);
  WEFT_CO_ASSIGN(const pb::PartitionMap map,
                 place_directory(everywhere, shard_.cluster.map().shard_count(),
                                 [this] { return raw(shard_.id); }));
  std::vector<pb::Entry> moved;
  for (int i = 1; i < map.ranges_size(); ++i) {
    WEFT_CO_TRY(plan_partition(shard_.store, whole, range_at(map, i), plan, moved));
  }
  plan.update = [&](Edit& edit) { return keep_first_range(directory, map, moved, edit); };
  co_return co_await status_of(shard_.leader.run({}, std::move(plan), now() + split_timeout));
}

}  // namespace weft::meta
