#include "meta/coordinator/coordinator.h"

#include "common/kv/rocks_store.h"
#include "meta/etcd/etcd_map_store.h"
#include "tools/cluster/service_process.h"
#include "tools/commands/commands.h"

namespace weft::commands {
namespace {

// The store holds little more than the map.
constexpr uint64_t store_memory = 8 * mib;

CopyWishes wishes_of(const Config& config) {
  CopyWishes wishes{.copies = static_cast<uint32_t>(config.settings.copies),
                    .pool_copies = config.pool_copies};
  for (const Config::Storage& storage : config.storage) wishes.targets += storage.targets.size();
  return wishes;
}

Status serve_embedded(const ServiceProcess& process, const Config& config) {
  WEFT_ASSIGN(const auto store,
              RocksStore::open(process.about().dir() + "/store", process.pool(), store_memory,
                               Coordinator::identity(config.cluster)));
  return process.serve(Coordinator::start(&process.node().endpoint(), store.get(), config.settings,
                                          process.about(), wishes_of(config)));
}

Task<Result<std::unique_ptr<Coordinator>>> stand_by(const ServiceProcess& process,
                                                    const Config& config,
                                                    const Config::Etcd& etcd) {
  Endpoint& endpoint = process.node().endpoint();
  WEFT_CO_ASSIGN(auto store, EtcdMapStore::open(process.node().loop(), etcd.endpoints,
                                                {.ca = etcd.ca, .cert = etcd.cert, .key = etcd.key},
                                                config.cluster, name_of(endpoint.self().id)));
  co_return Coordinator::stand_by(&endpoint, std::move(store), config.settings, process.about(),
                                  wishes_of(config));
}

Status run(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const std::optional<int64_t> id, arguments.integer("--id", 0, UINT32_MAX));
  return Daemon::run(arguments, [&](Daemon& daemon) -> Status {
    WEFT_ASSIGN(const Config config, load_cluster(arguments.operands[0]));
    if (!id && config.coordinators.size() > 1) {
      return fail(cli::bad_usage, "--id is required, since {} has several coordinators",
                  config.path);
    }
    WEFT_ASSIGN(const auto process,
                ServiceProcess::open(daemon, config, node_id(Role::coordinator, id.value_or(0))));
    if (!config.etcd) return serve_embedded(process, config);
    return process.serve(stand_by(process, config, *config.etcd));
  });
}

}  // namespace

cli::Command coordinator() {
  return {
      .name = "coordinator",
      .operands = "CONFIG",
      .summary = "Run a coordinator in the foreground",
      .details =
          "It keeps the cluster map, or stands by while another does. SIGTERM or SIGINT\nstops it.",
      .flags = {{"--id", "N", "Which [[coordinator]] of the config, if it has several"},
                log_flag,
                ready_flag},
      .examples = {"weft coordinator /etc/weft/cluster.toml"},
      .run = run};
}

}  // namespace weft::commands
