#pragma once

#include "common/cluster/ids.h"
#include "common/proto/cluster.pb.h"
#include "common/runtime/clock.h"

// How the primary of a group or of a shard asks the coordinator to change its holders.
namespace weft {

// A follower that was dropped is not invited for this long, so that one which answers and then
// fails does not stall its primary over and over.
inline constexpr Duration probation = 5s;

// The edit counts only in that epoch.
inline pb::CopiesEdit& add_edit(pb::EditCopiesRequest& request, GroupId group, uint64_t epoch,
                                pb::CopiesEdit::Action action) {
  pb::CopiesEdit& edit = *request.add_edits();
  edit.set_group(raw(group));
  edit.set_epoch(epoch);
  edit.set_action(action);
  return edit;
}

}  // namespace weft
