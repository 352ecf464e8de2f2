#pragma once

#include "client/core/file/spending.h"
#include "common/cluster/cluster_view.h"

namespace weft::client {

// What this node knows of accounts, and how it learns more.
class Quotas : Pinned {
 public:
  explicit Quotas(ClusterView& cluster) : cluster_(cluster) {}

  // The one that all of the account's open files share.
  AllowanceRef allowance(AccountId account);

  // As that shard goes by it: the other shards' shares may be a second old.
  Task<Result<pb::Standing>> standing(AccountId account, ShardId shard);

  // From every shard, and whether or not the account has a limit.
  Task<Result<pb::Standing>> exact_standing(AccountId account);

 private:
  ClusterView& cluster_;
  std::map<AccountId, AllowanceRef> allowances_;
};

}  // namespace weft::client
