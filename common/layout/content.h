#pragma once

#include <string>

#include "common/layout/checksum.h"
#include "common/proto/inode.pb.h"
#include "common/runtime/reactor.h"

namespace weft {

// A file from a backup, whose bytes were deleted or cut after it: they are not in the inode, not on
// the targets, and under no key. It gives EIO until it is emptied.
inline bool is_lost(const pb::Inode& inode) {
  return inode.content() == pb::Inode::OBJECT && !inode.has_object();
}

inline void mark_lost(pb::Inode& inode) {
  inode.set_content(pb::Inode::OBJECT);
  inode.clear_object();
}

// When it was last looked at, the object held the bytes that the file has now.
inline bool is_archived(const pb::Inode& inode) {
  return !inode.object().etag().empty() && inode.object().data_version() == inode.data_version();
}

// Archived, and its bytes are nowhere else.
inline bool is_released(const pb::Inode& inode) {
  return inode.content() == pb::Inode::OBJECT && inode.has_object();
}

inline std::string url_of(const pb::ObjectCopy& object) {
  return "s3://" + object.bucket() + "/" + object.key();
}

// These two leave the store out, since one store can go by several endpoints.
inline uint64_t key_hash(const pb::ObjectCopy& object) { return checksum(url_of(object)); }
inline bool has_same_key(const pb::ObjectCopy& a, const pb::ObjectCopy& b) {
  return a.bucket() == b.bucket() && a.key() == b.key();
}

inline bool is_same_copy(const pb::ObjectCopy& a, const pb::ObjectCopy& b) {
  return has_same_key(a, b) && a.etag() == b.etag() && a.data_version() == b.data_version() &&
         a.session() == b.session() && a.token() == b.token();
}

// Whatever nodes have cached of the file's bytes is of no use from here on.
inline void restamp(pb::Inode& inode) { inode.set_data_stamp(random_u64()); }

inline void note_data_change(pb::Inode& inode) {
  inode.set_data_version(inode.data_version() + 1);
  restamp(inode);
}

}  // namespace weft
