#include "server/replication/healer.h"

#include "common/cluster/copies_edits.h"
#include "common/runtime/fault_points.h"
#include "common/runtime/log.h"
#include "server/replication/leftovers.h"
#include "server/replication/listings.h"

namespace weft {
namespace {

constexpr Duration retry_interval = 500ms;

// Healed groups are reported together, since each report makes a new map.
constexpr Duration report_interval = 500ms;
constexpr int max_edits = 1024;

// They fit in a message. A session that was fenced before all of these has long passed any
// deadline.
constexpr size_t max_copied_fences = 4096;

// A group that only moves has all its copies meanwhile.
bool only_moves(const pb::Copies& copies) {
  return is_moving(copies) && !copies.joining().empty() &&
         std::cmp_greater_equal(copies.members_size(), copies.wanted());
}

using Pair = std::pair<pb::DataList::Data, pb::DataList::Data>;

// Ours and theirs by id, as far as both lists go. Gives where to go on.
std::optional<uint64_t> pair_up(const pb::DataList& ours, const pb::DataList& theirs,
                                std::map<uint64_t, Pair>& pairs) {
  for (const auto& data : ours.data()) pairs[data.id()].first = data;
  for (const auto& data : theirs.data()) pairs[data.id()].second = data;
  if (!ours.has_next() && !theirs.has_next()) return std::nullopt;
  const uint64_t next = std::min(ours.has_next() ? ours.next() : UINT64_MAX,
                                 theirs.has_next() ? theirs.next() : UINT64_MAX);
  pairs.erase(pairs.lower_bound(next), pairs.end());
  return next;
}

}  // namespace

Task<> Healer::keep_healing() {
  const ClusterMap& map = roster_.cluster().map();
  while (true) {
    const uint64_t version = map.version();
    bool done = co_await invite();
    done &= co_await heal_groups();
    const Result<bool> freed = co_await free_strays(&roster_, target_);
    if (!freed) {
      log::warning("target {} cannot free a group that it has left: {}", raw(target_),
                   freed.error().message());
    }
    if (freed.value_or(false)) freed_version_ = version;
    done &= freed.value_or(true);
    done &= co_await discard_damaged(&roster_, target_);
    const Instant retry = now() + retry_interval;
    while (map.version() == version && (done || now() < retry)) {
      co_await (done ? roster_.changed().wait() : roster_.changed().wait_until(retry));
    }
  }
}

std::vector<GroupId> Healer::led_groups() const {
  std::vector<GroupId> groups;
  const ChunkStore* store = roster_.store_of(target_);
  if (store == nullptr || !store->health()) return groups;
  const ClusterMap& map = roster_.cluster().map();
  for (const auto& group : map.message().groups()) {
    if (map.leads(target_, GroupId{group.id()})) groups.push_back(GroupId{group.id()});
  }
  return groups;
}

// Says whether there is nobody left to invite, but those that are down.
Task<bool> Healer::invite() {
  pb::EditCopiesRequest request;
  std::map<uint32_t, bool> worth;
  bool done = true;
  for (const GroupId group : led_groups()) {
    const pb::Copies copies = *roster_.cluster().map().copies_of(group);
    pb::CopiesEdit* edit = nullptr;
    for (const uint32_t home : copies.homes()) {
      if (takes_writes(copies, home) || roster_.cluster().map().targets().at(TargetId{home}).down)
        continue;
      done = false;
      if (!worth.contains(home)) worth[home] = co_await roster_.is_worth_inviting(TargetId{home});
      if (!worth[home] || request.edits_size() == max_edits) continue;
      if (edit == nullptr) edit = &add_edit(request, group, copies.epoch(), pb::CopiesEdit::INVITE);
      edit->add_holders(home);
    }
  }
  if (!request.edits().empty())
    std::ignore = co_await roster_.cluster().edit_copies(std::move(request));
  co_return done;
}

// Says whether there was nothing to do. Moves come last, and a long one ends the round, so that
// neither a group that lacks a copy nor the space of those that have left waits for them all.
Task<bool> Healer::heal_groups() {
  pb::EditCopiesRequest healed;
  bool done = true;
  Instant report_at = now() + report_interval;
  const ClusterMap& map = roster_.cluster().map();
  std::vector<GroupId> groups = led_groups();
  std::ranges::sort(groups, {}, [&map](GroupId group) {
    return std::pair(only_moves(*map.copies_of(group)), group);
  });
  for (const GroupId group : groups) {
    if (map.copies_of(group)->compared()) continue;
    done = false;
    const bool move = only_moves(*map.copies_of(group));
    if (const Status status = co_await heal_group(group, healed);
        !status && !status.failed_with(EREMCHG)) {
      log::warning("target {} cannot heal group {}: {}", raw(target_), raw(group),
                   status.error().message());
    } else if (move && now() >= report_at) {
      break;
    }
    if (!healed.edits().empty() && (now() >= report_at || healed.edits_size() == max_edits)) {
      std::ignore = co_await roster_.cluster().edit_copies(std::exchange(healed, {}));
      report_at = now() + report_interval;
    }
  }
  if (!healed.edits().empty())
    std::ignore = co_await roster_.cluster().edit_copies(std::move(healed));
  co_return done;
}

Task<Status> Healer::heal_group(GroupId group, pb::EditCopiesRequest& healed) {
  WEFT_CO_ASSIGN(Turn turn, co_await roster_.lead(group, 0));
  turn.requester = background_work;
  for (const TargetId follower : turn.followers) {
    const Status equal = co_await heal_follower(turn, follower);
    if (equal.failed_with(EIO)) co_return roster_.step_aside(turn, equal.error());
    WEFT_CO_TRY(equal);

    // It may lead one day, and must then refuse the sessions that were fenced in its absence.
    pb::FollowRequest request;
    const auto& fenced = turn.store->fences().oldest_first();
    for (size_t i = fenced.size() - std::min(fenced.size(), max_copied_fences); i < fenced.size();
         ++i) {
      request.add_fenced(raw(fenced[i]));
    }
    request.set_sync(true);
    WEFT_CO_TRY(co_await roster_.call(turn, follower, method::follow_group, std::move(request)));
  }
  if (turn.is_current()) add_edit(healed, group, turn.epoch, pb::CopiesEdit::HEALED);
  co_return {};
}

// Digests that differ only because of a write under way cost a needless copy, and no more.
Task<Status> Healer::heal_follower(const Turn& turn, TargetId follower) {
  for (std::optional<uint64_t> from = 0; from;) {
    pb::PlaceRequest request;
    request.set_data_id(*from);
    WEFT_CO_ASSIGN(const auto theirs,
                   co_await roster_.call(turn, follower, method::list_copy, std::move(request)));
    WEFT_CO_ASSIGN(const auto ours, list_data(*turn.store, {turn.group, DataId{*from}}));
    std::map<uint64_t, Pair> pairs;
    if (theirs.has_next() && theirs.next() <= *from) {
      co_return roster_.drop(turn, follower, {.code = EBADMSG, .cause = "its list is malformed"});
    }
    from = pair_up(ours, theirs, pairs);

    pb::FollowRequest removal;
    TaskGroup heals;
    for (const auto& [id, pair] : pairs) {
      const auto& [our, their] = pair;
      const bool cuts = our.cuts_digest() != their.cuts_digest();
      if (our.deleted() || their.deleted()) {
        if (!their.deleted() || their.allocated_bytes() > 0) removal.add_deleted(id);
      } else if (cuts || our.digest() != their.digest()) {
        heals.start(heal_data(turn, follower, {turn.group, DataId{id}}, cuts,
                              co_await data_window_.acquire()));
      }
    }
    WEFT_CO_TRY(co_await heals.join());
    if (removal.deleted().empty()) continue;
    reached(FaultPoint::delete_healed);
    WEFT_CO_TRY(co_await roster_.call(turn, follower, method::follow_group, std::move(removal),
                                      Roster::Work::lengthy));
  }
  co_return {};
}

Task<Status> Healer::heal_data(const Turn& turn, TargetId follower, DataKey data, bool cuts,
                               Semaphore::Permit permit) {
  const Semaphore::Permit held = std::move(permit);
  Copier::Chunks left;
  if (cuts) {
    Copier::Lock lock(copier_, data, {.first = left.end - 1});  // Every cut locks the last chunk.
    co_await lock.granted();
    reached(FaultPoint::cuts_healed);
    WEFT_CO_TRY(co_await copier_.copy_cuts(turn, follower, data));
  }
  for (Marks marks; left.first < left.end;) {
    WEFT_CO_ASSIGN(const auto differing,
                   co_await copier_.compare(turn, follower, data, left, marks));
    TaskGroup copies;
    for (const uint64_t index : differing) {
      copies.start(heal_chunk(turn, follower, {data, index}, co_await chunk_window_.acquire()));
    }
    WEFT_CO_TRY(co_await copies.join());
  }
  co_return {};
}

Task<Status> Healer::heal_chunk(const Turn& turn, TargetId follower, ChunkKey key,
                                Semaphore::Permit permit) {
  const Semaphore::Permit held = std::move(permit);
  while (turn.is_current() && now() < next_copy_) co_await roster_.changed().wait_until(next_copy_);
  if (!turn.is_current()) co_return fail(EREMCHG);

  const Instant started = now();
  uint64_t bytes = 0;
  {
    Copier::Lock lock(copier_, key.data, {.first = key.index, .end = key.index + 1});
    co_await lock.granted();
    Marks marks;
    WEFT_CO_ASSIGN(bytes, co_await copier_.copy(turn, follower, key, marks));
  }
  reached(FaultPoint::chunk_healed);
  healed_bytes_ += bytes;
  next_copy_ =
      std::max(next_copy_, started) + Duration(Duration(1s).count() * bytes / rate_for(turn.group));
  co_await roster_.schedulers().pay_for_upkeep(turn.target, bytes);
  co_return {};
}

uint64_t Healer::rate_for(GroupId group) const {
  const ClusterMap& map = roster_.cluster().map();
  const uint64_t wished = map.message().move_rate();
  return wished != 0 && only_moves(*map.copies_of(group)) ? wished : bytes_per_second_;
}

}  // namespace weft
