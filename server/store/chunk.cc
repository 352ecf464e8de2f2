#include "server/store/chunk.h"

#include <algorithm>

#include "common/layout/checksum.h"
#include "server/store/records.pb.h"

namespace weft {
namespace {

Failure damaged() { return fail(EIO, "a chunk's record in the index is damaged"); }

bool shares_blocks(std::span<const Extent> extents) {
  if (extents.size() < 2) return false;
  std::vector<Range> ranges(extents.size());
  std::ranges::transform(extents, ranges.begin(), &Extent::on_disk);
  std::ranges::sort(ranges, {}, &Range::start);
  return std::ranges::adjacent_find(
             ranges, [](Range one, Range next) { return one.end() > next.start; }) != ranges.end();
}

// The finalizer of SplitMix64, over a value and its place. Digests are stored, so it never changes.
uint64_t mix(uint64_t value, uint64_t place) {
  uint64_t bits = value + ((place + 1) * 0x9e3779b97f4a7c15);
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

}  // namespace

Blocks Blocks::touched(uint64_t offset, uint64_t length) {
  const auto first = static_cast<uint32_t>(offset % chunk_size / block_size);
  return {.first = first, .end = first + static_cast<uint32_t>(blocks_touched(offset, length))};
}

Result<BlockMap> BlockMap::decode(const pb::BlockMapRecord& record) {
  const int extents = record.addresses_size();
  if (record.first_blocks_size() != extents || record.block_counts_size() != extents) {
    return damaged();
  }
  BlockMap map;
  uint64_t end = 0;
  uint64_t blocks = 0;
  for (int i = 0; i < extents; ++i) {
    const Extent extent{.first = record.first_blocks(i),
                        .count = record.block_counts(i),
                        .address = record.addresses(i)};
    if (extent.first < end || !extent.on_disk().is_possible()) return damaged();
    end = uint64_t{extent.first} + extent.count;
    blocks += extent.count;
    map.extents_.push_back(extent);
  }
  map.checksums_.assign(record.checksums().begin(), record.checksums().end());
  if (end > blocks_per_chunk || blocks != map.checksums_.size() || shares_blocks(map.extents_))
    return damaged();
  return map;
}

void BlockMap::encode(pb::BlockMapRecord& record) const {
  for (const Extent& extent : extents_) {
    record.add_first_blocks(extent.first);
    record.add_block_counts(extent.count);
    record.add_addresses(extent.address);
  }
  record.mutable_checksums()->Add(checksums_.begin(), checksums_.end());
}

void BlockMap::append(Extent extent, std::span<const uint64_t> checksums) {
  WEFT_ASSERT(extent.count == checksums.size() && extent.end() <= blocks_per_chunk);
  checksums_.insert(checksums_.end(), checksums.begin(), checksums.end());
  if (!extents_.empty()) {
    Extent& last = extents_.back();
    WEFT_ASSERT(last.end() <= extent.first);
    if (last.end() == extent.first && last.on_disk().end() == extent.address) {
      last.count += extent.count;
      return;
    }
  }
  extents_.push_back(extent);
}

void BlockMap::append_slice(const BlockMap& from, Blocks blocks) {
  std::span<const uint64_t> checksums = from.checksums_;
  for (const Extent& extent : from.extents_) {
    if (extent.first >= blocks.end) break;
    const uint32_t first = std::max(extent.first, blocks.first);
    const uint32_t end = std::min(extent.end(), blocks.end);
    if (first < end) {
      const uint32_t skipped = first - extent.first;
      append({.first = first, .count = end - first, .address = extent.address + skipped},
             checksums.subspan(skipped, end - first));
    }
    checksums = checksums.subspan(extent.count);
  }
}

BlockMap BlockMap::slice(std::span<const Blocks> runs) const {
  BlockMap map;
  for (const Blocks run : runs) map.append_slice(*this, run);
  return map;
}

BlockMap BlockMap::with(std::span<const Blocks> runs, const BlockMap& replacement) const {
  BlockMap map;
  map.checksums_.reserve(
      std::min<size_t>(blocks_per_chunk, checksums_.size() + replacement.checksums_.size()));
  uint32_t kept_from = 0;
  for (const Blocks run : runs) {
    map.append_slice(*this, {.first = std::exchange(kept_from, run.end), .end = run.first});
    map.append_slice(replacement, run);
  }
  map.append_slice(*this, {.first = kept_from});
  return map;
}

Result<Chunk> Chunk::decode(const pb::ChunkRecord& record) {
  if (record.version() == 0 || record.requests_size() != record.added_blocks_size()) {
    return damaged();
  }
  Chunk chunk{.version = record.version(), .truncate_generation = record.truncate_generation()};
  WEFT_ASSIGN(chunk.blocks, BlockMap::decode(record.blocks()));
  for (int i = 0; i < record.requests_size(); ++i) {
    chunk.receipts.push_back(
        {.request = record.requests(i), .added_blocks = record.added_blocks(i)});
  }
  return chunk;
}

void Chunk::encode(pb::ChunkRecord& record) const {
  record.set_version(version);
  record.set_truncate_generation(truncate_generation);
  blocks.encode(*record.mutable_blocks());
  for (const Receipt& receipt : receipts) {
    record.add_requests(receipt.request);
    record.add_added_blocks(receipt.added_blocks);
  }
}

std::optional<int64_t> Chunk::added_by(uint64_t request) const {
  const auto found = std::ranges::find(receipts, request, &Receipt::request);
  if (found == receipts.end()) return std::nullopt;
  return found->added_blocks;
}

size_t Chunk::memory_bytes() const {
  return sizeof(Chunk) + (blocks.extents().capacity() * sizeof(Extent)) +
         (blocks.checksums().capacity() * sizeof(uint64_t)) +
         (receipts.capacity() * sizeof(Receipt));
}

uint64_t Chunk::digest(uint64_t index) const {
  uint64_t sum = truncate_generation == 0 ? 0 : mix(truncate_generation, ~index);
  auto stored = blocks.checksums().begin();
  for (const Extent& extent : blocks.extents()) {
    for (uint32_t block = extent.first; block < extent.end(); ++block) {
      sum += mix(*stored++, (index * blocks_per_chunk) + block);
    }
  }
  return sum;
}

uint64_t digest_of(std::span<const uint64_t> checksums) {
  return checksum({reinterpret_cast<const char*>(checksums.data()), checksums.size_bytes()});
}

}  // namespace weft
