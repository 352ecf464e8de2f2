#include "client/core/names/metadata.h"

#include "client/core/client.h"

namespace weft::client {
namespace {

constexpr size_t max_routes = 16384;
constexpr int max_attempts = 8;
constexpr size_t inodes_fetched_at_once = 64;

// A cached name with its inode takes about half of this.
constexpr uint64_t budget_per_listed_name = 2 * kib;

Failure malformed_facts() { return fail(EBADMSG, "a shard's reply lacks what was asked for"); }

InodeRef take_inode(pb::Facts& facts) {
  return std::make_shared<const pb::Inode>(std::move(*facts.mutable_inodes(0)));
}

}  // namespace

bool Metadata::absorb(const pb::Facts& facts, MetadataCache::Source source) {
  for (const pb::Inode& inode : facts.inodes()) {
    if (inode.partitions().ranges_size() > 1) {
      if (routes_.size() == max_routes) routes_.clear();
      routes_.try_emplace(InodeId{inode.id()}, inode.partitions());
    }
    client_.files.observe(inode);
  }
  return client_.cache.absorb(facts, source);
}

ShardId Metadata::route(InodeId directory, uint64_t hash) const {
  const auto map = routes_.find(directory);
  return map == routes_.end() ? home_of(directory) : range_of(map->second, hash).shard;
}

Task<Status> Metadata::learn_route(InodeId directory) {
  const auto facts = co_await fetch(home_of(directory), directory);
  if (facts) co_return {};
  co_return facts.failed_with(ESTALE) ? fail(ENOENT) : fail(facts.error());
}

template <class Request, class Reply>
Task<Result<Reply>> Metadata::ask(Method<Request, Reply> method, InodeId directory, uint64_t hash,
                                  Request request) {
  for (int attempt = 1;; ++attempt) {
    auto reply = co_await client_.session.call(method, route(directory, hash), request);
    if (!reply.failed_with(EREMCHG) || attempt == max_attempts) co_return reply;
    WEFT_CO_TRY(co_await learn_route(directory));
  }
}

Task<Result<pb::Facts>> Metadata::fetch(ShardId shard, InodeId id) {
  pb::InodeRequest request;
  request.set_inode(raw(id));
  WEFT_CO_ASSIGN(pb::Facts facts,
                 co_await client_.session.call(method::get_attributes, shard, std::move(request)));
  if (shard == home_of(id) && facts.inodes().empty()) co_return malformed_facts();
  absorb(facts, MetadataCache::Source::read);
  co_return facts;
}

Task<Result<InodeRef>> Metadata::inode(InodeId id, bool whole) {
  if (InodeRef cached = client_.cache.inode(id); cached && !(whole && cached->abridged())) {
    co_return cached;
  }
  WEFT_CO_ASSIGN(pb::Facts facts, co_await fetch(home_of(id), id));
  co_return take_inode(facts);
}

Task<Result<Attributes>> Metadata::lookup(InodeId directory, std::string name) {
  WEFT_CO_TRY(check_name(name));
  const uint64_t hash = name_hash(name);
  for (int attempt = 1;; ++attempt) {
    InodeId id{};
    if (const auto known = client_.cache.find(route(directory, hash), directory, name)) {
      id = known->inode;
    } else {
      pb::LookupRequest request;
      request.set_directory(raw(directory));
      request.set_name(name);
      WEFT_CO_ASSIGN(pb::Facts facts, co_await ask(method::lookup, directory, hash, request));
      if (facts.entries().empty() || facts.partitions().empty()) co_return malformed_facts();
      if (absorb(facts, MetadataCache::Source::read)) look_ahead(directory, facts);
      id = InodeId{facts.entries(0).inode()};
      if (!facts.inodes().empty() && !S_ISDIR(facts.inodes(0).mode()) && !client_.cache.inode(id)) {
        co_return client_.files.overlay(attributes_of(take_inode(facts)));
      }
    }
    if (id == InodeId{}) co_return fail(ENOENT);

    // The name may have moved on to another inode while we asked about this one.
    Result<Attributes> attributes = co_await stat(id);
    const bool unlinked = attributes ? attributes->links == 0 : attributes.failed_with(ESTALE);
    if (!unlinked || attempt == max_attempts) co_return attributes;
  }
}

std::optional<Attributes> Metadata::stat_cached(InodeId id) {
  InodeRef inode = client_.cache.inode(id);
  if (!inode) return std::nullopt;
  std::vector<pb::Partition> partitions;
  for (const auto& range : inode->partitions().ranges()) {
    const pb::Partition* partition = client_.cache.partition(ShardId{range.shard()}, id);
    if (partition == nullptr) return std::nullopt;
    partitions.push_back(*partition);
  }
  Attributes attributes = attributes_of(std::move(inode), partitions);
  attributes.leased = !attributes.moving;
  return client_.files.overlay(std::move(attributes));
}

Task<Result<Attributes>> Metadata::stat(InodeId id) {
  if (auto cached = stat_cached(id)) co_return *std::move(cached);

  InodeRef inode = client_.cache.inode(id);
  std::vector<pb::Partition> parts;
  if (!inode) {
    WEFT_CO_ASSIGN(pb::Facts facts, co_await fetch(home_of(id), id));
    inode = take_inode(facts);
    parts.assign(facts.partitions().begin(), facts.partitions().end());
  }
  if (inode->links() > 0 && std::cmp_less(parts.size(), inode->partitions().ranges_size())) {
    WEFT_CO_ASSIGN(parts, co_await partitions(inode));
  }
  if (auto cached = stat_cached(id)) co_return *std::move(cached);
  co_return client_.files.overlay(attributes_of(std::move(inode), parts));
}

Task<Result<std::vector<pb::Partition>>> Metadata::partitions(InodeRef directory, bool counted) {
  std::vector<Task<Result<pb::Partition>>> parts;
  for (const auto& range : directory->partitions().ranges()) {
    parts.push_back(partition(ShardId{range.shard()}, InodeId{directory->id()}, counted));
  }
  return gather(std::move(parts));
}

Task<Result<pb::Partition>> Metadata::partition(ShardId shard, InodeId directory, bool counted) {
  const pb::Partition* cached = client_.cache.partition(shard, directory);
  if (cached != nullptr && !(counted && cached->busy())) co_return *cached;
  WEFT_CO_ASSIGN(const pb::Facts facts, co_await fetch(shard, directory));
  co_return facts.partitions().empty() ? pb::Partition() : facts.partitions(0);
}

Task<Result<Page>> Metadata::list(InodeId directory, uint64_t from_hash) {
  if (const KnownNames* known = client_.cache.names(route(directory, from_hash), directory)) {
    if (auto page = known->page(from_hash)) co_return *std::move(page);
  }
  pb::ListRequest request;
  request.set_directory(raw(directory));
  request.set_from_hash(from_hash);
  WEFT_CO_ASSIGN(const pb::ListReply reply,
                 co_await ask(method::list, directory, from_hash, std::move(request)));
  const pb::Facts& facts = reply.facts();
  if (facts.partitions().empty() || (reply.more() && facts.entries().empty())) {
    co_return malformed_facts();
  }

  Page page;
  page.items.reserve(facts.entries_size());
  for (const pb::Entry& entry : facts.entries()) {
    page.items.push_back({.hash = name_hash(entry.name()),
                          .name = entry.name(),
                          .referent = {.inode = InodeId{entry.inode()}, .type = entry.type()}});
  }
  page.next_hash = (reply.more() ? page.items.back().hash : facts.partitions(0).last_hash()) + 1;
  if (absorb(facts, MetadataCache::Source::read)) {
    if (KnownNames* known = client_.cache.names(ShardId{facts.shard()}, directory)) {
      known->mark_listed(from_hash, page.next_hash);
    }
  }
  co_return page;
}

// A directory in which lookups keep missing the cache is being filled, or being walked.
void Metadata::look_ahead(InodeId directory, const pb::Facts& facts) {
  const ShardId shard{facts.shard()};
  KnownNames* known = client_.cache.names(shard, directory);
  const pb::Partition& partition = facts.partitions(0);
  if (known == nullptr || partition.entries() == 0) return;
  if (facts.entries(0).inode() != 0) {
    // Only if the whole directory would fit, or each part would push out the last.
    const uint64_t parts =
        max_name_hash / std::max<uint64_t>(partition.last_hash() - partition.first_hash(), 1);
    const bool fits = partition.entries() <= client_.settings.client_metadata_cache /
                                                 budget_per_listed_name /
                                                 std::max<uint64_t>(parts, 1);
    if (fits && known->note_found()) {
      spawn(fill_listing(
          directory,
          {.shard = shard, .first = partition.first_hash(), .last = partition.last_hash()}));
    }
  } else if (auto filter = known->note_absent()) {
    spawn(fill_filter(shard, directory, partition.first_hash(), std::move(filter)));
  }
}

// The filter belongs to the lease, so it misses no name: our own changes reach it through the
// cache, and anybody else's takes it away.
Task<> Metadata::fill_filter(ShardId shard, InodeId directory, uint64_t first_hash,
                             std::shared_ptr<NameFilter> filter) {
  pb::ListRequest request;
  request.set_directory(raw(directory));
  request.set_from_hash(first_hash);
  while (filter.use_count() > 1 && !filter->whole) {
    const auto reply = co_await client_.session.call(method::list_hashes, shard, request);
    if (!reply || (reply->more() && reply->hashes().empty())) co_return;
    for (const uint64_t hash : reply->hashes()) {
      filter->add(hash);
      request.set_from_hash(hash + 1);
    }
    filter->whole = !reply->more();
  }
}

// A page lacks the inodes that live on other shards, as those of most files that a directory had
// before it split do. They come last, since each costs a call.
Task<> Metadata::fill_listing(InodeId directory, HashRange range) {
  std::vector<InodeId> elsewhere;
  for (uint64_t hash = range.first;
       hash <= range.last && client_.cache.names(range.shard, directory) != nullptr;) {
    const auto page = co_await list(directory, hash);
    if (!page) co_return;
    for (const Page::Item& item : page->items) {
      const Referent& child = item.referent;
      if (!S_ISDIR(child.type) && home_of(child.inode) != range.shard) {
        elsewhere.push_back(child.inode);
      }
    }
    hash = page->next_hash;
  }
  while (!elsewhere.empty() && client_.cache.names(range.shard, directory) != nullptr) {
    TaskGroup fetches;
    for (size_t n = std::min(elsewhere.size(), inodes_fetched_at_once); n > 0; --n) {
      fetches.start(status_of(inode(elsewhere.back())));
      elsewhere.pop_back();
    }
    const Status fetched = co_await fetches.join();
    // A file that was removed meanwhile is no reason to stop.
    if (!fetched && !fetched.failed_with(ESTALE)) co_return;
  }
}

}  // namespace weft::client
