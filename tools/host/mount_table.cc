#include "tools/host/mount_table.h"

#include <sys/mount.h>
#include <sys/xattr.h>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <functional>
#include <optional>
#include <ranges>

#include "client/fuse/control.h"
#include "tools/cli/output.h"
#include "tools/host/process.h"

namespace weft {
namespace {

// An ordinary user unmounts through libfuse's setuid program.
Status unmount_with(const std::string& path, bool lazily) {
  if (::umount2(path.c_str(), UMOUNT_NOFOLLOW | (lazily ? MNT_DETACH : 0)) == 0) return {};
  if (errno != EPERM) return fail_errno("cannot unmount " + path);
  return run_program({"fusermount3", lazily ? "-uz" : "-u", "--", path});
}

// The kernel writes a space as \040.
std::string unescaped(std::string_view field) {
  std::string text;
  for (size_t at = 0; at < field.size(); ++at) {
    int byte = static_cast<unsigned char>(field[at]);
    if (byte == '\\' && at + 3 < field.size()) {
      std::from_chars(&field[at + 1], &field[at + 1] + 3, byte, 8);
      at += 3;
    }
    text += static_cast<char>(byte);
  }
  return text;
}

// Six fields, any number of tags, a dash, and three more fields, of which the source may be empty.
std::optional<MountEntry> parse_mount(std::string_view line) {
  std::vector<std::string> fields;
  for (const auto field : std::views::split(line, ' ')) {
    fields.push_back(unescaped({field.begin(), field.end()}));
  }
  if (fields.size() < 10) return std::nullopt;
  const auto dash = std::find(fields.begin() + 6, fields.end(), "-");
  if (fields.end() - dash < 4) return std::nullopt;
  return MountEntry{.id = std::strtoull(fields[0].c_str(), nullptr, 10),
                    .device = fields[2],
                    .top = fields[3] == "/" ? "" : fields[3],
                    .path = fields[4],
                    .type = dash[1],
                    .source = dash[2],
                    .options = dash[3]};
}

}  // namespace

std::string device_of(const struct statx& status) {
  return fmt::format("{}:{}", status.stx_dev_major, status.stx_dev_minor);
}

std::string mount_source(const std::string& cluster) { return "weft:" + cluster; }

Result<std::vector<MountEntry>> all_mounts() {
  std::ifstream table(mount_table_path);
  std::vector<MountEntry> mounts;
  for (std::string line; std::getline(table, line);) {
    if (auto mount = parse_mount(line)) mounts.push_back(*std::move(mount));
  }
  if (!table.eof()) return fail_errno(fmt::format("cannot read {}", mount_table_path));
  return mounts;
}

Result<std::vector<MountEntry>> weft_mounts() {
  WEFT_ASSIGN(std::vector<MountEntry> mounts, all_mounts());
  std::erase_if(mounts, std::not_fn(is_weft));
  return mounts;
}

bool is_dead(const MountEntry& mount) {
  // No cache answers this, and it needs no server. A process that is dying aborts it.
  return ::getxattr(mount.path.c_str(), control::mount_info, nullptr, 0) < 0 &&
         (errno == ENOTCONN || errno == ECONNABORTED);
}

Result<bool> clear_dead_mounts(const std::string& path, const std::string& cluster) {
  WEFT_ASSIGN(const std::vector<MountEntry> mounts, weft_mounts());
  for (const MountEntry& mount : std::views::reverse(mounts)) {
    if (mount.path != path) continue;
    if (is_dead(mount)) {
      WEFT_TRY(unmount_with(path, true));
    } else if (mount.source == mount_source(cluster)) {
      return true;
    } else {
      return fail(EBUSY, "another cluster ({}) is mounted at {}", mount.source, path);
    }
  }
  return false;
}

Status unmount(const std::string& path) {
  Status status = unmount_with(path, false);
  if (status) return status;
  return fail(status.error().code, R"({}; to see what uses it, run "fuser -vm {}")",
              status.error().cause, cli::shell_word(path));
}

}  // namespace weft
