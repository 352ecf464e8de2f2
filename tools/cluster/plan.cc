#include "tools/cluster/plan.h"

#include <netdb.h>
#include <sys/socket.h>

#include <algorithm>
#include <filesystem>
#include <memory>

#include "common/fabric/fabric_transport.h"
#include "common/trust/key_file.h"
#include "tools/cluster/folder.h"
#include "tools/cluster/local_etcd.h"
#include "tools/host/files.h"

namespace weft {
namespace {

namespace fs = std::filesystem;

constexpr int64_t default_servers = 4;
constexpr int64_t default_shards = 2;
constexpr uint32_t etcd_members = 3;  // The fewest that survive the loss of one.
constexpr const char* loopback = "127.0.0.1";

// Below the range that Linux hands out by itself, so that no connection takes the port while the
// coordinator is down.
constexpr uint16_t first_port = 12000;
constexpr uint16_t port_count = 20000;
constexpr int max_port_draws = 100;

// Any other failure is left for the coordinator to report.
bool is_taken(const HostPort& address) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const std::string port = std::to_string(address.port);
  if (::getaddrinfo(address.host.c_str(), port.c_str(), &hints, &found) != 0) return false;
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, ::freeaddrinfo);

  const Descriptor socket(::socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  return ::bind(socket.get(), found->ai_addr, found->ai_addrlen) != 0 && errno == EADDRINUSE;
}

// The config's own addresses are not free, though nothing may listen on them yet.
Result<std::string> free_address(const Config& config, const std::string& host) {
  std::vector<std::string> given = config.coordinator_addresses();
  for (size_t i = 0; config.etcd && i < config.etcd->members.size(); ++i) {
    given.insert(given.end(), {config.etcd->members[i].listen, config.etcd->members[i].peer});
  }
  for (const Service& service : services_of(config)) given.push_back(service.metrics);
  given.push_back(config.mount_metrics);
  for (int draw = 0; draw < max_port_draws; ++draw) {
    const auto port = static_cast<uint16_t>(first_port + (SystemClock().random() % port_count));
    const HostPort address{.host = host, .port = port};
    if (std::ranges::count(given, address.text()) == 0 && !is_taken(address)) return address.text();
  }
  return fail(EADDRINUSE, "cannot find a free port on {}", host);
}

// They are fixed, so that Prometheus finds a process again after a restart.
Status give_metrics_addresses(Config& config) {
  const auto give = [&config](auto& services) -> Status {
    for (auto& service : services) {
      WEFT_ASSIGN(service.metrics, free_address(config, loopback));
    }
    return {};
  };
  WEFT_TRY(give(config.coordinators));
  WEFT_TRY(give(config.meta));
  WEFT_TRY(give(config.storage));
  WEFT_ASSIGN(config.mount_metrics, free_address(config, loopback));
  return {};
}

Status give_addresses(Config& config) {
  WEFT_ASSIGN(const FabricChoice fabric, probe_fabric(config.provider));
  for (Config::Coordinator& coordinator : config.coordinators) {
    WEFT_ASSIGN(coordinator.listen, free_address(config, fabric.host));
  }
  if (!config.etcd) return {};
  for (Config::Etcd::Member& member : config.etcd->members) {
    WEFT_ASSIGN(member.listen, free_address(config, loopback));
    WEFT_ASSIGN(member.peer, free_address(config, loopback));
    config.etcd->endpoints.push_back("http://" + member.listen);
  }
  return {};
}

// These two give what the config lacks to have so many, with dirs relative to the folder.
std::vector<Config::Meta> more_metas(const Config& config, uint32_t shards) {
  std::vector<Config::Meta> metas;
  uint32_t id = config.meta.empty() ? 0 : config.meta.back().id + 1;
  for (uint64_t copy = 0; copy < config.settings.copies; ++copy) {
    for (uint32_t shard = config.shard_count(); shard < shards; ++shard, ++id) {
      metas.push_back({.id = id, .shard = ShardId{shard}, .dir = fmt::format("meta{}", id)});
    }
  }
  return metas;
}

std::vector<Config::Storage> more_servers(const Config& config, size_t servers, size_t targets) {
  uint32_t target = 0;
  for (const Config::Storage& storage : config.storage) {
    for (const Config::Target& old : storage.targets) target = std::max(target, raw(old.id) + 1);
  }
  std::vector<Config::Storage> added;
  uint32_t id = config.storage.empty() ? 0 : config.storage.back().id + 1;
  while (config.storage.size() + added.size() < servers) added.push_back({.id = id++});
  // Neighbouring ids lie on different servers, and so do neighbouring stripes.
  for (size_t round = 0; round < targets; ++round) {
    for (Config::Storage& storage : added) {
      storage.targets.push_back(
          {.id = TargetId{target}, .dir = fmt::format("storage{}/target{}", storage.id, target)});
      ++target;
    }
  }
  return added;
}

Config lay_out(const ClusterWish& wish) {
  Config config;
  config.cluster = new_cluster_id();
  config.provider = wish.provider.value_or(config.provider);
  if (wish.etcd) {
    Config::Etcd& etcd = config.etcd.emplace();
    for (uint32_t id = 0; id < etcd_members; ++id) {
      config.coordinators.push_back({.id = id, .dir = fmt::format("coordinator{}", id)});
      etcd.members.push_back({.id = id, .dir = fmt::format("etcd{}", id)});
    }
  } else {
    config.coordinators.push_back({.dir = "coordinator"});
  }
  config.settings.copies = wish.copies.value_or(1);
  config.meta = more_metas(config, wish.shards.value_or(default_shards));
  config.storage =
      more_servers(config, wish.servers.value_or(default_servers), wish.targets.value_or(1));
  return config;
}

Status check_names_are_free(const fs::path& dir, const Config& config, std::vector<fs::path> names,
                            std::string_view what) {
  for (const Service& service : services_of(config)) {
    names.push_back(*fs::path(service.dirs[0]).begin());
  }
  for (const fs::path& name : names) {
    std::error_code ignored;
    const fs::path path = dir / name;
    if (fs::symlink_status(path, ignored).type() == fs::file_type::not_found) continue;
    if (fs::is_directory(path, ignored) && fs::is_empty(path, ignored)) continue;
    return fail(EEXIST, "{} is in the way of {}", path.string(), what);
  }
  return {};
}

Status create_config(const fs::path& dir, const ClusterWish& wish) {
  Config config = lay_out(wish);
  if (config.settings.copies > config.storage.size()) {
    return fail(EINVAL, "{} copies need as many storage servers, and --servers is {}",
                config.settings.copies, config.storage.size());
  }
  if (wish.etcd) WEFT_TRY(find_etcd());
  WEFT_TRY(check_names_are_free(dir, config, {mount_name, logs_name},
                                "a new cluster; move it, or choose another folder"));
  WEFT_TRY(give_addresses(config));
  WEFT_TRY(give_metrics_addresses(config));
  WEFT_TRY(create_keys(dir / keys_name));
  return replace_file(dir / config_name, format_config(config));
}

// "tcp", say, may be another name for what "auto" chooses.
bool same_provider(const std::string& first, const std::string& second) {
  if (first == second) return true;
  const Result<FabricChoice> one = probe_fabric(first);
  const Result<FabricChoice> other = probe_fabric(second);
  return one && other && one->provider == other->provider;
}

Status check_wish(const Config& config, const ClusterWish& wish) {
  const auto contradiction = [&config](std::string_view flag, auto wished, auto found) {
    return fail(EINVAL, "--{0} {1} contradicts {2}, which has {3}; leave out --{0} to reopen it",
                flag, wished, config.path, found);
  };
  if (wish.servers && *wish.servers < std::ssize(config.storage)) {
    return contradiction("servers", *wish.servers, config.storage.size());
  }
  if (wish.shards && *wish.shards < config.shard_count()) {
    return contradiction("shards", *wish.shards, config.shard_count());
  }
  if (wish.copies && std::cmp_not_equal(*wish.copies, config.settings.copies)) {
    return contradiction("copies", *wish.copies, config.settings.copies);
  }
  for (const Config::Storage& storage : config.storage) {
    if (wish.targets && *wish.targets != std::ssize(storage.targets)) {
      return contradiction("targets", *wish.targets, storage.targets.size());
    }
  }
  if (wish.etcd && !config.etcd) {
    return fail(EINVAL, "--etcd contradicts {}, which has no [etcd]; leave out --etcd to reopen it",
                config.path);
  }
  if (wish.provider && !same_provider(*wish.provider, config.provider)) {
    return contradiction("provider", *wish.provider, config.provider);
  }
  return {};
}

}  // namespace

