#pragma once

#include <cstdint>
#include <string>

#include "common/kv/kv_store.h"

namespace weft {

inline constexpr std::string_view identity_key = "V";

// Whose a store is, and in which format. Every store holds this under that key.
struct StoreIdentity {
  std::string cluster;
  std::string owner;  // Such as "shard 1" or "target 3".
  uint32_t format_version = 0;
};

// Refuses a store that has another owner or a newer format. It only reads, and passes a new store.
Status check_identity(KvStore& store, const StoreIdentity& expected);

// Checks the store, and durably marks a new one as ours.
Task<Status> claim_store(KvStore& store, StoreIdentity identity);

// What tells a claimed store from an empty one that was made in its place.
struct Membership {
  uint64_t instance = 0;
  uint64_t map_id = 0;  // 0 until a coordinator has admitted the store.
};

Result<Membership> membership_of(KvStore& store);

// Durably notes which cluster map has admitted a claimed store.
Task<Status> record_admission(KvStore& store, uint64_t map_id);

}  // namespace weft
