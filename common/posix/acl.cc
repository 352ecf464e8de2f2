#include "common/posix/acl.h"

#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/stat.h>

#include <array>
#include <cstring>
#include <vector>

#include "common/posix/xattr.h"

namespace weft {
namespace {

constexpr uint32_t rwx = 7;

class Acl {
 public:
  static Result<Acl> parse(std::string_view value) {
    const Failure malformed = fail(EINVAL, "the ACL is malformed");
    if (value.size() <= sizeof header || (value.size() - sizeof header) % sizeof(Entry) != 0 ||
        std::memcmp(value.data(), &header, sizeof header) != 0) {
      return malformed;
    }
    value.remove_prefix(sizeof header);
    Acl acl;
    acl.entries_.resize(value.size() / sizeof(Entry));
    std::memcpy(acl.entries_.data(), value.data(), value.size());
    if (!acl.is_valid()) return malformed;
    return acl;
  }

  [[nodiscard]] std::string serialize() const {
    std::string value(reinterpret_cast<const char*>(&header), sizeof header);
    return value.append(reinterpret_cast<const char*>(entries_.data()),
                        entries_.size() * sizeof(Entry));
  }

  [[nodiscard]] bool fits_a_mode() const { return entries_.size() == 3; }

  uint32_t permissions() {
    uint32_t bits = 0;
    for (const Entry* entry : classes()) bits = (bits << 3) | (entry->e_perm & rwx);
    return bits;
  }

  void set_permissions(uint32_t bits) {
    for (int shift = 9; Entry * entry : classes()) {
      shift -= 3;
      entry->e_perm = (bits >> shift) & rwx;
    }
  }

  // For anyone but the owner.
  bool permits(const Credentials& caller, uint32_t owning_group, uint32_t wanted) {
    const Entry* mask = find(ACL_MASK);
    const auto gives = [&](const Entry& entry) {
      return (entry.e_perm & (mask != nullptr ? mask->e_perm : rwx) & wanted) == wanted;
    };
    for (const Entry& entry : entries_) {
      if (entry.e_tag == ACL_USER && entry.e_id == caller.uid) return gives(entry);
    }
    bool in_a_group = false;
    for (const Entry& entry : entries_) {
      if (entry.e_tag != ACL_GROUP && entry.e_tag != ACL_GROUP_OBJ) continue;
      const uint32_t group = entry.e_tag == ACL_GROUP ? entry.e_id : owning_group;
      if (std::ranges::count(caller.groups, group) == 0) continue;
      if (gives(entry)) return true;
      in_a_group = true;
    }
    return !in_a_group && (permissions() & wanted) == wanted;
  }

 private:
  using Entry = posix_acl_xattr_entry;
  static constexpr posix_acl_xattr_header header{.a_version = POSIX_ACL_XATTR_VERSION};

  // As Linux has it. Without a mask, for one, chmod would not reach the named users and groups.
  [[nodiscard]] bool is_valid() const {
    const auto count = [this](int tag) { return std::ranges::count(entries_, tag, &Entry::e_tag); };
    const auto named = count(ACL_USER) + count(ACL_GROUP);
    const auto masks = count(ACL_MASK);
    return count(ACL_USER_OBJ) == 1 && count(ACL_GROUP_OBJ) == 1 && count(ACL_OTHER) == 1 &&
           masks <= 1 && (named == 0 || masks == 1) && 3 + named + masks == std::ssize(entries_);
  }

  Entry* find(int tag) {
    const auto found = std::ranges::find(entries_, tag, &Entry::e_tag);
    return found == entries_.end() ? nullptr : &*found;
  }

  // The entries that the owner, group and other bits of a mode stand for.
  std::array<Entry*, 3> classes() {
    Entry* mask = find(ACL_MASK);
    return {find(ACL_USER_OBJ), mask != nullptr ? mask : find(ACL_GROUP_OBJ), find(ACL_OTHER)};
  }

  std::vector<Entry> entries_;
};

Result<Acl> stored_acl(const pb::Inode& inode, std::string_view name) {
  const std::string* value = find_xattr(inode, name);
  if (value == nullptr) return fail(ENODATA);
  return Acl::parse(*value);
}

void store_access_acl(pb::Inode& inode, Acl& acl) {
  inode.set_mode((inode.mode() & ~ACCESSPERMS) | acl.permissions());
  if (acl.fits_a_mode()) {
    erase_xattr(inode, access_acl_name);
  } else {
    put_xattr(inode, access_acl_name, acl.serialize());
  }
}

}  // namespace

Status check_acl(std::string_view value) {
  WEFT_TRY(Acl::parse(value));
  return {};
}

Status set_access_acl(pb::Inode& inode, std::string_view value) {
  WEFT_ASSIGN(Acl acl, Acl::parse(value));
  store_access_acl(inode, acl);
  return {};
}

void set_permissions(pb::Inode& inode, uint32_t permissions) {
  inode.set_mode((inode.mode() & S_IFMT) | (permissions & ALLPERMS));
  if (auto acl = stored_acl(inode, access_acl_name)) {
    acl->set_permissions(permissions);
    store_access_acl(inode, *acl);
  }
}

bool may_access(const pb::Inode& inode, const Credentials& caller, uint32_t wanted) {
  if (caller.uid == 0) return true;
  uint32_t given = inode.mode();
  if (caller.uid == inode.uid()) {
    given >>= 6;
  } else if (auto acl = stored_acl(inode, access_acl_name)) {
    return acl->permits(caller, inode.gid(), wanted);
  } else if (std::ranges::count(caller.groups, inode.gid()) > 0) {
    given >>= 3;
  }
  return (given & wanted) == wanted;
}

void inherit_acl(const pb::Inode& parent, uint32_t umask, pb::Inode& child) {
  if (S_ISLNK(child.mode())) return;
  auto acl = stored_acl(parent, default_acl_name);
  if (!acl) {
    child.set_mode(child.mode() & ~(umask & ACCESSPERMS));
    return;
  }
  if (S_ISDIR(child.mode())) put_xattr(child, default_acl_name, acl->serialize());
  acl->set_permissions(acl->permissions() & child.mode());
  store_access_acl(child, *acl);
}

}  // namespace weft
