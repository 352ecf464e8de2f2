#include "client/core/cache/data_cache.h"

namespace weft::client {
namespace {

constexpr uint64_t max_warm_step = 16 * chunk_size;

CacheStore::Shape with_depth(CacheStore::Shape shape, size_t depth) {
  shape.depth = depth;
  return shape;
}

}  // namespace

DataCache::DataCache(Targets& targets, Disk& disk, CacheStore::Shape shape)
    : targets_(targets),
      share_(std::max<size_t>(targets.buffers().size() / 4, 1)),
      store_(disk, with_depth(std::move(shape), share_)) {}

Task<> DataCache::close() {
  while (writing_ > 0) co_await written_.wait();
  co_await store_.save();
}

DataCache::Item DataCache::item_at(const pb::Inode& inode, uint64_t offset) {
  Piece blocks = piece_at(inode.layout(), round_down(offset, chunk_size));
  while (blocks.end() <= offset) blocks = piece_at(inode.layout(), blocks.end());
  blocks.length = std::min(blocks.length, round_up(inode.size(), block_size) - blocks.offset);
  return {.blocks = blocks,
          .name = {.words = {inode.data_id(), inode.data_version(), inode.data_stamp(),
                             inode.layout_generation(), inode.truncate_generation(), blocks.offset},
                   .length = blocks.length}};
}

Task<Result<Bytes>> DataCache::read(InodeRef inode, Piece piece, BufferRef buffer,
                                    Requester requester) {
  WEFT_ASSERT(piece.end() <= inode->size());
  const Item item = item_at(*inode, piece.offset);
  const CacheStore::Range range{.offset = piece.offset - item.blocks.offset,
                                .length = piece.length};
  if (const auto place = store_.find(item.name); place && store_.drive().readable()) {
    auto bytes = co_await read_stored(*place, item.name, range, std::exchange(buffer, nullptr));
    if (bytes) {
      count_hit(piece.length);
      co_return bytes;
    }
  }

  FillRef fill = fill_of(item);
  // The targets serve warming last, so a program must not wait for it.
  if (fill && !fill->bytes && fill->background && !requester.is_background()) {
    count_miss(piece.length);
    co_return co_await targets_.read(std::move(inode), piece, std::move(buffer), requester);
  }
  if (fill) {
    buffer = nullptr;
    count_hit(piece.length);
  } else {
    const auto place = store_.admit(item.name, range);
    count_miss(piece.length);
    if (!place) {
      co_return co_await targets_.read(std::move(inode), piece, std::move(buffer), requester);
    }
    fill = start_fill(inode, item, *place, std::move(buffer), requester);
  }
  while (!fill->bytes) co_await fill->changed.wait();
  // The damage may lie in blocks that were not asked for.
  if (fill->bytes->failed_with(EBADMSG) && round_up(piece.length, block_size) < item.name.length) {
    co_return co_await targets_.read(std::move(inode), piece, nullptr, requester);
  }
  WEFT_CO_ASSIGN(Bytes bytes, *fill->bytes);
  bytes.view = bytes.view.substr(range.offset, range.length);
  co_return bytes;
}

Task<Result<Bytes>> DataCache::read_stored(CacheStore::Place place, CacheStore::Name name,
                                           CacheStore::Range range, BufferRef buffer) {
  if (!buffer) {
    WEFT_CO_ASSIGN(buffer, co_await targets_.take_buffer());
  }
  WEFT_CO_ASSIGN(const std::string_view view,
                 co_await store_.read(place, name, range, buffer->data(), buffer));
  // As from a target: when buffers are short, reads must not hold them while they wait for more.
  if (targets_.buffers().available() > 0) co_return Bytes{.view = view, .owner = buffer};
  const auto copy = std::make_shared<const std::string>(view);
  co_return Bytes{.view = *copy, .owner = copy};
}

DataCache::FillRef DataCache::fill_of(const Item& item) const {
  const auto fill = fills_.find(store_.key_of(item.name));
  return fill != fills_.end() && fill->second->item.name == item.name ? fill->second : nullptr;
}

DataCache::FillRef DataCache::start_fill(InodeRef inode, const Item& item, CacheStore::Place place,
                                         BufferRef buffer, Requester requester) {
  auto fill = std::make_shared<Fill>();
  fill->item = item;
  fill->background = requester.is_background();
  fills_[store_.key_of(item.name)] = fill;
  spawn(run_fill(std::move(inode), fill, place, std::move(buffer), requester));
  return fill;
}

Task<> DataCache::run_fill(InodeRef inode, FillRef fill, CacheStore::Place place, BufferRef buffer,
                           Requester requester) {
  // A drive that is slower than the network slows the first epoch, so that the second has it all.
  while (writing_ >= share_) co_await written_.wait();
  const Result<Bytes>& bytes = fill->bytes.emplace(
      co_await targets_.read(std::move(inode), fill->item.blocks, std::move(buffer), requester));
  fill->changed.wake_all();
  if (bytes) {
    ++writing_;
    fill->stored = co_await store_.write(place, fill->item.name, bytes->view, bytes->owner);
    --writing_;
    written_.wake_all();
  } else {
    fill->stored = fail(bytes.error());
  }
  fills_.erase(store_.key_of(fill->item.name));
  fill->changed.wake_all();
}

Task<Result<pb::WarmProgress>> DataCache::warm(InodeRef inode, pb::WarmStep step) {
  if (step.offset() % chunk_size != 0 || step.length() > max_warm_step) {
    co_return fail(EINVAL, "a step starts at a whole MiB, and has at most {}", max_warm_step / mib);
  }
  const uint64_t start = std::min(step.offset(), inode->size());
  const uint64_t end = std::min(start + step.length(), inode->size());
  pb::WarmProgress progress;
  TaskGroup items;
  for (uint64_t at = start; at < end;) {
    const Item item = item_at(*inode, at);
    items.start(warm_item(inode, item, step.since(), &progress));
    at = item.blocks.end();
  }
  WEFT_CO_TRY(co_await items.join());
  co_return progress;
}

Task<Status> DataCache::warm_item(InodeRef inode, Item item, uint64_t since,
                                  pb::WarmProgress* progress) {
  const uint64_t bytes = std::min(item.blocks.end(), inode->size()) - item.blocks.offset;
  const auto turn = co_await warming_.acquire();
  if (const auto place = store_.find(item.name)) {
    store_.keep(*place);
    progress->set_present_bytes(progress->present_bytes() + bytes);
    co_return {};
  }
  FillRef fill = fill_of(item);
  if (!fill) {
    if (!store_.drive().writable()) {
      co_return fail(ENODEV, "the cache is out of order: {}", store_.drive().last_error());
    }
    if (const auto place = store_.admit_unless_used(item.name, since)) {
      fill = start_fill(inode, item, *place, nullptr, background_work);
    }
  }
  if (fill) {
    while (!fill->stored) co_await fill->changed.wait();
    if (!fill->stored->failed_with(ENOSPC)) WEFT_CO_TRY(*fill->stored);
  }
  if (store_.find(item.name)) {
    progress->set_fetched_bytes(progress->fetched_bytes() + bytes);
  } else {
    progress->set_left_out_bytes(progress->left_out_bytes() + bytes);
  }
  co_return {};
}

void DataCache::count_hit(uint64_t bytes) {
  counts_.set_hits(counts_.hits() + 1);
  counts_.set_hit_bytes(counts_.hit_bytes() + bytes);
}

void DataCache::count_miss(uint64_t bytes) {
  counts_.set_misses(counts_.misses() + 1);
  counts_.set_miss_bytes(counts_.miss_bytes() + bytes);
}

pb::CacheStats DataCache::stats() const {
  pb::CacheStats stats = counts_;
  store_.describe(stats);
  return stats;
}

}  // namespace weft::client
