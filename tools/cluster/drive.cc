#include "tools/cluster/drive.h"

#include <algorithm>
#include <filesystem>

#include "common/kv/rocks_store.h"
#include "tools/cli/output.h"

namespace weft {
namespace {

namespace fs = std::filesystem;

const char* store_name(Role role) { return role == Role::storage ? "index" : "store"; }

// A restore leaves "store.replaced-TIME".
bool is_ours(std::string_view name, Role role) {
  if (role == Role::meta || role == Role::coordinator) return name.starts_with("store");
  return name == "data" || name == store_name(role);
}

// The first name in it that is not a blank drive's, and that `passes` does not excuse.
Result<std::optional<std::string>> first_other_name(const std::string& dir, const auto& passes) {
  std::error_code error;
  if (fs::is_block_file(dir, error)) {
    return fail(ENOTDIR, "{} is a device; make a filesystem on it, and name where that is mounted",
                dir);
  }
  fs::directory_iterator entry(dir, error);
  if (error == std::errc::no_such_file_or_directory) return std::nullopt;
  for (; !error && entry != fs::directory_iterator(); entry.increment(error)) {
    std::string name = entry->path().filename();
    if (name != "lost+found" && name != lock_name && !passes(name)) return name;
  }
  if (error) return fail(error.value(), "cannot list {}: {}", dir, error.message());
  return std::nullopt;
}

}  // namespace

Result<bool> is_blank(const std::string& dir) {
  WEFT_ASSIGN(const auto name, first_other_name(dir, [](const std::string&) { return false; }));
  return !name;
}

Result<std::optional<pb::StoreIdentity>> identify_drive(const std::string& dir, Role role) {
  return RocksStore::identify(fs::path(dir) / store_name(role));
}

Status check_drive(const std::string& dir, Role role, const std::string& cluster) {
  std::error_code unknown;
  // Every service leaves its lock's file, but someone may have taken that for a stale one.
  const bool served = fs::exists(fs::path(dir) / lock_name, unknown);
  if (served && fs::exists(fs::path(dir) / store_name(role), unknown)) return {};
  WEFT_ASSIGN(const auto other, first_other_name(dir, [&](const std::string& name) {
                return served && is_ours(name, role);
              }));
  if (!other) return {};
  WEFT_ASSIGN(const auto identity, identify_drive(dir, role));
  if (!identity) {
    return fail(ENOTEMPTY, R"({} holds other data, such as "{}"; name an empty directory)", dir,
                cli::printable(*other));
  }
  if (identity->cluster() == cluster) return {};
  return fail(EINVAL, "{}: the data belongs to cluster {}, not to {}", dir,
              cli::printable(identity->cluster()), cluster);
}

}  // namespace weft
