#include "meta/quota/service.h"

#include "common/proto/quota_methods.h"
#include "meta/access/guard.h"
#include "meta/ops/ops.h"
#include "meta/store/keys.h"

namespace weft::meta {
namespace {

constexpr int max_depth = 4096;

// Says whether an inode on the way up from this one, itself included, is what `wanted` looks for.
// The way ends early at those in `passed`, which gains those that lead to none.
Answer<bool> finds_above(Shard* shard, InodeId id, std::function<bool(const pb::Inode&)> wanted,
                         std::set<InodeId>* passed) {
  for (int depth = 0; id != root_inode && passed->insert(id).second; ++depth) {
    if (depth == max_depth) co_return fail(ELOOP, "a directory is over {} deep", max_depth);
    WEFT_CO_ASSIGN(const pb::Inode inode, co_await find_inode(shard, id));
    if (inode.links() == 0) co_return fail(ESTALE, "the directory has been removed");
    if (wanted(inode)) co_return true;
    id = InodeId{inode.parent()};
  }
  co_return false;
}

// Projects do not nest. Gives void records for those that it finds to have been removed.
Answer<Registry::Records> check_apart(Shard* shard, InodeId directory) {
  std::set<InodeId> passed;
  const auto in_project = [](const pb::Inode& inode) { return inode.project() != 0; };
  WEFT_CO_ASSIGN(const bool inside, co_await finds_above(shard, directory, in_project, &passed));
  if (inside) co_return fail(EINVAL, "it lies inside a project, and projects do not nest");

  passed.erase(directory);
  const auto is_new = [directory](const pb::Inode& inode) {
    return InodeId{inode.id()} == directory;
  };
  Registry::Records removed;
  for (const auto& [account, top] : shard->registry.projects()) {
    const auto inode = co_await find_inode(shard, top);
    if (inode.failed_with(ESTALE) || (inode && inode->links() == 0)) {
      removed[account] = {};
      continue;
    }
    WEFT_CO_ASSIGN(const bool below, co_await finds_above(shard, top, is_new, &passed));
    if (below) {
      co_return fail(EINVAL, "it holds a project (inode {}), and projects do not nest", raw(top));
    }
  }
  co_return removed;
}

Answer<Plan> plan_project(Shard* shard, AccountId account, const pb::QuotaRecord* record) {
  WEFT_CO_ASSIGN(const pb::Inode top, co_await find_inode(shard, InodeId{record->directory()}));
  if (top.links() == 0) co_return fail(ENOENT, "the directory has been removed");
  if (top.project() != 0) co_return fail(EINVAL, "it has just become part of a project");
  Plan plan;
  Labeller::plan_directory(top, number_of(account), plan);
  plan.update = [account, record](Edit& edit) {
    edit.batch.put(make_key(key::quota_tag, account), record->SerializeAsString());
    return Status();
  };
  co_return plan;
}

// Makes the directory a project, unless it is one.
Answer<AccountId> project_at(Shard* shard, InodeId directory) {
  Registry& registry = shard->registry;
  if (directory == root_inode) co_return fail(EINVAL, "the root cannot be a project");
  WEFT_CO_ASSIGN(const pb::Inode top, co_await find_inode(shard, directory));
  if (!S_ISDIR(top.mode())) co_return fail(ENOTDIR, "only a directory can be a project");
  if (const AccountId known = project_account(top.project());
      registry.record(known).directory() == top.id()) {
    co_return known;
  }
  WEFT_CO_ASSIGN(Registry::Records records, co_await check_apart(shard, directory));
  const AccountId account = registry.next_project();
  WEFT_CO_TRY(registry.make_room());
  records[account].set_directory(top.id());
  WEFT_CO_TRY(co_await shard->leader.mutate(
      {}, std::bind_front(plan_project, shard, account, &records[account])));
  // Removed projects are forgotten only now, so that the highest id always has a record.
  WEFT_CO_TRY(registry.put(std::move(records)));
  co_return account;
}

Answer<pb::Standing> get_share(Shard* shard, Caller /*caller*/, pb::AccountRequest request) {
  const AccountId account{request.account()};
  const pb::QuotaRecord record = shard->registry.record(account);
  pb::Standing standing;
  standing.set_account(raw(account));
  standing.set_directory(record.directory());
  *standing.mutable_limit() = record.limit();
  WEFT_CO_ASSIGN(*standing.mutable_used(), shard->store.share(account));
  co_return standing;
}

Answer<pb::Standing> set_quota(Shard* shard, Caller caller, pb::SetQuotaRequest request) {
  if (shard->id != registry_shard || (!request.has_user() && !request.has_directory())) {
    co_return fail(EINVAL, "a quota is for a user or a directory, and is set at shard {}",
                   raw(registry_shard));
  }
  if (std::max(request.bytes(), request.files()) > INT64_MAX) {
    co_return fail(EINVAL, "a limit must be below 2^63");
  }
  Registry& registry = shard->registry;
  const auto turn = co_await registry.setting.acquire();
  AccountId account = user_account(request.user());
  if (request.has_directory()) {
    WEFT_CO_ASSIGN(account, co_await project_at(shard, InodeId{request.directory()}));
  }
  pb::QuotaRecord record = registry.record(account);
  const bool is_new = !is_project(account) && !is_limit(record.limit());
  if (request.has_bytes()) record.mutable_limit()->set_bytes(request.bytes());
  if (request.has_files()) record.mutable_limit()->set_files(request.files());
  if (is_new) WEFT_CO_TRY(registry.make_room());
  WEFT_CO_TRY(registry.put({{account, std::move(record)}}));
  WEFT_CO_TRY(co_await shard->store.sync());

  pb::AccountRequest about;
  about.set_account(raw(account));
  co_return co_await get_share(shard, std::move(caller), std::move(about));
}

Answer<pb::Standing> get_standing(Shard* shard, Caller /*caller*/, pb::AccountRequest request) {
  return shard->limits.current_standing(AccountId{request.account()}, shard->deadline());
}

Answer<pb::LabellingReport> get_labelling(Shard* shard, Caller /*caller*/, pb::Empty /*request*/) {
  co_return shard->labeller.report();
}

}  // namespace

void serve_quotas(Shard* shard, Endpoint& endpoint) {
  endpoint.serve(method::set_quota, std::bind_front(set_quota, shard));
  serve_guarded(shard, method::get_share, std::bind_front(get_share, shard));
  serve_guarded(shard, method::get_standing, std::bind_front(get_standing, shard));
  endpoint.serve(method::get_labelling, std::bind_front(get_labelling, shard));
  endpoint.serve(method::exchange_shares, &shard->registry, &Registry::exchange);
}

}  // namespace weft::meta
