#include "tools/sim/drive.h"

#include <cstring>

#include "common/runtime/reactor.h"

namespace weft::sim {
namespace {

using std::chrono::round;

bool is_zeros(std::span<const char> bytes) {
  return bytes.empty() ||
         (bytes[0] == 0 && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

}  // namespace

Task<Status> Drive::read(uint64_t /*offset*/, std::span<char> into) {
  // A buffer that is never written takes no memory.
  if (!is_zeros(into)) std::ranges::fill(into, 0);
  return move(into.size(), model_.drive_read);
}

Task<Status> Drive::write(uint64_t /*offset*/, std::span<const char> bytes) {
  return move(bytes.size(), model_.drive_write);
}

Task<Status> Drive::move(uint64_t bytes, uint64_t bytes_per_second) {
  busy_until_ = std::max(busy_until_, now());
  if (bytes_per_second > 0)
    busy_until_ += round<Duration>(1.0s * slowness_ * bytes / bytes_per_second);
  co_await sleep_until(busy_until_ + round<Duration>(model_.drive_latency * slowness_));
  co_return {};
}

Duration Drive::sync_time() const { return round<Duration>(model_.drive_sync * slowness_); }

Task<Status> Drive::sync() {
  co_await sleep_for(sync_time());
  co_return {};
}

Task<Status> Drive::reserve(uint64_t offset, uint64_t length) {
  size_ = std::max(size_, offset + length);
  reserved_bytes_ += length;
  co_return {};
}

Task<Status> Drive::punch(uint64_t /*offset*/, uint64_t length) {
  reserved_bytes_ -= std::min(reserved_bytes_, length);
  co_return {};
}

Result<DiskSpace> Drive::space() const {
  return DiskSpace{.total_bytes = capacity_bytes,
                   .available_bytes = capacity_bytes - std::min(capacity_bytes, reserved_bytes_)};
}

}  // namespace weft::sim
