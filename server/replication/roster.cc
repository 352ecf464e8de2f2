#include "server/replication/roster.h"

#include "common/cluster/copies_edits.h"
#include "common/runtime/fault_points.h"
#include "common/runtime/log.h"

namespace weft {
namespace {

constexpr Duration retry_interval = 200ms;

constexpr Duration time_aside = 30s;

// A request waits this long for its group, and is then sent back to look for another primary.
constexpr Duration longest_wait = 5s;

// Whether everyone who may have been serving reads still takes the writes.
bool keeps_all(const pb::Copies* before, const pb::Copies& after) {
  if (after.epoch() == 1) return true;
  return before != nullptr && before->epoch() + 1 == after.epoch() &&
         std::ranges::all_of(holders_of(*before),
                             [&after](uint32_t holder) { return takes_writes(after, holder); });
}

}  // namespace

Roster::Turn::Turn(Turn&& other) noexcept
    : group(other.group),
      epoch(other.epoch),
      target(other.target),
      store(other.store),
      followers(std::move(other.followers)),
      requester(other.requester),
      roster_(other.roster_),
      state_(std::exchange(other.state_, nullptr)) {}

Roster::Turn::~Turn() {
  if (state_ != nullptr && --state_->turns == 0 && epoch != state_->epoch)
    roster_->changed_.wake_all();
}

bool Roster::Turn::is_current() const { return state_->epoch == epoch && !state_->broken; }

Roster::Roster(ClusterView& cluster, std::map<TargetId, ChunkStore*> stores,
               const Settings& settings)
    : cluster_(cluster), stores_(std::move(stores)), settings_(settings) {
  for (const auto& [target, store] : stores_) schedulers_.add(target);
  cluster_.on_change(std::bind_front(&Roster::note_map, this));
  note_map(ClusterMap());
}

void Roster::note_map(const ClusterMap& old) {
  schedulers_.adopt(cluster_.map().message().sharing());
  const auto is_ours = [this](uint32_t target) { return stores_.contains(TargetId{target}); };
  for (const auto& group : cluster_.map().message().groups()) {
    const GroupId id{group.id()};
    const pb::Copies& copies = group.copies();
    if (!groups_.contains(id) && std::ranges::none_of(holders_of(copies), is_ours)) continue;
    Group& state = groups_[id];
    if (std::exchange(state.epoch, copies.epoch()) == copies.epoch()) continue;
    state.broken = false;
    // Without an earlier map we have vouched for nobody since we started.
    if (!keeps_all(old.copies_of(id), copies))
      state.writable_from = (old.version() == 0 ? started_ : now()) + vouch_time;
  }
  changed_.wake_all();
}

ChunkStore* Roster::store_of(TargetId target) const {
  const auto store = stores_.find(target);
  const auto known = cluster_.map().targets().find(target);
  if (store == stores_.end() || known == cluster_.map().targets().end()) return nullptr;
  return known->second.incarnation == store->second->journal().mark().incarnation ? store->second
                                                                                  : nullptr;
}

Failure Roster::epoch_ended(const Turn& turn) {
  return fail(EREMCHG, "the copies of group {} are changing", raw(turn.group));
}

Failure Roster::not_served(GroupId group) const {
  return fail(EREMCHG, "{} does not serve group {} just now",
              name_of(cluster_.endpoint().self().id), raw(group));
}

Task<Result<const pb::Copies*>> Roster::find(GroupId group, uint64_t map_version) {
  // Our own map starts empty, at version 0.
  const uint64_t version = std::max<uint64_t>(map_version, 1);
  if (version > cluster_.map().version())
    std::ignore = co_await cluster_.catch_up(version, longest_wait);
  const pb::Copies* copies = cluster_.map().copies_of(group);
  if (copies == nullptr || version > cluster_.map().version()) co_return not_served(group);
  co_return copies;
}

Task<Result<Roster::Source>> Roster::read(GroupId group, uint64_t map_version,
                                          std::optional<TargetId> member) {
  for (const Instant since = now();;) {
    WEFT_CO_ASSIGN(const pb::Copies* copies, co_await find(group, map_version));
    const TargetId primary{copies->members(0)};
    const Source source{.target = member.value_or(primary),
                        .store = store_of(member.value_or(primary))};
    const bool may_read = source.target == primary ||
                          (copies->compared() && lists(copies->members(), raw(source.target)));
    if (source.store == nullptr || !may_read) co_return not_served(group);
    if (is_alone(*copies)) co_return source;
    if (!source.store->health() && copies->members_size() > 1) co_return not_served(group);

    bool vouched = true;
    for (const uint32_t holder : holders_of(*copies)) {
      const TargetId other{holder};
      if (other == source.target) continue;
      const Vouchers::Word word = vouchers_.word_of(*cluster_.map().node_of(other), since);
      vouched &= word == Vouchers::Word::given;
      if (word == Vouchers::Word::unanswered && source.target == primary) {
        reached(FaultPoint::vouch_unanswered);
        break_epoch(group, other, {.code = ETIMEDOUT, .cause = "it does not answer"});
      }
    }
    if (vouched) co_return source;
    if (!co_await changed_.wait_until(since + settings_.failure_timeout + longest_wait))
      co_return not_served(group);
  }
}

Status Roster::check_not_lost(GroupId group) const {
  if (!cluster_.map().is_lost(group)) return {};
  return fail(EIO, "group {} was lost with a retired target; remove the file, or empty it",
              raw(group));
}

std::optional<Roster::Turn> Roster::take_turn(GroupId group, TargetId target) {
  Group& state = groups_[group];
  if (state.epoch == 0) state.epoch = cluster_.map().copies_of(group)->epoch();
  if (state.turns > 0 && state.turns_epoch != state.epoch) return std::nullopt;
  state.turns_epoch = state.epoch;
  ++state.turns;
  Turn turn(*this, state);
  turn.group = group;
  turn.epoch = state.epoch;
  turn.target = target;
  turn.store = store_of(target);
  return turn;
}

Task<Result<Roster::Turn>> Roster::lead(GroupId group, uint64_t map_version) {
  for (const Instant deadline = now() + longest_wait; now() < deadline;) {
    WEFT_CO_ASSIGN(const pb::Copies* copies, co_await find(group, map_version));
    const TargetId primary{copies->members(0)};
    if (store_of(primary) == nullptr) break;
    const Group& state = groups_.at(group);
    const bool early = now() < state.writable_from;
    if (auto turn = early || state.broken ? std::nullopt : take_turn(group, primary)) {
      if (!is_alone(*copies)) {
        for (const uint32_t holder : holders_of(*copies)) {
          if (holder != raw(primary)) turn->followers.push_back(TargetId{holder});
        }
      }
      co_return *std::move(turn);
    }
    co_await changed_.wait_until(early ? state.writable_from : deadline);
  }
  co_return not_served(group);
}

Task<Result<Roster::Turn>> Roster::follow(pb::Follower follower) {
  const GroupId group{follower.group()};
  const TargetId target{follower.target()};
  for (const Instant deadline = now() + longest_wait; now() < deadline;
       co_await changed_.wait_until(deadline)) {
    WEFT_CO_ASSIGN(const pb::Copies* copies, co_await find(group, follower.map_version()));
    if (copies->epoch() != follower.epoch() || copies->members(0) == raw(target) ||
        !takes_writes(*copies, raw(target)) || store_of(target) == nullptr) {
      break;
    }
    if (auto turn = take_turn(group, target)) co_return *std::move(turn);
  }
  co_return not_served(group);
}

Task<Result<Roster::Turn>> Roster::leave(GroupId group, TargetId target) {
  WEFT_CO_ASSIGN(const pb::Copies* copies, co_await find(group, 0));
  if (store_of(target) != nullptr && !takes_writes(*copies, raw(target))) {
    if (auto turn = take_turn(group, target)) co_return *std::move(turn);
  }
  co_return not_served(group);
}

Failure Roster::drop(const Turn& turn, TargetId holder, const Error& why) {
  if (turn.is_current()) break_epoch(turn.group, holder, why);
  return epoch_ended(turn);
}

Failure Roster::step_aside(const Turn& turn, const Error& why) {
  if (turn.followers.empty()) return fail(why);
  return turn.is_current() ? step_aside(turn.group, turn.target, why) : epoch_ended(turn);
}

Failure Roster::read_failed(GroupId group, TargetId target, const Error& why) {
  const pb::Copies& copies = *cluster_.map().copies_of(group);
  if (why.code != EIO || copies.compared()) return fail(why);
  if (!cluster_.map().leads(target, group)) return not_served(group);
  return copies.members_size() == 1 ? fail(why) : step_aside(group, target, why);
}

// The last member stays, but starts a new epoch, since its followers may now differ from it.
Failure Roster::step_aside(GroupId group, TargetId target, const Error& why) {
  break_epoch(group, target, why);
  if (cluster_.map().copies_of(group)->members_size() == 1) return fail(why);
  reached(FaultPoint::primary_stepped_aside);
  stepped_aside_[target] = {now(), why};
  return not_served(group);
}

Status Roster::standing_of(TargetId target) const {
  const auto found = stepped_aside_.find(target);
  if (found == stepped_aside_.end() || now() >= found->second.first + time_aside) return {};
  return fail(found->second.second);
}

void Roster::break_epoch(GroupId group, TargetId holder, const Error& why) {
  Group& state = groups_.at(group);
  if (std::exchange(state.broken, true)) return;
  if (why.code != EREMCHG) {
    log::warning("group {} leaves target {} behind: {}", raw(group), raw(holder), why.message());
    reached(FaultPoint::follower_dropped);
    dropped_at_[holder] = now();
  }
  spawn(ask_to_drop(group, state.epoch, holder));
}

Task<> Roster::ask_to_drop(GroupId group, uint64_t epoch, TargetId holder) {
  pb::EditCopiesRequest request;
  add_edit(request, group, epoch, pb::CopiesEdit::DROP).add_holders(raw(holder));
  while (groups_.at(group).epoch == epoch) {
    if (const Status edited = co_await cluster_.edit_copies(request); !edited) {
      log::warning("group {} waits for a coordinator: {}", raw(group), edited.error().message());
    }
    co_await sleep_for(retry_interval);
  }
}

Task<bool> Roster::is_worth_inviting(TargetId target) {
  const auto dropped = dropped_at_.find(target);
  if (dropped != dropped_at_.end() && now() < dropped->second + probation) co_return false;
  if (cluster_.map().targets().at(target).down) co_return false;
  co_return (co_await cluster_.endpoint().call(method::vouch, *cluster_.map().node_of(target), {},
                                               {.timeout = vouch_time}))
      .has_value();
}

}  // namespace weft
