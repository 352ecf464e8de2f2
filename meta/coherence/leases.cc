#include "meta/coherence/leases.h"

#include "common/proto/meta_methods.h"
#include "common/runtime/log.h"

namespace weft::meta {
namespace {

constexpr uint64_t bytes_per_grant = 80;
constexpr size_t leases_per_recall = 1024;

// Long enough for the holder to wait out its kernel's directory entries. Past it, the holder's
// leases are left to lapse.
constexpr Duration recall_timeout = 1500ms;

// A lease recalled this often, each time this soon after the last, costs more than it saves.
constexpr int contended_recalls = 4;
constexpr Duration contention_window = 100ms;

// Sessions that change a directory in turns will go on, so it takes a longer pause to end that.
constexpr Duration turn_window = 500ms;
constexpr int busy_turns = 128;

}  // namespace

Leases::Embargo::Embargo(Leases& leases, std::set<LeaseKey> keys)
    : leases_(leases), keys_(std::move(keys)) {
  for (const LeaseKey key : keys_) ++leases_.embargoes_[key];
}

Leases::Embargo::~Embargo() {
  for (const LeaseKey key : keys_) {
    if (--leases_.embargoes_[key] == 0) leases_.embargoes_.erase(key);
  }
}

// Changes share the recalls that are under way, or a thousand ranks that create in one directory
// would each recall the other 999. That is safe, as the lease has been embargoed ever since.
Task<> Leases::Embargo::recall(SessionId requester) {
  std::map<SessionId, std::vector<LeaseKey>> holders;
  std::vector<Grant> under_way;
  for (const LeaseKey key : keys_) {
    bool recalled = false;
    for (auto grant = leases_.grants_.lower_bound({key, {}});
         grant != leases_.grants_.end() && grant->first == key; ++grant) {
      if (grant->second == requester) continue;
      if (leases_.recalling_.try_emplace(*grant).second) {
        holders[grant->second].push_back(key);
      } else {
        under_way.push_back(*grant);
      }
      recalled = true;
    }
    if (recalled) leases_.note_recall(key);
  }
  TaskGroup recalls;
  for (auto& [session, keys] : holders)
    recalls.start(leases_.recall_from(session, std::move(keys)));
  std::ignore = co_await recalls.join();
  // The last first, since by then most of the others have been answered too.
  for (; !under_way.empty(); under_way.pop_back()) {
    const auto pending = leases_.recalling_.find(under_way.back());
    if (pending != leases_.recalling_.end()) co_await pending->second.wait();
  }
}

Leases::Leases(ShardId shard, Sessions& sessions, Endpoint& endpoint, uint64_t memory_budget)
    : shard_(shard),
      sessions_(sessions),
      endpoint_(endpoint),
      max_grants_(memory_budget / bytes_per_grant) {}

pb::Facts Leases::start_facts(SessionId session) {
  pb::Facts facts;
  facts.set_shard(raw(shard_));
  facts.set_stamp(++stamp_);
  if (const auto found = sessions_.live(session); found && (*found)->current) {
    facts.set_epoch((*found)->epoch);
  }
  return facts;
}

void Leases::offer(SessionId session, LeaseKey key, pb::Facts& facts) {
  if (facts.epoch() == 0 || embargoes_.contains(key)) return;
  if (!grants_.contains({key, session})) {
    if (contended(key) || grants_.size() >= max_grants_) return;
    grants_.emplace(key, session);
    if (!shedding_ && grants_.size() > max_grants_ / 8 * 7) spawn(shed());
  }
  key.copy_to(*facts.add_granted());
}

void Leases::end(SessionId session, LeaseKey key, pb::Facts& facts) {
  if (grants_.erase({key, session}) > 0) key.copy_to(*facts.add_ended());
}

bool Leases::held_by_others(const std::set<LeaseKey>& keys, SessionId requester) const {
  return std::ranges::any_of(keys, [&](LeaseKey key) {
    auto grant = grants_.lower_bound({key, {}});
    if (grant != grants_.end() && *grant == std::pair(key, requester)) ++grant;
    return grant != grants_.end() && grant->first == key;
  });
}

void Leases::drop_session(SessionId session) {
  std::erase_if(grants_, [session](const auto& grant) { return grant.second == session; });
}

Task<Status> Leases::recall_from(SessionId session, std::vector<LeaseKey> keys) {
  for (size_t done = 0; done < keys.size(); done += leases_per_recall) {
    const auto holder = sessions_.live(session);
    if (!holder) break;
    if ((*holder)->current) {
      pb::RecallRequest request;
      request.set_shard(raw(shard_));
      request.set_epoch((*holder)->epoch);
      request.set_stamp(++stamp_);
      for (size_t i = done; i < std::min(keys.size(), done + leases_per_recall); ++i) {
        keys[i].copy_to(*request.add_leases());
      }
      const auto answer = co_await endpoint_.call(method::recall, (*holder)->node(), request,
                                                  {.timeout = recall_timeout});
      if (answer) continue;
      log::warning("letting a client's leases lapse: {}", answer.error().message());
    }
    co_await sessions_.revoke_leases(session);
    break;
  }
  for (const LeaseKey key : keys) {
    grants_.erase({key, session});
    recalling_.extract({key, session}).mapped().wake_all();
  }
  co_return {};
}

// Makes room by recalling leases in turn, so that the table follows what clients use now.
Task<> Leases::shed() {
  shedding_ = true;
  co_await yield();
  while (grants_.size() > max_grants_ / 4 * 3) {
    std::set<LeaseKey> keys;
    auto grant = grants_.lower_bound({shed_cursor_, {}});
    for (; grant != grants_.end() && keys.size() < leases_per_recall; ++grant) {
      keys.insert(grant->first);
    }
    shed_cursor_ = grant == grants_.end() ? LeaseKey() : grant->first;
    Embargo embargo(*this, std::move(keys));
    co_await embargo.recall(SessionId{});
  }
  shedding_ = false;
}

void Leases::note_recall(LeaseKey key) {
  const Instant time = now();
  if (time >= next_contention_sweep_) {
    std::erase_if(contention_, [time](const auto& item) { return item.second.until <= time; });
    next_contention_sweep_ = time + contention_window;
  }
  Contention& contention = contention_[key];
  if (contention.until <= time) contention = {};
  contention.recalls = std::min(contention.recalls + 1, contended_recalls);
  contention.until = std::max(contention.until, time + contention_window);
}

void Leases::note_change(const std::set<LeaseKey>& keys, SessionId changer) {
  for (const LeaseKey key : keys) {
    const auto found = contention_.find(key);
    if (key.kind != pb::Lease::NAMES || found == contention_.end()) continue;
    Contention& contention = found->second;
    if (contention.until <= now() || std::exchange(contention.changer, changer) == changer)
      continue;
    contention.turns = std::min(contention.turns + 1, busy_turns);
    contention.until = now() + turn_window;
  }
}

bool Leases::is_busy(InodeId directory) const {
  const auto found = contention_.find(LeaseKey::names(directory));
  return found != contention_.end() && found->second.turns == busy_turns &&
         found->second.until > now();
}

bool Leases::contended(LeaseKey key) const {
  const auto found = contention_.find(key);
  return found != contention_.end() && found->second.recalls >= contended_recalls &&
         found->second.until > now();
}

}  // namespace weft::meta
