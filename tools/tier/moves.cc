// Archiving, releasing and fetching one file. docs/tier.md says why the only copy is never lost.
#include "client/core/file/migration.h"
#include "common/layout/content.h"
#include "common/proto/tier_methods.h"
#include "tools/cli/command.h"
#include "tools/tier/transfer.h"

namespace weft::tier {
namespace {

using client::FileRef;
using client::InodeRef;
using Change = pb::ChangeObjectRequest;

constexpr int fetch_attempts = 3;

// A removed file is gone soon after its last holder's next heartbeat.
constexpr Duration orphan_patience = 5s;
constexpr Duration orphan_poll = 200ms;

// Names the cluster that wrote an object.
constexpr const char* writer_name = "weft-cluster";

std::string writer_of(const Site& site) {
  return fmt::format("{:016x}", site.client.cluster.map().message().id());
}

Change change_of(const pb::Inode& inode, Change::Step step) {
  Change change;
  change.set_inode(inode.id());
  change.set_step(step);
  *change.mutable_object() = inode.object();
  return change;
}

Task<Status> send(Site* site, Change change) {
  return status_of(site->client.mutations.send(method::change_object, std::move(change)));
}

Task<Result<s3::Object>> head(Site* site, const pb::ObjectCopy& object) {
  return site->stores.ask(
      object.store(), [at = location_of(object)](s3::Client& client) { return client.head(at); });
}

// An object that is no longer the one is forgotten, so that the file can be archived again.
Task<Result<s3::Object>> verified_object(Site* site, InodeRef inode) {
  if (!is_archived(*inode)) co_return fail(ESTALE, "it is not archived, or has changed since");
  const Result<s3::Object> found = co_await head(site, inode->object());
  if (found && found->etag == inode->object().etag() && found->size == inode->size())
    co_return found;
  if (!found && !found.failed_with(ENOENT)) co_return fail(found.error());
  if (!is_released(*inode)) std::ignore = co_await send(site, change_of(*inode, Change::FORGET));
  co_return fail(ESTALE, "{} {}", url_of(inode->object()),
                 found ? "has been changed by someone else" : "is gone");
}

Task<Status> verify(Site* site, InodeRef inode) {
  return status_of(verified_object(site, std::move(inode)));
}

// Only what Weft wrote has a checksum. An imported file never had more than its object's life.
Status check_fit_as_only_copy(const pb::ObjectCopy& copy, const s3::Object& object) {
  if (object.cold) {
    return fail(EPERM, "{} is in cold storage, from which it could not be fetched", url_of(copy));
  }
  if (object.expires && copy.has_checksum()) {
    return fail(EPERM, "a lifecycle rule of the bucket is going to delete {}", url_of(copy));
  }
  return {};
}

Task<Status> release(Site* site, InodeRef inode, bool if_idle) {
  if (is_released(*inode)) co_return {};
  WEFT_CO_ASSIGN(const s3::Object object, co_await verified_object(site, inode));
  WEFT_CO_TRY(check_fit_as_only_copy(inode->object(), object));
  Change change = change_of(*inode, Change::RELEASE);
  change.set_if_idle(if_idle);
  co_return co_await send(site, std::move(change));
}

// The path is a user's word, so it must lead to the file, by names that a directory can hold.
Task<Result<pb::ObjectCopy>> object_for(Site* site, const pb::MoveRequest* move) {
  client::Metadata& metadata = site->client.metadata;
  WEFT_CO_ASSIGN(const InodeRef top, co_await metadata.inode(InodeId{move->directory()}));
  if (!top->has_attachment()) co_return fail(ENOENT, "its directory is not attached to a bucket");
  std::string key = top->attachment().prefix();
  if (key.size() + move->path().size() > s3::max_key_size) {
    co_return fail(ENAMETOOLONG, "its key would be longer than {} bytes", s3::max_key_size);
  }
  const Failure moved = fail(ECANCELED, "the file is no longer at that path");
  InodeRef at = top;
  for (const std::string& name : cli::split(move->path(), '/')) {
    if (!S_ISDIR(at->mode()) || (at != top && at->has_attachment())) co_return moved;
    if (at != top) key += '/';
    key += name;
    const auto found = co_await metadata.lookup(InodeId{at->id()}, name);
    if (!found) co_return found.failed_with(ENOENT) ? moved : fail(found.error());
    at = found->inode;
  }
  if (at->id() != move->inode()) co_return moved;
  co_return object_at(top->attachment(), std::move(key));
}

// Only what this cluster wrote may be replaced, and only the version that was seen to be so.
Task<Result<s3::Condition>> condition_for(Site* site, const pb::ObjectCopy* object) {
  const Result<s3::Object> found = co_await head(site, *object);
  if (found.failed_with(ENOENT)) co_return s3::Condition::absent();
  WEFT_CO_TRY(found);
  const auto writer = found->metadata.find(writer_name);
  if (writer != found->metadata.end() && writer->second == writer_of(*site)) {
    co_return s3::Condition::matches(found->etag);
  }
  co_return fail(EEXIST, "someone else wrote {}; remove that object, or rename the file",
                 url_of(*object));
}

// Each mover claims before it asks, so of two that want one key at least one hears of the other.
Task<Status> check_alone(Site* site, InodeRef inode, std::string replaced_etag) {
  ClusterView& cluster = site->client.cluster;
  pb::DependentRequest request;
  *request.mutable_object() = inode->object();
  request.mutable_object()->set_etag(std::move(replaced_etag));
  request.set_except(inode->id());
  for (const Instant deadline = now() + orphan_patience;; co_await sleep_for(orphan_poll)) {
    std::vector<Task<Result<pb::DependentReply>>> calls;
    calls.reserve(cluster.map().shard_count());
    for (uint32_t shard = 0; shard < cluster.map().shard_count(); ++shard) {
      calls.push_back(cluster.call(method::find_dependent, ShardId{shard}, request));
    }
    WEFT_CO_ASSIGN(const auto replies, co_await gather(std::move(calls)));
    const auto other = std::ranges::max_element(replies, {}, &pb::DependentReply::inode);
    if (other->inode() == 0) co_return {};
    if (other->unlinked() && now() < deadline) continue;
    co_return fail(EEXIST,
                   "{} holds another file, inode {}; remove that one, or fetch it and archive it "
                   "under its present name",
                   url_of(inode->object()), other->inode());
  }
}

Task<Status> upload_claimed(Site* site, const pb::MoveRequest* move, FileRef file,
                            s3::Condition condition) {
  const InodeRef claimed = file->inode();
  if (claimed->data_version() != claimed->object().data_version()) co_return fail(ECANCELED);
  Transfer transfer(*site, *move, file);
  // A shard that has joined since the last map may have a file that needs the object.
  if (!condition.must_be_absent) WEFT_CO_TRY(co_await site->client.cluster.refresh());
  WEFT_CO_TRY(co_await check_alone(site, claimed, condition.etag));
  const s3::Metadata metadata{{writer_name, writer_of(*site)}};
  const Result<std::string> etag = co_await transfer.upload(std::move(condition), metadata);
  if (etag.failed_with(ESTALE) || etag.failed_with(EEXIST)) {
    co_return fail(EEXIST, "someone else changed {} meanwhile", url_of(claimed->object()));
  }
  WEFT_CO_TRY(etag);
  Change record = change_of(*claimed, Change::RECORD);
  record.set_etag(*etag);
  record.set_checksum(transfer.checksum());
  co_return co_await send(site, std::move(record));
}

Task<Status> archive(Site* site, const pb::MoveRequest* move, InodeRef inode) {
  WEFT_CO_ASSIGN(const pb::ObjectCopy object, co_await object_for(site, move));
  // A renamed file gets an object under its new name, if its bytes are at hand.
  if (is_released(*inode)) co_return co_await verify(site, inode);
  if (is_archived(*inode) && (inode->links() > 1 || has_same_key(inode->object(), object))) {
    const Status verified = co_await verify(site, inode);
    if (!verified.failed_with(ESTALE)) co_return verified;
  }
  WEFT_CO_ASSIGN(s3::Condition condition, co_await condition_for(site, &object));

  WEFT_CO_ASSIGN(const FileRef file, co_await site->client.files.open(InodeId{inode->id()}));
  Change claim = change_of(*inode, Change::CLAIM);
  *claim.mutable_object() = object;
  claim.set_token(random_u64() | 1);
  WEFT_CO_TRY(co_await send(site, claim));
  WEFT_CO_TRY(co_await file->refresh());
  const InodeRef claimed = file->inode();
  if (claimed->object().token() != claim.token()) {
    co_return fail(EBUSY, "another server is archiving it");
  }
  const Status archived = co_await upload_claimed(site, move, file, std::move(condition));
  if (archived) co_return {};
  std::ignore = co_await send(site, change_of(*claimed, Change::FORGET));
  if (!archived.failed_with(ECANCELED)) co_return archived;
  co_return fail(EBUSY, "the file changed while it was archived; try again when it is at rest");
}

// Fetches that are under way are not counted, as with writes that are not yet published.
Task<Status> check_quotas(Site* site, InodeRef inode, uint64_t bytes) {
  for (const AccountId account : accounts_of(*inode)) {
    WEFT_CO_ASSIGN(const pb::Standing standing,
                   co_await site->client.quotas.standing(account, home_of(InodeId{inode->id()})));
    const uint64_t limit = standing.limit().bytes();
    if (limit > 0 && bytes > room_under(limit, standing.used().bytes())) {
      co_return fail(EDQUOT, "the quota of {} has no room for {} more bytes", name_of(account),
                     bytes);
    }
  }
  co_return {};
}

Task<Status> fetch_striped(Site* site, Transfer* transfer, Change restore) {
  pb::StartFetchRequest request;
  request.set_inode(restore.inode());
  request.set_token(restore.token());
  const ShardId home = home_of(InodeId{restore.inode()});
  WEFT_CO_ASSIGN(pb::Inode data,
                 co_await site->client.session.call(method::start_fetch, home, request));
  WEFT_CO_TRY(check_layout(data.layout()));
  WEFT_CO_ASSIGN(const uint64_t allocated, co_await transfer->download_to(
                                               std::make_shared<const pb::Inode>(std::move(data))));
  restore.set_allocated_bytes(allocated);
  co_return co_await send(site, std::move(restore));
}

Task<Status> fetch_once(Site* site, const pb::MoveRequest* move, FileRef file) {
  const InodeRef inode = file->inode();
  Transfer transfer(*site, *move, file);
  WEFT_CO_TRY(co_await check_quotas(site, inode, round_up(inode->size(), block_size)));
  Change restore = change_of(*inode, Change::RESTORE);
  restore.set_from_data_id(inode->data_id());
  if (inode->size() <= max_inline_size) {
    WEFT_CO_ASSIGN(*restore.mutable_inline_data(), co_await transfer.download());
    co_return co_await send(site, std::move(restore));
  }
  client::Session& session = site->client.session;
  restore.set_token(session.new_token());
  const Status fetched = co_await fetch_striped(site, &transfer, restore);
  if (!fetched) {
    spawn(client::tell_abandoned(&session, session.id(), home_of(file->id()), restore.token()));
  }
  co_return fetched;
}

// Whoever else has fetched or emptied the file meanwhile has done the work.
Task<Status> fetch(Site* site, const pb::MoveRequest* move) {
  WEFT_CO_ASSIGN(const FileRef file, co_await site->client.files.open(InodeId{move->inode()}));
  for (int attempt = 1; is_released(*file->inode()); ++attempt) {
    const Status fetched = co_await fetch_once(site, move, file);
    if (fetched) break;
    WEFT_CO_TRY(co_await file->refresh());
    const bool again = fetched.failed_with(ECANCELED) && attempt < fetch_attempts;
    if (!again && is_released(*file->inode())) co_return fetched;
  }
  co_return {};
}

}  // namespace

Task<Status> move_file(Site* site, const pb::MoveRequest* move) {
  WEFT_CO_ASSIGN(const InodeRef inode,
                 co_await site->client.metadata.inode(InodeId{move->inode()}));
  if (!S_ISREG(inode->mode())) co_return fail(EINVAL, "it is not a regular file");
  if (is_lost(*inode)) co_return fail(EIO, R"(its bytes are lost; see "weft fsck")");
  switch (move->action()) {
    case pb::MoveRequest::VERIFY:
      co_return co_await verify(site, inode);
    case pb::MoveRequest::FETCH:
      co_return co_await fetch(site, move);
    case pb::MoveRequest::ARCHIVE:
      co_return co_await archive(site, move, inode);
    case pb::MoveRequest::RELEASE:
      co_return co_await release(site, inode, move->if_idle());
    default:
      co_return fail(EPROTO, "this server does not know that action");
  }
}

}  // namespace weft::tier
