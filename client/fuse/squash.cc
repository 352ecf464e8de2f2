// What the kernel would check if root were nobody. The shards cannot tell root from the node's
// other users, and keep only root's own files from it.
#include <unistd.h>

#include "client/fuse/filesystem.h"
#include "common/posix/acl.h"

namespace weft::fuse {

Task<Status> Filesystem::check_squashed(const Request& request, InodeId inode, uint32_t wanted) {
  if (!request.squashed()) co_return {};
  WEFT_CO_ASSIGN(const client::InodeRef found,
                 or_remains(inode, co_await client_.metadata.inode(inode)));
  if (wanted == ownership) co_return found->uid() == nobody ? Status() : fail(EPERM);
  const Credentials caller{.uid = nobody, .groups = {request.caller().gid}};
  co_return may_access(*found, caller, wanted) ? Status() : fail(EACCES);
}

Task<Status> Filesystem::check_squashed_name(const Request& request, InodeId parent,
                                             std::string name) {
  if (!request.squashed()) co_return {};
  WEFT_CO_TRY(co_await check_squashed(request, parent, W_OK | X_OK));
  WEFT_CO_ASSIGN(const client::InodeRef directory, co_await client_.metadata.inode(parent));
  if ((directory->mode() & S_ISVTX) == 0 || directory->uid() == nobody) co_return {};
  const auto found = co_await client_.metadata.lookup(parent, std::move(name));
  if (found.failed_with(ENOENT)) co_return {};
  WEFT_CO_TRY(found);
  co_return found->inode->uid() == nobody ? Status() : fail(EPERM);
}

}  // namespace weft::fuse
