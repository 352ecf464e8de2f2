#pragma once

#include <span>

#include "client/core/names/metadata_cache.h"

namespace weft::client {

// What stat shows: the inode, corrected by a directory's partitions or by unpublished writes.
struct Attributes {
  InodeRef inode;
  uint64_t size = 0;
  uint64_t allocated_bytes = 0;
  uint64_t links = 0;
  pb::Time mtime;
  pb::Time ctime;
  bool moving = false;  // A busy directory's times follow the clock.
  bool leased = false;  // All of it came from the cache just now, so it may be lent on.
};

Attributes attributes_of(InodeRef inode, std::span<const pb::Partition> partitions = {});

// Who makes a new inode.
struct Creator {
  uint32_t uid = 0;
  uint32_t gid = 0;
  uint32_t umask = 0;
};

// A request for a new inode, with all that it inherits from its directory.
pb::CreateRequest inherit(const pb::Inode& parent, const Creator& creator, uint32_t mode);

}  // namespace weft::client