Result<Config> open_or_create_config(const std::string& dir, const ClusterWish& wish) {
  const fs::path path = fs::path(dir) / config_name;
  std::error_code ignored;
  if (fs::symlink_status(path, ignored).type() == fs::file_type::not_found) {
    WEFT_TRY(create_config(dir, wish));
  }
  WEFT_ASSIGN(Config config, load_config(path));
  if (config.is_partial()) {
    return fail(EINVAL, R"({} is for several hosts, which start their servers with "weft join")",
                config.path);
  }
  WEFT_TRY(check_wish(config, wish));
  return config;
}

Status grow_config(Config& config, const ClusterWish& wish) {
  Config added;
  added.meta = more_metas(config, wish.shards.value_or(0));
  added.storage = more_servers(
      config, wish.servers.value_or(0),
      config.storage.empty() ? wish.targets.value_or(1) : config.storage.back().targets.size());
  if (added.meta.empty() && added.storage.empty()) return {};
  WEFT_TRY(check_names_are_free(fs::path(config.path).parent_path(), added, {},
                                "a new server; move it"));

  std::string tables;
  const auto add = [&](auto& listed, const auto& servers) -> Status {
    for (auto server : servers) {
      WEFT_ASSIGN(server.metrics, free_address(config, loopback));
      tables += format_server(server);
      listed.push_back(std::move(server));
    }
    return {};
  };
  WEFT_TRY(add(config.meta, added.meta));
  WEFT_TRY(add(config.storage, added.storage));

  // Ahead of the settings, so that those can still be added at the end.
  WEFT_ASSIGN(std::string text, read_config_text(config.path));
  text.insert(std::min(text.find("\n# The defaults."), text.size()), tables);
  WEFT_ASSIGN(config, parse_config(text, config.path));
  WEFT_ASSIGN(const std::string file, resolve_path(config.path));
  return replace_file(file, text);
}

bool address_is_taken(const std::string& address) {
  const Result<HostPort> parsed = HostPort::parse(address);
  return parsed && is_taken(*parsed);
}

Status move_coordinator(Config& config, uint32_t id) {
  WEFT_ASSIGN(const HostPort old, HostPort::parse(config.coordinators[id].listen));
  WEFT_ASSIGN(const std::string listen, free_address(config, old.host));
  WEFT_ASSIGN(std::string text, read_config_text(config.path));
  WEFT_ASSIGN(text, with_coordinator_at(text, config.path, id, listen));
  WEFT_ASSIGN(const std::string file, resolve_path(config.path));
  WEFT_TRY(replace_file(file, text));
  config.coordinators[id].listen = listen;
  return {};
}

}  // namespace weft
