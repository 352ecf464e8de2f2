#include "client/core/names/attributes.h"

#include "common/layout/account.h"
#include "common/layout/content.h"
#include "common/posix/acl.h"
#include "common/posix/time.h"

namespace weft::client {

Attributes attributes_of(InodeRef inode, std::span<const pb::Partition> partitions) {
  Attributes attributes{.size = inode->size(),
                        .allocated_bytes = inode->allocated_bytes(),
                        .links = inode->links(),
                        .mtime = inode->mtime(),
                        .ctime = inode->ctime()};
  if (S_ISREG(inode->mode())) {
    attributes.allocated_bytes = charged_bytes(*inode);
    if (inode->abridged()) attributes.allocated_bytes += block_size;
    // Programs such as tar take a file without blocks for one hole, and never read it.
    if (is_released(*inode)) attributes.allocated_bytes = S_BLKSIZE;
  }
  if (S_ISDIR(inode->mode()) && inode->links() > 0) {
    attributes.size = attributes.allocated_bytes = block_size;
    attributes.links = 2;
    std::optional<pb::Time> changed;
    for (const pb::Partition& partition : partitions) {
      attributes.links += partition.subdirectories();
      if (!partition.has_changed()) continue;
      pb::Time time = partition.changed();
      if (partition.busy() && is_before(file_time_now(), time)) {
        time = file_time_now();
        attributes.moving = true;
      }
      changed = later_of(changed.value_or(time), time);
    }
    if (changed) {
      attributes.mtime = *changed;
      attributes.ctime = later_of(attributes.ctime, *changed);
    }
  }
  attributes.inode = std::move(inode);
  return attributes;
}

pb::CreateRequest inherit(const pb::Inode& parent, const Creator& creator, uint32_t mode) {
  pb::CreateRequest request;
  request.set_directory(parent.id());
  if (parent.has_default_layout()) *request.mutable_layout() = parent.default_layout();

  pb::Inode& inode = *request.mutable_inode();
  const bool shared_group = (parent.mode() & S_ISGID) != 0;
  inode.set_mode(shared_group && S_ISDIR(mode) ? mode | S_ISGID : mode);
  inode.set_uid(creator.uid);
  inode.set_gid(shared_group ? parent.gid() : creator.gid);
  inode.set_project(parent.project());
  inherit_acl(parent, creator.umask, inode);
  return request;
}

}  // namespace weft::client
