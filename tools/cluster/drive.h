#pragma once

#include <optional>
#include <string>

#include "common/cluster/ids.h"
#include "common/proto/base.pb.h"
#include "common/runtime/result.h"

// What a service's directory holds. Nothing here changes it.
namespace weft {

inline constexpr const char* lock_name = "weft.lock";

// Whether it is missing, or holds nothing but what mkfs or a failed start leaves.
Result<bool> is_blank(const std::string& dir);

// Of the store that a service of this role would keep there, if there is one.
Result<std::optional<pb::StoreIdentity>> identify_drive(const std::string& dir, Role role);

// Refuses other data than a service of this role leaves. Its store then checks whose it is.
Status check_drive(const std::string& dir, Role role, const std::string& cluster);

}  // namespace weft
