#include "client/core/file/open_files.h"

#include "client/core/client.h"

namespace weft::client {
namespace {

constexpr Duration tend_interval = 1s;
constexpr int items_per_reclaim = 512;

}  // namespace

Task<Result<FileRef>> OpenFiles::open(InodeId id) {
  FileRef file = find(id);
  if (file && file->hold().is_registered()) {
    WEFT_CO_TRY(co_await file->refresh());
    co_return file;
  }
  if (InodeRef cached = client_.cache.inode(id); cached && !cached->abridged()) {
    co_return add(std::move(cached));
  }

  const SessionId session = client_.session.id();
  pb::Hold request;
  request.set_inode(raw(id));
  request.set_token(client_.session.new_token());
  auto reply = co_await client_.session.call(method::hold_open, home_of(id), request);
  if (reply && reply->facts().inodes().empty()) reply = fail(EBADMSG, "a hold came with no inode");
  if (!reply) {
    client_.session.release(id, request.token());
    co_return fail(reply.error());
  }
  client_.metadata.absorb(reply->facts(), MetadataCache::Source::read);
  file = add(std::make_shared<const pb::Inode>(reply->facts().inodes(0)));
  if (session != client_.session.id()) {
    client_.session.release(id, request.token());
    WEFT_CO_TRY(co_await client_.session.open(home_of(id)));
    WEFT_CO_TRY(co_await register_at(home_of(id)));
  } else if (!file->hold().adopt(request.token())) {
    client_.session.release(id, request.token());
  }
  co_return file;
}

FileRef OpenFiles::add(InodeRef inode) {
  const InodeId id{inode->id()};
  if (FileRef file = find(id)) {
    file->observe(*inode);
    return file;
  }
  auto file = std::make_shared<File>(client_, std::move(inode));
  files_[id] = file.get();
  if (!tending_) spawn(keep_tending());
  return file;
}

FileRef OpenFiles::find(InodeId id) const {
  const auto found = files_.find(id);
  return found == files_.end() ? nullptr : found->second->shared_from_this();
}

void OpenFiles::observe(const pb::Inode& inode) {
  if (const FileRef file = find(InodeId{inode.id()})) file->observe(inode);
}

Attributes OpenFiles::overlay(Attributes attributes) const {
  const FileRef file = find(InodeId{attributes.inode->id()});
  return file ? file->overlay(std::move(attributes)) : attributes;
}

std::vector<FileRef> OpenFiles::all() const {
  std::vector<FileRef> files;
  files.reserve(files_.size());
  for (const auto& [id, file] : files_) files.push_back(file->shared_from_this());
  return files;
}

std::vector<FileRef> OpenFiles::homed_at(ShardId shard, bool unregistered_only) const {
  std::vector<FileRef> files;
  for (auto file = files_.lower_bound(InodeId{mint_id(shard, {}, 0)});
       file != files_.end() && home_of(file->first) == shard; ++file) {
    if (unregistered_only && file->second->hold().is_registered()) continue;
    files.push_back(file->second->shared_from_this());
  }
  return files;
}

Task<Status> OpenFiles::register_at(ShardId shard) {
  return reclaim(shard, homed_at(shard, true), false);
}

Task<Status> OpenFiles::register_all() {
  TaskGroup shards;
  for (uint32_t shard = 0; shard < client_.cluster.map().shard_count(); ++shard) {
    shards.start(register_at(ShardId{shard}));
  }
  co_return co_await shards.join();
}

Task<Status> OpenFiles::reclaim_at(ShardId shard) {
  return reclaim(shard, homed_at(shard, false), true);
}

// The references keep each file open until the shard has its hold, so no release can overtake it.
Task<Status> OpenFiles::reclaim(ShardId shard, std::vector<FileRef> files, bool with_locks) {
  std::vector<pb::ReclaimRequest> requests;
  const auto with_room = [&requests]() -> pb::ReclaimRequest& {
    const bool full =
        requests.empty() ||
        requests.back().holds_size() + requests.back().locks_size() >= items_per_reclaim;
    return full ? requests.emplace_back() : requests.back();
  };
  for (const FileRef& file : files) {
    file->hold().describe(with_room(), file->inode()->version());
    if (!with_locks) continue;
    for (const pb::FileLock& lock : file->locks().locks()) *with_room().add_locks() = lock;
  }
  const SessionId session = client_.session.id();
  for (pb::ReclaimRequest& request : requests) {
    if (session != client_.session.id()) break;
    WEFT_CO_ASSIGN(const auto reply, co_await client_.session.reclaim(shard, std::move(request)));
    for (const auto& loss : reply.losses()) {
      if (const FileRef file = find(InodeId{loss.inode()})) file->roll_back(loss);
    }
  }
  if (session != client_.session.id()) co_return fail(EIO, "the session has just ended");
  for (const FileRef& file : files) file->hold().mark_registered();
  co_return {};
}

Task<Status> OpenFiles::check_closed_here(InodeId id) {
  co_await client_.kernel.settle(id);
  const FileRef file = find(id);
  if (!file || !file->is_being_written()) co_return {};
  co_return fail(ETXTBSY, "it is open for writing on this node");
}

Task<Status> OpenFiles::check_closed(InodeId id) {
  WEFT_CO_TRY(co_await check_closed_here(id));
  pb::InodeRequest request;
  request.set_inode(raw(id));
  co_return co_await status_of(client_.session.call(method::check_writers, home_of(id), request));
}

void OpenFiles::release_buffers() {
  for (const FileRef& file : all()) file->release_buffers();
}

void OpenFiles::session_lost() {
  for (const FileRef& file : all()) file->session_lost();
}

Task<Status> OpenFiles::publish_all() {
  const std::vector<FileRef> files = all();
  TaskGroup publishes;
  for (const FileRef& file : files) publishes.start(file->publish());
  co_return co_await publishes.join();
}

Task<> OpenFiles::keep_tending() {
  tending_ = true;
  while (!files_.empty()) {
    co_await sleep_for(tend_interval);
    for (const FileRef& file : all()) spawn(file->tend());
  }
  tending_ = false;
}

}  // namespace weft::client
