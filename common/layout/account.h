#pragma once

#include <sys/stat.h>

#include <algorithm>
#include <vector>

#include <fmt/core.h>

#include "common/cluster/ids.h"
#include "common/layout/geometry.h"
#include "common/proto/inode.pb.h"
#include "common/proto/quota.pb.h"

// Whom an inode is charged to, and how much. docs/quotas.md has the rules.
namespace weft {

// A uid, or 2^32 plus a project's id.
enum class AccountId : uint64_t {};

inline constexpr uint64_t first_project_account = uint64_t{1} << 32;

constexpr AccountId user_account(uint32_t uid) { return AccountId{uid}; }
constexpr AccountId project_account(uint32_t id) { return AccountId{first_project_account + id}; }
constexpr bool is_project(AccountId account) { return raw(account) >= first_project_account; }
constexpr uint32_t number_of(AccountId account) { return static_cast<uint32_t>(raw(account)); }

inline std::string name_of(AccountId account) {
  return fmt::format("{} {}", is_project(account) ? "project" : "user", number_of(account));
}

inline std::vector<AccountId> accounts_of(const pb::Inode& inode) {
  if (inode.project() == 0) return {user_account(inode.uid())};
  return {user_account(inode.uid()), project_account(inode.project())};
}

// What st_blocks shows of a regular file. Other inodes are charged as files alone.
inline uint64_t charged_bytes(const pb::Inode& inode) {
  if (!S_ISREG(inode.mode())) return 0;
  return inode.allocated_bytes() + round_up(inode.inline_data().size(), block_size);
}

inline bool is_limit(const pb::Amount& limit) { return limit.bytes() > 0 || limit.files() > 0; }

inline void add_to(pb::Amount& sum, const pb::Amount& more) {
  sum.set_bytes(sum.bytes() + more.bytes());
  sum.set_files(sum.files() + more.files());
}

constexpr uint64_t room_under(uint64_t limit, uint64_t used) {
  return limit - std::min(limit, used);
}

// How far a node, or all shards together, may go without telling of it. These set the overshoot.
constexpr uint64_t byte_step(uint64_t limit) { return std::clamp(limit / 100, 2 * mib, 256 * mib); }
constexpr uint64_t file_step(uint64_t limit) { return limit / 100; }

}  // namespace weft
