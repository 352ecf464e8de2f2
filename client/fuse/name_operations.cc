#include <cstdio>

#include "client/core/processes.h"
#include "client/fuse/filesystem.h"

namespace weft::fuse {
namespace {

constexpr int most_looks_at_a_thread = 1000;

// After a lookup's ESTALE the kernel starts a system call again, unless that one makes the name.
Task<bool> would_start_again(pid_t thread) {
  for (int looks = 0; looks < most_looks_at_a_thread; ++looks) {
    if (const auto making = client::is_making_a_name(thread)) co_return !*making;
    co_await sleep_for(1ms);
  }
  co_return true;
}

}  // namespace

Task<Status> Filesystem::lookup(Request& request, InodeId parent, std::string name) {
  WEFT_CO_TRY(co_await check_squashed(request, parent, X_OK));
  auto found = co_await client_.metadata.lookup(parent, name);
  if (found.failed_with(ENOENT) && lend_absence(request, parent, name)) co_return {};
  WEFT_CO_ASSIGN(const auto attributes, std::move(found));
  const bool moved = sightings_.note({request.caller().pid, request.caller().uid}, {parent, name},
                                     *attributes.inode, is_traced());
  if (S_ISDIR(attributes.inode->mode())) {
    const InodeId directory{attributes.inode->id()};
    co_await kernel_.places.clear_old_place(directory, {parent, name});
    co_await kernel_.places.await_rename_lock(directory);
  }
  // A rename looks up both its names, and if they lead to one inode it succeeds without telling us.
  // That must not happen just because another node made the same rename in between.
  if (moved) {
    if (co_await would_start_again(request.caller().pid)) co_return fail(ESTALE);
    co_return co_await lookup(request, parent, std::move(name));  // Our facts may have aged.
  }
  fuse_entry_param entry = lend_entry(parent, name, attributes);
  lend_sealed(parent, name, attributes, entry);
  request.reply(fuse_reply_entry, &entry);
  co_return {};
}

Task<Status> Filesystem::make(Request& request, pb::CreateRequest draft) {
  const InodeId parent{draft.directory()};
  const std::string name = draft.name();
  WEFT_CO_TRY(co_await check_squashed(request, parent, W_OK | X_OK));
  WEFT_CO_ASSIGN(const auto created, co_await client_.mutations.create(std::move(draft)));
  const fuse_entry_param entry = lend_entry(parent, name, created.attributes);
  request.reply(fuse_reply_entry, &entry);
  co_return {};
}

Task<Status> Filesystem::mknod(Request& request, InodeId parent, std::string name, mode_t mode,
                               dev_t device) {
  WEFT_CO_ASSIGN(auto draft,
                 co_await client_.mutations.draft(parent, name, request.creator(), mode));
  draft.mutable_inode()->set_device(device);
  co_return co_await make(request, std::move(draft));
}

Task<Status> Filesystem::mkdir(Request& request, InodeId parent, std::string name, mode_t mode) {
  WEFT_CO_ASSIGN(auto draft,
                 co_await client_.mutations.draft(parent, name, request.creator(), mode | S_IFDIR));
  const pid_t thread = request.caller().pid;
  const auto told = conversations_.find(thread);
  if (told == conversations_.end() || told->second.hint_parent != parent ||
      told->second.hint.name() != name) {
    co_return co_await make(request, std::move(draft));
  }
  *draft.mutable_spread() = told->second.hint.spread();
  conversations_.erase(told);
  Status made = co_await make(request, std::move(draft));
  if (!made) conversation_with(thread).last_error = made.error().message();
  co_return made;
}

Task<Status> Filesystem::symlink(Request& request, std::string target, InodeId parent,
                                 std::string name) {
  WEFT_CO_ASSIGN(auto draft, co_await client_.mutations.draft(parent, name, request.creator(),
                                                              S_IFLNK | ACCESSPERMS));
  draft.mutable_inode()->set_inline_data(std::move(target));
  co_return co_await make(request, std::move(draft));
}

Task<Status> Filesystem::link(Request& request, InodeId inode, InodeId parent, std::string name) {
  WEFT_CO_TRY(co_await check_squashed(request, parent, W_OK | X_OK));
  WEFT_CO_TRY(co_await check_squashed(request, inode, R_OK | W_OK));
  WEFT_CO_TRY(co_await client_.mutations.link(inode, parent, name));
  WEFT_CO_ASSIGN(const auto attributes, co_await client_.metadata.stat(inode));
  const fuse_entry_param entry = lend_entry(parent, name, attributes);
  request.reply(fuse_reply_entry, &entry);
  co_return {};
}

Task<Status> Filesystem::unlink(Request& request, InodeId parent, std::string name) {
  WEFT_CO_TRY(co_await check_removal(request, parent, name));
  co_return co_await client_.mutations.remove(parent, std::move(name), false);
}

Task<Status> Filesystem::rmdir(Request& request, InodeId parent, std::string name) {
  WEFT_CO_TRY(co_await check_removal(request, parent, name));
  co_return co_await client_.mutations.remove(parent, std::move(name), true);
}

Task<Status> Filesystem::rename(Request& request, InodeId parent, std::string name,
                                InodeId to_parent, std::string to_name, unsigned flags) {
  WEFT_CO_TRY(co_await check_removal(request, parent, name));
  WEFT_CO_TRY(co_await check_removal(request, to_parent, to_name));
  if (flags != 0 && flags != RENAME_NOREPLACE && flags != RENAME_EXCHANGE) co_return fail(EINVAL);
  pb::RenameRequest rename;
  rename.set_directory(raw(parent));
  rename.set_name(std::move(name));
  rename.set_to_directory(raw(to_parent));
  rename.set_to_name(std::move(to_name));
  if (flags == RENAME_NOREPLACE) rename.set_mode(pb::RenameRequest::NO_REPLACE);
  if (flags == RENAME_EXCHANGE) rename.set_mode(pb::RenameRequest::EXCHANGE);
  Task<Status> renaming = rename_and_note(request.caller().pid, std::move(rename));
  if (parent == to_parent) co_return co_await std::move(renaming);
  co_return co_await kernel_.places.crossing_directories(std::move(renaming));
}

Task<Status> Filesystem::rename_and_note(pid_t thread, pb::RenameRequest rename) {
  WEFT_CO_TRY(co_await client_.mutations.rename(rename));
  sightings_.forget(thread);
  const KernelPlaces::Place from(InodeId{rename.directory()}, rename.name());
  const KernelPlaces::Place to(InodeId{rename.to_directory()}, rename.to_name());
  kernel_.places.renamed(from, to, rename.mode() == pb::RenameRequest::EXCHANGE);
  co_await cover_new_place(to);
  co_await cover_new_place(from);
  co_return {};
}

// Unless a lease covers a directory's new place, the timeout that its entry had must run out first.
Task<> Filesystem::cover_new_place(KernelPlaces::Place place) {
  const auto directory = kernel_.places.lent_at(place);
  const Duration wish = KernelPlaces::timeout;
  if (directory && client_.cache.lend_place(place.first, place.second, *directory, wish) < wish) {
    co_await kernel_.places.take_back_all();
  }
}

}  // namespace weft::fuse
