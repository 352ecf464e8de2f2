#pragma once

#include <functional>

#include "client/core/file/carriers.h"
#include "client/core/file/write_shares.h"
#include "client/core/names/metadata_cache.h"
#include "common/fabric/buffer_pool.h"
#include "common/layout/layout.h"
#include "common/layout/marks.h"
#include "common/proto/storage.pb.h"

namespace weft::client {

// Bytes, and whatever keeps them alive.
struct Bytes {
  std::string_view view;
  std::shared_ptr<const void> owner;
  BufferRef buffer = nullptr;  // Set if the view starts a buffer that the receiver may keep.
};

// The client's side of the storage protocol: single requests, with their checksums and retries.
class Targets : Pinned {
 public:
  // `relieve` is called when the buffers have run out, to have idle ones given back.
  Targets(ClusterView& cluster, Session& session, const Settings& settings,
          std::function<void()> relieve);

  // For the whole client. The job stands in where a request names none, and `background_work` makes
  // every request background work.
  void work_for(Requester requester) { requester_ = requester; }

  Task<Result<BufferRef>> take_buffer();

  // For work that can be left undone. Null unless plenty are free.
  BufferRef take_spare_buffer();

  // The pieces lie in one group and chunk, and their bytes end to end in the buffer.
  Task<Result<pb::WriteReply>> write(InodeRef inode, std::vector<Piece> pieces, BufferRef buffer,
                                     SessionId session, Requester requester = {});

  // Gives the piece's bytes, verified. ESTALE says that the inode has changed.
  Task<Result<Bytes>> read(InodeRef inode, Piece piece, BufferRef buffer = nullptr,
                           Requester requester = {});

  Task<Result<std::vector<pb::WriteReply>>> punch(InodeRef inode, uint64_t offset, uint64_t length);
  Task<Status> sync(Marks marks);

  // The first offset from this one on that is allocated, or is not. The file's size may be less.
  Task<Result<uint64_t>> find_data(InodeRef inode, uint64_t offset);
  Task<Result<uint64_t>> find_hole(InodeRef inode, uint64_t offset);

  // The next of the file's allocated ranges, from the offset on and below its size.
  struct Allocated {
    std::map<uint64_t, uint64_t> ranges;  // The end of each by its start. No two touch.
    uint64_t known_to = 0;                // There are no others below this.
  };
  Task<Result<Allocated>> find_allocated(InodeRef inode, uint64_t offset);

  [[nodiscard]] const BufferPool& buffers() const { return buffers_; }
  [[nodiscard]] Carriers& carriers() { return carriers_; }
  [[nodiscard]] WriteShares& write_shares() { return write_shares_; }

 private:
  [[nodiscard]] Transfer transfer_of(const pb::Inode& inode, Piece piece, SessionId session,
                                     BufferRef buffer, Requester requester) const;
  Task<Result<Bytes>> read_blocks(const pb::Inode& inode, Piece blocks, ReadAttempts::Source source,
                                  BufferRef buffer, Requester requester);
  Task<Result<std::vector<pb::MapDataReply>>> map(const pb::Inode& inode, uint64_t offset);

  ClusterView& cluster_;
  Session& session_;
  Duration deadline_;
  BufferPool buffers_;
  WriteShares write_shares_{buffers_.size()};
  Requester requester_;
  Shunned shunned_;
  Carriers carriers_{cluster_};
  std::function<void()> relieve_;
};

}  // namespace weft::client
