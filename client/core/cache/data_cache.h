#pragma once

#include <unordered_map>

#include "client/core/cache/store.h"
#include "client/core/file/targets.h"

namespace weft::client {

// Keeps what is read from the targets on a drive of this node. An entry is a whole piece of a file,
// named by the state of the file's data, so a change makes it unreachable and nothing is ever
// invalidated. A file that this client writes must go round it. Destroy the reactor's tasks first.
class DataCache : Pinned {
 public:
  // The disk is attached.
  DataCache(Targets& targets, Disk& disk, CacheStore::Shape shape);

  Task<> open() { return store_.open(); }

  // Leaves all that has been read for the next mount.
  Task<> close();

  // As Targets::read, for a piece within the inode's size.
  Task<Result<Bytes>> read(InodeRef inode, Piece piece, BufferRef buffer, Requester requester);

  // Returns once the step's part of the file is on the drive, as far as it fits.
  Task<Result<pb::WarmProgress>> warm(InodeRef inode, pb::WarmStep step);

  [[nodiscard]] pb::CacheStats stats() const;

 private:
  struct Item {
    Piece blocks;
    CacheStore::Name name;
  };

  // An entry on its way from a target to the drive. Meanwhile readers share its bytes.
  struct Fill {
    Item item;
    bool background = false;
    std::optional<Result<Bytes>> bytes;
    std::optional<Status> stored;
    WaitQueue changed;
  };
  using FillRef = std::shared_ptr<Fill>;

  static Item item_at(const pb::Inode& inode, uint64_t offset);
  Task<Result<Bytes>> read_stored(CacheStore::Place place, CacheStore::Name name,
                                  CacheStore::Range range, BufferRef buffer);
  [[nodiscard]] FillRef fill_of(const Item& item) const;
  FillRef start_fill(InodeRef inode, const Item& item, CacheStore::Place place, BufferRef buffer,
                     Requester requester);
  Task<> run_fill(InodeRef inode, FillRef fill, CacheStore::Place place, BufferRef buffer,
                  Requester requester);
  Task<Status> warm_item(InodeRef inode, Item item, uint64_t since, pb::WarmProgress* progress);
  void count_hit(uint64_t bytes);
  void count_miss(uint64_t bytes);

  Targets& targets_;
  size_t share_;  // Of the buffers, for those being written, and again for warming.
  CacheStore store_;
  std::unordered_map<uint64_t, FillRef> fills_;  // By key.
  size_t writing_ = 0;
  WaitQueue written_;
  Semaphore warming_{share_};
  pb::CacheStats counts_;
};

}  // namespace weft::client
