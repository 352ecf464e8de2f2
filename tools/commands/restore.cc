#include <filesystem>

#include <fmt/chrono.h>

#include "common/config/quantity.h"
#include "tools/check/backup.h"
#include "tools/cli/json.h"
#include "tools/cli/output.h"
#include "tools/cluster/survey.h"
#include "tools/commands/commands.h"
#include "tools/host/name.h"

namespace weft::commands {
namespace {

using cli::Json;

constexpr Duration answer_timeout = 1s;

Result<Config> config_from(const cli::Arguments& arguments) {
  std::optional<std::string> path = arguments.value("--cluster");
  if (arguments.operands.size() > 1) path = arguments.operands[1];
  WEFT_ASSIGN(path, config_path(path));
  return load_cluster(*path);
}

// Those that --id names. Else those whose directory exists, or belongs in the config's folder.
Result<std::vector<Config::Meta>> servers_here(const cli::Arguments& arguments,
                                               const Config& config) {
  std::set<int64_t> named;
  for (const auto& [key, value] : arguments.flags) {
    if (key != "--id") continue;
    WEFT_ASSIGN(const int64_t id, cli::for_flag(key, parse_integer(value, 0, UINT32_MAX)));
    if (std::ranges::count(config.meta, id, &Config::Meta::id) == 0) {
      return fail(ENOENT, "{} has no meta {}", config.path, id);
    }
    named.insert(id);
  }
  std::vector<Config::Meta> servers;
  for (const Config::Meta& meta : config.meta) {
    std::error_code unknown;
    const bool seems_here = meta.host.empty() ? std::filesystem::exists(meta.dir, unknown) ||
                                                    meta.dir.starts_with(beside(config, ""))
                                              : meta.host == host_name();
    if (named.empty() ? !seems_here : !named.contains(meta.id)) continue;
    if (std::ranges::count(servers, meta.dir, &Config::Meta::dir) > 0) {
      return fail(cli::bad_usage, "several servers use {}; say with --id which is here", meta.dir);
    }
    servers.push_back(meta);
  }
  if (servers.empty()) {
    return fail(cli::bad_usage, "no metadata server has its directory here; name one with --id");
  }
  return servers;
}

// A shard that went on elsewhere would no longer fit the others.
Status check_stopped(EventLoop& loop, const Config& config) {
  const auto running = [](const std::string& what) {
    return fail(EBUSY, R"({} is running; stop the whole cluster first ("weft down"))", what);
  };
  for (const Service& service : services_of(config)) {
    WEFT_ASSIGN(const auto process, service.process());
    if (process) return running(service_name(service.node));
  }
  const auto node = Node::open_client(loop, Contact::from(config));
  if (node && loop.run((*node)->view().refresh(answer_timeout))) return running("a coordinator");
  return {};
}

void print(const check::RestoreSummary& summary, const std::vector<uint32_t>& others,
           bool as_json) {
  if (as_json) {
    Json::Array restored;
    for (const auto& [meta, aside] : summary.restored) {
      restored.emplace_back(Json::Object{
          {"id", meta.id}, {"shard", raw(meta.shard)}, {"dir", meta.dir}, {"replaced", aside}});
    }
    cli::print_json(Json::Object{{"unix_seconds", summary.unix_seconds},
                                 {"restored", std::move(restored)},
                                 {"elsewhere", Json::list(others)}});
    return;
  }
  for (const auto& [meta, aside] : summary.restored) {
    cli::say("meta {}: restored shard {}{}", meta.id, raw(meta.shard),
             aside ? "; what it had is in " + cli::printable(*aside) : "");
  }
  constexpr int64_t year_9999 = 253'370'764'800;
  cli::say(R"(The metadata is as of {:%F %T} UTC. Start the cluster, and run "weft fsck".)",
           fmt::gmtime(std::clamp<time_t>(summary.unix_seconds, 0, year_9999)));
}

Status run(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const Config config, config_from(arguments));
  WEFT_ASSIGN(const auto servers, servers_here(arguments, config));
  WEFT_ASSIGN(const Descriptor turn, lock_folder(beside(config, "")));
  WEFT_ASSIGN(const auto loop, EventLoop::create());
  WEFT_TRY(check_stopped(*loop, config));
  WEFT_ASSIGN(const auto summary, check::restore(*loop, config, servers, arguments.operands[0]));

  std::vector<uint32_t> others;
  for (const Config::Meta& meta : config.meta) {
    if (std::ranges::count(servers, meta.id, &Config::Meta::id) == 0) others.push_back(meta.id);
  }
  print(summary, others, arguments.has("--json"));
  if (config.is_partial()) {
    cli::warn("before starting anything, restore the same file on each other metadata host");
  } else if (!others.empty()) {
    cli::warn(fmt::format("before starting anything, restore the same file for meta {}",
                          fmt::join(others, ", ")));
  }
  return {};
}

}  // namespace

cli::Command restore() {
  return {
      .name = "restore",
      .operands = "FILE [CONFIG]",
      .summary = "Put a backup in place of the metadata of a stopped cluster",
      .details =
          "Run it on each machine that has a metadata server. What each had is kept beside\n"
          "the new store. CONFIG may be a cluster's folder.",
      .flags = {{"--id", "N", "Only this [[meta]] of the config; may be repeated"},
                {"--cluster", "CONFIG", "The cluster, if no CONFIG is given; else $WEFT_CLUSTER"},
                cli::json_flag},
      .examples = {"weft restore /backups/monday.weft ~/demo",
                   "weft restore monday.weft /etc/weft/cluster.toml --id 2"},
      .run = run};
}

}  // namespace weft::commands
