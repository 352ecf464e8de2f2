#include "client/core/names/metadata_cache.h"

namespace weft::client {
namespace {

// Memory beyond the serialized size: nodes, submessages and the allocator's overhead.
constexpr size_t bytes_per_lease = 512;
constexpr size_t bytes_per_inode = 1024;

}  // namespace

struct MetadataCache::Leased : Link {
  Id id;
  KnownNames names;
  std::optional<pb::Partition> partition;
  std::optional<Place> place;
  Link inodes;
  size_t counted = 0;  // Its share of the cache's bytes, without its inodes.
  bool sealed = false;
};

MetadataCache::MetadataCache(const Session& session, Kernel& kernel, size_t budget_bytes)
    : session_(session), kernel_(kernel), budget_(budget_bytes) {}

MetadataCache::~MetadataCache() = default;

bool MetadataCache::absorb(const pb::Facts& facts, Source source) {
  const ShardId shard{facts.shard()};
  for (const pb::Lease& lease : facts.ended()) drop({shard, LeaseKey::from(lease)});

  const bool current = facts.epoch() != 0 && facts.epoch() == session_.epoch(shard) &&
                       facts.stamp() > stamps_[shard] && now() >= distrust_until_;
  if (!current) {
    if (source == Source::own_change) forget_touched(shard, facts);
    return false;
  }
  stamps_[shard] = facts.stamp();
  make_room();
  if (source == Source::own_change) {
    for (const pb::Inode& inode : facts.inodes()) erase_inode(InodeId{inode.id()});
    for (const auto& partition : facts.partitions()) take_back(InodeId{partition.directory()});
  }
  add(shard, facts);
  return true;
}

void MetadataCache::add(ShardId shard, const pb::Facts& facts) {
  for (const pb::Lease& granted : facts.granted()) {
    const Id id(shard, LeaseKey::from(granted));
    std::unique_ptr<Leased>& lease = leases_[id];
    if (!lease) lease = std::make_unique<Leased>();
    lease->id = id;
    recount(*lease);
  }
  for (const pb::Entry& entry : facts.entries()) {
    if (Leased* lease = held(shard, LeaseKey::names(InodeId{entry.directory()}))) {
      lease->names.set(entry);
      recount(*lease);
    }
    if (S_ISDIR(entry.type())) add_place(shard, entry);
  }
  for (const pb::Partition& partition : facts.partitions()) {
    const InodeId directory{partition.directory()};
    if (Leased* lease = held(shard, LeaseKey::names(directory))) {
      lease->names.set_partition(partition);
      lease->sealed = partition.sealed();
    }
    if (Leased* lease = held(shard, LeaseKey::attributes(directory))) {
      lease->partition = partition;
      lease->sealed = partition.sealed();
    }
  }
  for (const pb::Inode& inode : facts.inodes()) add_inode(shard, inode);
}

void MetadataCache::add_inode(ShardId shard, const pb::Inode& inode) {
  Leased* lease = held(shard, LeaseKey::covering(inode));
  if (lease == nullptr || inode.links() == 0) return;
  const InodeId id{inode.id()};
  if (const auto old = inodes_.find(id); old != inodes_.end()) {
    const pb::Inode& kept = *old->second.inode;
    if (kept.version() == inode.version() && (inode.abridged() || !kept.abridged())) return;
    erase_inode(id);
  }
  CachedInode& cached = inodes_[id];
  cached.inode = std::make_shared<const pb::Inode>(inode);
  cached.lease = lease;
  cached.bytes = bytes_per_inode + inode.ByteSizeLong();
  lease->inodes.push_back(cached);
  bytes_ += cached.bytes;
  if (!inode.sealed()) return;
  sealed_bytes_ += cached.bytes;
  lease->sealed = true;
  touch(*lease);
}

void MetadataCache::add_place(ShardId shard, const pb::Entry& entry) {
  Leased* lease = held(shard, LeaseKey::place(InodeId{entry.inode()}));
  if (lease == nullptr || lease->place) return;
  Place place(InodeId{entry.directory()}, entry.name());
  if (const auto old = places_.find(place); old != places_.end()) drop(old->second->id);
  places_[place] = lease;
  lease->place = std::move(place);
}

void MetadataCache::forget_touched(ShardId shard, const pb::Facts& facts) {
  for (const pb::Entry& entry : facts.entries()) {
    if (Leased* lease = held(shard, LeaseKey::names(InodeId{entry.directory()}))) {
      lease->names.forget(entry.name());
      recount(*lease);
    }
  }
  for (const pb::Partition& partition : facts.partitions()) {
    drop({shard, LeaseKey::attributes(InodeId{partition.directory()})});
  }
  for (const pb::Inode& inode : facts.inodes()) erase_inode(InodeId{inode.id()});
}

void MetadataCache::recall(const pb::RecallRequest& recall) {
  const ShardId shard{recall.shard()};
  if (recall.epoch() == session_.epoch(shard)) {
    stamps_[shard] = std::max(stamps_[shard], recall.stamp());
  }
  for (const pb::Lease& lease : recall.leases()) drop({shard, LeaseKey::from(lease)});
}

void MetadataCache::drop_shard(ShardId shard) {
  stamps_.erase(shard);
  auto lease = leases_.lower_bound({shard, {}});
  while (lease != leases_.end() && lease->first.first == shard) drop((lease++)->first);
}

void MetadataCache::drop_all(Instant until) {
  distrust_until_ = std::max(distrust_until_, until);
  while (!leases_.empty()) drop(leases_.begin()->first);
}

std::optional<Referent> MetadataCache::find(ShardId shard, InodeId directory,
                                            std::string_view name) {
  if (const KnownNames* known = names(shard, directory)) {
    if (const auto referent = known->find(name)) return referent;
  }
  const auto place = places_.find({directory, std::string(name)});
  if (place == places_.end()) return std::nullopt;
  const auto [holder, key] = place->second->id;
  if (usable(holder, key) == nullptr) return std::nullopt;
  return Referent{.inode = key.inode, .type = S_IFDIR};
}

KnownNames* MetadataCache::names(ShardId shard, InodeId directory) {
  Leased* lease = usable(shard, LeaseKey::names(directory));
  return lease == nullptr ? nullptr : &lease->names;
}

InodeRef MetadataCache::inode(InodeId id) {
  const auto cached = inodes_.find(id);
  if (cached == inodes_.end() || now() >= session_.leases_end(home_of(id))) return nullptr;
  touch(*cached->second.lease);
  return cached->second.inode;
}

const pb::Partition* MetadataCache::partition(ShardId shard, InodeId directory) {
  const Leased* lease = usable(shard, LeaseKey::attributes(directory));
  return lease != nullptr && lease->partition ? &*lease->partition : nullptr;
}

Duration MetadataCache::lend_attributes(const pb::Inode& inode, Duration wish) {
  const InodeId id{inode.id()};
  const auto cached = inodes_.find(id);
  if (cached == inodes_.end() || cached->second.inode->version() != inode.version()) return 0s;
  const Instant time = now();
  Instant until = std::min(time + wish, session_.leases_end(home_of(id)));
  for (const auto& range : inode.partitions().ranges()) {
    until = std::min(until, session_.leases_end(ShardId{range.shard()}));
  }
  cached->second.lent = true;
  return std::max<Duration>(until - time, 0s);
}

Duration MetadataCache::lend_place(InodeId parent, std::string_view name, InodeId directory,
                                   Duration wish) {
  const auto place = places_.find({parent, std::string(name)});
  if (place == places_.end() || place->second->id.second.inode != directory) return 0s;
  return std::clamp<Duration>(session_.leases_end(place->second->id.first) - now(), 0s, wish);
}

MetadataCache::Leased* MetadataCache::held(ShardId shard, LeaseKey key) {
  const auto lease = leases_.find({shard, key});
  return lease == leases_.end() ? nullptr : lease->second.get();
}

MetadataCache::Leased* MetadataCache::usable(ShardId shard, LeaseKey key) {
  Leased* lease = held(shard, key);
  if (lease == nullptr || now() >= session_.leases_end(shard)) return nullptr;
  touch(*lease);
  return lease;
}

void MetadataCache::take_back(InodeId id) {
  const auto cached = inodes_.find(id);
  if (cached != inodes_.end() && std::exchange(cached->second.lent, false)) {
    kernel_.drop_attributes(id);
  }
}

void MetadataCache::erase_inode(InodeId id) {
  take_back(id);
  if (const auto cached = inodes_.find(id); cached != inodes_.end()) {
    bytes_ -= cached->second.bytes;
    if (cached->second.inode->sealed()) sealed_bytes_ -= cached->second.bytes;
    inodes_.erase(cached);
  }
}

void MetadataCache::empty(Leased& lease) {
  while (!lease.inodes.alone()) {
    erase_inode(InodeId{static_cast<CachedInode&>(lease.inodes.front()).inode->id()});
  }
  lease.names.shrink();
  recount(lease);
}

void MetadataCache::drop(Id id) {
  const auto found = leases_.find(id);
  if (found == leases_.end()) return;
  Leased& lease = *found->second;
  empty(lease);
  if (lease.partition) take_back(id.second.inode);
  if (lease.place) places_.erase(*lease.place);
  bytes_ -= lease.counted;
  leases_.erase(found);
}

void MetadataCache::recount(Leased& lease) {
  const size_t bytes = bytes_per_lease + lease.names.bytes();
  bytes_ += bytes - std::exchange(lease.counted, bytes);
  touch(lease);
}

void MetadataCache::touch(Leased& lease) {
  (lease.sealed ? sealed_by_use_ : by_use_).push_back(lease);
}

// A lease may be forgotten without telling the shard, whose recall then finds nothing to drop.
void MetadataCache::make_room() {
  while (bytes_ > budget_ && !leases_.empty()) {
    const bool from_sealed =
        by_use_.alone() || (sealed_bytes_ > budget_ / 4 * 3 && !sealed_by_use_.alone());
    auto& oldest = static_cast<Leased&>((from_sealed ? sealed_by_use_ : by_use_).front());
    if (oldest.inodes.alone()) {
      drop(oldest.id);
    } else {
      empty(oldest);
    }
  }
}

}  // namespace weft::client
