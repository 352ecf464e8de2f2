#pragma once

#include <map>
#include <memory>
#include <string>

#include "common/runtime/sync.h"

namespace weft::meta {

enum class Claim : uint8_t { shared, exclusive };

// Store keys, and how each is wanted.
class Claims {
 public:
  void add(std::string key, Claim claim) {
    Claim& strongest = keys_[std::move(key)];
    strongest = std::max(strongest, claim);
  }
  [[nodiscard]] const std::map<std::string, Claim>& keys() const { return keys_; }

 private:
  std::map<std::string, Claim> keys_;
};

// Isolates mutations from each other. One takes all its keys on a shard at once, and shards in
// order of id, so none can wait for another in a circle.
class KeyLocks : Pinned {
 public:
  class Guard : Pinned {
   public:
    Guard(KeyLocks& locks, Claims claims);
    ~Guard();

    // From here on the leader may have decided, so readers of the keys wait for the verdict.
    void mark_in_doubt();

   private:
    friend class KeyLocks;

    KeyLocks& locks_;
    Claims claims_;
    uint64_t ticket_;
  };

  // Fails with EAGAIN at the deadline.
  Task<Result<std::unique_ptr<Guard>>> acquire(Claims claims, Instant deadline);

  // Waits out the transactions that are in doubt now and claim the key at least this strongly.
  Task<Status> await_verdicts(std::string key, Claim at_least, Instant deadline);

  [[nodiscard]] bool is_claimed(const std::string& key) const { return queues_.contains(key); }

 private:
  struct Claimant {
    Claim claim = Claim::shared;
    bool in_doubt = false;
  };

  [[nodiscard]] bool is_next(const Guard& guard) const;

  // Each key's claimants by ticket. A guard has its keys once no earlier one conflicts with it.
  std::map<std::string, std::map<uint64_t, Claimant>> queues_;
  uint64_t next_ticket_ = 0;
  WaitQueue released_;
};

}  // namespace weft::meta
