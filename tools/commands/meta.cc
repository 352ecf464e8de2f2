#include "common/kv/rocks_store.h"
#include "common/runtime/log.h"
#include "meta/shard_server.h"
#include "tools/cluster/service_process.h"
#include "tools/commands/commands.h"

namespace weft::commands {
namespace {

Status serve(Daemon& daemon, const Config& config, uint32_t id) {
  WEFT_ASSIGN(const auto process, ServiceProcess::open(daemon, config, node_id(Role::meta, id)));
  const Config::Meta& meta = *std::ranges::find(config.meta, id, &Config::Meta::id);
  // The last quarter is for leases.
  const uint64_t store_memory = config.settings.meta_memory / 4 * 3;
  WEFT_ASSIGN(const auto store,
              RocksStore::open(meta.dir + "/store", process.pool(), store_memory,
                               ShardServer::identity(config.cluster, meta.shard)));
  pb::ServiceReport about = process.about();
  about.set_shard_copies(config.copies_of(meta.shard));
  return process.serve(ShardServer::start(&process.node().view(), store.get(), meta.shard,
                                          config.settings, std::move(about)));
}

Status run(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const uint32_t id, service_id(arguments));
  return Daemon::run(arguments, [&](Daemon& daemon) -> Status {
    WEFT_ASSIGN(const Config config, load_cluster(arguments.operands[0]));
    // A primary that was replaced drops all that it had in memory, and comes back as a follower.
    Status served;
    while ((served = serve(daemon, config, id)).failed_with(EREMCHG))
      log::warning("{}", served.error().cause);
    return served;
  });
}

}  // namespace

cli::Command meta() {
  return {.name = "meta",
          .operands = "CONFIG",
          .summary = "Run a metadata server in the foreground",
          .details = "SIGTERM or SIGINT stops it, once what it acknowledged is synced.",
          .flags = {{"--id", "N", "Which [[meta]] of the config"}, log_flag, ready_flag},
          .examples = {"weft meta /etc/weft/cluster.toml --id 0"},
          .run = run};
}

}  // namespace weft::commands
