#pragma once

#include <functional>

#include <fuse_lowlevel.h>

#include "common/cluster/ids.h"
#include "common/runtime/blocking_pool.h"
#include "common/runtime/sync.h"

namespace weft::fuse {

// Tells the kernel to drop what it has cached. Dropping entries or pages can wait for a request
// that only this process can answer, so those calls are made on other threads.
class Notifier : Pinned {
 public:
  // Apart, because a request that holds a directory's lock can be waiting for a page drop.
  struct Pools {
    BlockingPool* entries;
    BlockingPool* pages;
  };

  explicit Notifier(Pools pools) : pools_(pools) {}

  // The kernel has a fixed number for the mount's top directory.
  void set_root(InodeId root) { root_ = root; }
  [[nodiscard]] InodeId inode_of(fuse_ino_t node) const {
    return node == FUSE_ROOT_ID ? root_ : InodeId{node};
  }

  void connect(fuse_session* session, bool can_expire);

  // Returns once no call is running, and makes none from then on.
  Task<> disconnect();

  void drop_attributes(InodeId inode);

  // A length of 0 reaches to the end of the file.
  Task<bool> drop_pages(InodeId inode, uint64_t offset, uint64_t length);

  // Makes the kernel ask about the name at its next use. False if it had no such entry, or is too
  // old to know how.
  Task<bool> expire_entry(InodeId parent, std::string name);

  // Removes the entry and the unused ones below it. getcwd() fails there until it is found again.
  Task<bool> drop_entry(InodeId parent, std::string name);

 private:
  [[nodiscard]] fuse_ino_t node_of(InodeId inode) const {
    return inode == root_ ? FUSE_ROOT_ID : raw(inode);
  }
  Task<bool> call(BlockingPool* pool, std::function<int(fuse_session*)> notification);

  Pools pools_;
  InodeId root_ = root_inode;
  fuse_session* session_ = nullptr;
  bool can_expire_ = false;
  size_t running_ = 0;
  WaitQueue returned_;
};

}  // namespace weft::fuse
