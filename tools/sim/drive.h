#pragma once

#include "common/disk/disk.h"
#include "tools/sim/trial.h"

namespace weft::sim {

// A drive that keeps nothing, and reads as zeros. It moves the bytes of one call at a time, in
// order, and the calls' latencies overlap.
class Drive final : public Disk {
 public:
  static constexpr uint64_t capacity_bytes = 16 * 1024 * gib;

  Drive(const Model& model, double slowness) : model_(model), slowness_(slowness) {}

  Task<Status> attach() override { co_return {}; }
  Task<Status> read(uint64_t offset, std::span<char> into) override;
  Task<Status> write(uint64_t offset, std::span<const char> bytes) override;
  Task<Status> sync() override;
  Task<Status> reserve(uint64_t offset, uint64_t length) override;
  Task<Status> punch(uint64_t offset, uint64_t length) override;

  [[nodiscard]] Result<uint64_t> size() const override { return size_; }
  [[nodiscard]] Result<DiskSpace> space() const override;
  [[nodiscard]] uint64_t filesystem() const override { return 0; }
  [[nodiscard]] bool direct_io() const override { return true; }

  [[nodiscard]] Duration sync_time() const;

 private:
  Task<Status> move(uint64_t bytes, uint64_t bytes_per_second);

  const Model& model_;
  double slowness_;
  Instant busy_until_;
  uint64_t size_ = 0;
  uint64_t reserved_bytes_ = 0;
};

}  // namespace weft::sim
