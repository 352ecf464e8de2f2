#pragma once

#include <ranges>
#include <string_view>

#include "common/layout/content.h"
#include "common/layout/partition.h"
#include "common/posix/time.h"
#include "common/proto/cluster.pb.h"

// The object tier's decisions, apart from all I/O.
namespace weft::tier {

struct KeyPath {
  std::string_view path;  // A part of the key. Empty for the attached directory itself.
  bool is_directory = false;
};

// Fails with EINVAL for a key that can be no path. An empty object that ends in a slash is how S3
// tools make a directory.
inline Result<KeyPath> path_of_key(std::string_view prefix, std::string_view key, uint64_t size) {
  if (!key.starts_with(prefix)) return fail(EINVAL, "it lies outside the prefix");
  KeyPath found{.path = key.substr(prefix.size()), .is_directory = key.ends_with('/')};
  if (found.is_directory && size > 0) return fail(EINVAL, "it ends in a slash, and is not empty");
  if (found.path.empty() && found.is_directory) return found;
  if (found.is_directory) found.path.remove_suffix(1);
  if (found.path.empty()) return fail(EINVAL, "it has an empty name");
  for (const auto part : std::views::split(found.path, '/')) {
    const std::string_view name(part);
    if (name.empty()) return fail(EINVAL, "it has an empty name");
    if (name.size() > max_name_size) {
      return fail(EINVAL, "it has a name of more than {} bytes", max_name_size);
    }
    if (!check_name(name)) return fail(EINVAL, R"(it has "." or ".." for a name, or a NUL)");
  }
  return found;
}

// Reading leaves no trace, so a file counts as used when it was written or fetched.
inline pb::Time last_use(const pb::Inode& inode) {
  return inode.object().has_fetched() ? later_of(inode.mtime(), inode.object().fetched())
                                      : inode.mtime();
}

enum class Due : uint8_t { nothing, archive, release };  // A release archives first, if need be.

inline Due due_by_age(const pb::TierPolicy& policy, const pb::Inode& inode, const pb::Time& now) {
  const auto is_older = [&now](const pb::Time& time, uint64_t ms) {
    const double seconds = static_cast<double>(now.seconds()) - static_cast<double>(time.seconds());
    const double nanoseconds = static_cast<double>(now.nanoseconds()) - time.nanoseconds();
    return (seconds * 1e3) + (nanoseconds / 1e6) >= static_cast<double>(ms);
  };
  if (inode.content() == pb::Inode::OBJECT) return Due::nothing;
  if (policy.has_release_after_ms() && is_older(last_use(inode), policy.release_after_ms())) {
    if (inode.size() > 0) return Due::release;
    return is_archived(inode) ? Due::nothing : Due::archive;
  }
  const bool old =
      policy.has_archive_after_ms() && is_older(inode.mtime(), policy.archive_after_ms());
  return old && !is_archived(inode) ? Due::archive : Due::nothing;
}

// Once a limit is passed, a tenth of it more is freed, so that each pass need not free a little.
constexpr uint64_t excess_over(uint64_t limit, uint64_t used) {
  return used > limit ? used - limit + (limit / 10) : 0;
}

// The space on all targets, with its copies, that is to be freed.
inline uint64_t cluster_excess(const pb::TierPolicy& policy, const pb::Usage& usage) {
  if (!policy.has_release_above_percent()) return 0;
  const uint64_t percent = (usage.used_bytes() + usage.free_bytes()) / 100;
  return excess_over(percent * policy.release_above_percent(), usage.used_bytes());
}

// Whether the next file would fail as this one did.
inline bool is_outage(const Error& error) {
  return error.code == EAGAIN || error.code == ENXIO || error.code == EKEYREJECTED ||
         error.code == ETIMEDOUT || error.code == ENOTCONN;
}

// Work on many files gives up after this many outages in a row.
inline constexpr int max_outages = 8;

}  // namespace weft::tier
