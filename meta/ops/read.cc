#include "common/kv/numbered.h"
#include "meta/ops/ops.h"
#include "meta/peer_methods.h"
#include "meta/store/inode_check.h"
#include "meta/store/keys.h"

namespace weft::meta {
namespace {

// A page ends once it is this full, which leaves room for one more entry with the largest inode.
constexpr size_t page_size = 30 * kib;
constexpr size_t framing_per_entry = 40;  // With room for a capability.
constexpr int hashes_per_page = 7000;

// The partition that holds the hash, once no transaction may already have changed it.
Task<Result<pb::Partition>> settled_partition(Shard* shard, InodeId directory,
                                              std::optional<uint64_t> hash, Claim changes) {
  WEFT_CO_TRY(co_await shard->key_locks.await_verdicts(key::partition(directory), changes,
                                                       shard->deadline()));
  co_return shard->store.partition(directory, hash);
}

Task<Status> await_inode(Shard* shard, InodeId id) {
  return shard->key_locks.await_verdicts(key::inode(id), Claim::exclusive, shard->deadline());
}

Task<Result<pb::Partition>> await_name(Shard* shard, InodeId directory, std::string_view name) {
  WEFT_CO_TRY(check_name(name));
  WEFT_CO_TRY(co_await shard->key_locks.await_verdicts(key::entry(directory, name),
                                                       Claim::exclusive, shard->deadline()));
  co_return co_await settled_partition(shard, directory, name_hash(name), Claim::exclusive);
}

pb::Facts facts_on_names(Shard& shard, SessionId session, pb::Partition partition) {
  pb::Facts facts = shard.leases.start_facts(session);
  shard.leases.offer(session, LeaseKey::names(InodeId{partition.directory()}), facts);
  *facts.add_partitions() = std::move(partition);
  return facts;
}

// Adds an entry and, where that needs no waiting and no other shard, what it leads to.
Status reveal_entry(Shard& shard, SessionId session, pb::Entry entry, bool abridge,
                    pb::Facts& facts) {
  const InodeId id{entry.inode()};
  const bool is_directory = S_ISDIR(entry.type());
  if (is_directory) shard.leases.offer(session, LeaseKey::place(id), facts);
  *facts.add_entries() = std::move(entry);
  if (id == InodeId{} || home_of(id) != shard.id || shard.key_locks.is_claimed(key::inode(id)) ||
      (is_directory && shard.key_locks.is_claimed(key::partition(id)))) {
    return {};
  }

  WEFT_ASSIGN(pb::Inode inode, shard.store.inode(id));
  if (!check_inode(inode)) return {};  // The name still lists. Asking for the inode says why.
  if (abridge && S_ISREG(inode.mode()) && !inode.inline_data().empty()) {
    inode.clear_inline_data();
    inode.set_abridged(true);
  }
  if (is_directory) {
    WEFT_ASSIGN(*facts.add_partitions(), shard.store.partition(id));
  }
  reveal(shard, session, std::move(inode), facts);
  return {};
}

}  // namespace

void reveal(Shard& shard, SessionId session, pb::Inode inode, pb::Facts& facts) {
  const LeaseKey cover = LeaseKey::covering(inode);
  const bool offered = !facts.granted().empty() && LeaseKey::from(facts.granted(0)) == cover;
  if (inode.links() > 0 && !offered) shard.leases.offer(session, cover, facts);
  *facts.add_inodes() = std::move(inode);
}

Answer<pb::Facts> lookup(Shard* shard, Caller caller, pb::LookupRequest request) {
  const InodeId directory{request.directory()};
  WEFT_CO_ASSIGN(pb::Partition partition, co_await await_name(shard, directory, request.name()));
  WEFT_CO_ASSIGN(pb::Entry entry, shard->store.entry(directory, request.name()));
  pb::Facts facts = facts_on_names(*shard, caller.session, std::move(partition));
  WEFT_CO_TRY(reveal_entry(*shard, caller.session, std::move(entry), false, facts));
  co_return facts;
}

// Away from its home, all that a shard knows of a directory is its own partition.
Answer<pb::Facts> get_attributes(Shard* shard, Caller caller, pb::InodeRequest request) {
  const InodeId id{request.inode()};
  WEFT_CO_TRY(co_await await_inode(shard, id));
  auto partition = co_await settled_partition(shard, id, std::nullopt, Claim::shared);
  if (!partition && !partition.failed_with(ENOENT)) co_return fail(partition.error());

  pb::Facts facts = shard->leases.start_facts(caller.session);
  if (home_of(id) == shard->id) {
    WEFT_CO_ASSIGN(pb::Inode inode, shard->store.inode(id));
    WEFT_CO_TRY(check_inode(inode));
    reveal(*shard, caller.session, std::move(inode), facts);
  } else if (partition) {
    shard->leases.offer(caller.session, LeaseKey::attributes(id), facts);
  }
  if (partition) *facts.add_partitions() = *std::move(partition);
  co_return facts;
}

Answer<pb::ListReply> list(Shard* shard, Caller caller, pb::ListRequest request) {
  const InodeId directory{request.directory()};
  WEFT_CO_ASSIGN(pb::Partition partition,
                 co_await settled_partition(shard, directory, request.from_hash(), Claim::shared));
  pb::ListReply reply;
  pb::Facts& facts = *reply.mutable_facts() =
      facts_on_names(*shard, caller.session, std::move(partition));

  Status revealed;
  size_t size = 0;
  uint64_t last_hash = 0;
  WEFT_CO_TRY(shard->store.scan_entries(
      directory, request.from_hash(), [&](uint64_t hash, pb::Entry entry) {
        // The next page starts at the next hash, so names that share one stay together.
        if (std::exchange(last_hash, hash) != hash && size >= page_size) {
          reply.set_more(true);
          return false;
        }
        const int inodes = facts.inodes_size();
        size += entry.ByteSizeLong() + (framing_per_entry * (S_ISDIR(entry.type()) ? 4 : 1));
        revealed = reveal_entry(*shard, caller.session, std::move(entry), true, facts);
        if (facts.inodes_size() > inodes) size += facts.inodes(inodes).ByteSizeLong();
        return revealed.has_value();
      }));
  WEFT_CO_TRY(revealed);
  co_return reply;
}

Answer<pb::ListHashesReply> list_hashes(Shard* shard, Caller caller, pb::ListRequest request) {
  const InodeId directory{request.directory()};
  WEFT_CO_ASSIGN(pb::Partition partition,
                 co_await settled_partition(shard, directory, request.from_hash(), Claim::shared));
  pb::ListHashesReply reply;
  *reply.mutable_facts() = facts_on_names(*shard, caller.session, std::move(partition));
  WEFT_CO_TRY(scan_numbered_keys<2>(shard->store.records(), make_key(key::entry_tag, directory),
                                    make_key(key::entry_tag, directory, request.from_hash()),
                                    [&reply](std::string_view key, std::string_view /*value*/) {
                                      reply.set_more(reply.hashes_size() == hashes_per_page);
                                      if (!reply.more()) reply.add_hashes(key_number(key, 1));
                                      return !reply.more();
                                    }));
  co_return reply;
}

Answer<pb::Entry> find_entry(Shard* shard, ShardId at, uint64_t directory, std::string name) {
  if (at == shard->id) {
    WEFT_CO_ASSIGN(const pb::Partition partition,
                   co_await await_name(shard, InodeId{directory}, name));
    WEFT_CO_ASSIGN(pb::Entry entry, shard->store.entry(InodeId{directory}, name));
    entry.set_project(partition.project());
    co_return entry;
  }
  pb::LookupRequest request;
  request.set_directory(directory);
  request.set_name(std::move(name));
  co_return co_await shard->cluster.call(method::find_entry, at, std::move(request));
}

Answer<pb::Inode> find_inode(Shard* shard, InodeId id) {
  if (home_of(id) == shard->id) {
    WEFT_CO_TRY(co_await await_inode(shard, id));
    co_return shard->store.inode(id);
  }
  pb::InodeRequest request;
  request.set_inode(raw(id));
  co_return co_await shard->cluster.call(method::find_inode, home_of(id), std::move(request));
}

}  // namespace weft::meta
