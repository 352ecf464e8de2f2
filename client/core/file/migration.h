#pragma once

#include "client/core/file/file.h"

namespace weft::client {

// Has the shard free the new data that the session began under that token.
Task<> tell_abandoned(Session* session, SessionId id, ShardId shard, uint64_t token);

// One attempt to give a file another layout, by copying its allocated ranges to new data. Nobody
// waits for the copy: if the file changes meanwhile, a step fails with ECANCELED. Whoever calls a
// coroutine of it keeps a reference until that ends.
class Migration : public std::enable_shared_from_this<Migration>, Pinned {
 public:
  // An inherited layout makes do without drained targets, and any other is refused for them.
  Migration(Client& client, FileRef file, pb::LayoutSpec layout, bool inherited = false);

  // Copies about that many bytes, and finishes if they were the last. A failure abandons it.
  Task<Result<pb::MigrationProgress>> step(uint64_t max_bytes);

  // Has the shard free what was copied, unless that has become the file's.
  Task<> abandon();

 private:
  Task<Status> advance(uint64_t max_bytes);
  Task<Status> start();
  Task<Status> copy_next(uint64_t max_bytes);
  Task<Status> finish();
  void end();
  [[nodiscard]] bool is_copied() const;
  [[nodiscard]] Status check_current() const;

  Client& client_;
  FileRef file_;
  pb::LayoutSpec layout_;
  bool inherited_;
  SessionId session_;
  uint64_t token_;
  InodeRef from_;
  InodeRef to_;
  Targets::Allocated left_;
  ReadAhead reader_;
  WriteBehind writer_;
  pb::MigrationProgress progress_;
  bool ended_ = false;
  Mutex stepping_;
};

}  // namespace weft::client
