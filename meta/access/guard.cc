#include "meta/access/guard.h"

#include "common/layout/account.h"
#include "common/posix/xattr.h"
#include "common/proto/meta_methods.h"
#include "common/trust/capability.h"

namespace weft::meta {
namespace {

template <class Items>
void erase_where(Items& items, auto unwanted) {
  const auto tail = std::ranges::remove_if(items, unwanted);
  items.erase(tail.begin(), tail.end());
}

}  // namespace

Status Guard::check_session(SessionId session) const {
  const auto found = shard_.sessions.live(session);
  if (!found || (*found)->record.key_serial() == key_.rights.serial) return {};
  return fail(EACCES, "that session is another key's");
}

Guard::Found Guard::need(uint64_t inode, Want want) const {
  if (is_change(want)) WEFT_CO_TRY(check_may_change(key_.rights));
  if (!key_.rights.restricted()) co_return std::nullopt;
  Result<pb::Inode> found = co_await find_inode(&shard_, InodeId{inode});
  if (found.failed_with(ESTALE)) co_return std::nullopt;
  WEFT_CO_TRY(found);
  WEFT_CO_TRY(check_want(key_.rights, *found, want));
  co_return *std::move(found);
}

Task<Status> Guard::need_name(ShardId at, uint64_t directory, std::string name) const {
  WEFT_CO_ASSIGN(const auto parent, co_await need(directory, Want::change_names));
  if (!parent) co_return {};
  WEFT_CO_ASSIGN(const pb::Entry entry, co_await find_entry(&shard_, at, directory, name));
  if (entry.inode() == 0) co_return {};
  WEFT_CO_ASSIGN(const auto inode, co_await need(entry.inode(), Want::see));
  co_return inode ? check_may_unlink(key_.rights, *parent, *inode) : Status();
}

Task<Status> Guard::vet(pb::Empty* /*request*/) { co_return {}; }
Task<Status> Guard::vet(pb::OpenSessionRequest* /*request*/) { co_return {}; }
Task<Status> Guard::vet(pb::HeartbeatRequest* /*request*/) { co_return {}; }
Task<Status> Guard::vet(pb::AbandonMigrationRequest* /*request*/) { co_return {}; }

Task<Status> Guard::vet(pb::EndSessionRequest* request) const {
  co_return check_session(SessionId{request->session()});
}

// It must wait for nothing, and a file that has left the key's reach must not fail the others.
Task<Status> Guard::vet(pb::ReclaimRequest* request) const {
  const auto refused = [this](uint64_t id, Want want) {
    const auto inode = shard_.store.inode(InodeId{id});
    return inode && !check_want(key_.rights, *inode, want);
  };
  erase_where(*request->mutable_holds(),
              [&](const pb::Hold& hold) { return refused(hold.inode(), Want::see); });
  erase_where(*request->mutable_locks(),
              [&](const pb::FileLock& lock) { return refused(lock.inode(), Want::read); });
  for (pb::Hold& hold : *request->mutable_holds()) {
    if (refused(hold.inode(), Want::write)) hold.set_mode(pb::Hold::OPEN);
  }
  co_return {};
}

Task<Status> Guard::vet(pb::Hold* request) const {
  return status_of(
      need(request->inode(), method_ == method::hold_open.id ? Want::see : Want::write));
}

Task<Status> Guard::vet(pb::FileLock* request) const {
  if (method_ == method::unlock.id) co_return {};
  co_return co_await status_of(need(request->inode(), Want::read));
}

Task<Status> Guard::vet(pb::LookupRequest* request) const {
  return status_of(need(request->directory(), Want::search));
}

Task<Status> Guard::vet(pb::InodeRequest* request) const {
  return status_of(need(request->inode(), Want::see));
}

Task<Status> Guard::vet(pb::ListRequest* request) const {
  return status_of(need(request->directory(), Want::read));
}

Task<Status> Guard::vet(pb::CreateRequest* request) const {
  WEFT_CO_ASSIGN(const auto directory, co_await need(request->directory(), Want::change_names));
  if (!directory) co_return fail(ENOENT);
  request->mutable_inode()->set_project(directory->project());
  co_return key_.rights.squash_root ? squash(*directory, *request->mutable_inode()) : Status();
}

Task<Status> Guard::vet(pb::RemoveRequest* request) const {
  return need_name(shard_.id, request->directory(), request->name());
}

Task<Status> Guard::vet(pb::LinkRequest* request) const {
  WEFT_CO_TRY(co_await need(request->directory(), Want::change_names));
  co_return co_await status_of(need(request->inode(), Want::write));
}

Task<Status> Guard::vet(pb::RenameRequest* request) const {
  WEFT_CO_TRY(co_await need_name(shard_.id, request->directory(), request->name()));
  co_return co_await need_name(ShardId{request->to_shard()}, request->to_directory(),
                               request->to_name());
}

Task<Status> Guard::vet(pb::SetAttributesRequest* request) const {
  const bool owning = request->has_mode() || request->has_uid() || request->has_gid();
  WEFT_CO_ASSIGN(const auto inode,
                 co_await need(request->inode(), owning ? Want::own : Want::write));
  co_return inode&& key_.rights.squash_root ? squash(*inode, *request) : Status();
}

Task<Status> Guard::vet(pb::SetXattrRequest* request) const {
  const bool plain = is_user_xattr(request->xattr().name());
  WEFT_CO_TRY(co_await need(request->inode(), plain ? Want::write : Want::own));
  co_return key_.rights.squash_root ? squash(*request) : Status();
}

Task<Status> Guard::vet(pb::SetLayoutRequest* request) const {
  return status_of(need(request->inode(), Want::own));
}

// Whoever may read a file may fsync it. To clear its marks, though, is to vouch for its writes.
Task<Status> Guard::vet(pb::PublishRequest* request) const {
  if (request->has_written()) co_return co_await status_of(need(request->inode(), Want::write));
  WEFT_CO_TRY(co_await need(request->inode(), Want::see));
  if (!co_await need(request->inode(), Want::write)) request->clear_synced();
  co_return {};
}

Task<Status> Guard::vet(pb::StartMigrationRequest* request) const {
  return status_of(need(request->inode(), Want::own));
}

Task<Status> Guard::vet(pb::FinishMigrationRequest* request) const {
  return status_of(need(request->inode(), Want::own));
}

Task<Status> Guard::vet(pb::SealRequest* request) const {
  const Want want = request->wish().action() == pb::SealWish::COUNT ? Want::see : Want::own;
  for (const uint64_t inode : request->inodes()) WEFT_CO_TRY(co_await need(inode, want));
  co_return {};
}

Task<Status> Guard::vet(pb::AccountRequest* request) const {
  const AccountId account{request->account()};
  if (key_.rights.confined() && is_project(account) && number_of(account) != key_.rights.project) {
    co_return fail(EACCES, "that is another project's quota");
  }
  co_return {};
}

void Guard::fit(pb::StartMigrationReply& reply) const {
  if (!key_.rights.restricted()) return;
  fit_for(key_, *reply.mutable_from());
  if (reply.has_to()) fit_for(key_, *reply.mutable_to());
}

void Guard::fit(pb::Facts& facts) const {
  if (!key_.rights.restricted()) return;
  for (pb::Inode& inode : *facts.mutable_inodes()) fit_for(key_, inode);
}

void Guard::fit(pb::OpenSessionReply& reply) const {
  erase_where(*reply.mutable_neighbours(), [this](const auto& neighbour) {
    return !check_session(SessionId{neighbour.session()});
  });
}

}  // namespace weft::meta
