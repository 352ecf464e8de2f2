#pragma once

#include "client/core/file/file.h"

namespace weft::client {

// flock and range locks, which the file's home shard arbitrates. Taking one refreshes the file, and
// giving one up publishes its writes.
class Locks : Pinned {
 public:
  explicit Locks(Client& client) : client_(client) {}

  // The lock that stands in the way, if any.
  Task<Result<std::optional<pb::FileLock>>> test(FileRef file, pb::FileLock lock);

  // Fails with EAGAIN if another has it. Type NONE unlocks.
  Task<Status> try_lock(FileRef file, pb::FileLock lock);

  // Waits for the lock, or fails with EINTR soon after `interrupted` says so.
  Task<Status> lock(FileRef file, pb::FileLock lock, std::function<bool()> interrupted);

  // Gives up all that the owner has of one kind.
  Task<Status> unlock_all(FileRef file, bool whole_file, uint64_t owner);

 private:
  template <class Reply>
  Task<Result<Reply>> change(Method<pb::FileLock, Reply> method, pb::FileLock lock);
  Task<Status> unlock(FileRef file, pb::FileLock lock);

  Client& client_;
  size_t waiting_ = 0;
};

}  // namespace weft::client
