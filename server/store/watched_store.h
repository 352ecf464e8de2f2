#pragma once

#include <string>

#include "common/kv/kv_store.h"
#include "common/runtime/log.h"

namespace weft {

// A target's index, which remembers the first write or sync that failed. A full filesystem does not
// count, since it passes.
class WatchedStore final : public KvStore {
 public:
  WatchedStore(std::string name, KvStore& store) : name_(std::move(name)), store_(store) {}

  Result<std::optional<std::string>> get(std::string_view key) override { return store_.get(key); }
  Status scan(std::string_view prefix, std::string_view from, const Visitor& visit) override {
    return store_.scan(prefix, from, visit);
  }
  Status write(const Batch& batch) override { return noted(store_.write(batch)); }
  Task<Status> sync() override { co_return noted(co_await store_.sync()); }
  Status check_room(uint64_t reserve_bytes) override { return store_.check_room(reserve_bytes); }

  [[nodiscard]] const Status& health() const { return health_; }

 private:
  Status noted(Status status) {
    if (status || status.failed_with(ENOSPC) || !health_) return status;
    health_ = fail(EIO, "{} has stopped: {}; check the drive, and restart its server", name_,
                   status.error().message());
    log::error("{}", health_.error().cause);
    return status;
  }

  std::string name_;
  KvStore& store_;
  Status health_;
};

}  // namespace weft
