#pragma once

#include <string_view>
#include <vector>

#include "common/proto/inode.pb.h"
#include "common/runtime/result.h"

// Keeps POSIX ACLs, stored as Linux's xattrs, in step with the mode. On a mount, the kernel
// enforces them.
namespace weft {

inline constexpr std::string_view access_acl_name = "system.posix_acl_access";
inline constexpr std::string_view default_acl_name = "system.posix_acl_default";

Status check_acl(std::string_view value);

// Sets the mode from the ACL, and stores the ACL only if it says more than a mode can.
Status set_access_acl(pb::Inode& inode, std::string_view value);

// chmod: sets the permission bits, and the ACL entries that they stand for.
void set_permissions(pb::Inode& inode, uint32_t permissions);

// Gives a new inode the parent's default ACL, or applies the umask where there is none.
void inherit_acl(const pb::Inode& parent, uint32_t umask, pb::Inode& child);

struct Credentials {
  uint32_t uid = 0;
  std::vector<uint32_t> groups;  // The primary one too.
};

// Whether the mode and the ACL give all of `wanted`, which is of R_OK, W_OK and, for a directory,
// X_OK. Root has them all.
bool may_access(const pb::Inode& inode, const Credentials& caller, uint32_t wanted);

}  // namespace weft
