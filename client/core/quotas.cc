#include "client/core/quotas.h"

#include "common/proto/quota_methods.h"

namespace weft::client {
namespace {

// An allowance outlives its files, or each new file could start from some shard's older view.
constexpr size_t most_allowances_kept = 4096;

pb::AccountRequest request_for(AccountId account) {
  pb::AccountRequest request;
  request.set_account(raw(account));
  return request;
}

}  // namespace

AllowanceRef Quotas::allowance(AccountId account) {
  if (const auto found = allowances_.find(account); found != allowances_.end()) {
    return found->second;
  }
  if (allowances_.size() >= most_allowances_kept) {
    std::erase_if(allowances_, [](const auto& item) { return item.second.use_count() == 1; });
  }
  return allowances_[account] = std::make_shared<Allowance>(Allowance{.account = account});
}

Task<Result<pb::Standing>> Quotas::standing(AccountId account, ShardId shard) {
  return cluster_.call(method::get_standing, shard, request_for(account));
}

Task<Result<pb::Standing>> Quotas::exact_standing(AccountId account) {
  WEFT_CO_TRY(co_await cluster_.refresh());
  std::vector<Task<Result<pb::Standing>>> calls;
  for (uint32_t shard = 0; shard < std::max(cluster_.map().shard_count(), 1U); ++shard) {
    calls.push_back(cluster_.call(method::get_share, ShardId{shard}, request_for(account)));
  }
  WEFT_CO_ASSIGN(const auto shares, co_await gather(std::move(calls)));
  pb::Standing whole = shares.at(raw(registry_shard));
  whole.clear_used();
  for (const pb::Standing& share : shares) add_to(*whole.mutable_used(), share.used());
  co_return whole;
}

}  // namespace weft::client
