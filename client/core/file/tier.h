#pragma once

#include "common/cluster/cluster_view.h"
#include "common/proto/tier.pb.h"

namespace weft::client {

// How often one read or write has its file fetched, if others keep releasing it.
inline constexpr int max_fetches = 8;
Failure never_resident(InodeId inode);

inline pb::MoveRequest request_to(pb::MoveRequest::Action action, InodeId inode) {
  pb::MoveRequest request;
  request.set_action(action);
  request.set_inode(raw(inode));
  return request;
}

// Has a mover do the work, and another if that one falls silent. Each of a mover's own steps has a
// deadline, so this waits for as long as one answers.
Task<Status> await_move(ClusterView* cluster, pb::MoveRequest request);

}  // namespace weft::client
