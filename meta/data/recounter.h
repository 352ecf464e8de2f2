#pragma once

#include <map>
#include <set>

#include "common/runtime/sync.h"
#include "meta/data/groups.h"
#include "meta/store/edit.h"

namespace weft::meta {

struct Shard;

// Charges files for the blocks that reached their targets and were never published. A file has a
// stored mark while anyone may write it. If a writer dies or fails, or we restart with the mark,
// the targets are asked once the last writer has gone. A count is only ever raised: blocks that are
// missing are for fsck to report. The file is also restamped, since it may have been overwritten.
class Recounter : Pinned {
 public:
  explicit Recounter(Shard& shard) : shard_(shard) {}

  Status recover();
  void start();

  // Before a writing hold is given. A new file's mark goes into the batch that makes it instead.
  Status mark(InodeId inode);
  static void plan_mark(InodeId inode, Edit& edit);
  void note_marked(InodeId inode) { marked_.insert(inode); }

  void doubt(InodeId inode);

  // When a session has ended, the shard may be stopped next. Marks that it left would cost every
  // node what it has cached of those files.
  void unmark_soon() { unmarking_.wake_all(); }

  // Returns once no count of the file is due, not even after a restart. One can still follow if a
  // node fails that has it open for writing. The caller must keep new writers away.
  Task<Status> await_unmarked(InodeId inode, Instant deadline);

 private:
  Task<> keep_unmarking();
  Task<> keep_counting();
  Task<Status> count_all();
  Task<Status> count(Groups* groups, InodeId id);

  Shard& shard_;
  std::set<InodeId> marked_;
  WaitQueue unmarking_;
  WaitQueue counting_;
  std::map<InodeId, uint64_t> doubts_;  // How often each has been doubted since it was counted.
};

}  // namespace weft::meta
