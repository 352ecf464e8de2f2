#pragma once

#include <sys/stat.h>

#include "common/cluster/ids.h"
#include "common/proto/meta.pb.h"

namespace weft {

// A lease on one shard, as a value.
struct LeaseKey {
  pb::Lease::Kind kind = pb::Lease::NAMES;
  InodeId inode{};

  static LeaseKey names(InodeId directory) { return {pb::Lease::NAMES, directory}; }
  static LeaseKey attributes(InodeId inode) { return {pb::Lease::ATTRIBUTES, inode}; }
  static LeaseKey place(InodeId directory) { return {pb::Lease::PLACE, directory}; }
  static LeaseKey from(const pb::Lease& lease) { return {lease.kind(), InodeId{lease.inode()}}; }

  // The one that covers an inode. Ordinary files share their directory's, and need no state each.
  static LeaseKey covering(const pb::Inode& inode) {
    const bool by_parent = !S_ISDIR(inode.mode()) && inode.parent() != 0;
    return by_parent ? names(InodeId{inode.parent()}) : attributes(InodeId{inode.id()});
  }

  void copy_to(pb::Lease& lease) const {
    lease.set_kind(kind);
    lease.set_inode(raw(inode));
  }

  auto operator<=>(const LeaseKey&) const = default;
};

}  // namespace weft
