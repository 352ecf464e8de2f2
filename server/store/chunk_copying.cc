// How a chunk store gives its chunks to another target, and takes theirs.

#include <algorithm>

#include "common/layout/checksum.h"
#include "server/store/chunk_store.h"

namespace weft {

std::map<uint32_t, uint64_t> ChunkStore::Image::verify() {
  std::map<uint32_t, uint64_t> corrupt;
  std::vector<uint64_t> found;
  found.reserve(checksums.size());
  for (auto [run, place] : runs) {
    for (uint32_t block = run.first; block < run.end; ++block) {
      const uint64_t stored = checksums[found.size()];
      found.push_back(checksum({&memory[place++ * block_size], block_size}));
      if (found.back() != stored) corrupt[block] = stored;
    }
  }
  digest = digest_of(found);
  return corrupt;
}

Task<Result<ChunkStore::Image>> ChunkStore::take_image(ChunkKey key, std::span<char> memory) {
  WEFT_CO_TRY(live_data(key.data));
  WEFT_CO_ASSIGN(const Chunk* chunk, index_.chunk(key));
  Image image{.key = key,
              .checksums = chunk->blocks.checksums(),
              .truncate_generation = chunk->truncate_generation,
              .receipts = chunk->receipts};
  for (const Extent& extent : chunk->blocks.extents()) {
    if (image.runs.empty() || image.runs.back().blocks.end != extent.first) {
      image.runs.push_back({.blocks = {.first = extent.first}, .place = extent.first});
    }
    image.runs.back().blocks.end = extent.end();
  }
  if (image.runs.empty()) co_return image;

  const uint64_t offset = key.index * chunk_size;
  image.memory = memory.first(image.size());
  if (!co_await read_blocks(key.data, offset, image.memory)) {
    for (size_t at = 0; at < image.memory.size(); at += block_size) {
      const std::span<char> block = image.memory.subspan(at, block_size);
      if (!co_await read_blocks(key.data, offset + at, block)) std::ranges::fill(block, 0);
    }
  }
  WEFT_CO_TRY(live_data(key.data));  // Or a delete has turned some of it into holes.
  co_return image;
}

Task<Result<Mark>> ChunkStore::put_image(Image image) {
  const uint64_t sent = image.digest;
  image.verify();
  if (image.digest != sent) {
    co_return fail(EBADMSG, "a copy reached {} with the wrong checksum", options_.name);
  }
  WEFT_CO_TRY(co_await journal_.make_room());
  WEFT_CO_TRY(live_data(image.key.data));
  WEFT_CO_TRY(co_await store_image(image, Allocator::Need::copy, {}));
  co_return journal_.mark();
}

Task<Result<std::string>> ChunkStore::read_block(DataKey data, uint64_t offset) {
  const AlignedBytes memory(block_size);
  WEFT_CO_TRY(co_await read_blocks(data, offset, memory.span()));
  co_return std::string(memory.span().data(), block_size);
}

Status ChunkStore::put_cuts(DataKey data, CutHistory cuts) {
  WEFT_ASSIGN(const DataState* old, live_data(data));
  DataState state = *old;
  state.cuts = std::move(cuts);
  return index_.replace_data({{data, state}}, {});
}

Task<Status> ChunkStore::forget(DataKey data) {
  WEFT_CO_TRY(co_await erase_chunks(data));
  co_return index_.replace_data({{data, {}}}, {});
}

}  // namespace weft
