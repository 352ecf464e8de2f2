#include "client/core/file/tier.h"
#include "client/fuse/filesystem.h"

namespace weft::fuse {
namespace {

// Each may take as much space as its file, which no quota counts.
constexpr int max_migrations_per_user = 16;

}  // namespace

// A migration belongs to a descriptor, so it ends with the program that asked for it.
Task<Result<pb::MigrationProgress>> Filesystem::migrate(const Request& request, Info info,
                                                        pb::MigrationStep step) {
  // The kernel passes an ioctl on, whatever the mount's flags.
  if (read_only_) co_return fail(EROFS);
  const client::FileRef file = handle_of(info)->file;
  const uint32_t user = request.caller().uid;
  if (user != 0 && user != file->inode()->uid()) {
    co_return fail(EPERM, "only the owner or root may migrate a file");
  }
  if (step.has_start()) {
    if (migrations_.contains(info.fh)) co_return fail(EBUSY, "a migration is under way");
    const auto is_theirs = [user](const auto& item) { return item.second.user == user; };
    if (user != 0 && std::ranges::count_if(migrations_, is_theirs) >= max_migrations_per_user) {
      co_return fail(EBUSY, "a user may migrate {} files at once through one mount",
                     max_migrations_per_user);
    }
    migrations_[info.fh] = {
        user, std::make_shared<client::Migration>(client_, file, step.start(), step.inherited())};
  }
  if (!migrations_.contains(info.fh)) co_return fail(EINVAL, "no migration is under way");

  const auto migration = migrations_.at(info.fh).migration;
  Result<pb::MigrationProgress> progress = co_await migration->step(step.max_bytes());
  if (!progress || progress->state() != pb::MigrationProgress::COPYING) {
    std::erase_if(migrations_,
                  [&](const auto& item) { return item.second.migration == migration; });
  }
  co_return progress;
}

Task<> Filesystem::abandon_migration(uint64_t handle) {
  if (const auto open = migrations_.extract(handle)) co_await open.mapped().migration->abandon();
}

// To or from the object tier. Of the wish, only what is a user's to choose is passed on.
Task<Result<pb::MoveReply>> Filesystem::move(const Request& request, HandleRef handle,
                                             pb::MoveRequest wish) {
  client::File& file = *handle->file;
  if (!handle->readable) co_return fail(EBADF, "that takes a file that is open for reading");
  if (wish.action() != pb::MoveRequest::FETCH && wish.action() != pb::MoveRequest::VERIFY) {
    if (read_only_) co_return fail(EROFS);
    if (request.caller().uid != 0 && request.caller().uid != file.inode()->uid()) {
      co_return fail(EPERM, "only the owner or root may archive or release a file");
    }
  }
  WEFT_CO_TRY(co_await file.publish());
  pb::MoveRequest asked = client::request_to(wish.action(), file.id());
  asked.set_directory(wish.directory());
  asked.set_path(wish.path());
  WEFT_CO_TRY(co_await client::await_move(&client_.cluster, std::move(asked)));
  co_return pb::MoveReply();
}

}  // namespace weft::fuse
