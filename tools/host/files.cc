#include "tools/host/files.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <climits>
#include <cstdlib>
#include <filesystem>

#include "common/posix/write.h"
#include "common/runtime/descriptor.h"

namespace weft {
namespace {

namespace fs = std::filesystem;

Status sync_parent(const fs::path& path) {
  const Descriptor parent(::open(path.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!parent || ::fsync(parent.get()) != 0) {
    return fail_errno("cannot sync " + path.parent_path().string());
  }
  return {};
}

Status write_synced(const std::string& path, std::string_view content) {
  const Descriptor file(
      ::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0666));
  if (!file) return fail_errno("cannot create " + path);
  WEFT_TRY(write_all(file.get(), content, "cannot write " + path));
  if (::fsync(file.get()) != 0) return fail_errno("cannot write " + path);
  return {};
}

}  // namespace

Status make_directories(const std::string& path, mode_t mode) {
  WEFT_ASSERT(path.starts_with('/'));
  struct stat found{};
  if (::stat(path.c_str(), &found) == 0) {
    if (!S_ISDIR(found.st_mode)) return fail(ENOTDIR, "{} is not a directory", path);
    return {};
  }
  if (errno == ENOENT) WEFT_TRY(make_directories(fs::path(path).parent_path()));
  if (::mkdir(path.c_str(), mode) != 0 && errno != EEXIST) {
    return fail_errno("cannot create " + path);
  }
  return sync_parent(path);
}

Status replace_file(const std::string& path, std::string_view content) {
  const std::string draft = path + ".new";
  Status status = write_synced(draft, content);
  if (status && ::rename(draft.c_str(), path.c_str()) != 0) {
    status = fail_errno("cannot replace " + path);
  }
  if (status) return sync_parent(path);
  ::unlink(draft.c_str());
  return status;
}

Status rename_durably(const std::string& from, const std::string& to) {
  if (::rename(from.c_str(), to.c_str()) != 0)
    return fail_errno("cannot move " + from + " to " + to);
  return sync_parent(to);
}

Result<std::string> resolve_path(const std::string& path) {
  std::error_code error;
  fs::path absolute = fs::absolute(path, error);
  if (error) return fail(error.value(), "cannot resolve {}: {}", path, error.message());
  // With a slash at the end, realpath would look inside.
  if (!absolute.has_filename()) absolute = absolute.parent_path();

  std::array<char, PATH_MAX> resolved{};
  if (::realpath(absolute.c_str(), resolved.data()) != nullptr) return resolved.data();
  if (errno != ENOENT && errno != ENOTCONN) return fail_errno("cannot resolve " + path);
  WEFT_ASSIGN(const fs::path parent, resolve_path(absolute.parent_path()));
  const fs::path whole = (parent / absolute.filename()).lexically_normal();
  return whole.has_filename() ? whole : whole.parent_path();
}

}  // namespace weft
