#include "meta/ops/tier.h"

#include "common/kv/numbered.h"
#include "common/layout/content.h"
#include "common/proto/tier_methods.h"
#include "meta/ops/migrate.h"
#include "meta/store/keys.h"

namespace weft::meta {
namespace {

using Request = pb::ChangeObjectRequest;

// An inode carries them, and two inodes must fit in a reply.
constexpr size_t max_attachment_bytes = 2 * kib;

Failure changed() { return fail(ECANCELED, "the file changed meanwhile"); }

Status claim(SessionId session, const Request& request, pb::Inode& inode) {
  WEFT_TRY(check_not_lost(inode));
  if (is_released(inode)) return changed();
  pb::ObjectCopy& object = *inode.mutable_object() = request.object();
  object.set_data_version(inode.data_version());
  object.set_session(raw(session));
  object.set_token(request.token());
  return {};
}

// Once its session has ended, a claim keeps nobody else from the key.
Status record(SessionId session, const Request& request, pb::Inode& inode) {
  pb::ObjectCopy& object = *inode.mutable_object();
  if (object.session() != raw(session)) {
    return fail(ECANCELED, "the mover lost touch with the file's shard");
  }
  if (object.data_version() != inode.data_version()) return changed();
  object.set_etag(request.etag());
  object.set_checksum(request.checksum());
  return {};
}

// Until its check has ended, a restored shard takes a file that was overwritten since the backup
// for archived. It lets clients in before that if a storage server is down.
Status check_past_restore(Store& store) {
  WEFT_ASSIGN(const auto mark, store.records().get(make_key(key::restored_tag)));
  if (!mark) return {};
  return fail(EBUSY,
              "shard {} was restored, and releases nothing until every storage server has "
              R"(answered; see "weft status")",
              raw(store.shard()));
}

// Opens under a lease are known only after the recall, and this is run again then.
Status release(const Shard& shard, SessionId session, const Request& request, pb::Inode& inode,
               Edit& edit) {
  if (!is_archived(inode)) return changed();
  WEFT_TRY(check_past_restore(edit.store()));
  if (request.if_idle() && shard.holds.is_held_by_others(session, InodeId{inode.id()})) {
    return fail(EBUSY, "the file is open");
  }
  return is_released(inode) || inode.size() == 0 ? Status() : release_data(inode, edit);
}

// Nobody can have written a released file, so this needs no recall of holds.
Status restore(SessionId session, const Request& request, pb::Inode& inode, Edit& edit) {
  if (!is_released(inode) || inode.data_id() != request.from_data_id()) return changed();
  if (request.has_inline_data()) {
    inode.set_content(pb::Inode::INLINE);
    inode.set_inline_data(request.inline_data());
  } else {
    WEFT_TRY(adopt_fetched(session, request.token(), inode, edit));
    inode.set_content(pb::Inode::STRIPED);
    inode.set_allocated_bytes(request.allocated_bytes());
  }
  *inode.mutable_object()->mutable_fetched() = edit.time();
  return {};
}

// No step changes the bytes, so the times and the data version stay, and what nodes have cached.
Status take_step(const Shard& shard, SessionId session, const Request& request, pb::Inode& inode,
                 Edit& edit) {
  if (!S_ISREG(inode.mode())) return fail(EINVAL, "only a regular file can have an object");
  if (request.step() == Request::CLAIM) return claim(session, request, inode);
  if (!inode.has_object() || !is_same_copy(inode.object(), request.object())) return changed();
  switch (request.step()) {
    case Request::FORGET:
      if (is_released(inode)) return changed();
      inode.clear_object();
      return {};
    case Request::RECORD:
      return record(session, request, inode);
    case Request::RELEASE:
      return release(shard, session, request, inode, edit);
    case Request::RESTORE:
      return restore(session, request, inode, edit);
    default:
      return fail(EPROTO, "this shard does not know that step");
  }
}

Answer<pb::Outcome> change_object(Shard* shard, Caller caller, Request request) {
  const InodeId id{request.inode()};
  const Instant deadline = shard->deadline();
  const bool restoring = request.step() == Request::RESTORE;
  // Every writer publishes first, so an equal data version means equal bytes.
  std::unique_ptr<KeyLocks::Guard> alone;
  if (!restoring && request.step() != Request::FORGET) {
    WEFT_CO_ASSIGN(
        alone, co_await await_turn_to_write(shard, caller.session, id, pb::Hold::EXCLUSIVE_WRITE));
  }
  // A count forgets the file's object, so none may be due for writes that the new one will have.
  if (request.step() == Request::CLAIM) {
    WEFT_CO_TRY(co_await shard->recounter.await_unmarked(id, deadline));
  }
  if (request.has_inline_data()) {
    WEFT_CO_TRY(shard->store.records().check_room(shard->settings.storage_reserve));
  }
  const auto change = [&](pb::Inode& inode, Edit& edit) {
    return take_step(*shard, caller.session, request, inode, edit);
  };
  WEFT_CO_ASSIGN(pb::Outcome outcome, co_await shard->leader.update(caller, id, change));
  // As after a migration, since writers now turn to the new data.
  if (restoring && !request.has_inline_data()) WEFT_CO_TRY(co_await shard->store.sync());
  co_return outcome;
}

Answer<pb::DependentReply> find_dependent(Shard* shard, Caller /*caller*/,
                                          pb::DependentRequest request) {
  std::vector<InodeId> named;
  WEFT_CO_TRY(scan_numbered_keys<2>(shard->store.records(),
                                    make_key(key::object_tag, key_hash(request.object())), "",
                                    [&named](std::string_view key, std::string_view /*value*/) {
                                      named.push_back(InodeId{key_number(key, 1)});
                                      return true;
                                    }));
  pb::DependentReply reply;
  for (const InodeId id : named) {
    const Result<pb::Inode> inode = shard->store.inode(id);
    if (raw(id) == request.except() || inode.failed_with(ESTALE)) continue;
    WEFT_CO_TRY(inode);
    const pb::ObjectCopy& object = inode->object();
    const bool claimed =
        object.etag().empty() && shard->sessions.exists(SessionId{object.session()});
    if (!has_same_key(object, request.object()) || (!claimed && !is_archived(*inode))) continue;
    // A removed file that has its bytes is never released.
    if (inode->links() == 0 && !claimed && !is_released(*inode)) continue;
    reply.set_inode(raw(id));
    reply.set_unlinked(inode->links() == 0);
    if (!reply.unlinked()) break;
  }
  // An etag says that the object is about to be replaced. No power cut may then bring back a file
  // that needs it.
  if (!request.object().etag().empty()) WEFT_CO_TRY(co_await shard->store.sync());
  co_return reply;
}

Answer<pb::Empty> attach(Shard* shard, Caller /*caller*/, pb::AttachRequest request) {
  if (request.attachment().ByteSizeLong() > max_attachment_bytes) {
    co_return fail(ENAMETOOLONG, "the URL and the endpoint are too long");
  }
  const auto change = [&request](pb::Inode& inode, Edit& /*edit*/) -> Status {
    if (!S_ISDIR(inode.mode())) return fail(ENOTDIR, "only a directory can be attached");
    inode.clear_attachment();
    if (request.has_attachment()) *inode.mutable_attachment() = request.attachment();
    return {};
  };
  WEFT_CO_TRY(co_await shard->leader.update({}, InodeId{request.inode()}, change));
  WEFT_CO_TRY(co_await shard->store.sync());
  shard->patrol.wake();
  co_return pb::Empty();
}

}  // namespace

Status release_data(pb::Inode& inode, Edit& edit) {
  if (inode.links() == 0) return fail(ENOENT, "the file has been removed");
  WEFT_TRY(replace_data(inode, edit));
  inode.clear_inline_data();
  inode.set_content(pb::Inode::OBJECT);
  return {};
}

void serve_tier(Shard* shard, Endpoint& endpoint) {
  endpoint.serve(method::attach, std::bind_front(attach, shard));
  endpoint.serve(method::change_object, std::bind_front(change_object, shard));
  endpoint.serve(method::start_fetch, std::bind_front(start_fetch, shard));
  endpoint.serve(method::find_dependent, std::bind_front(find_dependent, shard));
}

}  // namespace weft::meta
