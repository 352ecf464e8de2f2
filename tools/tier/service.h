#pragma once

#include "common/metrics/source.h"
#include "tools/cluster/node.h"
#include "tools/tier/stores.h"

namespace weft::tier {

class Mover;

// Answers the object tier's calls to a storage server. The first one starts the mover, on a thread
// of its own, so a cluster without the tier pays nothing. Destroy the node's tasks before it.
class Service : Pinned {
 public:
  // Before the node's endpoint opens.
  Service(Node& node, Contact contact, const Settings& settings);

  // Ends the mover's session, so that nobody waits for its leases to lapse.
  Task<> stop();

 private:
  template <class Request, class Reply>
  Task<Result<Reply>> pass_on(Task<Result<Reply>> (Mover::*handler)(Rights, Request), Caller caller,
                              Request request);
  Task<Status> start();
  void write_figures(metrics::Sheet& sheet) const;

  EventLoop& loop_;
  Contact contact_;
  Settings settings_;
  Tally tally_;
  Mutex starting_;
  std::unique_ptr<ReactorThread> thread_;
  Mover* mover_ = nullptr;  // The thread keeps it.
  metrics::Source figures_{std::bind_front(&Service::write_figures, this)};
};

}  // namespace weft::tier
