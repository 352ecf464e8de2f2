#pragma once

#include <map>
#include <memory>
#include <unordered_map>

#include "client/core/kernel.h"
#include "client/core/names/known_names.h"
#include "client/core/session.h"
#include "common/proto/lease_key.h"

namespace weft::client {

using InodeRef = std::shared_ptr<const pb::Inode>;

// Names, inodes and partition records, each kept under the lease that covers it and given out only
// while that lease is good. Pointers that it returns are good until the caller suspends.
class MetadataCache : Pinned {
 public:
  enum class Source : uint8_t { read, own_change };

  MetadataCache(const Session& session, Kernel& kernel, size_t budget_bytes);
  ~MetadataCache();

  // Says whether the facts were current. If not, what an own change touched is forgotten.
  bool absorb(const pb::Facts& facts, Source source);

  void recall(const pb::RecallRequest& recall);
  void drop_shard(ShardId shard);

  // Forgets everything, and keeps nothing new until then.
  void drop_all(Instant until = {});

  std::optional<Referent> find(ShardId shard, InodeId directory, std::string_view name);
  KnownNames* names(ShardId shard, InodeId directory);
  InodeRef inode(InodeId id);
  const pb::Partition* partition(ShardId shard, InodeId directory);

  // How long the kernel may keep what was just found here, at most `wish`. Lent attributes are
  // taken back by the cache, and a lent place by whoever handles the recall.
  Duration lend_attributes(const pb::Inode& inode, Duration wish);
  Duration lend_place(InodeId parent, std::string_view name, InodeId directory, Duration wish);

  [[nodiscard]] size_t bytes() const { return bytes_; }

 private:
  struct Leased;
  using Id = std::pair<ShardId, LeaseKey>;
  using Place = std::pair<InodeId, std::string>;

  struct CachedInode : Link {  // In its lease's list.
    InodeRef inode;
    Leased* lease = nullptr;
    size_t bytes = 0;
    bool lent = false;
  };

  Leased* held(ShardId shard, LeaseKey key);
  Leased* usable(ShardId shard, LeaseKey key);
  void add(ShardId shard, const pb::Facts& facts);
  void add_inode(ShardId shard, const pb::Inode& inode);
  void add_place(ShardId shard, const pb::Entry& entry);
  void forget_touched(ShardId shard, const pb::Facts& facts);
  void erase_inode(InodeId id);
  void take_back(InodeId id);
  void empty(Leased& lease);
  void drop(Id id);
  void recount(Leased& lease);
  void touch(Leased& lease);
  void make_room();

  const Session& session_;
  Kernel& kernel_;
  size_t budget_;
  size_t bytes_ = 0;
  size_t sealed_bytes_ = 0;  // Those of sealed inodes.
  Instant distrust_until_;
  std::map<ShardId, uint64_t> stamps_;  // The newest seen from each shard, in its current epoch.
  std::map<Id, std::unique_ptr<Leased>> leases_;
  std::unordered_map<InodeId, CachedInode> inodes_;
  std::map<Place, Leased*> places_;
  Link by_use_;         // Leases, the least recently used first.
  Link sealed_by_use_;  // Those that cover what is sealed, which other work must not push out.
};

}  // namespace weft::client
