// What "weft fsck --repair" has a shard do. Each repair is a mutation like any other, with locks
// and recalls, and looks again at what it is about to mend.

#include "meta/admin/admin.h"
#include "meta/ops/ops.h"
#include "meta/peer_methods.h"
#include "meta/store/keys.h"

namespace weft::meta {
namespace {

using Repair = pb::Repair;

Failure changed() { return fail(ECANCELED, "it has changed since it was checked"); }

template <class Planner, class Step>
Task<Status> run(Shard* shard, Planner planner, const Step& step) {
  return status_of(shard->leader.mutate({}, std::bind_front(planner, shard, &step)));
}

Answer<ShardId> shard_of_name(Shard* shard, InodeId directory, std::string_view name) {
  WEFT_CO_ASSIGN(const pb::Inode inode, co_await find_inode(shard, directory));
  if (!is_sound(inode.partitions(), home_of(directory), max_shards)) co_return changed();
  co_return range_of(inode.partitions(), name_hash(name)).shard;
}

// A leader that the cluster lacks will never decide. Any other has the last word.
Task<Status> end_intent(Shard* shard, uint64_t transaction) {
  pb::TransactionRequest request;
  request.set_transaction(transaction);
  const ShardId leader = home_of(InodeId{transaction});
  WEFT_CO_TRY(co_await shard->cluster.refresh());
  if (shard->cluster.map().copies_of(leader) != nullptr) {
    WEFT_CO_ASSIGN(const auto reply,
                   co_await shard->cluster.call(method::get_verdict, leader, request));
    if (reply.verdict() == pb::VerdictReply::UNDECIDED) {
      co_return fail(EBUSY, "shard {} has yet to decide", raw(leader));
    }
    if (reply.verdict() == pb::VerdictReply::COMMITTED) {
      co_return co_await status_of(shard->participant.commit({}, request));
    }
  }
  co_return co_await status_of(shard->participant.abort({}, request));
}

Task<Status> end_decision(Shard* shard, uint64_t transaction) {
  WEFT_CO_TRY(co_await shard->cluster.refresh());
  WEFT_CO_ASSIGN(
      const auto found,
      get_record<pb::Decision>(shard->store.records(), make_key(key::decision_tag, transaction)));
  if (!found) co_return {};
  pb::Decision known;
  for (const uint32_t other : found->participants()) {
    if (shard->cluster.map().copies_of(ShardId{other}) != nullptr) known.add_participants(other);
  }
  co_return co_await shard->leader.commit_durably(transaction, known);
}

Answer<Plan> plan_gather(Shard* shard, const uint64_t* directory) {
  WEFT_CO_TRY(co_await shard->cluster.refresh());
  const InodeId id{*directory};
  Plan plan;
  plan.claims.add(key::inode(id), Claim::exclusive);
  plan.update = [shard, id](Edit& edit) -> Status {
    WEFT_ASSIGN(pb::Inode * inode, edit.inode(id));
    if (!S_ISDIR(inode->mode()) ||
        is_sound(inode->partitions(), shard->id, shard->cluster.map().shard_count())) {
      return changed();
    }
    *inode->mutable_partitions() = spread_over(std::array{shard->id});
    return {};
  };
  co_return plan;
}

Status mend_partition(const Repair::MendPartition& step, Edit& edit) {
  const InodeId directory{step.directory()};
  edit.leases.insert(LeaseKey::names(directory));
  const auto stored = edit.partition(directory);
  if (!stored && !stored.failed_with(ENOENT)) return fail(stored.error());
  if (stored.has_value() != step.has_found()) return changed();
  if (!stored) {
    pb::Partition made = step.wanted();
    made.set_directory(raw(directory));
    edit.add_partition(std::move(made));
    return {};
  }

  pb::Partition& partition = **stored;
  const pb::Partition& found = step.found();
  if (partition.first_hash() != found.first_hash() || partition.last_hash() != found.last_hash()) {
    return changed();
  }
  if (!step.has_wanted()) {
    edit.erase_partition(directory);
    return {};
  }
  const pb::Partition& wanted = step.wanted();
  partition.set_directory(raw(directory));
  partition.set_first_hash(wanted.first_hash());
  partition.set_last_hash(wanted.last_hash());
  partition.set_entries(partition.entries() + wanted.entries() - found.entries());
  partition.set_subdirectories(partition.subdirectories() + wanted.subdirectories() -
                               found.subdirectories());
  return {};
}

Answer<Plan> plan_partition(Shard* shard, const Repair::MendPartition* step) {
  const InodeId id{step->directory()};
  if (!step->has_wanted() && shard->cluster.map().copies_of(home_of(id)) != nullptr) {
    // A split may have made it a true one.
    const auto inode = co_await find_inode(shard, id);
    if (!inode && !inode.failed_with(ESTALE)) co_return fail(inode.error());
    if (inode && inode->links() > 0 &&
        std::ranges::count(inode->partitions().ranges(), raw(shard->id),
                           &pb::PartitionMap::Range::shard) > 0) {
      co_return changed();
    }
  }
  Plan plan;
  plan.claims.add(key::partition(id), Claim::exclusive);
  plan.update = [step](Edit& edit) { return mend_partition(*step, edit); };
  co_return plan;
}

Status check_unchanged(Store& store, const Repair::MendEntry& step) {
  WEFT_ASSIGN(const auto value, store.records().get(step.key()));
  if (value != step.value()) return changed();
  return {};
}

// By its key, which need not be the one that its name should have.
Status erase_entry(const Repair::MendEntry& step, const pb::Entry& entry, Edit& edit) {
  WEFT_TRY(check_unchanged(edit.store(), step));
  const InodeId directory{entry.directory()};
  edit.batch.erase(step.key());
  edit.add_to_totals({.entries = -1});
  edit.leases.insert(LeaseKey::names(directory));
  if (S_ISDIR(entry.type())) edit.leases.insert(LeaseKey::place(InodeId{entry.inode()}));
  const auto partition = edit.partition(directory);
  if (!partition) return partition.failed_with(ENOENT) ? Status() : fail(partition.error());
  (*partition)->set_entries((*partition)->entries() - 1);
  (*partition)->set_subdirectories((*partition)->subdirectories() - int{S_ISDIR(entry.type())});
  return {};
}

Answer<Plan> plan_entry(Shard* shard, const Repair::MendEntry* step) {
  if (!key::is_entry(step->key())) co_return fail(EINVAL, "that is not the key of a name");
  WEFT_CO_TRY(check_unchanged(shard->store, *step));
  const InodeId directory{key_number(step->key(), 0)};
  pb::Entry entry = parse_record<pb::Entry>(step->value()).value_or(pb::Entry());
  entry.set_directory(raw(directory));
  entry.set_name(std::string(key::name_in(step->key())));

  Plan plan;
  if (step->type() != 0) {
    WEFT_CO_ASSIGN(const ShardId owner, co_await shard_of_name(shard, directory, entry.name()));
    if (owner == shard->id && step->key() == key::entry(directory, entry.name())) {
      plan.add(owner, set_entry(entry, entry.inode(), step->type()));
      co_return plan;
    }
    // If the name is taken, the inode loses it, and the next check finds it another.
    WEFT_CO_ASSIGN(const pb::Entry there,
                   co_await find_entry(shard, owner, raw(directory), entry.name()));
    if (there.inode() == 0) plan.add(owner, set_entry(there, entry.inode(), step->type()));
  }
  plan.claims.add(step->key(), Claim::exclusive);
  plan.claims.add(key::partition(directory), Claim::shared);
  plan.update = [step, entry](Edit& edit) { return erase_entry(*step, entry, edit); };
  co_return plan;
}

// Only the root's owner may look inside, as the files in it have lost their directories' modes.
Answer<uint64_t> make_top_directory(Shard* shard, std::string name) {
  WEFT_CO_ASSIGN(const pb::Entry entry,
                 co_await find_entry(shard, shard->id, raw(root_inode), name));
  if (S_ISDIR(entry.type())) co_return entry.inode();
  if (entry.inode() != 0) co_return fail(ENOTDIR, "/{} is not a directory; rename it", name);
  WEFT_CO_ASSIGN(const pb::Inode root, co_await find_inode(shard, root_inode));
  pb::CreateRequest request;
  request.set_directory(raw(root_inode));
  request.set_name(name);
  request.mutable_inode()->set_mode(S_IFDIR | S_IRWXU);
  request.mutable_inode()->set_uid(root.uid());
  request.mutable_inode()->set_gid(root.gid());
  WEFT_CO_ASSIGN(const pb::Outcome outcome, co_await create(shard, {}, std::move(request)));
  co_return outcome.inode();
}

Answer<Plan> plan_links(Shard* shard, const Repair::SetLinks* step) {
  if (step->links() == 0) co_return fail(EINVAL, "a repair cannot delete a file");
  const InodeId id{step->inode()};
  Plan plan;
  if (!step->name().empty()) {
    const InodeId directory{step->parent()};
    WEFT_CO_ASSIGN(const ShardId owner, co_await shard_of_name(shard, directory, step->name()));
    WEFT_CO_ASSIGN(const pb::Inode inode, shard->store.inode(id));
    plan.add(owner, add_entry(directory, step->name(), id, inode.mode() & S_IFMT));
  }
  plan.claims.add(key::inode(id), Claim::exclusive);
  plan.update = [step, id](Edit& edit) -> Status {
    WEFT_ASSIGN(pb::Inode * inode, edit.inode(id));
    if (inode->links() != step->found_links() || inode->parent() != step->found_parent()) {
      return changed();
    }
    inode->set_links(step->links());
    inode->set_parent(step->parent());
    *inode->mutable_ctime() = edit.time();
    if (S_ISDIR(inode->mode())) edit.leases.insert(LeaseKey::place(id));
    edit.batch.erase(make_key(key::orphan_tag, id));
    return {};
  };
  co_return plan;
}

// An id that had been minted, and that no inode named, never comes to be named.
Status drop_data(Shard& shard, const Repair::DropData& step) {
  const std::string key = make_key(key::garbage_tag, step.data_id());
  WEFT_ASSIGN(const auto known, shard.store.records().get(key));
  if (known) return {};
  if (home_of(InodeId{step.data_id()}) == shard.id &&
      key::counter_of(step.data_id()) >= shard.store.head().next_id()) {
    return changed();
  }
  pb::Garbage garbage;
  for (const uint32_t group : std::set(step.groups().begin(), step.groups().end())) {
    garbage.add_groups(group);
  }
  Batch batch;
  batch.put(key, garbage.SerializeAsString());
  WEFT_TRY(shard.store.append(std::move(batch)));
  shard.collector.wake();
  return {};
}

Answer<Plan> plan_labels(Shard* shard, const uint64_t* directory) {
  WEFT_CO_ASSIGN(const pb::Inode inode, co_await find_inode(shard, InodeId{*directory}));
  if (inode.links() == 0 ||
      !is_sound(inode.partitions(), shard->id, shard->cluster.map().shard_count())) {
    co_return changed();
  }
  Plan plan;
  Labeller::plan_directory(inode, inode.project(), plan);
  co_return plan;
}

Status add_to_usage(Store& store, const Repair::AddToUsage& step) {
  const AccountId account{step.account()};
  WEFT_ASSIGN(const pb::Amount share, store.share(account));
  Batch batch;  // Replaces a damaged record, even if it is to stay empty.
  if (share.ByteSizeLong() == 0) batch.erase(make_key(key::share_tag, account));
  return store.append(std::move(batch),
                      {.charges = {{account, {.bytes = step.bytes(), .files = step.files()}}}});
}

Task<Status> take_step(Shard* shard, const Repair& request, pb::RepairReply& reply) {
  switch (request.step_case()) {
    case Repair::kEndIntent:
      co_return co_await end_intent(shard, request.end_intent());
    case Repair::kEndDecision:
      co_return co_await end_decision(shard, request.end_decision());
    case Repair::kAddToTotals: {
      const auto& more = request.add_to_totals();
      co_return shard->store.append(
          {},
          {.entries = more.entries(), .inodes = more.inodes(), .directories = more.directories()});
    }
    case Repair::kGatherDirectory:
      co_return co_await run(shard, plan_gather, request.gather_directory());
    case Repair::kMendPartition:
      co_return co_await run(shard, plan_partition, request.mend_partition());
    case Repair::kMendEntry:
      co_return co_await run(shard, plan_entry, request.mend_entry());
    case Repair::kMakeTopDirectory: {
      WEFT_CO_ASSIGN(const uint64_t made,
                     co_await make_top_directory(shard, request.make_top_directory()));
      reply.set_directory(made);
      co_return {};
    }
    case Repair::kSetLinks:
      co_return co_await run(shard, plan_links, request.set_links());
    case Repair::kDropData:
      co_return drop_data(*shard, request.drop_data());
    case Repair::kAddToUsage:
      co_return add_to_usage(shard->store, request.add_to_usage());
    case Repair::kLabelDirectory:
      co_return co_await run(shard, plan_labels, request.label_directory());
    case Repair::STEP_NOT_SET:
      break;
  }
  co_return co_await shard->store.sync();
}

}  // namespace

bool is_sound(const pb::PartitionMap& map, ShardId home, uint32_t shard_count) {
  std::set<uint32_t> shards;
  for (int i = 0; i < map.ranges_size(); ++i) {
    const auto& range = map.ranges(i);
    const bool follows = i == 0 ? range.first_hash() == 0 && range.shard() == raw(home)
                                : range.first_hash() > map.ranges(i - 1).first_hash();
    if (!follows || range.first_hash() > max_name_hash || range.shard() >= shard_count ||
        !shards.insert(range.shard()).second) {
      return false;
    }
  }
  return !shards.empty();
}

Task<Result<pb::RepairReply>> repair(Shard* shard, Caller /*caller*/, pb::Repair request) {
  WEFT_CO_TRY(shard->snapshots.begin_repair(request.snapshot()));
  pb::RepairReply reply;
  WEFT_CO_TRY(co_await take_step(shard, request, reply));
  co_return reply;
}

}  // namespace weft::meta
