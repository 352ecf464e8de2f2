#include "client/core/file/read_ahead.h"

#include "client/core/cache/data_cache.h"

namespace weft::client {

Task<Result<std::vector<Bytes>>> ReadAhead::read(InodeRef inode, uint64_t offset, uint64_t end,
                                                 ReadPattern::Forecast forecast,
                                                 ReadPattern& pattern) {
  std::vector<FetchRef> needed;
  for (uint64_t at = offset; at < end; at = needed.back()->piece.end()) {
    FetchRef fetch = take(at, end);
    if (!fetch) {
      Piece piece = piece_at(inode->layout(), at);
      piece.length = std::min(piece.length, end - at);
      fetch = start(inode, piece, nullptr);
    }
    needed.push_back(std::move(fetch));
  }

  for (const ReadPattern::Record& record : forecast.records) prefetch(inode, record);
  const uint64_t ahead_to = std::min(end + forecast.window, inode->size());
  for (uint64_t at = std::max(end, pattern.fetched_to); at < ahead_to; pattern.fetched_to = at) {
    Piece piece = piece_at(inode->layout(), at);
    piece.length = std::min(piece.length, inode->size() - at);
    at = piece.end();
    if (fetches_.contains(at)) continue;
    BufferRef buffer = targets_.take_spare_buffer();
    if (!buffer) break;
    fetches_[at] = start(inode, piece, std::move(buffer));
  }

  std::vector<Bytes> parts;
  for (FetchRef& fetch : needed) {
    while (!fetch->bytes) co_await fetch->arrived.wait();
    WEFT_CO_ASSIGN(Bytes part, *fetch->bytes);
    part.view = part.view.substr(offset - fetch->piece.offset, end - offset);
    offset += part.view.size();
    parts.push_back(std::move(part));
    fetch = nullptr;
  }
  co_return parts;
}

void ReadAhead::prefetch(const InodeRef& inode, ReadPattern::Record record) {
  const uint64_t end = std::min(record.end, inode->size());
  for (uint64_t at = record.offset; at < end;) {
    Piece piece = piece_at(inode->layout(), at);
    piece.length = std::min(piece.length, end - at);
    at = piece.end();
    if (fetches_.contains(at)) continue;
    BufferRef buffer = targets_.take_spare_buffer();
    if (!buffer) return;
    (fetches_[at] = start(inode, piece, std::move(buffer)))->slack = record.slack;
  }
}

ReadAhead::FetchRef ReadAhead::take(uint64_t offset, uint64_t end) {
  const auto found = fetches_.upper_bound(offset);
  if (found == fetches_.end() || found->second->piece.offset > offset) return nullptr;
  FetchRef fetch = found->second;
  fetch->aged = false;
  const bool failed = fetch->bytes && !*fetch->bytes;
  if (failed || end + fetch->slack >= fetch->piece.end()) fetches_.erase(found);
  return failed ? nullptr : fetch;
}

ReadAhead::FetchRef ReadAhead::start(const InodeRef& inode, Piece piece, BufferRef buffer) {
  auto fetch = std::make_shared<Fetch>();
  fetch->piece = piece;
  DataCache* cache = cache_();
  spawn(run(cache != nullptr ? cache->read(inode, piece, std::move(buffer), requester_)
                             : targets_.read(inode, piece, std::move(buffer), requester_),
            fetch));
  return fetch;
}

Task<> ReadAhead::run(Task<Result<Bytes>> read, FetchRef fetch) {
  fetch->bytes = co_await read;
  fetch->arrived.wake_all();
}

void ReadAhead::drop_unused() {
  std::erase_if(fetches_, [](const auto& item) { return std::exchange(item.second->aged, true); });
}

}  // namespace weft::client
