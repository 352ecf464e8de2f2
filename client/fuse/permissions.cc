// The permissions that the kernel cannot be left to check. It lets root do anything, though root
// may be nobody here, and the shards keep only root's own files from that. And it judges who the
// owner is by what it saw last, which another node may have changed.
#include <unistd.h>

#include "client/fuse/filesystem.h"
#include "common/posix/acl.h"
#include "common/posix/xattr.h"

namespace weft::fuse {

Task<Status> Filesystem::check_squashed(const Request& request, InodeId inode, uint32_t wanted) {
  if (!request.squashed()) co_return {};
  WEFT_CO_ASSIGN(const client::InodeRef found,
                 or_remains(inode, co_await client_.metadata.inode(inode)));
  if (wanted == ownership) co_return found->uid() == nobody ? Status() : fail(EPERM);
  const Credentials caller{.uid = nobody, .groups = {request.caller().gid}};
  co_return may_access(*found, caller, wanted) ? Status() : fail(EACCES);
}

Task<Status> Filesystem::check_owner(const Request& request, InodeId inode,
                                     std::optional<mode_t> mode_alone) {
  if (request.caller().uid == 0) co_return {};
  WEFT_CO_ASSIGN(const client::InodeRef found, co_await client_.metadata.inode(inode));
  // The kernel clears the set-id bits in the name of whoever writes.
  if (mode_alone) {
    const mode_t changed = (*mode_alone ^ found->mode()) & ALLPERMS;
    if ((changed & ~(found->mode() & (S_ISUID | S_ISGID))) == 0) co_return {};
  }
  co_return request.caller_may_act_as(found->uid()) ? Status() : fail(EPERM);
}

Task<Status> Filesystem::check_xattr_change(const Request& request, InodeId inode,
                                            std::string name) {
  WEFT_CO_TRY(co_await check_squashed(request, inode, is_user_xattr(name) ? W_OK : ownership));
  if (name != access_acl_name && name != default_acl_name) co_return {};
  co_return co_await check_owner(request, inode);
}

Task<Status> Filesystem::check_removal(const Request& request, InodeId parent, std::string name) {
  const uid_t user = request.caller().uid;
  if (user == 0) co_return {};
  WEFT_CO_TRY(co_await check_squashed(request, parent, W_OK | X_OK));
  WEFT_CO_ASSIGN(const client::InodeRef directory,
                 or_remains(parent, co_await client_.metadata.inode(parent)));
  if ((directory->mode() & S_ISVTX) == 0 || directory->uid() == user) co_return {};
  const auto found = co_await client_.metadata.lookup(parent, std::move(name));
  if (found.failed_with(ENOENT)) co_return {};
  WEFT_CO_TRY(found);
  co_return request.caller_may_act_as(found->inode->uid()) ? Status() : fail(EPERM);
}

}  // namespace weft::fuse
