#include "client/core/file/read_attempts.h"

#include "common/layout/geometry.h"
#include "common/proto/storage_methods.h"
#include "common/runtime/fault_points.h"

namespace weft::client {
namespace {

// Far above a queue on a busy target, since a read that is given up still takes the target's time.
constexpr Duration first_timeout = 2s;
constexpr Duration slow_penalty = 10s;
constexpr Duration refusal_penalty = 250ms;
constexpr Duration refusal_pause = 50ms;
constexpr int max_bad_copies = 4;

// A failure is for the next attempt to find.
Task<> repair(ClusterView* cluster, pb::ScrubRequest chunk) {
  const GroupId group{chunk.group()};
  std::ignore = co_await cluster->call(method::scrub, group, std::move(chunk));
}

}  // namespace

ReadAttempts::ReadAttempts(ClusterView& cluster, Shunned& shunned, Duration deadline,
                           const pb::DataRef& data, uint64_t offset)
    : cluster_(cluster),
      shunned_(shunned),
      retries_(deadline),
      deadline_(now() + deadline),
      timeout_(first_timeout) {
  chunk_.set_group(data.group());
  chunk_.set_data_id(data.data_id());
  chunk_.set_chunk(offset / chunk_size);
  chunk_.set_only(true);
  // Hashed, since a group's chunks lie a fixed number apart.
  turn_ = ((data.data_id() + chunk_.chunk()) * 0x9e3779b97f4a7c15) >> 32;
}

ReadAttempts::Choice ReadAttempts::current_choice() const {
  const pb::Copies* copies = cluster_.map().copies_of(GroupId{chunk_.group()});
  if (copies == nullptr) return {};
  return {.epoch = copies->epoch(), .readable = copies->compared() ? copies->members_size() : 1};
}

// After a bad copy. Our map may be old, or another copy may be about to come in sync.
Task<bool> ReadAttempts::await_other_copies() {
  const GroupId group{chunk_.group()};
  if (const pb::Copies* old = cluster_.map().copies_of(group); old == nullptr || old->wanted() == 1)
    co_return false;
  if (choice_.readable == 1) std::ignore = co_await cluster_.refresh(first_timeout);
  if (current_choice() != choice_) co_return true;

  const ClusterMap& map = cluster_.map();
  const auto may_come = [&](uint32_t home) {
    return !map.leads(TargetId{home}, group) && !map.targets().at(TargetId{home}).down;
  };
  if (choice_.readable > 1 || std::ranges::none_of(map.copies_of(group)->homes(), may_come))
    co_return false;
  co_await repair(&cluster_, chunk_);
  co_await sleep_for(refusal_pause);
  co_return true;
}

ReadAttempts::Source ReadAttempts::next() {
  const pb::Copies* copies = cluster_.map().copies_of(GroupId{chunk_.group()});
  last_.reset();
  choice_ = current_choice();
  if (copies == nullptr || is_alone(*copies)) return {};

  const auto count = static_cast<uint64_t>(choice_.readable);
  for (uint64_t i = 0; i <= count; ++i) {
    last_ = TargetId{copies->members(static_cast<int>((turn_ + i) % count))};
    const auto shunned = shunned_.find(*last_);
    if (bad_copies_ > 0 || shunned == shunned_.end() || shunned->second <= now()) break;
  }
  return {.member = last_,
          .timeout = std::min(timeout_, std::max(deadline_ - now(), refusal_pause))};
}

Task<bool> ReadAttempts::after(int code) {
  const bool bad_copy = code == EBADMSG || code == EIO;
  if (bad_copy && now() < deadline_ && co_await await_other_copies()) co_return true;
  // Before the deadline, a timeout says that the group has had another primary after all.
  if (!last_) {
    if (code == ETIMEDOUT) co_return now() < deadline_;
    co_return co_await retries_.after(code);
  }
  ++turn_;
  if (bad_copy) {
    reached(FaultPoint::read_turned_from_corrupt);
    // The first time there is another copy to try, while the primary mends this one.
    if (++bad_copies_ == 1) spawn(repair(&cluster_, chunk_));
    if (bad_copies_ == 2) co_await repair(&cluster_, chunk_);
    co_return bad_copies_ < max_bad_copies;
  }
  if (code != ETIMEDOUT && code != EREMCHG && code != ECONNRESET) co_return false;

  cluster_.refresh_soon();
  shunned_[*last_] = now() + (code == ETIMEDOUT ? slow_penalty : refusal_penalty);
  if (code == ETIMEDOUT) {
    reached(FaultPoint::read_turned_from_silent);
    timeout_ *= 2;
  } else {
    co_await sleep_for(refusal_pause);
  }
  co_return now() < deadline_;
}

}  // namespace weft::client
