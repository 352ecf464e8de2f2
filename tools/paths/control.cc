#include "tools/paths/control.h"

#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <filesystem>

#include "client/fuse/control.h"

namespace weft {
namespace {

Result<std::string> get(const std::string& path, const char* name) {
  std::string value(XATTR_SIZE_MAX, '\0');
  const ssize_t size = ::getxattr(path.c_str(), name, value.data(), value.size());
  if (size >= 0) return value.substr(0, size);
  if (errno == EOPNOTSUPP || errno == ENODATA) {
    return fail(EOPNOTSUPP, "{} is not on a Weft mount", path);
  }
  if (errno == ENOTCONN) {
    return fail(ENOTCONN, R"({} is on a dead mount; "weft up" or "weft mount" revives it)", path);
  }
  return fail_errno(path);
}

template <class Message>
Result<Message> get_message(const std::string& path, const char* name) {
  WEFT_ASSIGN(const std::string bytes, get(path, name));
  Message message;
  if (!message.ParseFromString(bytes)) return fail(EBADMSG, "{}: {} is malformed", path, name);
  return message;
}

// The failure of the call just made, with the mount's own cause if it has one.
Failure refusal(const std::string& asked, const std::string& what) {
  const int code = errno;
  return fail(code, "{}: {}", what,
              Error{.code = code, .cause = get(asked, control::last_error).value_or("")}.message());
}

Status set(const std::string& path, const char* name, const std::string& value,
           const std::string& what) {
  // Another filesystem might store the attribute as it would any other.
  WEFT_TRY(mount_info_of(path));
  if (::setxattr(path.c_str(), name, value.data(), value.size(), 0) == 0) return {};
  return refusal(path, what);
}

// A failure comes in the reply, with its cause.
template <class Reply>
Result<Reply> ask(int fd, unsigned command, const auto& request,
                  std::string_view if_too_large = "the request is too large") {
  control::IoctlMessage message{};
  if (!request.SerializeToArray(message.bytes.data(), sizeof message.bytes)) {
    return fail(E2BIG, "{}", if_too_large);
  }
  message.size = request.GetCachedSize();
  if (::ioctl(fd, command, &message) != 0) return fail_errno("the mount does not answer");
  Reply reply;
  if (message.size > sizeof message.bytes ||
      !reply.ParseFromArray(message.bytes.data(), static_cast<int>(message.size))) {
    return fail(EBADMSG, "the mount's reply is malformed");
  }
  if (reply.error() == 0) return reply;
  return fail(Error{static_cast<int>(reply.error()), reply.cause()});
}

std::filesystem::path without_last_slash(const std::filesystem::path& path) {
  return path.has_filename() ? path : path.parent_path();
}

}  // namespace

Result<pb::MountInfo> mount_info_of(const std::string& path) {
  return get_message<pb::MountInfo>(path, control::mount_info);
}

Result<pb::MountStats> mount_stats_of(const std::string& path) {
  return get_message<pb::MountStats>(path, control::mount_stats);
}

Result<pb::PathInfo> path_info_of(const std::string& path) {
  return get_message<pb::PathInfo>(path, control::path_info);
}

Result<pb::Standing> project_quota_of(const std::string& path) {
  return get_message<pb::Standing>(path, control::project_quota);
}

Result<pb::Standing> user_quota_at(const std::string& path, uint32_t uid) {
  return get_message<pb::Standing>(path, (control::user_quota + std::to_string(uid)).c_str());
}

pb::LayoutSpec placed_as_in(const std::string& directory, pb::LayoutSpec spec) {
  const Result<pb::PathInfo> info = path_info_of(directory);
  if (info && info->inode().default_layout().has_placement()) {
    *spec.mutable_placement() = info->inode().default_layout().placement();
  }
  return spec;
}

Status set_layout(const std::string& path, const pb::LayoutSpec& spec) {
  return set(path, control::layout, spec.SerializeAsString(), "cannot set the layout of " + path);
}

Status make_spread_directory(const std::string& path, const pb::DirectorySpec& spread) {
  const std::string parent = parent_of(path);
  const std::string what = "cannot create " + path;
  pb::MkdirHint hint;
  hint.set_name(without_last_slash(path).filename().string());
  *hint.mutable_spread() = spread;
  WEFT_TRY(set(parent, control::mkdir_hint, hint.SerializeAsString(), what));
  if (::mkdir(path.c_str(), 0777) == 0) return {};
  // The kernel refuses these by itself, so the mount's last cause would be an older one.
  if (errno == EEXIST || errno == EACCES || errno == ENAMETOOLONG) return fail_errno(what);
  return refusal(parent, what);
}

Result<pb::MigrationProgress> step_migration(int fd, const pb::MigrationStep& step) {
  return ask<pb::MigrationProgress>(fd, control::migrate, step,
                                    "the layout lists too many targets");
}

Result<pb::SealProgress> step_sealing(int fd, const pb::SealStep& step) {
  return ask<pb::SealProgress>(fd, control::seal, step);
}

Result<pb::WarmProgress> step_warming(int fd, const pb::WarmStep& step) {
  return ask<pb::WarmProgress>(fd, control::warm, step);
}

Status check_closed(int fd) {
  WEFT_TRY(ask<pb::IoctlReply>(fd, control::check_closed, pb::Empty()));
  return {};
}

Status skip_cache(int fd) {
  WEFT_TRY(ask<pb::IoctlReply>(fd, control::skip_cache, pb::Empty()));
  return {};
}

Status move_file(int fd, const pb::MoveRequest& request) {
  WEFT_TRY(ask<pb::MoveReply>(fd, control::move, request, "the path is too long"));
  return {};
}

std::string parent_of(const std::string& path) {
  const std::string parent = without_last_slash(path).parent_path();
  return parent.empty() ? "." : parent;
}

}  // namespace weft
