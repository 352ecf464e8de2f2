#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "meta/coherence/leases.h"
#include "meta/transaction/change.h"

namespace weft::meta {

struct Shard;

// One shard's part of a mutation, whether it is the only part, the leader's or a participant's.
class Part : Pinned {
 public:
  using Update = std::function<Status(Edit&)>;

  // `update` is work beyond the intent's changes, under the claims that come with it.
  Part(Shard& shard, pb::Intent intent, Claims claims = {}, Update update = nullptr);

  // Whether the reactor may run anything else between prepare() and commit(). A part that was
  // promised before a restart commits later too.
  enum class Commit : uint8_t { at_once, later, as_promised };

  // Takes the locks, checks the changes and recalls the leases. Then commit() cannot be refused.
  Task<Status> prepare(Commit when, Instant deadline,
                       std::unique_ptr<KeyLocks::Guard> held = nullptr);

  // Commits together with `extra`, and adds to the outcome what the requester must learn.
  Status commit(Batch extra, pb::Outcome& outcome);

  // The requester is not recalled, so it may have what is relinked open under a lease that will no
  // longer cover it. These holds keep such files until the requester has learned the outcome.
  void take_holds();
  void release_holds();

  void mark_in_doubt() { guard_->mark_in_doubt(); }

  [[nodiscard]] const pb::Intent& intent() const { return intent_; }

 private:
  Result<Edit> check(Commit when);
  void inform(Edit& edit, pb::Outcome& outcome);

  Shard& shard_;
  pb::Intent intent_;
  Claims claims_;
  Update update_;
  std::unique_ptr<KeyLocks::Guard> guard_;
  std::optional<Edit> edit_;  // From prepare(), if nothing has run since.
  std::optional<Leases::Embargo> embargo_;
};

}  // namespace weft::meta
