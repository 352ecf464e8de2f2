#include "client/api/plan.h"

#include "common/proto/storage_methods.h"

namespace weft::api {
namespace {

// So many fit in a message, whatever their numbers.
constexpr size_t max_runs = 1024;

Piece piece_of(const pb::Inode& inode, uint64_t offset) {
  if (inode.content() == pb::Inode::INLINE) return {.offset = offset, .length = chunk_size};
  return piece_at(inode.layout(), offset);
}

}  // namespace

uint64_t Ranges::bytes_below(uint64_t size) const {
  if (length == 0 || offset >= size) return 0;
  const uint64_t last = std::min(count - 1, (size - 1 - offset) / stride);
  return (last * length) + std::min(length, size - offset - (last * stride));
}

bool Transfer::exposed() const {
  return length > max_payload_size || !segments.front().memory->takes_copies();
}

std::array<Transfer, 2> halves_of(const Transfer& transfer) {
  std::array<Transfer, 2> halves;
  for (Transfer& half : halves) half = {.group = transfer.group, .scattered = transfer.scattered};
  for (size_t i = 0; i < transfer.segments.size(); ++i) {
    Transfer& half = halves[i < transfer.segments.size() / 2 ? 0 : 1];
    half.segments.push_back(transfer.segments[i]);
    half.length += transfer.segments[i].length;
  }
  // Only a run of one range can be for several segments.
  uint64_t wanted = halves[0].length;
  for (const Ranges& run : transfer.runs) {
    if (wanted == 0 || wanted >= run.bytes()) {
      halves[wanted == 0 ? 1 : 0].runs.push_back(run);
    } else {
      const uint64_t rest = run.length - wanted;
      halves[0].runs.push_back({run.offset, wanted, 1, wanted});
      halves[1].runs.push_back({run.offset + wanted, rest, 1, rest});
    }
    wanted -= std::min(wanted, run.bytes());
  }
  return halves;
}

std::optional<Transfer> Planner::next() {
  if (current_ == demands_.size()) return std::nullopt;
  const Piece piece = piece_of(inode_, position());
  Transfer transfer{.group = piece.group};
  while (add(transfer, run_within(piece.end()))) {
    if (current_ == demands_.size() || position() >= piece.end()) break;
  }
  return transfer;
}

uint64_t Planner::position() const {
  const auto& [ranges, segment, done] = demands_[current_];
  return ranges.offset + (done / ranges.length * ranges.stride) + (done % ranges.length);
}

// As many whole ranges as there is room for, or else a part of one.
Ranges Planner::run_within(uint64_t end) const {
  const auto& [ranges, segment, done] = demands_[current_];
  const uint64_t offset = position();
  const uint64_t left = segment.length - done;
  const uint64_t length = std::min({ranges.length - (done % ranges.length), end - offset, left});
  uint64_t count = 1;
  if (direction_ == Direction::read && length == ranges.length) {
    count = std::min(left / length, 1 + ((end - offset - length) / ranges.stride));
  }
  return {.offset = offset,
          .length = length,
          .count = count,
          .stride = count > 1 ? ranges.stride : length};
}

// A write of several ranges has checksums for each, so it must be one that travels in a message.
bool Planner::has_room(const Transfer& transfer, size_t runs, const Segment& segment) const {
  if (direction_ == Direction::read) return runs <= max_runs;
  return runs == 1 || (runs <= max_ranges_per_write && segment.memory->takes_copies() &&
                       transfer.length + segment.length <= max_payload_size);
}

bool Planner::add(Transfer& transfer, Ranges run) {
  Demand& demand = demands_[current_];
  Segment segment = demand.segment;
  segment.place += demand.done;
  segment.length = run.bytes();

  bool extends_run = false;
  if (!transfer.runs.empty()) {
    const Ranges& last_run = transfer.runs.back();
    if (run.offset < last_run.end()) return false;
    extends_run = run.offset == last_run.end() && run.count == 1 && last_run.count == 1;
    if (!has_room(transfer, transfer.runs.size() + (extends_run ? 0 : 1), segment)) return false;
    const Segment& last = transfer.segments.back();
    if (transfer.scattered || segment.memory != last.memory ||
        segment.place != last.place + last.length) {
      if (transfer.length + segment.length > max_payload_size || !last.memory->takes_copies() ||
          !segment.memory->takes_copies()) {
        return false;
      }
      transfer.scattered = true;
    }
  }

  if (extends_run) {
    transfer.runs.back().stride = transfer.runs.back().length += run.length;
  } else {
    transfer.runs.push_back(run);
  }
  if (!transfer.segments.empty() && transfer.segments.back().request == segment.request) {
    transfer.segments.back().length += segment.length;
  } else {
    transfer.segments.push_back(segment);
  }
  transfer.length += segment.length;
  demand.done += segment.length;
  if (demand.done == demand.segment.length) ++current_;
  return true;
}

}  // namespace weft::api
