#pragma once

#include <map>
#include <memory>

#include "meta/transaction/part.h"

namespace weft::meta {

// This shard's side of transactions that other shards lead. Once it has said yes, it keeps the
// intent and its locks, across restarts too, until it learns the verdict.
class Participant : Pinned {
 public:
  explicit Participant(Shard& shard);
  ~Participant();

  Task<Status> recover();
  void start();

  Task<Result<pb::Empty>> prepare(Caller caller, pb::PrepareRequest request);
  Task<Result<pb::Outcome>> commit(Caller caller, pb::TransactionRequest request);
  Task<Result<pb::Empty>> abort(Caller caller, pb::TransactionRequest request);

 private:
  struct Pending;

  Result<std::shared_ptr<Pending>> add_piece(pb::PrepareRequest& request);
  Task<Status> vote(uint64_t transaction, Pending& pending);
  Result<pb::Outcome> apply_commit(uint64_t transaction);
  Status apply_abort(uint64_t transaction);
  Task<> ask_until_resolved(uint64_t transaction);

  Shard& shard_;
  std::map<uint64_t, std::shared_ptr<Pending>> pending_;
};

}  // namespace weft::meta
