#include <fcntl.h>

#include "client/fuse/filesystem.h"
#include "common/posix/acl.h"
#include "common/posix/xattr.h"

namespace weft::fuse {
namespace {

constexpr int max_create_attempts = 64;

bool is_writable(int flags) { return (flags & O_ACCMODE) != O_RDONLY; }

uint32_t access_for(int flags) {
  return ((flags & O_ACCMODE) != O_WRONLY ? R_OK : 0) |
         (is_writable(flags) || (flags & O_TRUNC) != 0 ? W_OK : 0);
}

// The page cache would split an append, and put it where this node guesses the end to be. To a
// descriptor that cannot read or map, it only adds a copy.
bool bypasses_page_cache(int flags) {
  return (flags & O_ACCMODE) == O_WRONLY || (is_writable(flags) && (flags & O_APPEND) != 0);
}

// Smaller files cost few pages, and are often read again.
constexpr uint64_t least_streamed_size = 64 * mib;

// Only the plain cases. A no leaves the question to the kernel.
bool may_surely_open(const Request& request, const pb::Inode& inode, int flags) {
  const uint32_t uid = request.caller().uid;
  if (!S_ISREG(inode.mode())) return false;
  if (uid == 0) return true;
  if (uid != inode.uid() && find_xattr(inode, access_acl_name) != nullptr) return false;
  uint32_t granted = inode.mode();
  if (uid == inode.uid()) {
    granted >>= 6;
  } else if (request.caller_is_in_group(inode.gid())) {
    granted >>= 3;
  }
  return (granted & access_for(flags)) == access_for(flags);
}

}  // namespace

Filesystem::HandleRef Filesystem::add_handle(const Request& request, client::FileRef file,
                                             Info& info) {
  auto handle = std::make_shared<Handle>();
  handle->file = std::move(file);
  handle->opener = {.id = request.caller().pid, .uid = request.caller().uid};
  info.fh = ++last_handle_;
  return handles_[info.fh] = std::move(handle);
}

// Most large files are read once. Pages for them cost as much as the rest of the way, and push out
// what is used again. A sealed file is there to be read again.
bool Filesystem::is_first_pass(const client::File& file, int flags) const {
  return kernel_.maps_uncached_files && !is_writable(flags) && file.size() >= least_streamed_size &&
         !kernel_.pages.knows(file.id()) && !file.inode()->sealed();
}

Task<> Filesystem::open_handle(const Request& request, client::FileRef file, Info& info) {
  const HandleRef handle = add_handle(request, file, info);
  handle->requester.job = user_job(request.caller().uid);
  handle->readable = (info.flags & O_ACCMODE) != O_WRONLY;
  handle->writable = is_writable(info.flags);
  handle->mappable = (info.flags & O_ACCMODE) != O_WRONLY;
  handle->cached = !bypasses_page_cache(info.flags) && !is_first_pass(*file, info.flags);
  if (handle->writable) file->add_writer();
  if (handle->may_map_for_writing()) ++mapping_writers_[file->id()];
  info.direct_io = !handle->cached;
  info.noflush = !handle->writable && file->inode()->sealed();
  info.keep_cache = true;
  if (handle->mappable) {
    info.keep_cache = co_await kernel_.pages.open(file->id(), file->inode()->data_version());
  }
}

Task<Status> Filesystem::open(Request& request, InodeId inode, Info info) {
  WEFT_CO_TRY(co_await check_squashed(request, inode, access_for(info.flags)));
  WEFT_CO_ASSIGN(client::FileRef file, co_await client_.files.open(inode));
  if (is_writable(info.flags) && file->inode()->sealed()) co_return fail(EROFS);
  co_await open_handle(request, std::move(file), info);
  Handle& handle = *handle_of(info);
  if (const KernelPlaces::Place* place = sightings_.place_of(inode, handle.opener, is_traced())) {
    handle.opened_as = *place;
    handle.may_be_walked = true;
  }
  if (!request.reply(fuse_reply_open, &info)) co_await close_handle(info);
  co_return {};
}

Task<Status> Filesystem::create(Request& request, InodeId parent, std::string name, mode_t mode,
                                Info info) {
  WEFT_CO_TRY(co_await check_squashed(request, parent, W_OK | X_OK));
  WEFT_CO_ASSIGN(const auto draft,
                 co_await client_.mutations.draft(parent, name, request.creator(), mode | S_IFREG));
  client::Mutations::Created created;
  for (int attempt = 1; !created.file; ++attempt) {
    auto made = co_await client_.mutations.create(draft, true);
    if (made) {
      created = *std::move(made);
      break;
    }
    if (!made.failed_with(EEXIST) || (info.flags & O_EXCL) != 0) co_return fail(made.error());

    // Another node made the name since the kernel looked it up, and may remove it again.
    auto existing = co_await open_existing(request, parent, name, info.flags);
    if (existing.failed_with(ENOENT) && attempt < max_create_attempts) continue;
    WEFT_CO_ASSIGN(created.file, std::move(existing));
    WEFT_CO_ASSIGN(created.attributes, co_await client_.metadata.stat(created.file->id()));
  }
  const fuse_entry_param entry = lend_entry(parent, name, created.attributes);
  if (!created.attributes.leased) {
    unchecked_creates_[created.file->id()] = {request.caller().pid, created.attributes};
  }
  co_await open_handle(request, std::move(created.file), info);
  handle_of(info)->opened_as = {parent, std::move(name)};
  if (!request.reply(fuse_reply_create, &entry, &info)) co_await close_handle(info);
  co_return {};
}

// The kernel takes the file for new, so it neither checks permission nor truncates. ESTALE makes
// it start the open again, but only once, which is why the plain cases are handled here.
Task<Result<client::FileRef>> Filesystem::open_existing(Request& request, InodeId parent,
                                                        std::string name, int flags) {
  WEFT_CO_ASSIGN(const auto found, co_await client_.metadata.lookup(parent, std::move(name)));
  if (is_privileged(*found.inode) || !may_surely_open(request, *found.inode, flags))
    co_return fail(ESTALE);
  WEFT_CO_ASSIGN(client::FileRef file, co_await client_.files.open(InodeId{found.inode->id()}));
  if ((flags & O_TRUNC) != 0) {
    pb::SetAttributesRequest change;
    change.set_inode(found.inode->id());
    change.set_size(0);
    WEFT_CO_TRY(co_await file->truncate(std::move(change)));
  }
  co_return file;
}

Task<Status> Filesystem::flush(Request& /*request*/, InodeId inode, Info info) {
  const HandleRef handle = handle_of(info);
  Status published;
  if (handle->writable) published = co_await handle->file->publish();
  if (lock_handles_.erase({inode, info.lock_owner}) > 0) {
    WEFT_CO_TRY(co_await client_.locks.unlock_all(handle->file, false, info.lock_owner));
  }
  co_return published;
}

Task<Status> Filesystem::release(Request& /*request*/, InodeId /*inode*/, Info info) {
  co_await close_handle(info);
  co_return {};
}

// Nobody is left to hear of a failure here, so the file logs its own.
Task<> Filesystem::close_handle(Info info) {
  const HandleRef handle = std::move(handles_.extract(info.fh).mapped());
  const InodeId inode = handle->file->id();
  tracer_.remove_reader(info.fh);
  ++closing_[inode];
  unchecked_creates_.erase(inode);
  if (handle->mappable) kernel_.pages.close(inode);
  if (handle->may_map_for_writing() && --mapping_writers_[inode] == 0)
    mapping_writers_.erase(inode);
  if (handle->writable) {
    std::ignore = co_await handle->file->publish();  // A mapping's last pages come after close.
    handle->file->remove_writer();
  }

  // Range locks that no flush has taken belong to the open file description.
  std::vector<uint64_t> owners;
  for (auto lock = lock_handles_.lower_bound({inode, 0});
       lock != lock_handles_.end() && lock->first.first == inode; ++lock) {
    if (lock->second == info.fh) owners.push_back(lock->first.second);
  }
  for (const uint64_t owner : owners) {
    lock_handles_.erase({inode, owner});
    std::ignore = co_await client_.locks.unlock_all(handle->file, false, owner);
  }
  if (info.flock_release) {
    std::ignore = co_await client_.locks.unlock_all(handle->file, true, info.fh);
  }
  if (--closing_[inode] == 0) closing_.erase(inode);
  closed_.wake_all();
  co_await abandon_migration(info.fh);
}

Task<> Filesystem::await_closes(InodeId inode) {
  while (closing_.contains(inode)) co_await closed_.wait();
}

}  // namespace weft::fuse
