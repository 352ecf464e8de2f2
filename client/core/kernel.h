#pragma once

#include "common/cluster/ids.h"
#include "common/runtime/pinned.h"
#include "common/runtime/task.h"

namespace weft::client {

// The caches in front of the client's own. A client with no mount uses this class as it is.
class Kernel : Pinned {
 public:
  virtual ~Kernel() = default;

  // Must not block.
  virtual void drop_attributes(InodeId /*inode*/) {}

  // A file's data version moved, by this client's own writes or by another's.
  virtual void data_changed(InodeId /*inode*/, uint64_t /*from*/, uint64_t /*to*/, bool /*own*/) {}

  // Writes that the kernel has seen succeed will never reach the file.
  virtual void data_lost(InodeId /*inode*/) {}

  // The shard may have lost changes, so its data versions may come round again.
  virtual void drop_data(ShardId /*shard*/) {}

  // Both return once no path resolves to the directory, or any directory, without asking.
  virtual Task<> drop_place(InodeId /*directory*/) { co_return; }
  virtual Task<> drop_places() { co_return; }

  // Returns once the closes of the file that have already returned have had their effect.
  virtual Task<> settle(InodeId /*inode*/) { co_return; }
};

}  // namespace weft::client
