#pragma once

#include <memory>
#include <optional>
#include <string>

#include "common/cluster/cluster_view.h"
#include "common/config/config.h"
#include "common/runtime/reactor_thread.h"

namespace weft {

// What it takes to reach a cluster.
struct Contact {
  // With the strongest key that this user may read.
  static Contact from(const Config& config);
  static Contact of_service(const Config& config);

  std::string cluster;
  std::string provider;
  std::vector<std::string> coordinators;  // In order of id.
  Duration deadline = Settings().deadline;
  Result<Key> key = Key();  // Opening a node says why there is none.
  std::set<std::string> revoked_keys;
};

// A reactor as a party to the protocol. It dies before the loop, and ends the loop's tasks.
class Node : Pinned {
 public:
  static Result<std::unique_ptr<Node>> open(EventLoop& loop, const Contact& contact, NodeId id,
                                            const std::string& listen, size_t reactor = 0);
  static Result<std::unique_ptr<Node>> open_client(EventLoop& loop, const Contact& contact);
  // For a command that takes the server key, so that it says so before it starts.
  static Result<std::unique_ptr<Node>> open_admin(EventLoop& loop, const Contact& contact);
  ~Node() { loop_.reactor().destroy_tasks(); }

  [[nodiscard]] EventLoop& loop() const { return loop_; }
  [[nodiscard]] size_t coordinators() const { return coordinators_; }
  [[nodiscard]] Transport& transport() { return *transport_; }
  [[nodiscard]] Endpoint& endpoint() { return endpoint_; }
  [[nodiscard]] ClusterView& view() { return view_; }

 private:
  Node(EventLoop& loop, std::unique_ptr<Transport> transport, const LocalNode& self,
       Duration deadline, const std::vector<Address>& coordinators);

  EventLoop& loop_;
  size_t coordinators_;
  std::unique_ptr<Transport> transport_;
  Endpoint endpoint_;
  ClusterView view_;
};

// The reactors of a process besides its first, each with a thread and a node of its own.
class Siblings {
 public:
  explicit Siblings(EventLoop& loop) : loop_(loop) {}

  // Call it while the loop is not running, and after the first node has loaded the fabric.
  Result<Sibling> add(const Contact& contact, NodeId id, const std::string& listen);

 private:
  EventLoop& loop_;
  std::vector<std::unique_ptr<ReactorThread>> threads_;
};

}  // namespace weft
