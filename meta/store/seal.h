#pragma once

#include "common/posix/time.h"
#include "common/runtime/result.h"

// The seal of an inode or a partition. A kernel is told to trust a sealed inode for its cache time,
// by a client that holds its lease, and is never told otherwise. So unsealing recalls the lease,
// and the record then stays as it is for that long.
namespace weft::meta {

bool is_immutable(const auto& record) {
  return record.sealed() ||
         (record.has_immutable_until() && is_before(file_time_now(), record.immutable_until()));
}

inline Failure refusal_by_seal() { return fail(EROFS, R"(it is sealed; see "weft dataset")"); }

inline Status check_mutable(const pb::Inode& inode) {
  if (is_immutable(inode)) return refusal_by_seal();
  return {};
}

}  // namespace weft::meta
