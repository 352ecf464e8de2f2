#include "tools/cluster/service_process.h"

#include <unistd.h>

#include <algorithm>

#include "common/runtime/log.h"
#include "tools/cluster/interfaces.h"
#include "tools/exporter/figures.h"
#include "tools/host/name.h"

namespace weft {

Result<ServiceProcess> ServiceProcess::open(Daemon& daemon, const Config& config, NodeId id) {
  WEFT_ASSIGN(const Service service, find_service(config, id));
  daemon.log_as(name_of(id), config.cluster, config.settings);
  ServiceProcess process(daemon);
  WEFT_ASSIGN(process.locks_, service.take_dirs());
  WEFT_ASSIGN(const Interfaces interfaces, Interfaces::of(config));
  WEFT_ASSIGN(process.node_, Node::open(daemon.loop(), Contact::of_service(config), id,
                                        interfaces.place(service.listen, 0)));
  // A thread for each store's syncs.
  WEFT_ASSIGN(process.pool_, BlockingPool::create(daemon.loop(), service.dirs.size()));
  process.about_.set_pid(::getpid());
  process.about_.set_host(host_name());
  process.about_.set_dir(service.home());
  serve_figures(process.node_->view());
  if (!service.metrics.empty()) process.export_metrics(service);
  return process;
}

// Data comes first, so a service that cannot listen for Prometheus says why, and goes on.
void ServiceProcess::export_metrics(const Service& service) {
  // A storage server's targets tell of their own space.
  const std::string dir = role_of(service.node) == Role::storage ? "" : service.home();
  auto exporter = Exporter::start(daemon_->loop(), node_->view(), service.metrics, dir);
  if (!exporter) {
    log::warning("going on with {}", exporter.error().message());
    about_.set_metrics_trouble(exporter.error().message());
    return;
  }
  exporter_ = *std::move(exporter);
  about_.set_metrics(exporter_->address());
}

Task<> ServiceProcess::await_end(Task<Error> ended, Status* status) const {
  *status = fail(co_await ended);
  daemon_->wake();
}

void ServiceProcess::run_until_stopped(const Status& going) const {
  const LocalNode& self = node_->endpoint().self();
  const Transport& transport = node_->transport();
  log::info("{} of cluster {} serves at {} over {}, as process {}", name_of(self.id), self.cluster,
            transport.describe(transport.address()), transport.provider(), about_.pid());
  daemon_->serving();
  daemon_->loop().run(daemon_->stopped([&going] { return !going; }));
}

Result<uint32_t> service_id(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const std::optional<int64_t> id, arguments.integer("--id", 0, UINT32_MAX));
  if (!id) return fail(cli::bad_usage, "--id is required");
  return static_cast<uint32_t>(*id);
}

}  // namespace weft
