#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "common/kv/kv_store.h"
#include "common/runtime/clock.h"

namespace weft {

// A key-value store in memory. It outlives the simulated processes that use it, as a drive would.
class MemoryStore final : public KvStore {
 public:
  using Contents = std::map<std::string, std::string, std::less<>>;

  Result<std::optional<std::string>> get(std::string_view key) override;
  Status scan(std::string_view prefix, std::string_view from, const Visitor& visit) override;
  Status write(const Batch& batch) override;
  Task<Status> sync() override;
  Result<std::unique_ptr<KvStore>> snapshot() override;

  // Without this, each sync takes a random time.
  void set_sync_time(Duration time) { sync_time_ = time; }

  // Keeps a prefix of the unsynced batches, which the seed chooses. Crash the process first.
  void power_cut(uint64_t seed);

  // The worst power cut: keeps none of them.
  void drop_unsynced() { keep_unsynced(0); }

  // The hook sees each batch before it takes effect, and refuses it by failing. To crash at a
  // step, fail from that batch on, and end the process once control is back in the test.
  void before_write(std::function<Status(const Batch&)> hook) { before_write_ = std::move(hook); }

  [[nodiscard]] const Contents& contents() const { return contents_; }
  [[nodiscard]] uint64_t writes() const { return writes_; }
  [[nodiscard]] uint64_t syncs() const { return syncs_; }
  [[nodiscard]] size_t unsynced_batches() const { return undo_.size(); }

 private:
  Batch::Change apply(const Batch::Change& change);
  void keep_unsynced(size_t count);

  Contents contents_;
  std::deque<Batch> undo_;  // What each unsynced batch replaced, oldest first.
  uint64_t writes_ = 0;
  uint64_t durable_ = 0;  // How many of the writes are past undoing.
  uint64_t syncs_ = 0;
  std::optional<Duration> sync_time_;
  std::function<Status(const Batch&)> before_write_;
};

}  // namespace weft
