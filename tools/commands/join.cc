#include <algorithm>
#include <cstdlib>

#include "tools/cli/json.h"
#include "tools/cli/output.h"
#include "tools/cluster/enrolment.h"
#include "tools/cluster/folder.h"
#include "tools/cluster/interfaces.h"
#include "tools/cluster/local_etcd.h"
#include "tools/commands/commands.h"
#include "tools/host/daemon.h"
#include "tools/host/files.h"
#include "tools/host/systemd.h"

namespace weft::commands {
namespace {

using cli::Json;

constexpr Duration recovery_patience = 5min;

Result<Enrolment> wish_from(const cli::Arguments& arguments) {
  Enrolment wish;
  const std::string& role = arguments.operands[0];
  if (role == "coordinator") {
    wish.role = Role::coordinator;
  } else if (role == "meta") {
    wish.role = Role::meta;
  } else if (role != "storage") {
    return fail(cli::bad_usage, R"(a host joins as coordinator, meta or storage, not as "{}")",
                role);
  }
  for (const std::string& dir : std::span(arguments.operands).subspan(1)) {
    WEFT_ASSIGN(wish.dirs.emplace_back(), resolve_path(dir));
  }
  if (wish.dirs.empty() != (wish.role == Role::coordinator)) {
    return fail(cli::bad_usage, "join {} {} DIR", role, wish.dirs.empty() ? "needs a" : "takes no");
  }

  wish.pools = arguments.values("--pool");
  WEFT_ASSIGN(wish.shard, arguments.integer("--shard", 0, max_shards - 1));
  WEFT_ASSIGN(const auto port, arguments.integer("--port", 1, UINT16_MAX));
  if (port) wish.listen = fmt::format("{}:{}", any_host, *port);
  WEFT_ASSIGN(wish.metrics_port, arguments.integer("--metrics-port", 1, UINT16_MAX));
  if (wish.metrics_port && wish.role == Role::coordinator) {
    return fail(cli::bad_usage, R"(a coordinator's --metrics-port is a flag of "weft init")");
  }
  const bool is_storage = wish.role == Role::storage;
  const bool is_one_meta = wish.role == Role::meta && wish.dirs.size() == 1;
  if (!wish.pools.empty() && !is_storage) return fail(cli::bad_usage, "--pool is for storage");
  if (wish.shard && !is_one_meta) return fail(cli::bad_usage, "--shard is for meta with one DIR");
  if (port && !is_storage && !is_one_meta) {
    return fail(cli::bad_usage, "--port is for storage, or for meta with one DIR");
  }
  return wish;
}

// Its members of etcd come first.
Result<std::vector<NodeId>> coordinators_here(const Config& config) {
  std::vector<NodeId> here;
  for (const Service& service : services_of(config)) {
    const Role role = role_of(service.node);
    if ((role != Role::coordinator && role != etcd_role) || !is_local(service.listen)) continue;
    if (role == etcd_role) WEFT_TRY(find_etcd());
    here.insert(role == etcd_role ? here.begin() : here.end(), service.node);
  }
  if (!here.empty()) return here;
  return fail(ENOENT, "this host has no coordinator's address; {} has them at {}", config.path,
              fmt::join(config.coordinator_addresses(), ", "));
}

struct Outcome {
  Service service;
  bool started = false;
  std::optional<std::string> unit;
  std::optional<std::string> log;
};

Result<Outcome> start(const Config& config, NodeId node) {
  Outcome outcome;
  WEFT_ASSIGN(outcome.service, find_service(config, node));
  WEFT_ASSIGN(const std::optional<Process> running, outcome.service.process());
  outcome.started = !running;

  // The units read the machine's config, and no other.
  const std::string unit = fmt::format("weft-{}@{}.service", role_name(node), number_of(node));
  if (is_machine_config(config.path) && systemd::can_manage(unit)) {
    outcome.unit = unit;
    WEFT_TRY(systemd::enable(unit, outcome.service.dirs));
    if (!running) WEFT_TRY(systemd::start(unit));
    return outcome;
  }
  outcome.log = log_path(config, fmt::format("{}{}", role_name(node), number_of(node)));
  if (running) return outcome;
  std::vector<Child> children;
  WEFT_ASSIGN(Child child,
              Child::start(service_name(node),
                           {role_name(node), config.path, "--id", std::to_string(number_of(node))},
                           *outcome.log));
  children.push_back(std::move(child));
  if (const Status ready = await_ready(children, recovery_patience); !ready) {
    stop_children(std::move(children));
    return fail(ready.error());
  }
  return outcome;
}

void print(const Config& config, const Outcome& outcome, bool as_json) {
  const NodeId node = outcome.service.node;
  std::optional<uint32_t> shard;
  if (role_of(node) == Role::meta) {
    shard = raw(std::ranges::find(config.meta, number_of(node), &Config::Meta::id)->shard);
  }
  if (as_json) {
    cli::print_json(Json::Object{{"role", role_name(node)},
                                 {"id", number_of(node)},
                                 {"shard", shard},
                                 {"dirs", Json::list(outcome.service.dirs)},
                                 {"started", outcome.started},
                                 {"unit", outcome.unit},
                                 {"log", outcome.log}});
    return;
  }
  cli::say("{}{} {} in {}, {}", service_name(node),
           shard ? fmt::format(", of shard {},", *shard) : "",
           outcome.started ? "started" : "already runs", fmt::join(outcome.service.dirs, " "),
           outcome.unit ? "as " + *outcome.unit
                        : "until the next boot. Its log is " + outcome.log.value_or(""));
}

Status run(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const Enrolment wish, wish_from(arguments));
  WEFT_ASSIGN(const std::string path, config_path(arguments.value("--cluster")));
  WEFT_ASSIGN(Config config, load_cluster(path));
  WEFT_ASSIGN(const Descriptor turn, lock_folder(beside(config, "")));
  WEFT_ASSIGN(config, load_cluster(path));  // Whoever had the lock may have added to it.
  for (const std::string& address : config.coordinator_addresses()) {
    WEFT_TRY(check_others_can_reach(address));
  }
  WEFT_ASSIGN(const std::vector<NodeId> nodes,
              wish.role == Role::coordinator ? coordinators_here(config) : enrol(config, wish));

  Status all;
  for (const NodeId node : nodes) {
    if (const Result<Outcome> outcome = start(config, node)) {
      print(config, *outcome, arguments.has("--json"));
    } else {
      cli::warn(outcome.error().message());
      all = fail(cli::already_reported);
    }
  }
  return all;
}

}  // namespace

cli::Command join() {
  return {
      .name = "join",
      .operands = "coordinator|meta|storage [DIR]...",
      .summary = "Make this host serve a cluster",
      .details =
          "Each DIR is an empty directory on a drive. Storage makes one server of them all,\n"
          "and meta one for each. New servers take their ids from the coordinator, and are\n"
          "added to this host's config. It starts them, through systemd if it can. Running\n"
          "it again only starts what has stopped.",
      .flags = {{"--cluster", "CONFIG", "Else $WEFT_CLUSTER, or /etc/weft/cluster.toml"},
                {"--pool", "NAME", "A pool for these drives; may be repeated"},
                {"--shard", "N",
                 "The shard to hold (default: one that lacks a copy, or a new one)"},
                {"--port", "N", "Listen from this port on, one for each DIR (default: any)"},
                {"--metrics-port", "N", "Serve Prometheus from this port on, one for each server"},
                cli::json_flag},
      .examples = {"weft join coordinator", "weft join meta /nvme0",
                   "weft join storage /nvme0 /nvme1 --pool fast"},
      .run = run};
}

}  // namespace weft::commands
