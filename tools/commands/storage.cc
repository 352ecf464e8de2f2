#include <algorithm>

#include "common/config/settings_table.h"
#include "common/disk/file_disk.h"
#include "common/kv/rocks_store.h"
#include "server/storage_server.h"
#include "tools/cluster/interfaces.h"
#include "tools/cluster/service_process.h"
#include "tools/commands/commands.h"
#include "tools/host/cores.h"
#include "tools/tier/service.h"

namespace weft::commands {
namespace {

using Hand = std::vector<Config::Target>;

// One reactor's drives.
struct Drives {
  std::unique_ptr<BlockingPool> pool;  // Unless it is the first reactor, which has the process's.
  std::unique_ptr<Ring> ring;
  std::vector<std::unique_ptr<RocksStore>> indexes;
  std::vector<std::unique_ptr<FileDisk>> disks;
  std::vector<StorageServer::Target> targets;

  Status open(EventLoop& loop, BlockingPool& syncs, const Config& config, const Hand& hand) {
    WEFT_ASSIGN(ring, Ring::create(loop));
    for (const Config::Target& target : hand) {
      WEFT_ASSIGN(
          indexes.emplace_back(),
          RocksStore::open(target.dir + "/index", syncs, config.settings.storage_index_memory,
                           StorageServer::identity(config.cluster, target.id)));
      WEFT_ASSIGN(disks.emplace_back(), FileDisk::open(*ring, target.dir + "/data"));
      targets.push_back({.id = target.id,
                         .dir = target.dir,
                         .pools = target.pools,
                         .disk = disks.back().get(),
                         .index = indexes.back().get()});
    }
    return {};
  }
};

// Runs on that reactor.
Task<Result<StorageServer::Share>> open_share(Sibling reactor, const Config* config, Hand hand) {
  EventLoop& loop = reactor.thread->loop();
  Drives& drives = *reactor.thread->keep(std::make_unique<Drives>());
  WEFT_CO_ASSIGN(drives.pool, BlockingPool::create(loop, hand.size()));
  WEFT_CO_TRY(drives.open(loop, *drives.pool, *config, hand));
  co_return StorageServer::Share{.reactor = reactor, .targets = drives.targets};
}

std::vector<Hand> deal(const Hand& targets, const Settings& settings, size_t interfaces) {
  std::vector<Hand> hands(storage_reactors(settings, usable_cores(), targets.size(), interfaces));
  for (size_t i = 0; i < targets.size(); ++i) hands[i % hands.size()].push_back(targets[i]);
  return hands;
}

// The server, with the mover that its process hosts.
struct Services {
  static Task<Result<std::unique_ptr<Services>>> start(
      Task<Result<std::unique_ptr<StorageServer>>> starting, tier::Service* mover) {
    WEFT_CO_ASSIGN(auto server, co_await starting);
    co_return std::make_unique<Services>(std::move(server), mover);
  }

  [[nodiscard]] Task<Status> stop() const {
    const Status stopped = co_await server->stop();
    co_await mover->stop();
    co_return stopped;
  }

  std::unique_ptr<StorageServer> server;
  tier::Service* mover = nullptr;
};

Status serve(Daemon& daemon, const Config& config, uint32_t id) {
  const NodeId server = node_id(Role::storage, id);
  WEFT_ASSIGN(const auto process, ServiceProcess::open(daemon, config, server));
  const Config::Storage& storage = *std::ranges::find(config.storage, id, &Config::Storage::id);
  WEFT_ASSIGN(const Interfaces interfaces, Interfaces::of(config));
  const std::vector<Hand> hands = deal(storage.targets, config.settings, interfaces.count());

  Drives own;
  WEFT_TRY(own.open(daemon.loop(), process.pool(), config, hands[0]));

  Siblings siblings(daemon.loop());
  std::vector<Task<Result<StorageServer::Share>>> openings;
  for (size_t i = 1; i < hands.size(); ++i) {
    WEFT_ASSIGN(const Sibling reactor,
                siblings.add(Contact::of_service(config), reactor_node(server, i),
                             interfaces.place(storage.listen_of(i), i)));
    openings.push_back(
        reactor.thread->run(std::bind_front(open_share, reactor, &config, hands[i])));
  }
  WEFT_ASSIGN(auto others, daemon.loop().run(gather(std::move(openings))));
  tier::Service mover(process.node(), Contact::of_service(config), config.settings);
  return process.serve(
      Services::start(StorageServer::start(&process.node().view(), own.targets, config.settings,
                                           process.about(), std::move(others)),
                      &mover));
}

Status run(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const uint32_t id, service_id(arguments));
  return Daemon::run(arguments, [&](Daemon& daemon) -> Status {
    WEFT_ASSIGN(const Config config, load_cluster(arguments.operands[0]));
    return serve(daemon, config, id);
  });
}

}  // namespace

cli::Command storage() {
  return {.name = "storage",
          .operands = "CONFIG",
          .summary = "Run a storage server in the foreground",
          .details = "SIGTERM or SIGINT stops it, once what it acknowledged is synced.",
          .flags = {{"--id", "N", "Which [[storage]] of the config"}, log_flag, ready_flag},
          .examples = {"weft storage /etc/weft/cluster.toml --id 2"},
          .run = run};
}

}  // namespace weft::commands
