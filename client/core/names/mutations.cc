#include "client/core/names/mutations.h"

#include "client/core/client.h"
#include "common/layout/layout.h"
#include "common/posix/xattr.h"
#include "common/proto/tier.pb.h"

namespace weft::client {
namespace {

constexpr int max_attempts = 8;

const pb::Inode* inode_in(const pb::Outcome& outcome) {
  for (const pb::Facts& facts : outcome.facts()) {
    const auto found = std::ranges::find(facts.inodes(), outcome.inode(), &pb::Inode::id);
    if (found != facts.inodes().end()) return &*found;
  }
  return nullptr;
}

}  // namespace

// We are not recalled for our own changes, so where we cannot tell what one did, nothing is kept.
Task<> Mutations::take_outcome(const Result<pb::Outcome>& outcome, uint64_t token) {
  if (outcome) {
    for (const pb::Facts& facts : outcome->facts()) {
      client_.metadata.absorb(facts, MetadataCache::Source::own_change);
    }
  }
  const bool undecided = outcome.failed_with(ETIMEDOUT) || outcome.failed_with(EIO);
  if (!undecided && !(outcome && outcome->incomplete())) co_return;

  client_.cache.drop_all(undecided ? now() + client_.settings.deadline : Instant());
  co_await client_.kernel.drop_places();
  if (co_await client_.files.register_all() && token != 0) client_.session.release({}, token);
}

void Mutations::keep_or_release(const pb::Outcome& outcome, uint64_t token) {
  if (outcome.incomplete()) return;
  for (const uint64_t held : outcome.held()) {
    const FileRef file = client_.files.find(InodeId{held});
    if (!file || !file->hold().adopt(token)) client_.session.release(InodeId{held}, token);
  }
}

template <class Request>
Task<Result<pb::Outcome>> Mutations::send(method::Mutation<Request> method, Request request) {
  const ShardId home = home_of(InodeId{request.inode()});
  Result<pb::Outcome> outcome = co_await client_.session.call(method, home, std::move(request));
  co_await take_outcome(outcome, 0);
  co_return outcome;
}

template Task<Result<pb::Outcome>> Mutations::send(method::Mutation<pb::PublishRequest>,
                                                   pb::PublishRequest);
template Task<Result<pb::Outcome>> Mutations::send(method::Mutation<pb::SetAttributesRequest>,
                                                   pb::SetAttributesRequest);
template Task<Result<pb::Outcome>> Mutations::send(method::Mutation<pb::SetLayoutRequest>,
                                                   pb::SetLayoutRequest);
template Task<Result<pb::Outcome>> Mutations::send(method::Mutation<pb::FinishMigrationRequest>,
                                                   pb::FinishMigrationRequest);
template Task<Result<pb::Outcome>> Mutations::send(method::Mutation<pb::ChangeObjectRequest>,
                                                   pb::ChangeObjectRequest);

template <class Request>
Task<Result<pb::Outcome>> Mutations::send_by_name(method::Mutation<Request> method,
                                                  Request request) {
  constexpr bool is_rename = std::is_same_v<Request, pb::RenameRequest>;
  Metadata& metadata = client_.metadata;
  const InodeId directory{request.directory()};
  WEFT_CO_TRY(check_name(request.name()));
  for (int attempt = 1;; ++attempt) {
    if constexpr (is_rename) {
      const InodeId to{request.to_directory()};
      request.set_to_shard(raw(metadata.route(to, name_hash(request.to_name()))));
    }
    Result<pb::Outcome> outcome = co_await client_.session.call(
        method, metadata.route(directory, name_hash(request.name())), request);
    if (!outcome.failed_with(EREMCHG) || attempt == max_attempts) {
      co_await take_outcome(outcome, request.token());
      co_return outcome;
    }
    WEFT_CO_TRY(co_await metadata.learn_route(directory));
    if constexpr (is_rename) {
      WEFT_CO_TRY(co_await metadata.learn_route(InodeId{request.to_directory()}));
    }
  }
}

Task<Result<pb::CreateRequest>> Mutations::draft(InodeId directory, std::string name,
                                                 Creator creator, uint32_t mode) {
  const auto parent = co_await client_.metadata.inode(directory);
  if (!parent) co_return parent.failed_with(ESTALE) ? fail(ENOENT) : fail(parent.error());
  pb::CreateRequest request = inherit(**parent, creator, mode);
  request.set_name(std::move(name));
  co_return request;
}

Task<Result<Mutations::Created>> Mutations::create(pb::CreateRequest request, bool open) {
  const SessionId session = client_.session.id();
  const uint64_t token = open ? client_.session.new_token() : 0;
  request.set_token(token);
  if (open) creating_.insert(token);
  Result<pb::Outcome> reply = co_await send_by_name(method::create, request);
  if (reply.failed_with(EXDEV)) {  // The directory has joined a project since the draft.
    if (const auto parent = co_await client_.metadata.inode(InodeId{request.directory()})) {
      request.mutable_inode()->set_project((*parent)->project());
      reply = co_await send_by_name(method::create, request);
    }
  }
  if (creating_.erase(token) > 0) created_.wake_all();
  WEFT_CO_ASSIGN(const pb::Outcome outcome, std::move(reply));
  const InodeId id{outcome.inode()};
  const pb::Inode* made = outcome.incomplete() ? nullptr : inode_in(outcome);

  Created created;
  if (open && made != nullptr && session == client_.session.id() && !client_.files.find(id)) {
    created.file = client_.files.add(std::make_shared<const pb::Inode>(*made));
    created.file->hold().adopt_for_writing(token);
    created.file->spending().hear(outcome.standings());
  } else if (open) {
    WEFT_CO_ASSIGN(created.file, co_await client_.files.open(id));
    keep_or_release(outcome, token);
  }
  if (made != nullptr && !client_.cache.inode(id)) {
    created.attributes = attributes_of(std::make_shared<const pb::Inode>(*made));
    co_return created;
  }
  Result<Attributes> attributes = co_await client_.metadata.stat(id);
  if (attributes.failed_with(ESTALE)) {
    // Another node has removed it already. It was made all the same, and must not be made again.
    request.mutable_inode()->set_id(raw(id));
    attributes = attributes_of(std::make_shared<const pb::Inode>(request.inode()));
  }
  WEFT_CO_ASSIGN(created.attributes, std::move(attributes));
  co_return created;
}

Task<> Mutations::await_create(uint64_t token) {
  while (creating_.contains(token)) co_await created_.wait();
}

Task<Status> Mutations::link(InodeId inode, InodeId directory, std::string name) {
  pb::LinkRequest request;
  request.set_inode(raw(inode));
  request.set_directory(raw(directory));
  request.set_name(std::move(name));
  return relink(method::link, std::move(request));
}

Task<Status> Mutations::remove(InodeId directory, std::string name, bool is_directory) {
  pb::RemoveRequest request;
  request.set_directory(raw(directory));
  request.set_name(std::move(name));
  request.set_is_directory(is_directory);
  return relink(method::remove, std::move(request));
}

Task<Status> Mutations::rename(pb::RenameRequest request) {
  return relink(method::rename, std::move(request));
}

template <class Request>
Task<Status> Mutations::relink(method::Mutation<Request> method, Request request) {
  const uint64_t token = client_.session.new_token();
  request.set_token(token);
  WEFT_CO_ASSIGN(const pb::Outcome outcome, co_await send_by_name(method, std::move(request)));
  keep_or_release(outcome, token);
  co_return {};
}

Task<Status> Mutations::set_attributes(pb::SetAttributesRequest request) {
  const InodeId id{request.inode()};
  if (request.has_size()) {
    if (request.size() > max_file_size) co_return fail(EFBIG);
    WEFT_CO_ASSIGN(const FileRef file, co_await client_.files.open(id));
    co_return co_await file->truncate(std::move(request));
  }
  // Or publishing earlier writes would undo the new mtime. Their errors are for close to report.
  if (const FileRef file = client_.files.find(id); file && request.has_mtime()) {
    std::ignore = co_await file->publish();
  }
  co_return co_await status_of(send(method::set_attributes, std::move(request)));
}

Task<Status> Mutations::set_xattr(pb::SetXattrRequest request) {
  if (request.xattr().value().size() > max_xattr_bytes) co_return fail(E2BIG);
  co_return co_await status_of(send(method::set_xattr, std::move(request)));
}

Task<Status> Mutations::set_layout(InodeId inode, pb::LayoutSpec layout) {
  WEFT_CO_TRY(check_spec(layout));
  pb::SetLayoutRequest request;
  request.set_inode(raw(inode));
  *request.mutable_layout() = std::move(layout);
  WEFT_CO_ASSIGN(const FileRef file, co_await client_.files.open(inode));
  if (S_ISREG(file->inode()->mode())) co_return co_await file->set_layout(std::move(request));
  co_return co_await status_of(send(method::set_layout, std::move(request)));
}

Task<Status> Mutations::sync_directory(InodeId directory) {
  WEFT_CO_ASSIGN(const InodeRef inode, co_await client_.metadata.inode(directory));
  TaskGroup syncs;
  for (const auto& range : inode->partitions().ranges()) {
    syncs.start(
        status_of(client_.session.call(method::sync_shard, ShardId{range.shard()}, pb::Empty())));
  }
  co_return co_await syncs.join();
}

}  // namespace weft::client
