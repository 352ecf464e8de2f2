#include "client/core/cache/store.h"

#include <algorithm>
#include <cstring>

#include "common/layout/checksum.h"

namespace weft::client {
namespace {

constexpr int format_version = 1;

// A larger entry has its blocks' checksums in a block before it, so that a part can be read alone.
// A smaller one is read whole, and wastes nothing.
constexpr uint64_t largest_without_table = 128 * kib;

constexpr int loaders = 32;
constexpr Duration summary_interval = 1s;
constexpr int summaries_per_seen = 30;
constexpr Duration full_time = 1min;

using BlockSums = std::array<uint64_t, chunk_size / block_size>;
static_assert(sizeof(BlockSums) <= block_size);

constexpr uint64_t table_size(uint64_t length) {
  return length > largest_without_table ? block_size : 0;
}

std::string_view view_of(const auto& values) {
  return {reinterpret_cast<const char*>(values.data()), std::span(values).size_bytes()};
}

}  // namespace

CacheStore::CacheStore(Disk& disk, const Shape& shape)
    : size_bytes_(round_down(shape.size_bytes, block_size)),
      salt_(checksum(fmt::format("weft cache {} {}", format_version, shape.cluster))),
      drive_(disk, shape.depth),
      index_(seen_offset_, shape.index_bytes / CacheIndex::memory_per_entry, salt_) {
  WEFT_ASSERT(shape.size_bytes >= min_cache_size && shape.size_bytes <= max_cache_size);
}

uint64_t CacheStore::sum_of(const Name& name, std::span<const uint64_t> block_sums) const {
  const std::array parts{salt_, checksum(view_of(name.words)), name.length,
                         block_sums.empty() ? 0 : checksum(view_of(block_sums))};
  return checksum(view_of(parts));
}

CachePolicy::Access CacheStore::access_of(const Name& name, Range range) const {
  return {.key = key_of(name),
          .entry_bytes = name.length,
          .bytes = round_up(range.length, block_size),
          .from_start = range.offset == 0};
}

std::optional<CacheStore::Place> CacheStore::find(const Name& name) const {
  return index_.find(key_of(name));
}

Task<Result<std::string_view>> CacheStore::read(Place place, Name name, Range range, char* memory,
                                                CacheDrive::Owner owner) {
  policy_.note_hit(place.segment, access_of(name, range));
  const bool has_table = table_size(name.length) > 0;
  const uint64_t from = has_table ? round_down(range.offset, block_size) : 0;
  const uint64_t to = has_table ? round_up(range.offset + range.length, block_size) : name.length;

  TaskGroup reads;
  std::shared_ptr<AlignedBytes> table;
  if (to - from < name.length) {
    table = std::make_shared<AlignedBytes>(block_size);
    reads.start(drive_.read(place.offset(), table->span(), table));
  }
  reads.start(drive_.read(place.offset() + table_size(name.length) + from, {memory, to - from},
                          std::move(owner)));
  if (const Status read = co_await reads.join(); !read) {
    if (!read.failed_with(ETIMEDOUT)) index_.drop(place);
    co_return fail(read.error());
  }

  // The sums of the blocks that were read take their places among the others.
  BlockSums all{};
  if (table) std::memcpy(all.data(), table->span().data(), sizeof all);
  const std::span sums = std::span(all).first(name.length / block_size);
  const std::string_view bytes(memory, to - from);
  checksum_blocks(0, bytes, sums.subspan(from / block_size, bytes.size() / block_size));
  if (sum_of(name, sums) == place.entry.sum)
    co_return bytes.substr(range.offset - from, range.length);

  const Error mismatch{EBADMSG, "an entry does not match its checksum, and was dropped"};
  if (index_.drop(place)) drive_.note_error(mismatch);  // Else it was displaced during the read.
  co_return fail(mismatch);
}

std::optional<CacheStore::Place> CacheStore::admit(const Name& name, Range range) {
  const CachePolicy::Access access = access_of(name, range);
  policy_.note_miss(access);
  seen_changed_ = true;
  return allocate(name, policy_.victim_for(access));
}

std::optional<CacheStore::Place> CacheStore::admit_unless_used(const Name& name, uint64_t since) {
  policy_.mark_seen(key_of(name));
  seen_changed_ = true;
  return allocate(name, policy_.unused_since(since));
}

std::optional<CacheStore::Place> CacheStore::allocate(const Name& name,
                                                      std::optional<uint32_t> victim) {
  if (!drive_.writable()) return std::nullopt;
  const uint64_t size = table_size(name.length) + name.length;
  std::optional<Place> place = index_.allocate(size, now() >= full_until_);
  if (!place && victim) {
    index_.empty(*victim);
    policy_.note_emptied(*victim);
    place = index_.allocate(size, false);
  }
  if (place) policy_.note_fill(place->segment, size);
  return place;
}

Task<Status> CacheStore::write(Place place, Name name, std::string_view bytes,
                               CacheDrive::Owner owner) {
  WEFT_ASSERT(bytes.size() == name.length);
  if (reinterpret_cast<uintptr_t>(bytes.data()) % Disk::alignment != 0) {
    auto copy = std::make_shared<AlignedBytes>(bytes.size());
    std::ranges::copy(bytes, copy->span().begin());
    bytes = view_of(copy->span());
    owner = std::move(copy);
  }
  BlockSums all{};
  const std::span sums = std::span(all).first(name.length / block_size);
  checksum_blocks(0, bytes, sums);
  place.entry.key = key_of(name);
  place.entry.sum = sum_of(name, sums);

  if (place.entry.start == CacheIndex::summary_size) {
    co_await drive_.reserve(place.segment * CacheIndex::segment_size,
                            index_.size_of(place.segment));
  }
  TaskGroup writes;
  if (table_size(name.length) > 0) {
    const auto table = std::make_shared<AlignedBytes>(block_size);
    std::ranges::fill(table->span(), 0);
    std::memcpy(table->span().data(), all.data(), sizeof all);
    writes.start(drive_.write(place.offset(), table->span(), table));
  }
  writes.start(drive_.write(place.offset() + table_size(name.length), bytes, std::move(owner)));
  const Status written = co_await writes.join();
  if (written) index_.add(place);
  if (written.failed_with(ENOSPC)) {
    // The segments that the drive has given us can still be reused.
    full_until_ = now() + full_time;
    index_.leave_segment();
  }
  co_return written;
}

Task<> CacheStore::open() {
  uint32_t next = 0;
  TaskGroup loads;
  for (int i = 0; i < loaders; ++i) loads.start(load_summaries(&next));
  std::ignore = co_await loads.join();  // A segment that cannot be read counts as empty.

  const auto seen = std::make_shared<AlignedBytes>(policy_.memory().size());
  if (co_await drive_.read(seen_offset_, seen->span(), seen)) {
    std::ranges::copy(seen->span(), policy_.memory().begin());
  }
  spawn(drive_.punch_from(size_bytes_));
  spawn(keep_saving());
}

Task<Status> CacheStore::load_summaries(uint32_t* next) {
  const auto memory = std::make_shared<AlignedBytes>(CacheIndex::summary_size);
  while (*next < index_.segments()) {
    const uint32_t segment = (*next)++;
    const uint64_t offset = segment * CacheIndex::segment_size;
    WEFT_CO_TRY(co_await drive_.read(offset, memory->span().first(block_size), memory));
    const std::span summary = memory->span().first(index_.summary_length(view_of(memory->span())));
    if (summary.empty()) continue;
    if (summary.size() > block_size) WEFT_CO_TRY(co_await drive_.read(offset, summary, memory));
    if (const uint64_t used = index_.load(segment, view_of(summary))) {
      policy_.note_fill(segment, used);
    }
  }
  co_return {};
}

Task<> CacheStore::save() {
  co_await save_summaries();
  co_await save_seen();
}

Task<> CacheStore::save_summaries() {
  const auto turn = co_await saving_.acquire();
  if (!drive_.writable()) co_return;
  for (const uint32_t segment : index_.take_changed()) {
    const auto summary = std::make_shared<AlignedBytes>(index_.summary_of(segment));
    const Status written =
        co_await drive_.write(segment * CacheIndex::segment_size, summary->span(), summary);
    if (!written && !written.failed_with(ENOSPC)) index_.note_changed(segment);
  }
}

Task<> CacheStore::save_seen() {
  const auto turn = co_await saving_.acquire();
  if (!drive_.writable() || !std::exchange(seen_changed_, false)) co_return;
  const auto seen = std::make_shared<AlignedBytes>(policy_.memory().size());
  std::ranges::copy(policy_.memory(), seen->span().begin());
  std::ignore = co_await drive_.write(seen_offset_, seen->span(), seen);  // It is only a hint.
}

Task<> CacheStore::keep_saving() {
  while (true) {
    for (int i = 0; i < summaries_per_seen; ++i) {
      co_await sleep_for(summary_interval);
      co_await save_summaries();
    }
    co_await save_seen();
  }
}

void CacheStore::describe(pb::CacheStats& stats) const {
  stats.set_size_bytes(size_bytes_);
  stats.set_used_bytes(index_.used_bytes());
  stats.set_entries(index_.entries());
  stats.set_errors(drive_.errors());
  stats.set_clock(policy_.clock());
  if (!drive_.writable() || now() < full_until_) stats.set_trouble(drive_.last_error());
}

}  // namespace weft::client
