#pragma once

#include "common/runtime/sync.h"
#include "meta/data/census.h"

namespace weft::meta {

struct Shard;

// A shard that was restored from a backup has files whose data was deleted or cut afterwards. They
// would stall their readers, or read as zeros, so it finds them and marks them as lost.
class RestoreCheck : Pinned {
 public:
  explicit RestoreCheck(Shard& shard) : shard_(shard) {}

  Status recover();
  void start();

  // Clients wait here for the first pass. It waits only so long for storage servers that are down.
  Task<Status> await_first_pass();

 private:
  Task<> run();
  Task<Status> pass();
  Task<Status> restamp_files();
  Task<Status> count_files(Census& census);
  Task<Status> mend(Census::File file, Census::Harm harm);

  Shard& shard_;
  bool holding_clients_ = false;
  bool restamped_ = false;
  WaitQueue passed_;
};

}  // namespace weft::meta
