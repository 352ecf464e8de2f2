#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/runtime/pinned.h"
#include "common/runtime/result.h"
#include "common/runtime/task.h"

namespace weft {

// Changes that take effect together, in order.
struct Batch {
  struct Change {
    std::string key;
    std::optional<std::string> value;  // None erases the key.
  };

  void put(std::string key, std::string value) {
    changes.push_back({.key = std::move(key), .value = std::move(value)});
  }
  void erase(std::string key) { changes.push_back({.key = std::move(key), .value = {}}); }

  std::vector<Change> changes;
};

// The seam for ordered, durable keys. It belongs to one reactor.
class KvStore : Pinned {
 public:
  // Returns false to end the scan. It must not write to the store.
  using Visitor = std::function<bool(std::string_view key, std::string_view value)>;

  virtual ~KvStore() = default;

  virtual Result<std::optional<std::string>> get(std::string_view key) = 0;

  // Visits the keys that start with the prefix, in order, from the first that is at least `from`.
  virtual Status scan(std::string_view prefix, std::string_view from, const Visitor& visit) = 0;

  // Once this returns, the batch survives a crash of the process. A power cut keeps some prefix of
  // the batches written since the last sync.
  virtual Status write(const Batch& batch) = 0;

  // Makes every batch written so far survive a power cut, those of an earlier process included.
  // Callers share syncs, and one with nothing to do returns at once.
  virtual Task<Status> sync() = 0;

  // Fails with ENOSPC once the store's filesystem, if it has one, is down to half of the reserve.
  // Writes still work then: what is left is for those that make room. Cheap to call.
  virtual Status check_room(uint64_t /*reserve_bytes*/) { return {}; }

  // A read-only view of the store as it is now. It dies before the store.
  virtual Result<std::unique_ptr<KvStore>> snapshot() {
    return fail(EOPNOTSUPP, "this store takes no snapshots");
  }
};

}  // namespace weft
