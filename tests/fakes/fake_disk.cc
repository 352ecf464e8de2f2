#include "tests/fakes/fake_disk.h"

#include <algorithm>
#include <limits>
#include <random>

#include "common/runtime/reactor.h"

namespace weft {
namespace {

constexpr size_t sector_size = 512;
constexpr uint64_t never_synced = std::numeric_limits<uint64_t>::max();

Waiter take_time(Duration least) { return sleep_for(least + least * (random_u64() % 64) / 16); }

void check_aligned(uint64_t offset, uint64_t length, const char* memory = nullptr) {
  WEFT_ASSERT((offset | length | reinterpret_cast<uintptr_t>(memory)) % Disk::alignment == 0);
}

}  // namespace

Task<Status> FakeDisk::attach() { co_return {}; }

Task<Status> FakeDisk::begin(Call call) {
  co_await take_time(call == Call::sync ? 300us : 40us);
  co_return before_call_ ? before_call_(call) : Status();
}

Task<Status> FakeDisk::read(uint64_t offset, std::span<char> into) {
  check_aligned(offset, into.size(), into.data());
  if (read_delay_ > 0ns) co_await sleep_for(read_delay_);
  WEFT_CO_TRY(co_await begin(Call::read));
  ++reads_;
  std::ranges::fill(into, 0);
  for (size_t done = 0; done < into.size(); done += alignment) {
    const auto block = blocks_.find(offset + done);
    if (block != blocks_.end()) std::ranges::copy(block->second, &into[done]);
  }
  co_return {};
}

Task<Status> FakeDisk::write(uint64_t offset, std::span<const char> bytes) {
  check_aligned(offset, bytes.size(), bytes.data());
  WEFT_CO_TRY(co_await begin(Call::write));
  WEFT_CO_TRY(take(offset, bytes.size()));
  ++writes_;
  for (size_t done = 0; done < bytes.size(); done += alignment) {
    std::string& block = blocks_[offset + done];
    const auto [unsynced, first] = unsynced_.try_emplace(offset + done);
    if (first) unsynced->second.durable = std::move(block);
    unsynced->second.written_at = writes_;
    block.assign(&bytes[done], alignment);
  }
  co_return {};
}

Task<Status> FakeDisk::sync() {
  const uint64_t covered = writes_;
  const Status status = co_await begin(Call::sync);
  ++syncs_;
  if (!status) {
    for (auto& [offset, block] : unsynced_) block.written_at = never_synced;
  }
  std::erase_if(unsynced_, [&](const auto& item) { return item.second.written_at <= covered; });
  co_return status;
}

Task<Status> FakeDisk::reserve(uint64_t offset, uint64_t length) {
  check_aligned(offset, length);
  co_await take_time(40us);
  co_return take(offset, length);
}

Task<Status> FakeDisk::punch(uint64_t offset, uint64_t length) {
  check_aligned(offset, length);
  co_await take_time(40us);
  blocks_.erase(blocks_.lower_bound(offset), blocks_.lower_bound(offset + length));
  unsynced_.erase(unsynced_.lower_bound(offset), unsynced_.lower_bound(offset + length));
  co_return {};
}

Status FakeDisk::take(uint64_t offset, uint64_t length) {
  const auto end = blocks_.lower_bound(offset + length);
  const uint64_t held = std::distance(blocks_.lower_bound(offset), end) * alignment;
  if (held == length) return {};
  if (taken_bytes() + length - held > capacity_bytes_) return fail(ENOSPC, "the fake disk is full");
  for (uint64_t done = 0; done < length; done += alignment) blocks_.try_emplace(end, offset + done);
  size_ = std::max(size_, offset + length);
  return {};
}

Result<DiskSpace> FakeDisk::space() const {
  return DiskSpace{.total_bytes = capacity_bytes_,
                   .available_bytes = capacity_bytes_ - std::min(capacity_bytes_, taken_bytes())};
}

void FakeDisk::power_cut(uint64_t seed) {
  std::mt19937_64 random(seed);
  // From losing nearly every block to losing nearly none.
  const uint64_t one_in = uint64_t{1} << (random() % 12);
  for (auto& [offset, unsynced] : std::exchange(unsynced_, {})) {
    if (random() % one_in != 0) continue;
    const size_t kept =
        sector_size * (random() % 2 == 0 ? 0 : random() % (alignment / sector_size));
    unsynced.durable.resize(alignment);
    blocks_[offset].replace(kept, alignment, unsynced.durable, kept);
  }
}

void FakeDisk::drop_unsynced() {
  for (auto& [offset, unsynced] : std::exchange(unsynced_, {})) {
    blocks_[offset] = std::move(unsynced.durable);
  }
}

std::optional<uint64_t> FakeDisk::find(std::string_view pattern) const {
  for (const auto& [offset, block] : blocks_) {
    if (const size_t at = block.find(pattern); at != std::string::npos) return offset + at;
  }
  return std::nullopt;
}

void FakeDisk::flip_byte(uint64_t offset) {
  std::string& block = blocks_[round_down(offset, alignment)];
  block.resize(alignment);
  block[offset % alignment] ^= 1;
}

}  // namespace weft
