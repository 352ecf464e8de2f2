#include "client/core/cache/index.h"

#include <algorithm>
#include <cstring>

#include "common/layout/checksum.h"

namespace weft::client {
namespace {

struct SummaryHead {
  uint64_t sum = 0;  // Of the rest of this, and the entries that follow.
  uint64_t salt = 0;
  uint32_t segment = 0;
  uint32_t count = 0;
};

constexpr size_t entry_size = sizeof(CacheIndex::Entry);
static_assert(sizeof(SummaryHead) == 24 && entry_size == 24);

constexpr uint32_t max_segment_entries =
    (CacheIndex::summary_size - sizeof(SummaryHead)) / entry_size;

constexpr size_t shelf_of(uint64_t key) { return key >> 56; }
constexpr size_t length_with(size_t count) { return sizeof(SummaryHead) + (count * entry_size); }

template <class Record>
Record record_at(std::string_view bytes, size_t offset) {
  Record record;
  std::memcpy(&record, &bytes[offset], sizeof record);
  return record;
}

uint64_t sum_of(std::string_view summary, size_t count) {
  return checksum(summary.substr(0, length_with(count)).substr(sizeof(SummaryHead::sum)));
}

}  // namespace

CacheIndex::CacheIndex(uint64_t space_bytes, uint64_t max_entries, uint64_t salt)
    : space_bytes_(space_bytes),
      max_entries_(max_entries),
      salt_(salt),
      // A last one that is too short for any entry is left out.
      segments_((space_bytes + segment_size - summary_size - (2 * chunk_size)) / segment_size) {
  for (uint32_t segment = 0; segment < segments(); ++segment) spare_.insert(spare_.end(), segment);
}

uint64_t CacheIndex::size_of(uint32_t segment) const {
  return std::min(segment_size, space_bytes_ - (segment * segment_size));
}

std::optional<CacheIndex::Place> CacheIndex::find(uint64_t key) const {
  const Slots& shelf = slots_[shelf_of(key)];
  const auto slot = shelf.find(key);
  if (slot == shelf.end()) return std::nullopt;
  const Segment& segment = segments_[slot->second.segment];
  return Place{.segment = slot->second.segment,
               .generation = segment.generation,
               .entry = segment.entries[slot->second.entry]};
}

bool CacheIndex::fits(uint32_t segment, uint64_t size) const {
  return segments_[segment].end + size <= size_of(segment) &&
         segments_[segment].allocations < max_segment_entries;
}

std::optional<CacheIndex::Place> CacheIndex::allocate(uint32_t size, bool grow) {
  if (entries_ >= max_entries_) return std::nullopt;
  while (!current_ || !fits(*current_, size)) {
    if (!grow || spare_.empty()) return std::nullopt;
    current_ = spare_.extract(spare_.begin()).value();
  }
  Segment& segment = segments_[*current_];
  ++segment.allocations;
  return Place{.segment = *current_,
               .generation = segment.generation,
               .entry = {.start = std::exchange(segment.end, segment.end + size), .size = size}};
}

void CacheIndex::leave_segment() {
  if (current_ && fits(*current_, 2 * chunk_size)) spare_.insert(*current_);
  current_.reset();
}

void CacheIndex::add(const Place& place) {
  if (segments_[place.segment].generation != place.generation) return;
  if (insert(place.segment, place.entry)) note_changed(place.segment);
}

bool CacheIndex::drop(const Place& place) {
  if (find(place.entry.key) != place) return false;
  const Slot slot = slots_[shelf_of(place.entry.key)].at(place.entry.key);
  erase(segments_[slot.segment].entries[slot.entry]);
  note_changed(place.segment);
  return true;
}

void CacheIndex::empty(uint32_t segment) {
  for (Entry& entry : segments_[segment].entries) {
    if (entry.size > 0) erase(entry);
  }
  segments_[segment] = {.entries = {}, .generation = segments_[segment].generation + 1};
  note_changed(segment);
  leave_segment();
  spare_.erase(segment);
  current_ = segment;
}

bool CacheIndex::insert(uint32_t segment, const Entry& entry) {
  std::vector<Entry>& entries = segments_[segment].entries;
  const Slot slot{.segment = segment, .entry = static_cast<uint32_t>(entries.size())};
  if (!slots_[shelf_of(entry.key)].try_emplace(entry.key, slot).second) return false;
  entries.push_back(entry);
  ++entries_;
  used_bytes_ += entry.size;
  return true;
}

void CacheIndex::erase(Entry& entry) {
  slots_[shelf_of(entry.key)].erase(entry.key);
  --entries_;
  used_bytes_ -= std::exchange(entry.size, 0);
}

AlignedBytes CacheIndex::summary_of(uint32_t segment) const {
  const std::vector<Entry>& entries = segments_[segment].entries;
  AlignedBytes summary(round_up(length_with(entries.size()), block_size));
  const std::span<char> bytes = summary.span();
  std::ranges::fill(bytes, 0);
  SummaryHead head{.salt = salt_, .segment = segment};
  for (const Entry& entry : entries) {
    if (entry.size > 0) std::memcpy(&bytes[length_with(head.count++)], &entry, entry_size);
  }
  std::memcpy(bytes.data(), &head, sizeof head);
  head.sum = sum_of({bytes.data(), bytes.size()}, head.count);
  std::memcpy(bytes.data(), &head, sizeof head);
  return summary;
}

uint64_t CacheIndex::summary_length(std::string_view first_block) const {
  const auto head = record_at<SummaryHead>(first_block, 0);
  if (head.salt != salt_ || head.count > max_segment_entries) return 0;
  return round_up(length_with(head.count), block_size);
}

uint64_t CacheIndex::load(uint32_t segment, std::string_view summary) {
  const auto head = record_at<SummaryHead>(summary, 0);
  const uint64_t length = summary_length(summary);
  if (length == 0 || length > summary.size() || head.segment != segment ||
      head.sum != sum_of(summary, head.count)) {
    return 0;
  }
  const uint64_t used_before = used_bytes_;
  Segment& loaded = segments_[segment];
  for (size_t i = 0; i < head.count && entries_ < max_entries_; ++i) {
    const auto entry = record_at<Entry>(summary, length_with(i));
    const uint64_t end = uint64_t{entry.start} + entry.size;
    // The cache may have been made smaller since.
    const bool inside = entry.start >= summary_size && entry.size > 0 && end <= size_of(segment);
    if (!inside || (entry.start | entry.size) % block_size != 0 || !insert(segment, entry))
      continue;
    loaded.end = std::max<uint32_t>(loaded.end, end);
    ++loaded.allocations;
  }
  if (!fits(segment, 2 * chunk_size)) spare_.erase(segment);
  return used_bytes_ - used_before;
}

}  // namespace weft::client
