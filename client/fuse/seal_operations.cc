#include "client/fuse/filesystem.h"
#include "common/proto/seal_methods.h"

namespace weft::fuse {
namespace {

// Any name of a step may come back in its progress, with a tally for its shard, and an ioctl's
// reply has room for a little more than this.
constexpr size_t bytes_per_step = 14 * kib;
constexpr size_t bytes_beside_name = 40;

using Items = std::span<const client::Page::Item>;

// Names that share a hash stay together.
Items first_of(Items items) {
  size_t taken = 0;
  for (size_t bytes = 0; taken < items.size(); ++taken) {
    if (bytes >= bytes_per_step && items[taken].hash != items[taken - 1].hash) break;
    bytes += items[taken].name.size() + bytes_beside_name;
  }
  return items.first(taken);
}

Task<Status> seal_at(client::Session* session, ShardId shard, pb::SealRequest request, Items items,
                     pb::SealProgress* progress) {
  WEFT_CO_ASSIGN(const pb::SealReply reply,
                 co_await session->call(method::seal, shard, std::move(request)));
  *progress->add_tallies() = reply.tally();
  const std::set<uint64_t> refused(reply.refused().begin(), reply.refused().end());
  for (const client::Page::Item& item : items) {
    if (refused.contains(raw(item.referent.inode))) progress->add_refused(item.name);
  }
  co_return {};
}

// Each goes to its home, which need not be the shard of its name.
Task<Status> seal_files(client::Session* session, pb::SealRequest blank, Items items,
                        pb::SealProgress* progress) {
  std::map<ShardId, pb::SealRequest> requests;
  for (const client::Page::Item& item : items) {
    const InodeId id = item.referent.inode;
    if (S_ISDIR(item.referent.type)) {
      progress->add_subdirectories(item.name);
    } else {
      requests.try_emplace(home_of(id), blank).first->second.add_inodes(raw(id));
    }
  }
  TaskGroup calls;
  for (auto& [shard, request] : requests) {
    calls.start(seal_at(session, shard, std::move(request), items, progress));
  }
  co_return co_await calls.join();
}

}  // namespace

Task<Result<pb::SealProgress>> Filesystem::seal(const Request& request, InodeId directory,
                                                pb::SealStep step) {
  // The kernel passes an ioctl on, whatever the mount's flags.
  if (read_only_ && step.wish().action() != pb::SealWish::COUNT) co_return fail(EROFS);
  WEFT_CO_ASSIGN(const client::InodeRef found, co_await client_.metadata.inode(directory));
  if (!S_ISDIR(found->mode())) co_return fail(ENOTDIR);
  pb::SealRequest change;
  *change.mutable_wish() = step.wish();
  change.set_user(request.caller().uid);
  // Or anybody could keep a directory's owner from removing a file in it.
  if (step.wish().action() == pb::SealWish::SEAL && change.user() != 0 &&
      change.user() != found->uid()) {
    co_return fail(EPERM, "only its owner or root may");
  }

  pb::SealProgress progress;
  if (!step.has_from_hash()) {
    change.add_inodes(raw(directory));
    WEFT_CO_ASSIGN(
        const pb::SealReply reply,
        co_await client_.session.call(method::seal, home_of(directory), std::move(change)));
    if (!reply.refused().empty()) co_return fail(EPERM, "only its owner or root may");
    *progress.add_tallies() = reply.tally();
    progress.set_next_hash(0);
    co_return progress;
  }

  if (step.from_hash() > max_name_hash) co_return fail(EINVAL, "no name has such a hash");
  WEFT_CO_ASSIGN(const client::Page page,
                 co_await client_.metadata.list(directory, step.from_hash()));
  const Items items = first_of(page.items);
  WEFT_CO_TRY(co_await seal_files(&client_.session, std::move(change), items, &progress));
  const uint64_t next =
      items.size() < page.items.size() ? page.items[items.size()].hash : page.next_hash;
  if (next <= max_name_hash) progress.set_next_hash(next);
  co_return progress;
}

}  // namespace weft::fuse
