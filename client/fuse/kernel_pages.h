#pragma once

#include <unordered_map>

#include "client/fuse/notifier.h"

namespace weft::fuse {

// Which data version the kernel's pages of each file belong to.
class KernelPages : Pinned {
 public:
  explicit KernelPages(Notifier& notifier) : notifier_(notifier) {}

  // After either, no page is older than the version. Opening says whether the kernel may keep them.
  Task<bool> open(InodeId inode, uint64_t data_version);
  Task<> catch_up(InodeId inode, uint64_t data_version);
  void close(InodeId inode) { --files_.at(inode).opens; }

  // Whether the file has been open for reading since the kernel last forgot it.
  [[nodiscard]] bool knows(InodeId inode) const { return files_.contains(inode); }

  void data_changed(InodeId inode, uint64_t from, uint64_t to, bool own);

  // The pages no longer match the file, in that range or (with a length of 0) from there on.
  Task<> spoil(InodeId inode, uint64_t offset, uint64_t length);

  // They may hold bytes that never reached the file.
  void spoil_all(InodeId inode);
  void spoil_shard(ShardId shard);

  void forget(InodeId inode);

 private:
  struct Pages {
    uint64_t data_version = 0;
    uint64_t due_version = 0;  // While a drop is put off.
    uint32_t opens = 0;
    bool stale = false;
    bool dropping = false;
  };

  Task<> catch_up_soon(InodeId inode);

  Notifier& notifier_;
  std::unordered_map<InodeId, Pages> files_;  // Those that the kernel has not forgotten.
  WaitQueue dropped_;
};

}  // namespace weft::fuse
