#include "tools/paths/tier.h"

#include <fcntl.h>

#include <filesystem>

#include "common/layout/content.h"
#include "common/runtime/descriptor.h"
#include "tools/host/files.h"
#include "tools/paths/control.h"
#include "tools/paths/tier_place.h"

namespace weft {

Result<TierPlace> tier_place_of(const std::string& path) {
  WEFT_ASSIGN(const std::filesystem::path real, resolve_path(path));
  bool on_mount = false;
  for (std::filesystem::path above = real;; above = above.parent_path()) {
    const Result<pb::PathInfo> info = path_info_of(above);
    if (info && info->inode().has_attachment()) {
      return TierPlace{.directory = info->inode().id(),
                       .attachment = info->inode().attachment(),
                       .path = above == real ? "" : real.lexically_relative(above).string()};
    }
    if (on_mount && info.failed_with(EOPNOTSUPP)) break;
    if (!info && !info.failed_with(ENOENT)) return fail(info.error());
    on_mount |= info.has_value();
    if (above == above.parent_path()) break;
  }
  return fail(ENOENT,
              R"(no directory at or above {} is attached to a bucket; an administrator can run )"
              R"("weft tier attach DIR s3://BUCKET/PREFIX")",
              path);
}

Status move_path(const std::string& path, pb::MoveRequest::Action action, const TierPlace& place) {
  const Descriptor fd(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK));
  if (!fd) return fail(errno);
  pb::MoveRequest request;
  request.set_action(action);
  request.set_directory(place.directory);
  request.set_path(place.path);
  return move_file(fd.get(), request);
}

Result<std::string> object_url_of(const std::string& path) {
  if (const auto info = path_info_of(path); info && is_archived(info->inode())) {
    return url_of(info->inode().object());
  }
  WEFT_ASSIGN(const TierPlace place, tier_place_of(path));
  return place.url();
}

Result<bool> is_archived(const std::string& path) {
  WEFT_ASSIGN(const pb::PathInfo info, path_info_of(path));
  if (!is_archived(info.inode())) return false;
  const Status verified = move_path(path, pb::MoveRequest::VERIFY);
  if (verified || verified.failed_with(ESTALE)) return verified.has_value();
  return fail(verified.error().code, "cannot verify {}: {}", path, verified.error().message());
}

Status archive_file(const std::string& path) {
  WEFT_ASSIGN(const TierPlace place, tier_place_of(path));
  const Status archived = move_path(path, pb::MoveRequest::ARCHIVE, place);
  if (archived) return {};
  return fail(archived.error().code, "cannot archive {}: {}", path, archived.error().message());
}

}  // namespace weft
