#include "client/fuse/request.h"

#include <algorithm>
#include <vector>

#include "client/core/processes.h"
#include "common/runtime/log.h"
#include "common/trust/key.h"

namespace weft::fuse {
namespace {

// Programs size their buffers by st_blksize: large enough to stream, small enough to seek.
constexpr blksize_t preferred_io_size = 128 * kib;

// The errnos that describe a file. The others describe the cluster, and a program sees EIO.
bool is_for_programs(int code) {
  constexpr std::array codes{E2BIG,  EACCES, EAGAIN, EBADF,  EDQUOT,       EEXIST,    EFBIG,
                             EINTR,  EINVAL, EISDIR, ELOOP,  EMLINK,       ENFILE,    ENODATA,
                             ENOENT, ENOLCK, ENOSPC, ENXIO,  ENAMETOOLONG, ENOTEMPTY, ENOTDIR,
                             EPERM,  ERANGE, EROFS,  ESTALE, EOPNOTSUPP,   EXDEV};
  return std::ranges::count(codes, code) > 0;
}

timespec to_timespec(const pb::Time& time) {
  return {.tv_sec = time.seconds(), .tv_nsec = time.nanoseconds()};
}

}  // namespace

Request::Request(fuse_req_t request, bool squash_root, Span* span)
    : request_(request),
      span_(span),
      caller_(*fuse_req_ctx(request)),
      squashed_(squash_root && caller_.uid == 0) {
  if (squashed_) caller_.uid = nobody;
  if (squash_root && caller_.gid == 0) caller_.gid = nobody;
}

client::Creator Request::creator() const {
  return {.uid = caller().uid, .gid = caller().gid, .umask = caller().umask};
}

bool Request::caller_is_in_group(uint32_t gid) const {
  if (caller().gid == gid) return true;
  if (request_ == nullptr) return false;
  std::vector<gid_t> groups(std::max(fuse_req_getgroups(request_, 0, nullptr), 0));
  const int count = fuse_req_getgroups(request_, static_cast<int>(groups.size()), groups.data());
  groups.resize(std::clamp<ptrdiff_t>(count, 0, std::ssize(groups)));
  return std::ranges::count(groups, gid) > 0;
}

bool Request::caller_may_act_as(uint32_t owner) const {
  if (caller_.uid == owner) return true;
  // A killed caller that we have let go is no longer there to be looked at.
  return !squashed_ && request_ != nullptr && !client::is_plain_user(caller_.pid, caller_.uid);
}

bool Request::interrupted() const {
  return request_ == nullptr || fuse_req_interrupted(request_) != 0;
}

void Request::release_if_killed() {
  if (std::exchange(seen_waiting_, true) && caller_.pid > 0 &&
      client::is_being_killed(caller_.pid)) {
    reply(fuse_reply_err, EINTR);
  }
}

int Request::finish(const Status& status) {
  if (request_ == nullptr) return 0;
  int code = 0;
  if (!status) {
    code = is_for_programs(status.error().code) ? status.error().code : EIO;
    if (code == EIO) log::error("EIO for pid {}: {}", caller().pid, status.error().message());
  }
  reply(fuse_reply_err, code);
  return code;
}

Status Request::reply_sized(std::string_view value, size_t room) {
  if (room == 0) {
    reply(fuse_reply_xattr, value.size());
  } else if (value.size() <= room) {
    reply(fuse_reply_buf, value.data(), value.size());
  } else {
    return fail(ERANGE);
  }
  return {};
}

struct stat to_stat(const client::Attributes& attributes) {
  const pb::Inode& inode = *attributes.inode;
  struct stat status{};
  status.st_ino = inode.id();
  status.st_mode = inode.mode();
  status.st_nlink = attributes.links;
  status.st_uid = inode.uid();
  status.st_gid = inode.gid();
  status.st_rdev = inode.device();
  status.st_size = static_cast<off_t>(attributes.size);
  status.st_blksize = preferred_io_size;
  status.st_blocks = static_cast<blkcnt_t>(attributes.allocated_bytes / S_BLKSIZE);
  status.st_atim = to_timespec(inode.atime());
  status.st_mtim = to_timespec(attributes.mtime);
  status.st_ctim = to_timespec(attributes.ctime);
  return status;
}

pb::Time to_time(const timespec& time) {
  pb::Time converted;
  converted.set_seconds(time.tv_sec);
  converted.set_nanoseconds(static_cast<uint32_t>(time.tv_nsec));
  return converted;
}

}  // namespace weft::fuse
