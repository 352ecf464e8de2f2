#include "meta/access/limits.h"

#include <sys/stat.h>
#include <unistd.h>

#include "common/posix/acl.h"
#include "common/posix/xattr.h"
#include "common/trust/capability.h"

namespace weft::meta {
namespace {

Failure only_root(int code) { return fail(code, "that takes root, which this key squashes"); }

bool is_acl(std::string_view name) { return name == access_acl_name || name == default_acl_name; }

// Of R_OK, W_OK and X_OK. With an ACL, the group's bits are the most that anyone named has.
uint32_t given_to_others(const pb::Inode& inode) {
  const bool named = inode.gid() != 0 || find_xattr(inode, access_acl_name) != nullptr;
  const uint32_t given = (inode.mode() | (named ? inode.mode() >> 3 : 0)) & S_IRWXO;
  // A write that skipped the kernel would leave it privileged.
  return S_ISREG(inode.mode()) && (inode.mode() & (S_ISUID | S_ISGID)) != 0 ? given & ~W_OK : given;
}

uint32_t bits_for(Want want) {
  switch (want) {
    case Want::search:
      return X_OK;
    case Want::read:
      return R_OK;
    case Want::write:
      return R_OK | W_OK;
    case Want::change_names:
      return W_OK | X_OK;
    case Want::see:
    case Want::own:
      return 0;
  }
  std::unreachable();
}

}  // namespace

Status check_want(const Rights& rights, const pb::Inode& inode, Want want) {
  if (is_change(want)) WEFT_TRY(check_may_change(rights));
  if (rights.confined() && inode.project() != rights.project) {
    return fail(EACCES, R"(that is outside the directory of the key "{}")", rights.name);
  }
  if (!rights.squash_root || inode.uid() != 0) return {};
  if (want == Want::own) return only_root(EPERM);
  if ((given_to_others(inode) & bits_for(want)) != bits_for(want)) return only_root(EACCES);
  return {};
}

Status check_may_unlink(const Rights& rights, const pb::Inode& directory, const pb::Inode& inode) {
  WEFT_TRY(check_want(rights, inode, Want::see));
  const bool roots = (directory.mode() & S_ISVTX) != 0 && directory.uid() == 0 && inode.uid() == 0;
  if (rights.squash_root && roots) return only_root(EPERM);
  return {};
}

Status squash(const pb::Inode& directory, pb::Inode& wish) {
  if (S_ISCHR(wish.mode()) || S_ISBLK(wish.mode())) return only_root(EPERM);
  for (const pb::Xattr& xattr : wish.xattrs()) {
    if (!is_acl(xattr.name())) return only_root(EPERM);
  }
  if (wish.uid() == 0) wish.set_uid(nobody);
  if (wish.gid() != 0) return {};
  if ((directory.mode() & S_ISGID) == 0 || directory.gid() != 0) {
    wish.set_gid(nobody);
  } else if (!S_ISDIR(wish.mode())) {
    wish.set_mode(wish.mode() & ~S_ISGID);
  }
  return {};
}

Status squash(const pb::Inode& inode, pb::SetAttributesRequest& request) {
  if ((request.has_uid() && request.uid() != inode.uid()) ||
      (request.has_gid() && request.gid() == 0 && inode.gid() != 0)) {
    return only_root(EPERM);
  }
  if (request.has_mode() && inode.gid() == 0) request.set_mode(request.mode() & ~S_ISGID);
  return {};
}

Status squash(const pb::SetXattrRequest& request) {
  const std::string& name = request.xattr().name();
  if (is_user_xattr(name) || is_acl(name)) return {};
  if (request.remove() && name == capabilities_name) return {};
  return only_root(EPERM);
}

void fit_for(const KeyHolder& holder, pb::Inode& inode) {
  const auto may = [&](Want want) { return check_want(holder.rights, inode, want).has_value(); };
  const bool is_file = S_ISREG(inode.mode());
  if (may(Want::read)) {
    if (!is_file) return;
    *inode.mutable_capabilities()->mutable_from_shard() = shard_capability(
        holder, DataId{inode.data_id()}, may(Want::write) ? Use::writing : Use::reading);
    return;
  }
  inode.clear_inline_data();
  inode.clear_abridged();
  inode.clear_object();
  // Like a lost file it then gives an error, and never zeros.
  if (is_file) inode.set_content(pb::Inode::OBJECT);
  auto& xattrs = *inode.mutable_xattrs();
  const auto hidden = std::ranges::remove_if(xattrs, std::not_fn(is_acl), &pb::Xattr::name);
  xattrs.erase(hidden.begin(), hidden.end());
}

}  // namespace weft::meta
