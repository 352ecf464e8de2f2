#include "meta/transaction/part.h"

#include "meta/shard.h"
#include "meta/store/seal.h"

namespace weft::meta {

Part::Part(Shard& shard, pb::Intent intent, Claims claims, Update update)
    : shard_(shard),
      intent_(std::move(intent)),
      claims_(std::move(claims)),
      update_(std::move(update)) {}

Task<Status> Part::prepare(Commit when, Instant deadline, std::unique_ptr<KeyLocks::Guard> held) {
  guard_ = std::move(held);
  if (!guard_) {
    for (const pb::Change& change : intent_.changes()) add_claims(change, claims_);
    WEFT_CO_ASSIGN(guard_, co_await shard_.key_locks.acquire(std::move(claims_), deadline));
  }
  const SessionId requester{intent_.session()};
  WEFT_CO_ASSIGN(Edit edit, check(when));
  // Judged only once, since it depends on the clock. Repairs have no requester, and pass.
  if (edit.breaks_seal && requester != SessionId{} && when != Commit::as_promised) {
    co_return refusal_by_seal();
  }
  shard_.leases.note_change(edit.leases, requester);
  if (when == Commit::at_once) {
    if (!shard_.leases.held_by_others(edit.leases, requester)) {
      embargo_.emplace(shard_.leases, edit.leases);
      edit_.emplace(std::move(edit));
      co_return {};
    }
    // A busy directory's date may pass during the recall, so its attributes must go too.
    WEFT_CO_ASSIGN(edit, check(Commit::later));
  }
  embargo_.emplace(shard_.leases, edit.leases);
  co_await embargo_->recall(requester);
  co_return {};
}

Result<Edit> Part::check(Commit when) {
  Edit edit(shard_.store);
  edit.is_busy = [this](InodeId directory) { return shard_.leases.is_busy(directory); };
  edit.at_once = when == Commit::at_once;
  for (const pb::Change& change : intent_.changes()) WEFT_TRY(apply(change, edit));
  if (update_) WEFT_TRY(update_(edit));
  return edit;
}

Status Part::commit(Batch extra, pb::Outcome& outcome) {
  std::optional<Edit> checked = std::exchange(edit_, std::nullopt);
  WEFT_ASSIGN(Edit edit, checked ? Result<Edit>(*std::move(checked)) : check(Commit::later));
  std::ranges::move(extra.changes, std::back_inserter(edit.batch.changes));
  WEFT_TRY(edit.commit());
  embargo_.reset();
  guard_.reset();

  for (const InodeId orphan : edit.orphaned) shard_.collector.add_orphan(orphan);
  if (edit.made_garbage) shard_.collector.wake();
  if (edit.marked_for_labelling) shard_.labeller.wake();
  inform(edit, outcome);
  return {};
}

void Part::take_holds() {
  const SessionId session{intent_.session()};
  if (!shard_.sessions.live(session)) return;
  for (const pb::Change& change : intent_.changes()) {
    if (!change.has_relink()) continue;
    shard_.holds.add(session, InodeId{change.relink().inode()}, intent_.token(), pb::Hold::OPEN);
  }
}

void Part::release_holds() {
  const SessionId session{intent_.session()};
  if (!shard_.sessions.live(session)) return;
  pb::Hold hold;
  hold.set_token(intent_.token());
  for (const pb::Change& change : intent_.changes()) {
    if (!change.has_relink()) continue;
    hold.set_inode(change.relink().inode());
    shard_.holds.release(session, hold);
  }
}

void Part::inform(Edit& edit, pb::Outcome& outcome) {
  const SessionId session{intent_.session()};
  Leases& leases = shard_.leases;
  pb::Facts& facts = *outcome.add_facts() = leases.start_facts(session);
  edit.describe(facts);
  for (const pb::Partition& partition : facts.partitions()) shard_.splitter.consider(partition);
  if (!shard_.sessions.live(session)) return;

  for (const InodeId inode : edit.relinked) outcome.add_held(raw(inode));
  const bool stays = std::ranges::any_of(intent_.changes(), &pb::Change::has_recall_place);
  for (const LeaseKey key : edit.leases) {
    if (key.kind == pb::Lease::PLACE && !stays) leases.end(session, key, facts);
  }
  for (const pb::Entry& entry : facts.entries()) {
    if (S_ISDIR(entry.type()))
      leases.offer(session, LeaseKey::place(InodeId{entry.inode()}), facts);
  }
  for (const pb::Inode& inode : facts.inodes()) {
    if (inode.links() == 0) {
      leases.end(session, LeaseKey::attributes(InodeId{inode.id()}), facts);
    } else {
      leases.offer(session, LeaseKey::covering(inode), facts);
    }
  }
  for (const pb::Change& change : intent_.changes()) {
    if (change.has_add_inode() && S_ISREG(change.add_inode().mode()) && intent_.token() != 0) {
      shard_.holds.add(session, InodeId{change.add_inode().id()}, intent_.token(),
                       pb::Hold::EXCLUSIVE_WRITE);
      outcome.add_held(change.add_inode().id());
      shard_.recounter.note_marked(InodeId{change.add_inode().id()});
    } else if (change.has_drop_partition()) {
      leases.end(session, LeaseKey::names(InodeId{change.drop_partition()}), facts);
      leases.end(session, LeaseKey::attributes(InodeId{change.drop_partition()}), facts);
    } else if (change.has_add_partition()) {
      leases.offer(session, LeaseKey::names(InodeId{change.add_partition().directory()}), facts);
      leases.offer(session, LeaseKey::attributes(InodeId{change.add_partition().directory()}),
                   facts);
    }
  }
}

}  // namespace weft::meta
