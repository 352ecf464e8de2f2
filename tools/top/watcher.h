#pragma once

#include "tools/top/client_poll.h"
#include "tools/top/frame.h"

namespace weft::top {

// Asks the whole cluster once an interval. Each node has one question at a time, and a late answer
// goes into the next frame. Destroy the reactor's tasks before it.
class Watcher : Pinned {
 public:
  Watcher(ClusterView& cluster, size_t coordinators, Duration interval);

  // Fails if no coordinator gives the map.
  Task<Status> start();

  // Waits for the interval's end.
  Task<Frame> next();

 private:
  struct Question {
    bool open = false;
    bool awaited = true;  // No frame waits for a node that had not answered by the one before.
  };

  Task<Snapshot> take_snapshot(Duration patience);
  [[nodiscard]] Snapshot members() const;
  [[nodiscard]] bool awaits_any() const;
  Task<> ask_service(NodeId node);
  Task<> ask_ledger(NodeId reactor);

  ClusterView& cluster_;
  size_t coordinators_;
  Duration interval_;
  Instant due_;
  WaitQueue progress_;
  ClientPoll clients_;
  std::map<NodeId, Question> service_questions_;
  std::map<NodeId, Question> ledger_questions_;
  Snapshot heard_;  // Since the last snapshot.
  Snapshot earlier_;
};

}  // namespace weft::top
