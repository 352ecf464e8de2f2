#pragma once

#include <map>

#include "client/core/file/file.h"

namespace weft::client {

// The inodes that are open on this client.
class OpenFiles : Pinned {
 public:
  explicit OpenFiles(Client& client) : client_(client) {}

  // The file is as current as promised. Under a lease that takes no round trip.
  Task<Result<FileRef>> open(InodeId id);

  FileRef add(InodeRef inode);
  [[nodiscard]] FileRef find(InodeId id) const;
  [[nodiscard]] size_t count() const { return files_.size(); }
  void forget(InodeId id) { files_.erase(id); }

  void observe(const pb::Inode& inode);
  [[nodiscard]] Attributes overlay(Attributes attributes) const;

  // Tells shards of the files that were opened under leases, before those are given up.
  Task<Status> register_at(ShardId shard);
  Task<Status> register_all();

  // Tells a shard of every file, hold and lock that we have there.
  Task<Status> reclaim_at(ShardId shard);

  // Both fail with ETXTBSY if the file is open for writing: on this client, and on any.
  Task<Status> check_closed_here(InodeId id);
  Task<Status> check_closed(InodeId id);

  void release_buffers();
  void session_lost();
  Task<Status> publish_all();

 private:
  [[nodiscard]] std::vector<FileRef> all() const;
  [[nodiscard]] std::vector<FileRef> homed_at(ShardId shard, bool unregistered_only) const;
  Task<Status> reclaim(ShardId shard, std::vector<FileRef> files, bool with_locks);
  Task<> keep_tending();

  Client& client_;
  std::map<InodeId, File*> files_;
  bool tending_ = false;
};

}  // namespace weft::client
