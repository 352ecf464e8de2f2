#include "tools/cluster/mounting.h"

#include <csignal>
#include <filesystem>
#include <thread>

#include "client/fuse/mount.h"
#include "common/config/settings_table.h"
#include "common/runtime/log.h"
#include "common/trust/key_file.h"
#include "tools/cli/output.h"
#include "tools/cluster/folder.h"
#include "tools/cluster/interfaces.h"
#include "tools/cluster/node.h"
#include "tools/exporter/exporter.h"
#include "tools/exporter/figures.h"
#include "tools/host/cores.h"
#include "tools/host/files.h"
#include "tools/host/mount_table.h"
#include "tools/paths/control.h"

namespace weft {
namespace {

constexpr Duration coordinator_patience = 8s;

// For a predecessor that was unmounted a moment ago, and is finishing its writes.
constexpr Duration lock_patience = 30s;

// Such a one also holds its port for metrics until it ends.
constexpr Duration port_patience = 3s;
constexpr Duration port_interval = 50ms;

std::string log_for(const Config& config, const std::filesystem::path& path) {
  constexpr size_t max_name_part = 200;
  return log_path(config, "mount-" + path.filename().string().substr(0, max_name_part));
}

Result<Key> key_for(const Config& config, const MountWish& wish) {
  if (!wish.key) return find_client_key(config.keys);
  WEFT_ASSIGN(const Key key, read_key(*wish.key));
  return as_client_key(key);
}

// An address that was just typed must work. One from the config is not worth the mount.
Result<std::unique_ptr<Exporter>> export_metrics(Node& node,
                                                 const std::optional<std::string>& typed,
                                                 const std::string& configured) {
  if (!typed && configured.empty()) return nullptr;
  auto exporter = Exporter::start(node.loop(), node.view(), typed.value_or(configured));
  const Instant deadline = std::chrono::steady_clock::now() + port_patience;
  while (typed && exporter.failed_with(EADDRINUSE) && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(port_interval);
    exporter = Exporter::start(node.loop(), node.view(), *typed);
  }
  if (exporter || typed) return exporter;
  log::warning("going on with {}", exporter.error().message());
  return nullptr;
}

}  // namespace

Result<std::string> own_mount_path(const Config& config) {
  return resolve_path(beside(config, mount_name));
}

void resume_own_mount(const Config& config) {
  // One that is out of our reach may well be running.
  if (const auto process = mount_presence(config).holder(); process && *process) {
    std::ignore = (*process)->signal(SIGCONT);
  }
}

Status serve_mount(Daemon& daemon, const Config& config, const std::string& path,
                   const MountWish& wish) {
  daemon.log_as("mount", config.cluster, config.settings);
  WEFT_TRY(fuse::check_fuse());
  const bool own = own_mount_path(config).value_or("") == path;
  if (own) resume_own_mount(config);
  WEFT_ASSIGN(const bool mounted, clear_dead_mounts(path, config.cluster));
  if (mounted) return fail(EBUSY, "{} is already mounted", path);
  Descriptor lock;
  if (own) {
    WEFT_ASSIGN(lock, mount_presence(config).claim(lock_patience));
  }

  CacheFolder cache_folder;
  fuse::CacheOptions cache;
  if (wish.cache) {
    if ((wish.cache->dir + "/").starts_with(path + "/")) {
      return fail(EINVAL, "the cache cannot lie in the mount, {}", path);
    }
    WEFT_ASSIGN(cache_folder, CacheFolder::open(daemon.loop(), wish.cache->dir));
    cache = {.dir = wish.cache->dir,
             .size_bytes = wish.cache->size_bytes,
             .disk = cache_folder.disk(),
             .trouble = cache_folder.trouble()};
  }

  Contact contact = Contact::from(config);
  contact.key = key_for(config, wish);
  WEFT_ASSIGN(const auto node, Node::open_client(daemon.loop(), contact));
  WEFT_TRY(daemon.loop().run(node->view().refresh(coordinator_patience)));
  Siblings siblings(daemon.loop());
  WEFT_ASSIGN(const Interfaces interfaces, Interfaces::of(config));
  std::vector<Sibling> carriers(
      client_reactors(config.settings, usable_cores(), interfaces.count()) - 1);
  for (size_t i = 0; i < carriers.size(); ++i) {
    WEFT_ASSIGN(carriers[i], siblings.add(contact, node_id(Role::client, random_u64()),
                                          interfaces.place("", i)));
  }
  serve_figures(node->view());
  WEFT_ASSIGN(const auto exporter,
              export_metrics(*node, wish.metrics, own ? config.mount_metrics : ""));
  WEFT_TRY(make_directories(path));
  const auto on_mounted = [&] {
    log::info("cluster {} is mounted at {} over {}, by process {}", config.cluster, path,
              node->transport().provider(), ::getpid());
    daemon.serving();
  };
  return fuse::run_mount(daemon.loop(), node->view(),
                         {.path = path,
                          .source = mount_source(config.cluster),
                          .coordinators = config.coordinator_addresses(),
                          .keys = config.keys,
                          .subdir = wish.subdir,
                          .read_only = wish.read_only,
                          .settings = config.settings,
                          .cache = cache,
                          .carriers = carriers,
                          .metrics = exporter ? exporter->address() : "",
                          .on_mounted = on_mounted},
                         daemon.stopped());
}

Status start_mount(const Config& config, const std::string& path,
                   const std::optional<std::string>& log, const MountWish& wish) {
  std::vector<std::string> words{"mount", config.path, path, "--foreground"};
  if (wish.key) words.insert(words.end(), {"--key", *wish.key});
  if (!wish.subdir.empty()) words.insert(words.end(), {"--subdir", "/" + wish.subdir});
  if (wish.read_only) words.emplace_back("--read-only");
  if (wish.metrics) words.insert(words.end(), {"--metrics", *wish.metrics});
  if (wish.cache) {
    words.insert(words.end(), {"--cache", wish.cache->dir, "--cache-size",
                               std::to_string(wish.cache->size_bytes)});
  }
  std::vector<Child> children;
  WEFT_ASSIGN(Child child, Child::start("the mount", words, log ? *log : log_for(config, path)));
  children.push_back(std::move(child));
  Status status =
      await_ready(children, lock_patience + coordinator_patience + config.settings.deadline);
  if (!status) stop_children(std::move(children));
  if (status && wish.cache) {
    const std::string trouble = mount_info_of(path).value_or(pb::MountInfo()).cache_trouble();
    if (!trouble.empty()) cli::warn(fmt::format("{} has no cache: {}", path, trouble));
  }
  return status;
}

}  // namespace weft
