#include "server/store/allocator.h"

#include <algorithm>

#include "common/layout/geometry.h"
#include "common/runtime/log.h"

namespace weft {
namespace {

constexpr uint64_t chunk_blocks = chunk_size / block_size;
constexpr uint64_t zone_blocks = Disk::zone_size / block_size;

// Smaller gaps are not worth a system call, and small writes fill them first.
constexpr uint64_t least_punch_blocks = 64 * kib / block_size;

// Long enough for a new checkpoint to take over the space of the one just deleted.
constexpr Duration tidy_interval = 1s;

// The most of a filesystem that is kept free, and of the rest that is reserved in one step.
constexpr uint64_t largest_share = 8;

}  // namespace

Status Allocator::load(const RangeSet& used) {
  WEFT_ASSIGN(const uint64_t size, disk_.size());
  uint64_t at = 0;
  const auto add_gap_until = [&](uint64_t end) {
    if (end <= at) return;
    // Whether a large gap is still reserved is unknown, so it is punched again.
    (end - at < least_punch_blocks ? free_ : unwanted_).add({.start = at, .length = end - at});
    at = end;
  };
  for (const auto& [start, length] : used.lengths_by_start()) {
    add_gap_until(start);
    at = start + length;
  }
  add_gap_until(size / block_size);
  holes_.add({.start = at, .length = address_limit - at});
  return {};
}

Task<Result<std::vector<Range>>> Allocator::allocate(uint64_t blocks, Need need) {
  if (!free_.best_fit(blocks)) {
    const Semaphore::Permit turn = co_await growing_.acquire();
    if (!free_.best_fit(blocks)) {
      Status grown = co_await grow(blocks, need);
      if (!grown && free_.total() < blocks) {
        co_await punch_unwanted();
        grown = co_await grow(blocks, need);
      }
      // Smaller writes may have got there first.
      while (grown && free_.total() < blocks) grown = co_await grow(blocks, need);
      if (free_.total() < blocks) co_return fail(grown.error());
    }
  }
  std::vector<Range> ranges = take(blocks);
  streak_blocks_ += blocks;
  if (free_.total() < step_blocks() / 2 && !growing_ahead_) spawn(grow_ahead());
  tidy_soon();
  co_return ranges;
}

std::vector<Range> Allocator::take(uint64_t blocks) {
  std::vector<Range> ranges;
  while (blocks > 0) {
    Range range = free_.best_fit(blocks).value_or(free_.longest());
    range.length = std::min(range.length, blocks);
    free_.remove(range);
    ranges.push_back(range);
    blocks -= range.length;
  }
  return ranges;
}

void Allocator::free(Range range) {
  const Range gap = free_.add(range);
  // Beside a hole, a small gap might never grow large enough to be given back.
  if (gap.length < least_punch_blocks && (holes_.touches(gap) || unwanted_.touches(gap))) {
    free_.remove(gap);
    unwanted_.add(gap);
  }
  tidy_soon();
}

// Steps grow with the stream of writes, so that a little data takes little disk.
uint64_t Allocator::step_blocks() const {
  return std::clamp(streak_blocks_, chunk_blocks, zone_blocks);
}

Result<uint64_t> Allocator::room_blocks(Need need) const {
  WEFT_ASSIGN(const DiskSpace space, disk_.space());
  const uint64_t reserve = std::min(reserve_bytes_, space.total_bytes / largest_share);
  const uint64_t kept = need == Need::ordinary ? reserve : need == Need::copy ? reserve / 4 * 3 : 0;
  return (space.available_bytes - std::min(space.available_bytes, kept)) / block_size;
}

// Reserves one range of at least that many blocks.
Task<Status> Allocator::grow(uint64_t blocks, Need need) {
  WEFT_CO_ASSIGN(const uint64_t room, room_blocks(need));
  if (room < blocks) co_return fail(ENOSPC);
  const uint64_t step =
      need == Need::makes_room ? 0 : std::min(step_blocks(), room / largest_share);
  const uint64_t wanted = std::max(blocks, step);

  const std::optional<Range> hole = holes_.best_fit(std::max(blocks, std::min(step, chunk_blocks)));
  if (!hole) co_return fail(ENOSPC);
  Range range{.start = hole->start, .length = std::min(hole->length, wanted)};
  if (const uint64_t in_zone = zone_blocks - (range.start % zone_blocks); in_zone >= blocks) {
    range.length = std::min(range.length, in_zone);
  }
  holes_.remove(range);
  const Status reserved =
      co_await disk_.reserve(range.start * block_size, range.length * block_size);
  (reserved ? free_ : unwanted_).add(range);
  tidy_soon();
  co_return reserved;
}

Task<> Allocator::grow_ahead() {
  growing_ahead_ = true;
  const Semaphore::Permit turn = co_await growing_.acquire();
  // A failure is for the write that needs the space to report.
  if (free_.total() < step_blocks() / 2 && !filesystem_is_tight()) {
    std::ignore = co_await grow(chunk_blocks, Need::ordinary);
  }
  growing_ahead_ = false;
}

Task<> Allocator::give_back(uint64_t keep_blocks) {
  while (free_.total() > keep_blocks) {
    const Range longest = free_.longest();
    uint64_t length = std::min(longest.length, free_.total() - keep_blocks);
    if (length < least_punch_blocks) break;
    if (longest.length - length < least_punch_blocks) length = longest.length;
    const Range range{.start = longest.end() - length, .length = length};
    free_.remove(range);
    unwanted_.add(range);
  }
  co_await punch_unwanted();
}

Task<> Allocator::punch_unwanted() {
  const Semaphore::Permit turn = co_await punching_.acquire();
  while (unwanted_.total() > 0) {
    const Range range = unwanted_.longest();
    const Status punched =
        co_await disk_.punch(range.start * block_size, range.length * block_size);
    if (!punched) log::warning("space was not given back: {}", punched.error().message());
    unwanted_.remove(range);
    holes_.add(range);
  }
}

void Allocator::tidy_soon() {
  untidy_ = true;
  if (!std::exchange(tidying_, true)) spawn(tidy());
}

Task<> Allocator::tidy() {
  while (untidy_ || streak_blocks_ > 0) {
    const uint64_t streak_before = streak_blocks_;
    co_await sleep_for(tidy_interval);
    untidy_ = false;
    const uint64_t recent = streak_blocks_ - streak_before;
    if (recent == 0) streak_blocks_ = 0;
    // Writers keep about what they will use before the next round.
    co_await give_back(recent == 0 || filesystem_is_tight() ? 0 : recent + (2 * step_blocks()));
  }
  tidying_ = false;
}

uint64_t Allocator::free_bytes() const {
  return (room_blocks(Need::ordinary).value_or(0) + free_.total()) * block_size;
}

bool Allocator::filesystem_is_tight() const {
  return room_blocks(Need::ordinary).value_or(0) < zone_blocks;
}

}  // namespace weft
