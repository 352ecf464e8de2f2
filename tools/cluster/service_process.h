#pragma once

#include <memory>
#include <vector>

#include "common/runtime/blocking_pool.h"
#include "tools/cluster/folder.h"
#include "tools/cluster/node.h"
#include "tools/exporter/exporter.h"
#include "tools/host/daemon.h"

namespace weft {

// What every service sets up before its stores, which must die before this does.
class ServiceProcess {
 public:
  // Takes the service's dirs, making them if need be, and opens its endpoint.
  static Result<ServiceProcess> open(Daemon& daemon, const Config& config, NodeId id);

  [[nodiscard]] Node& node() const { return *node_; }
  [[nodiscard]] BlockingPool& pool() const { return *pool_; }
  [[nodiscard]] const pb::ServiceReport& about() const { return about_; }

  // Starts the server, and runs it until a signal comes or it ends by itself. No task outlives this
  // call.
  template <class Server>
  Status serve(Task<Result<std::unique_ptr<Server>>> start) const {
    EventLoop& loop = daemon_->loop();
    const Result<std::unique_ptr<Server>> server = loop.run(std::move(start));
    Status status;
    if (!server) {
      status = fail(server.error());
    } else {
      if constexpr (requires { (*server)->ended(); }) spawn(await_end((*server)->ended(), &status));
      run_until_stopped(status);
      if constexpr (requires { (*server)->stop(); }) {
        if (status) status = loop.run((*server)->stop());
      }
    }
    loop.reactor().destroy_tasks();
    node_->transport().close();  // Before the server's buffers go.
    return status;
  }

 private:
  explicit ServiceProcess(Daemon& daemon) : daemon_(&daemon) {}

  void export_metrics(const Service& service);
  Task<> await_end(Task<Error> ended, Status* status) const;
  void run_until_stopped(const Status& going) const;

  Daemon* daemon_;
  std::vector<Descriptor> locks_;
  std::unique_ptr<Node> node_;
  std::unique_ptr<BlockingPool> pool_;
  pb::ServiceReport about_;
  std::unique_ptr<Exporter> exporter_;
};

// The value of --id.
Result<uint32_t> service_id(const cli::Arguments& arguments);

}  // namespace weft
