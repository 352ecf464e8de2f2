#include "meta/transaction/key_locks.h"

#include <algorithm>

namespace weft::meta {

KeyLocks::Guard::Guard(KeyLocks& locks, Claims claims)
    : locks_(locks), claims_(std::move(claims)), ticket_(locks.next_ticket_++) {
  for (const auto& [key, claim] : claims_.keys()) locks_.queues_[key][ticket_].claim = claim;
}

KeyLocks::Guard::~Guard() {
  for (const auto& [key, claim] : claims_.keys()) {
    const auto queue = locks_.queues_.find(key);
    queue->second.erase(ticket_);
    if (queue->second.empty()) locks_.queues_.erase(queue);
  }
  locks_.released_.wake_all();
}

void KeyLocks::Guard::mark_in_doubt() {
  for (const auto& [key, claim] : claims_.keys()) locks_.queues_[key][ticket_].in_doubt = true;
}

Task<Result<std::unique_ptr<KeyLocks::Guard>>> KeyLocks::acquire(Claims claims, Instant deadline) {
  auto guard = std::make_unique<Guard>(*this, std::move(claims));
  while (!is_next(*guard)) {
    if (!co_await released_.wait_until(deadline)) co_return fail(EAGAIN);
  }
  co_return guard;
}

bool KeyLocks::is_next(const Guard& guard) const {
  for (const auto& [key, claim] : guard.claims_.keys()) {
    for (const auto& [ticket, earlier] : queues_.at(key)) {
      if (ticket == guard.ticket_) break;
      if (std::max(claim, earlier.claim) == Claim::exclusive) return false;
    }
  }
  return true;
}

Task<Status> KeyLocks::await_verdicts(std::string key, Claim at_least, Instant deadline) {
  const uint64_t arrival = next_ticket_;
  const auto awaited = [&](const auto& item) {
    return item.first < arrival && item.second.in_doubt && item.second.claim >= at_least;
  };
  while (true) {
    const auto queue = queues_.find(key);
    if (queue == queues_.end() || std::ranges::none_of(queue->second, awaited)) co_return {};
    if (!co_await released_.wait_until(deadline)) {
      co_return fail(ETIMEDOUT, R"(a transaction waits for another shard; see "weft status")");
    }
  }
}

}  // namespace weft::meta
