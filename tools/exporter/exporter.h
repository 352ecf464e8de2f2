#pragma once

#include <memory>
#include <string>

#include "common/cluster/cluster_view.h"
#include "common/runtime/event_loop.h"

namespace weft {

// Serves a process's metrics to Prometheus. The reactors only copy their figures; sockets and text
// are the work of another thread. It lives on the first reactor, and dies after that one's tasks.
class Exporter : Pinned {
 public:
  // With a dir, it also shows the space of the filesystem that holds it.
  static Result<std::unique_ptr<Exporter>> start(EventLoop& loop, const ClusterView& view,
                                                 const std::string& listen, std::string dir = "");
  ~Exporter();

  // As "host:port", in numbers.
  [[nodiscard]] const std::string& address() const;

 private:
  struct Parts;

  explicit Exporter(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

// Where others reach an exporter on `host`: its address, unless that stands for all of the host's.
std::string reachable_address(const std::string& exporter, const std::string& host);

}  // namespace weft
