#pragma once

#include <map>

#include "client/core/file/read_pattern.h"
#include "client/core/file/targets.h"

namespace weft::client {

class DataCache;

// Reads one file's striped bytes, and keeps its targets busy ahead of readers that it can foresee.
class ReadAhead : Pinned {
 public:
  // `cache` gives the cache that a read which starts now may go through, if any.
  ReadAhead(Targets& targets, std::function<DataCache*()> cache)
      : targets_(targets), cache_(std::move(cache)) {}

  void work_for(Requester requester) { requester_ = requester; }

  // The range lies within the file.
  Task<Result<std::vector<Bytes>>> read(InodeRef inode, uint64_t offset, uint64_t end,
                                        ReadPattern::Forecast forecast, ReadPattern& pattern);

  // For one later read, if there are buffers to spare.
  void prefetch(const InodeRef& inode, ReadPattern::Record record);

  void clear() { fetches_.clear(); }

  // Drops what was already waiting at the last call.
  void drop_unused();

 private:
  struct Fetch {
    Piece piece;
    std::optional<Result<Bytes>> bytes;
    WaitQueue arrived;
    bool aged = false;
    uint64_t slack = 0;  // How much of its end may never be read.
  };
  using FetchRef = std::shared_ptr<Fetch>;

  FetchRef take(uint64_t offset, uint64_t end);
  FetchRef start(const InodeRef& inode, Piece piece, BufferRef buffer);
  static Task<> run(Task<Result<Bytes>> read, FetchRef fetch);

  Targets& targets_;
  Requester requester_;
  std::function<DataCache*()> cache_;
  std::map<uint64_t, FetchRef> fetches_;  // By where each ends.
};

}  // namespace weft::client
