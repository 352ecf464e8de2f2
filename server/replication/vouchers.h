#pragma once

#include <map>

#include "common/cluster/cluster_view.h"

namespace weft {

// A reactor's right to serve its copies: the word of each other holder that it knew no later map
// than ours. It is asked for only while there is I/O, and needs no coordinator.
class Vouchers : Pinned {
 public:
  enum class Word : uint8_t { given, awaited, unanswered };

  // Wakes `changed` with each answer.
  Vouchers(ClusterView& cluster, Duration patience, WaitQueue& changed);

  // Whether the node's word held at or after that time. Asks for it again well before it lapses.
  Word word_of(NodeId node, Instant since);

 private:
  struct Peer {
    Instant until;
    Instant unanswered_at;
    bool asking = false;
  };

  Task<> ask(NodeId node);

  ClusterView& cluster_;
  Duration patience_;
  WaitQueue& changed_;
  std::map<NodeId, Peer> peers_;
};

}  // namespace weft
