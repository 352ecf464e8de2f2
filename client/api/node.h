#pragma once

#include <mutex>

#include "common/cluster/cluster_view.h"
#include "common/runtime/event_loop.h"

namespace weft::api {

// What it takes to reach a cluster.
struct Contact {
  std::string cluster;
  std::string provider;
  std::vector<std::string> coordinators;
  Duration deadline{};
  Key key;

  auto operator<=>(const Contact&) const = default;
};

// A worker's endpoint, as a new client of the cluster. Its death destroys the worker's tasks.
class Node : Pinned {
 public:
  static Result<std::unique_ptr<Node>> open(EventLoop& loop, const Contact& contact);
  ~Node();

  // Destroys the tasks and ends all traffic, after which only regions may be destroyed.
  void hang_up();

  [[nodiscard]] Transport& transport() { return *transport_; }
  [[nodiscard]] ClusterView& view() { return *view_; }

  // Held while libfabric takes its process-wide locks, so that fork() can wait until it has done.
  static inline std::mutex fabric_mutex;

 private:
  explicit Node(EventLoop& loop) : loop_(loop) {}

  EventLoop& loop_;
  std::unique_ptr<Transport> transport_;
  std::optional<Endpoint> endpoint_;
  std::optional<ClusterView> view_;
};

}  // namespace weft::api
