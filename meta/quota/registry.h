#pragma once

#include <map>

#include "common/layout/account.h"
#include "common/rpc/endpoint.h"
#include "meta/quota_records.pb.h"
#include "meta/store/store.h"

namespace weft::method {

inline constexpr Method<pb::ExchangeRequest, pb::ExchangeReply> exchange_shares{
    {174, "exchange_shares", Repeat::rerun, Lane::control}};

}  // namespace weft::method

namespace weft::meta {

// The projects, the limits, and each shard's share of every limited account as it last told it.
// Only the registry's shard has any.
class Registry : Pinned {
 public:
  using Records = std::map<AccountId, pb::QuotaRecord>;

  // Of the accounts that a request tells of, and of the others in its reply.
  static constexpr int page_size = 256;

  explicit Registry(Store& store) : store_(store) {}

  Status recover();

  // Empty if there is none.
  [[nodiscard]] pb::QuotaRecord record(AccountId account) const;

  // Each project's top directory.
  [[nodiscard]] std::map<AccountId, InodeId> projects() const;
  [[nodiscard]] AccountId next_project() const;

  // Fails with ENOSPC unless there is room for one more account.
  Status make_room();

  // A record with no limit and no directory is erased.
  Status put(Records records);

  Task<Result<pb::ExchangeReply>> exchange(Caller caller, pb::ExchangeRequest request);

  Mutex setting;  // Held to change a limit or to make a project.

 private:
  struct Entry {
    pb::QuotaRecord record;
    uint64_t stamp = 0;
  };

  void adopt(AccountId account, pb::QuotaRecord record);
  [[nodiscard]] pb::Standing standing_apart_from(uint32_t shard, AccountId account) const;

  Store& store_;
  std::map<AccountId, Entry> entries_;  // Erased ones stay for the epoch, for shards to learn of.
  std::map<uint64_t, AccountId> by_stamp_;
  uint64_t epoch_ = 0;
  uint64_t stamp_ = 0;
};

}  // namespace weft::meta
