#include "tools/cluster/folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <thread>

#include "tools/cli/command.h"
#include "tools/cli/output.h"
#include "tools/cluster/drive.h"
#include "tools/host/files.h"
#include "tools/host/name.h"

namespace weft {
namespace {

namespace fs = std::filesystem;

constexpr Duration turn_patience = 5min;
constexpr Duration turn_interval = 10ms;

// For a predecessor that was killed a moment ago.
constexpr Duration lock_patience = 1s;

// The dirs hold every user's files, so only the service's own user may look inside.
constexpr mode_t private_mode = 0700;

std::string log_folder(const Config& config) {
  const auto writable = [](const std::string& dir) { return ::access(dir.c_str(), W_OK) == 0; };
  if (std::string logs = beside(config, logs_name); writable(logs)) return logs;

  std::vector<std::string> places;
  if (::geteuid() == 0) places.emplace_back("/var/log/weft");
  if (const char* state = std::getenv("XDG_STATE_HOME"))
    places.push_back(state + std::string("/weft"));
  if (const char* home = std::getenv("HOME"))
    places.push_back(home + std::string("/.local/state/weft"));
  for (const std::string& place : places) {
    if (place.starts_with('/') && make_directories(place) && writable(place)) return place;
  }
  return "";
}

Service service(const Config& config, NodeId node, std::string listen,
                std::vector<std::string> dirs, std::string host = "") {
  Service result{.node = node,
                 .cluster = config.cluster,
                 .host = std::move(host),
                 .listen = std::move(listen),
                 .dirs = std::move(dirs)};
  for (const std::string& dir : result.dirs) {
    result.presences.emplace_back(fs::path(dir) / lock_name,
                                  fmt::format("{} of {}", service_name(node), config.cluster));
  }
  return result;
}

}  // namespace

bool is_machine_config(const std::string& path) {
  std::error_code missing;
  return fs::equivalent(path, machine_config, missing);
}

Result<std::string> config_path(std::optional<std::string> given) {
  if (const char* variable = std::getenv("WEFT_CLUSTER"); !given && variable != nullptr) {
    given = variable;
  }
  if (!given && ::access(machine_config, F_OK) == 0) given = machine_config;
  if (given && !given->empty()) return *given;
  return fail(cli::bad_usage, "name the cluster, as by --cluster or WEFT_CLUSTER, or put it in {}",
              machine_config);
}

std::string new_cluster_id() { return fmt::format("{:016x}", SystemClock().random()); }

Result<Config> load_cluster(const std::string& path) {
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) return load_config(path);
  Result<Config> config = load_config(fs::path(path) / config_name);
  if (!config.failed_with(ENOENT)) return config;
  return fail(ENOENT, "{} holds no cluster: it has no {}", path, config_name);
}

std::string beside(const Config& config, std::string_view name) {
  return fs::path(config.path).replace_filename(name);
}

std::string log_path(const Config& config, std::string_view name) {
  const std::string folder = log_folder(config);
  if (!folder.empty()) return fmt::format("{}/{}.log", folder, name);
  cli::warn(fmt::format("no log folder is writable, so {}.log is dropped", name));
  return "/dev/null";
}

const char* role_name(NodeId service) {
  return role_of(service) == etcd_role ? "etcd" : name_of(role_of(service));
}

std::string service_name(NodeId service) {
  return fmt::format("{} {}", role_name(service), number_of(service));
}

std::string Service::home() const {
  const fs::path parent = fs::path(dirs[0]).parent_path();
  const bool siblings = std::ranges::all_of(
      dirs, [&parent](const std::string& dir) { return fs::path(dir).parent_path() == parent; });
  return dirs.size() > 1 && siblings ? parent.string() : dirs[0];
}

bool Service::may_run_here() const { return host.empty() || host == host_name(); }

Result<std::vector<Descriptor>> Service::take_dirs() const {
  if (!may_run_here()) {
    return fail(
        EINVAL,
        R"({} belongs on {}, and this is {}; if it was renamed, change "host" in the config)",
        service_name(node), host, host_name());
  }
  for (const std::string& dir : dirs) WEFT_TRY(check_drive(dir, role_of(node), cluster));
  std::vector<Descriptor> locks;
  for (size_t i = 0; i < dirs.size(); ++i) {
    WEFT_TRY(make_directories(dirs[i], private_mode));
    // A drive's mount point was made by someone else, who may also keep us from changing it.
    if (is_blank(dirs[i]).value_or(false)) ::chmod(dirs[i].c_str(), private_mode);
    WEFT_ASSIGN(locks.emplace_back(), presences[i].claim(lock_patience));
  }
  return locks;
}

std::vector<Service> services_of(const Config& config) {
  std::vector<Service> services;
  services.reserve(config.coordinators.size() + config.meta.size() + config.storage.size());
  for (const Config::Coordinator& each : config.coordinators) {
    services.push_back(
        service(config, node_id(Role::coordinator, each.id), each.listen, {each.dir}));
    services.back().metrics = each.metrics;
  }
  for (const Config::Meta& meta : config.meta) {
    services.push_back(
        service(config, node_id(Role::meta, meta.id), meta.listen, {meta.dir}, meta.host));
    services.back().metrics = meta.metrics;
  }
  for (const Config::Storage& storage : config.storage) {
    std::vector<std::string> dirs(storage.targets.size());
    std::ranges::transform(storage.targets, dirs.begin(), &Config::Target::dir);
    services.push_back(
        service(config, node_id(Role::storage, storage.id), storage.listen, dirs, storage.host));
    services.back().metrics = storage.metrics;
  }
  if (!config.etcd) return services;
  for (const Config::Etcd::Member& member : config.etcd->members) {
    services.push_back(service(config, node_id(etcd_role, member.id), member.listen, {member.dir}));
    services.back().etcd = *config.etcd;
  }
  return services;
}

Result<Service> find_service(const Config& config, NodeId id) {
  for (const Service& service : services_of(config)) {
    if (service.node == id) return service;
  }
  return fail(ENOENT, "{} has no {}", config.path, service_name(id));
}

Presence mount_presence(const Config& config) {
  return {beside(config, ".mnt.lock"), "mount of " + config.cluster};
}

Result<Descriptor> lock_folder(const std::string& dir) {
  Descriptor folder(::open(dir.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!folder) return fail_errno("cannot open " + dir);
  const Instant deadline = std::chrono::steady_clock::now() + turn_patience;
  while (::flock(folder.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return fail_errno("cannot lock " + dir);
    if (std::chrono::steady_clock::now() >= deadline) {
      return fail(EBUSY, "another weft command is still at work on {}", dir);
    }
    std::this_thread::sleep_for(turn_interval);
  }
  return folder;
}

}  // namespace weft
