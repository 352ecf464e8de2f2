#pragma once

#include "common/proto/inode.pb.h"
#include "common/runtime/result.h"

namespace weft::meta {

// Fails with EIO unless the inode has what clients take for granted. The store itself gives
// out any inode, so that a damaged one can be repaired or removed.
Status check_inode(const pb::Inode& inode);

}  // namespace weft::meta
