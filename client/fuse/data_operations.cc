#include <fcntl.h>
#include <sys/uio.h>

#include "client/fuse/filesystem.h"
#include "common/posix/xattr.h"

namespace weft::fuse {

Task<Status> Filesystem::read(Request& request, InodeId /*inode*/, size_t length, off_t offset,
                              Info info) {
  const HandleRef handle = handle_of(info);
  const uint64_t turn = *handle->reading.insert(++handle->reads_begun).first;
  if (!handle->job_known && handle->file->size() > max_inline_size) co_await find_job(*handle);
  handle->file->work_for(handle->requester);
  if (std::exchange(handle->may_be_walked, false) && offset == 0) {
    client_.walks.note_read(handle->opened_as.first, handle->opened_as.second, handle->requester);
  }
  const auto read = co_await handle->file->read(offset, length, handle->pattern);
  // If the file has shrunk, the kernel takes its size from whichever short read ends first, and
  // shows zeros up to there. So one that is past the end waits for the one that the end lies in.
  while (read && read->empty() && *handle->reading.begin() < turn)
    co_await handle->read_ended.wait();
  handle->reading.erase(turn);
  handle->read_ended.wake_all();

  WEFT_CO_TRY(read);
  const std::vector<client::Bytes>& parts = *read;
  std::vector<iovec> vectors;
  vectors.reserve(parts.size());
  for (const client::Bytes& part : parts) {
    vectors.push_back({const_cast<char*>(part.view.data()), part.view.size()});
    read_bytes_ += part.view.size();
  }
  request.reply(fuse_reply_iov, vectors.data(), static_cast<int>(vectors.size()));
  co_return {};
}

Task<Status> Filesystem::write(Request& request, InodeId inode, client::Bytes bytes, off_t offset,
                               Info info) {
  const HandleRef handle = handle_of(info);
  client::File& file = *handle->file;
  unchecked_creates_.erase(inode);
  if (!handle->cached) WEFT_CO_TRY(co_await drop_privileges(request, file));
  const bool append = !info.writepage && (info.flags & O_APPEND) != 0;
  const auto at = append ? std::nullopt : std::optional<uint64_t>(offset);
  const size_t length = bytes.view.size();
  if (!handle->job_known && offset + length > max_inline_size) co_await find_job(*handle);
  file.work_for(handle->requester);
  const Result<size_t> result = co_await file.write(at, std::move(bytes));
  // Newer kernels keep the pages of a write that has failed.
  if (handle->cached && (!result || *result < length)) kernel_.pages.spoil_all(inode);
  WEFT_CO_ASSIGN(const size_t written, result);
  written_bytes_ += written;

  if (!handle->cached && !info.writepage) {
    // From the lower of the kernel's guess and the real place, to the end of the file.
    const uint64_t from = append ? std::min<uint64_t>(offset, file.size() - written) : offset;
    co_await kernel_.pages.spoil(inode, from, append ? 0 : written);
    if ((info.flags & O_DSYNC) != 0) WEFT_CO_TRY(co_await file.sync());
  } else if (append && std::cmp_not_equal(offset, file.size() - written)) {
    // O_APPEND came with fcntl. The kernel has the bytes in the wrong page, and that page locked.
    kernel_.pages.spoil_all(inode);
  }
  request.reply(fuse_reply_write, written);
  co_return {};
}

// Not at the open, so that a file which never reaches a target costs nothing.
Task<> Filesystem::find_job(Handle& handle) {
  const std::optional<JobId> job = co_await jobs_.job_of(handle.opener);
  if (!job) co_return;
  handle.requester.job = *job;
  handle.job_known = true;
}

bool Filesystem::is_privileged(const pb::Inode& inode) {
  return (inode.mode() & (S_ISUID | S_ISGID)) != 0 ||
         find_xattr(inode, capabilities_name) != nullptr;
}

// The kernel does this itself only for writes through the page cache.
Task<Status> Filesystem::drop_privileges(Request& request, const client::File& file) {
  if (!is_privileged(*file.inode())) co_return {};
  if (find_xattr(*file.inode(), capabilities_name) != nullptr) {
    const Status removed = co_await removexattr(request, file.id(), std::string(capabilities_name));
    if (!removed && !removed.failed_with(ENODATA)) co_return removed;
  }
  const uint32_t mode = file.inode()->mode();
  const bool keeps_setgid =
      (mode & S_IXGRP) == 0 && request.caller_is_in_group(file.inode()->gid());
  const uint32_t dropped = mode & ~(S_ISUID | (keeps_setgid ? 0 : S_ISGID));
  if (request.caller().uid == 0 || dropped == mode) co_return {};
  pb::SetAttributesRequest change;
  change.set_inode(raw(file.id()));
  change.set_mode(dropped);
  co_return co_await client_.mutations.set_attributes(std::move(change));
}

Task<Status> Filesystem::fsync(Request& /*request*/, InodeId /*inode*/, int /*data_only*/,
                               Info info) {
  const HandleRef handle = handle_of(info);
  co_return co_await handle->file->sync();
}

Task<Status> Filesystem::fallocate(Request& /*request*/, InodeId /*inode*/, int mode, off_t offset,
                                   off_t length, Info info) {
  constexpr int zeroing = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE;
  if ((mode & ~(FALLOC_FL_KEEP_SIZE | zeroing)) != 0) co_return fail(EOPNOTSUPP);
  const HandleRef handle = handle_of(info);
  co_return co_await handle->file->allocate(offset, length, (mode & zeroing) != 0,
                                            (mode & FALLOC_FL_KEEP_SIZE) != 0);
}

Task<Status> Filesystem::lseek(Request& request, InodeId /*inode*/, off_t offset, int whence,
                               Info info) {
  const HandleRef handle = handle_of(info);
  WEFT_CO_ASSIGN(const uint64_t found, co_await handle->file->seek(offset, whence == SEEK_HOLE));
  request.reply(fuse_reply_lseek, static_cast<off_t>(found));
  co_return {};
}

}  // namespace weft::fuse
