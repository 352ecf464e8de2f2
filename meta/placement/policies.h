#pragma once

#include <span>

#include "common/proto/inode.pb.h"
#include "common/runtime/result.h"
#include "meta/placement/policy.h"

// The policies by name.
namespace weft::meta {

// As for the setting meta.split_entries. No directory has as many names as the last.
inline constexpr uint32_t least_split_entries = 16;
inline constexpr uint32_t most_split_entries = 65536;
inline constexpr uint32_t never_split = UINT32_MAX;

// The first of each is the default.
std::span<const DataPolicy> data_policies();
std::span<const DirectoryPolicy> directory_policies();

// An empty name is the default's. An unknown one fails with EINVAL, and the known ones.
Result<const DataPolicy*> data_policy(std::string_view name);
Result<const DirectoryPolicy*> directory_policy(std::string_view name);

Status check_placement(const pb::Placement& placement);

// Takes over those fields that the change has.
void amend(pb::Placement& placement, const pb::Placement& change);

}  // namespace weft::meta
