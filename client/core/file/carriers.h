#pragma once

#include <map>
#include <vector>

#include "client/core/file/read_attempts.h"
#include "common/fabric/buffer_pool.h"
#include "common/layout/layout.h"
#include "common/proto/storage.pb.h"

namespace weft::client {

// One attempt to move a piece of a file.
struct Transfer {
  InodeId inode{};
  pb::DataRef data;
  Piece piece;
  SessionId session{};
  uint64_t serial = 0;          // Of a write: the same in each attempt.
  std::vector<Piece> more;      // Of a write: in the same chunk, and next in the buffer.
  ReadAttempts::Source source;  // Of a read.
  BufferRef buffer;  // The bytes are at its start. A read without one gets them in its reply.
  Requester requester;
  std::shared_ptr<std::vector<CallReport>> reports;  // For calls on another reactor, if observed.
};

// The part of reads and writes whose cost grows with their size: the checksums and the call. Large
// ones go to other reactors, if there are any. Those hold no state of files, and borrow the
// buffers.
class Carriers : Pinned {
 public:
  explicit Carriers(ClusterView& cluster);
  ~Carriers();

  // Before the first transfer. Its thread ends after our reactor's tasks, and before our transport.
  Task<> add(Sibling reactor);

  Task<Result<pb::WriteReply>> write(Transfer transfer);

  // Reads whole blocks and verifies them. Gives the reply's payload.
  Task<Result<std::string>> read(Transfer transfer);

  // By all reactors.
  Task<MethodCounts> calls_made();

 private:
  class Carrier;
  struct Other {
    ReactorThread* thread = nullptr;
    Carrier* carrier = nullptr;  // The thread keeps it.
    Address address;
    size_t peers = 0;  // The storage reactors that are left to it.
  };

  template <class Reply>
  Task<Reply> carry(Task<Reply> (Carrier::*move)(Transfer), Transfer transfer);
  const Other* choose(const Transfer& transfer);

  ClusterView& cluster_;
  std::unique_ptr<Carrier> own_;
  std::vector<Other> others_;
  std::map<NodeId, size_t> turns_;  // Which of the others each storage reactor is left to.
};

}  // namespace weft::client
