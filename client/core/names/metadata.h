#pragma once

#include "client/core/names/attributes.h"

namespace weft::client {

struct Client;

// Reads the namespace: from the cache where a lease allows it, else from the shard that has it.
class Metadata : Pinned {
 public:
  explicit Metadata(Client& client) : client_(client) {}

  Task<Result<Attributes>> lookup(InodeId directory, std::string name);
  Task<Result<Attributes>> stat(InodeId id);
  Task<Result<Page>> list(InodeId directory, uint64_t from_hash);

  // Unless `counted`, the number of entries may be out of date.
  Task<Result<std::vector<pb::Partition>>> partitions(InodeRef directory, bool counted = false);

  // As current as promised. With `whole`, it has its inline content too.
  Task<Result<InodeRef>> inode(InodeId id, bool whole = false);

  // The shard that holds a hash of the directory, as far as is known. A shard that has split since
  // answers EREMCHG, and then learn_route() asks the directory's home.
  [[nodiscard]] ShardId route(InodeId directory, uint64_t hash) const;
  Task<Status> learn_route(InodeId directory);

  // Every reply's facts pass through here, as soon as they arrive.
  bool absorb(const pb::Facts& facts, MetadataCache::Source source);

 private:
  template <class Request, class Reply>
  Task<Result<Reply>> ask(Method<Request, Reply> method, InodeId directory, uint64_t hash,
                          Request request);
  Task<Result<pb::Facts>> fetch(ShardId shard, InodeId id);
  Task<Result<pb::Partition>> partition(ShardId shard, InodeId directory, bool counted);
  std::optional<Attributes> stat_cached(InodeId id);
  void look_ahead(InodeId directory, const pb::Facts& facts);
  Task<> fill_filter(ShardId shard, InodeId directory, uint64_t first_hash,
                     std::shared_ptr<NameFilter> filter);
  Task<> fill_listing(InodeId directory, HashRange range);

  Client& client_;
  std::map<InodeId, pb::PartitionMap> routes_;  // Of split directories. They need no lease.
};

}  // namespace weft::client
