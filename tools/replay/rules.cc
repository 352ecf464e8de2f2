#include "tools/replay/rules.h"

#include <linux/fuse.h>

#include <algorithm>
#include <climits>
#include <ranges>

#include "common/posix/xattr.h"
#include "tools/paths/within.h"

namespace weft::replay {
namespace {

// Some calls take no directory, and need room for /proc/self/fd/N/ before the path.
constexpr size_t longest_path = PATH_MAX - 32;

// Whether the names and files alone can bring the failure about.
bool can_fail_alike(const Step& step) {
  switch (step.error) {
    case ENOENT:
      return is_any(step.op, Op::lookup, Op::getattr, Op::open, Op::opendir, Op::unlink,
                    Op::rmdir) &&
             !step.path.empty() && step.path != ".";
    case EEXIST:
      return is_any(step.op, Op::create, Op::mkdir, Op::mknod, Op::symlink);
    case ENODATA:
      return step.op == Op::getxattr;
    default:
      return false;
  }
}

Status check_names(std::string_view path) {
  if (path.size() > longest_path)
    return fail(EINVAL, "a path is longer than {} bytes", longest_path);
  for (const auto name : std::views::split(path, '/')) {
    if (name.size() > NAME_MAX) return fail(EINVAL, "a name is longer than {} bytes", NAME_MAX);
  }
  return {};
}

}  // namespace

bool truncates(const Step& step) {
  return step.op == Op::setattr && (step.flags & FATTR_SIZE) != 0;
}

bool paths_overlap(const Step& step) {
  return has_two_paths(step.op) &&
         (lies_within(step.path, step.to) || lies_within(step.to, step.path));
}

std::optional<std::string_view> reason_to_skip(const Step& step) {
  if (is_opaque(step.op)) return "locks, seeks and ioctls";
  if (names_xattr(step.op) && !is_user_xattr(step.to)) return "system xattrs";
  if (step.error != 0 && !can_fail_alike(step)) return "failed in the trace";
  if ((goes_by_name(step.op) && step.path.empty()) || (has_two_paths(step.op) && step.to.empty())) {
    return path_unknown;
  }
  return std::nullopt;
}

Status check_possible(const Step& step) {
  WEFT_TRY(check_names(step.path));
  const bool needs_file = (step.op >= Op::mkdir && step.op <= Op::fallocate) ||
                          step.op == Op::readlink || truncates(step);
  if (needs_file && (step.path == "." || (has_two_paths(step.op) && step.to == "."))) {
    return fail(EINVAL, "cannot {} the top directory", name_of(step.op));
  }
  if (paths_overlap(step)) {
    return fail(EINVAL, "cannot {} a path to itself, above it or below it", name_of(step.op));
  }
  return has_two_paths(step.op) ? check_names(step.to) : Status{};
}

std::string confined(std::string content) {
  const auto is_up = [](const auto name) { return std::string_view(name) == ".."; };
  const auto is_here = [](const auto name) {
    return name.empty() || std::string_view(name) == ".";
  };
  auto names = std::views::split(content, '/');
  // One that stays in place could stand for the top, which a chmod would then open to others.
  if (content.starts_with('/') || std::ranges::any_of(names, is_up) ||
      std::ranges::all_of(names, is_here)) {
    std::ranges::replace(content, '/', '_');
    std::ranges::replace(content, '.', '_');
  }
  return content;
}

}  // namespace weft::replay
