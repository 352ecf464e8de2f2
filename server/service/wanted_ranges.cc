#include "server/service/wanted_ranges.h"

#include <cstring>

#include "common/layout/checksum.h"

namespace weft {
namespace {

// Reading through a gap of this size costs a drive about as much as one more request.
constexpr size_t widest_gap = 16 * kib;

}  // namespace

void WantedRanges::for_each(auto visit) const {
  for (const auto& run : request_.runs()) {
    for (uint64_t i = 0; i < run.count(); ++i) {
      visit(run.offset() - start_ + (i * run.stride()), run.length());
    }
  }
}

WantedRanges::WantedRanges(const pb::ReadRangesRequest& request, std::span<char> memory)
    : request_(request), memory_(memory), start_(round_down(request.runs(0).offset(), block_size)) {
  for_each([this](size_t at, size_t length) {
    const size_t first = round_down(at, block_size);
    const size_t end = round_up(at + length, block_size);
    for (size_t block = first; block < end; block += block_size) wanted_.set(block / block_size);

    if (reads_.empty() ||
        start_ + first > reads_.back().offset + reads_.back().memory.size() + widest_gap) {
      reads_.push_back({.offset = start_ + first});
    }
    const size_t from = reads_.back().offset - start_;
    reads_.back().memory = memory_.subspan(from, end - from);
  });
}

std::optional<uint64_t> WantedRanges::find_corruption(
    const std::vector<std::vector<uint64_t>>& stored) const {
  for (size_t i = 0; i < reads_.size(); ++i) {
    size_t at = reads_[i].offset - start_;
    for (const uint64_t sum : stored[i]) {
      if (wanted_[at / block_size] && checksum({&memory_[at], block_size}) != sum) {
        return start_ + at;
      }
      at += block_size;
    }
  }
  return std::nullopt;
}

std::string_view WantedRanges::pack() const {
  size_t packed = 0;
  for_each([&](size_t at, size_t length) {
    std::memmove(&memory_[packed], &memory_[at], length);
    packed += length;
  });
  return {memory_.data(), packed};
}

}  // namespace weft
