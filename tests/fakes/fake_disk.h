#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/disk/disk.h"
#include "common/runtime/clock.h"

namespace weft {

// A disk in memory, with a filesystem to itself. It outlives the simulated processes that use it.
// Each call takes a random simulated time and acts at the end of it, so calls finish out of order.
class FakeDisk final : public Disk {
 public:
  enum class Call : uint8_t { read, write, sync };

  explicit FakeDisk(uint64_t capacity_bytes = 64 * gib, uint64_t filesystem = 0)
      : capacity_bytes_(capacity_bytes), filesystem_(filesystem) {}

  Task<Status> attach() override;
  Task<Status> read(uint64_t offset, std::span<char> into) override;
  Task<Status> write(uint64_t offset, std::span<const char> bytes) override;
  Task<Status> sync() override;
  Task<Status> reserve(uint64_t offset, uint64_t length) override;
  Task<Status> punch(uint64_t offset, uint64_t length) override;

  [[nodiscard]] Result<uint64_t> size() const override { return size_; }
  [[nodiscard]] Result<DiskSpace> space() const override;
  [[nodiscard]] uint64_t filesystem() const override { return filesystem_; }
  [[nodiscard]] bool direct_io() const override { return true; }

  // Keeps, drops or tears each unsynced block, as the seed chooses. Crash the process first.
  void power_cut(uint64_t seed);

  // The worst power cut: drops them all.
  void drop_unsynced();

  // Where the pattern first lies, within one block.
  [[nodiscard]] std::optional<uint64_t> find(std::string_view pattern) const;
  void flip_byte(uint64_t offset);

  // The hook runs as each call is about to act, and may fail it. A failed sync leaves its blocks
  // readable, yet no later sync saves them, as on Linux.
  void before_call(std::function<Status(Call)> hook) { before_call_ = std::move(hook); }

  // For calls that begin from now on.
  void set_read_delay(Duration delay) { read_delay_ = delay; }

  void set_capacity(uint64_t bytes) { capacity_bytes_ = bytes; }
  [[nodiscard]] uint64_t taken_bytes() const { return blocks_.size() * alignment; }
  [[nodiscard]] uint64_t reads() const { return reads_; }
  [[nodiscard]] uint64_t syncs() const { return syncs_; }

 private:
  struct Unsynced {
    std::string durable;
    uint64_t written_at = 0;  // On the count of writes.
  };

  Task<Status> begin(Call call);
  Status take(uint64_t offset, uint64_t length);

  uint64_t capacity_bytes_;
  uint64_t filesystem_;
  Duration read_delay_{};
  uint64_t size_ = 0;
  std::map<uint64_t, std::string> blocks_;  // By offset. An empty one is reserved, and all zeros.
  std::map<uint64_t, Unsynced> unsynced_;
  uint64_t reads_ = 0;
  uint64_t writes_ = 0;
  uint64_t syncs_ = 0;
  std::function<Status(Call)> before_call_;
};

}  // namespace weft
