#include <algorithm>
#include <set>
#include <thread>

#include "client/fuse/mount.h"
#include "tools/cli/output.h"
#include "tools/cluster/mounting.h"
#include "tools/cluster/plan.h"
#include "tools/cluster/survey.h"
#include "tools/commands/commands.h"
#include "tools/host/files.h"
#include "tools/host/mount_table.h"

namespace weft::commands {
namespace {

constexpr int64_t max_processes_per_role = 64;
constexpr int64_t max_targets_per_server = 16;

constexpr Duration recovery_patience = 5min;
constexpr Duration join_patience = 30s;
// Enough to compare the copies of a small cluster. A large one is mounted while that goes on.
constexpr Duration heal_patience = 5s;
constexpr Duration port_patience = 1s;
constexpr Duration retry_interval = 20ms;

// Short at first, since a process that was just killed holds its lock but will never answer.
constexpr Duration first_survey_timeout = 250ms;
constexpr Duration longest_survey_timeout = 4s;

// Starts whatever of a folder's cluster is not running.
class Launcher {
 public:
  Launcher(EventLoop& loop, Config config, MountWish mount)
      : loop_(loop),
        config_(std::move(config)),
        mount_(std::move(mount)),
        services_(services_of(config_)) {}

  // If it fails, it leaves running only what it found running.
  Result<Survey> launch() {
    Result<Survey> survey = start_services_and_mount();
    if (!survey) stop_children(std::move(children_));
    return survey;
  }

 private:
  Result<Survey> start_services_and_mount() {
    WEFT_TRY(make_directories(beside(config_, logs_name)));
    resume_own_mount(config_);
    WEFT_ASSIGN(Survey survey, start_services());
    WEFT_ASSIGN(const std::string path, own_mount_path(config_));
    WEFT_ASSIGN(const bool mounted, clear_dead_mounts(path, config_.cluster));
    if (!mounted) WEFT_TRY(start_mount(config_, path, std::nullopt, mount_));
    if (mounted && mount_.cache) {
      cli::warn(fmt::format("{} is already mounted, and keeps the options that it has", path));
    }
    return survey;
  }

  // A service counts once it answers at the address that the map has for it. Until all do, the
  // locks are looked at again, since their holders may have been dying.
  Result<Survey> start_services() {
    Duration timeout = first_survey_timeout;
    for (Duration waited = 0ns;;) {
      WEFT_TRY(start_missing());
      // Loading the fabric takes a while, which the children are spending too.
      Status opened = open_node();
      WEFT_TRY(await_ready(children_, recovery_patience));
      WEFT_TRY(opened);

      const Instant asked = now();
      Survey found = loop_.run(survey(node_.get(), services_, timeout));
      const auto absent =
          std::ranges::find_if(found.services, std::bind_front(&Launcher::is_absent, this));
      const bool settled = found.agreed() && (found.in_sync() || found.troubled() != nullptr);
      if (absent == found.services.end() && (settled || waited >= heal_patience)) return found;
      const auto refused = std::ranges::find_if(found.services, &ServiceState::refused);
      if (refused != found.services.end()) {
        return fail(EIO, "{} cannot join: {}", name_of(refused->node), refused->trouble);
      }
      if (waited >= join_patience && absent != found.services.end()) {
        return fail(ETIMEDOUT, "{} is not serving: {}; see {}", service_name(absent->node),
                    absent->trouble, log_of(absent->node));
      }
      if (now() - asked >= timeout) timeout = std::min(2 * timeout, longest_survey_timeout);
      std::this_thread::sleep_for(retry_interval);
      waited += now() - asked;
    }
  }

  [[nodiscard]] bool is_absent(const ServiceState& service) const {
    const bool lacks_etcd = role_of(service.node) == Role::coordinator && !service.trouble.empty();
    return (!service.report || service.state == ServiceState::State::starting || lacks_etcd) &&
           std::ranges::count(services_, service.node, &Service::node) > 0;
  }

  Status start_missing() {
    std::vector<NodeId> missing;
    for (const Service& service : services_) {
      WEFT_ASSIGN(const std::optional<Process> running, service.process());
      if (running) continue;
      if (!started_.insert(service.node).second) {
        return fail(EIO, "{} ended right after it started; see {}", service_name(service.node),
                    log_of(service.node));
      }
      if (role_of(service.node) == Role::coordinator)
        WEFT_TRY(secure_port(number_of(service.node)));
      if (role_of(service.node) == etcd_role) WEFT_TRY(check_etcd_ports(number_of(service.node)));
      missing.push_back(service.node);
    }
    for (const NodeId node : missing) {
      const std::vector<std::string> words{role_name(node), config_.path, "--id",
                                           std::to_string(number_of(node))};
      WEFT_ASSIGN(Child child, Child::start(service_name(node), words, log_of(node)));
      children_.push_back(std::move(child));
    }
    return {};
  }

  // A dying process lets go of its lock a moment before its port.
  static bool becomes_free(const std::string& address) {
    for (const Instant end = now() + port_patience; now() < end;) {
      if (!address_is_taken(address)) return true;
      std::this_thread::sleep_for(retry_interval);
    }
    return false;
  }

  // A coordinator can move only while no process knows its address.
  Status secure_port(uint32_t id) {
    const std::string old = config_.coordinators[id].listen;
    if (becomes_free(old)) return {};
    WEFT_ASSIGN(const bool in_use, anything_runs());
    if (in_use) {
      return fail(
          EADDRINUSE,
          "the address of coordinator {}, {}, is in use by another program; free it, or stop "
          R"(this cluster's services and mounts ("weft down") so that it can move)",
          id, old);
    }
    WEFT_TRY(move_coordinator(config_, id));
    cli::warn(fmt::format("{} is in use by another program, so coordinator {} moves to {}", old, id,
                          config_.coordinators[id].listen));
    node_.reset();
    return {};
  }

