// POSIX ACLs, as their xattrs hold them.
#include "common/posix/acl.h"

#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/fuzz/targets/targets.h"

namespace weft::fuzz {
namespace {

constexpr uint32_t user = 7;

std::string acl_of(std::initializer_list<uint16_t> tags) {
  const posix_acl_xattr_header header{.a_version = POSIX_ACL_XATTR_VERSION};
  std::string value(reinterpret_cast<const char*>(&header), sizeof header);
  for (const uint16_t tag : tags) {
    const posix_acl_xattr_entry entry{.e_tag = tag, .e_perm = ACL_READ, .e_id = user};
    value.append(reinterpret_cast<const char*>(&entry), sizeof entry);
  }
  return value;
}

std::vector<std::string> seeds() {
  return {acl_of({ACL_USER_OBJ, ACL_GROUP_OBJ, ACL_OTHER}),
          acl_of({ACL_USER_OBJ, ACL_USER, ACL_GROUP_OBJ, ACL_GROUP, ACL_MASK, ACL_OTHER})};
}

// A stored ACL is not checked again when it is used, so each use gets the unchecked value too.
bool run(std::string_view value) {
  pb::Inode parent;
  parent.set_mode(S_IFDIR | 0755);
  for (const std::string_view name : {access_acl_name, default_acl_name}) {
    pb::Xattr& xattr = *parent.add_xattrs();
    xattr.set_name(std::string(name));
    xattr.set_value(std::string(value));
  }
  pb::Inode child;
  child.set_mode(S_IFDIR | 0777);
  inherit_acl(parent, 022, child);
  std::ignore = may_access(parent, {.uid = user, .groups = {user}}, R_OK | X_OK);
  set_permissions(parent, 0700);

  if (!check_acl(value)) return false;
  WEFT_ASSERT(set_access_acl(child, value));
  set_permissions(child, 0700);
  WEFT_ASSERT(!may_access(child, {.uid = user, .groups = {user}}, R_OK));
  return true;
}

}  // namespace

Target acl() { return {.name = "acl", .quick_runs = 20000, .seeds = seeds, .run = run}; }

}  // namespace weft::fuzz