  // A member cannot move, since the others keep its address in their data.
  [[nodiscard]] Status check_etcd_ports(uint32_t id) const {
    const Config::Etcd local = config_.etcd.value_or(Config::Etcd());
    const auto member = std::ranges::find(local.members, id, &Config::Etcd::Member::id);
    for (const std::string& address : {member->listen, member->peer}) {
      if (becomes_free(address)) continue;
      return fail(EADDRINUSE, "an address of etcd {}, {}, is in use by another program; free it",
                  id, address);
    }
    return {};
  }

  Result<bool> anything_runs() const {
    for (const Service& service : services_) {
      WEFT_ASSIGN(const std::optional<Process> running, service.process());
      if (running) return true;
    }
    WEFT_ASSIGN(const std::vector<MountEntry> mounts, weft_mounts());
    return std::ranges::any_of(mounts, [this](const MountEntry& entry) {
      return entry.source == mount_source(config_.cluster) && !is_dead(entry);
    });
  }

  Status open_node() {
    if (node_) return {};
    WEFT_ASSIGN(node_, Node::open_client(loop_, Contact::from(config_)));
    return {};
  }

  [[nodiscard]] std::string log_of(NodeId node) const {
    const bool only = node == coordinator_node && config_.coordinators.size() == 1;
    return fmt::format("{}/{}{}.log", beside(config_, logs_name), role_name(node),
                       only ? "" : std::to_string(number_of(node)));
  }

  EventLoop& loop_;
  Config config_;
  MountWish mount_;
  std::vector<Service> services_;
  std::set<NodeId> started_;
  std::vector<Child> children_;
  std::unique_ptr<Node> node_;
};

Result<ClusterWish> wish_from(const cli::Arguments& arguments) {
  ClusterWish wish{.provider = arguments.value("--provider"), .etcd = arguments.has("--etcd")};
  WEFT_ASSIGN(wish.servers, arguments.integer("--servers", 1, max_processes_per_role));
  WEFT_ASSIGN(wish.shards, arguments.integer("--shards", 1, max_processes_per_role));
  WEFT_ASSIGN(wish.targets, arguments.integer("--targets", 1, max_targets_per_server));
  WEFT_ASSIGN(wish.copies, arguments.integer("--copies", 1, max_copies));
  if (wish.provider == "") return fail(cli::bad_usage, "--provider is empty");
  return wish;
}

void print_welcome(const std::string& dir, const Config& config, const Survey& survey) {
  const std::string word = cli::shell_word(dir);
  cli::say("Weft is mounted at {}/{}", dir, mount_name);
  cli::say("Provider: {}. Storage servers: {}. Metadata shards: {}.\n", survey.provider,
           config.storage.size(), config.shard_count());
  cli::print_table("<<", {{"  weft status " + word, "# how it is doing"},
                          {fmt::format("  weft mount {0}/{1} {0}/second", word, config_name),
                           "# one more client"},
                          {"  weft down " + word, "# stop it, and keep the data"}});
}

Status run(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const ClusterWish wish, wish_from(arguments));
  MountWish mount;
  WEFT_ASSIGN(mount.cache, CacheWish::from(arguments));
  WEFT_TRY(fuse::check_fuse());
  WEFT_ASSIGN(const std::string dir, resolve_path(arguments.operands[0]));
  WEFT_TRY(make_directories(dir));
  WEFT_ASSIGN(const Descriptor turn, lock_folder(dir));
  WEFT_ASSIGN(Config config, open_or_create_config(dir, wish));
  WEFT_TRY(grow_config(config, wish));

  WEFT_ASSIGN(const auto loop, EventLoop::create());
  WEFT_ASSIGN(const Survey survey, Launcher(*loop, config, mount).launch());
  if (const ServiceState* service = survey.troubled()) {
    cli::warn(fmt::format("{} is {}: {}", service_name(service->node), name_of(service->state),
                          service->trouble));
  }
  for (const ServiceState& service : survey.services) {
    if (!service.report || service.report->metrics_trouble().empty()) continue;
    cli::warn(fmt::format("{} has {}", name_of(service.node), service.report->metrics_trouble()));
  }
  if (!survey.in_sync()) cli::warn(R"(some copies are not in sync yet; see "weft status")");
  if (!arguments.has("--quiet")) print_welcome(dir, config, survey);
  return {};
}

}  // namespace

cli::Command up() {
  return {
      .name = "up",
      .operands = "DIR",
      .summary = "Start a cluster on this machine, and mount it at DIR/mnt",
      .details =
          "Its config, data and logs go in DIR. On an existing cluster, it reopens the\n"
          "data and starts whatever is not running. More --servers or --shards than it has\n"
          "are added while it runs.",
      .flags = {{"--servers", "N", "Storage servers (default: 4)"},
                {"--targets", "N", "Targets on each storage server (default: 1)"},
                {"--shards", "N", "Metadata shards (default: 2)"},
                {"--copies", "N", "Copies of data and metadata, up to 3 (default: 1)"},
                {"--etcd", "", "Keep the map in a local etcd, with three coordinators"},
                {"--provider", "NAME", "auto (default), tcp, verbs, or a libfabric provider"},
                cache_flag,
                cache_size_flag,
                {"-q,--quiet", "", "Print only warnings and errors"}},
      .examples = {"weft up ~/demo", "weft up /nvme/weft --servers 8 --shards 4 --provider tcp"},
      .run = run};
}

}  // namespace weft::commands
