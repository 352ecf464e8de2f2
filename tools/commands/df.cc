#include <algorithm>
#include <map>
#include <set>

#include "common/config/quantity.h"
#include "meta/coordinator/usage.h"
#include "tools/cli/json.h"
#include "tools/cli/output.h"
#include "tools/cluster/survey.h"
#include "tools/commands/commands.h"

namespace weft::commands {
namespace {

using cli::Json;
using Row = std::vector<std::string>;

// The figures of the services that answered.
struct Usage {
  struct Target {
    uint64_t server = 0;
    bool draining = false;
    pb::TargetReport report;
  };

  std::map<uint32_t, Target> targets;
  std::map<uint64_t, pb::ServiceReport> shards;
  uint64_t used_bytes = 0;
  uint64_t free_bytes = 0;
  uint64_t inodes = 0;
  bool shares_space = false;
};

Usage add_up(const Survey& survey, const std::optional<std::string>& pool) {
  Usage usage;
  Reports shown;
  std::set<uint64_t> filesystems;
  for (const ServiceState& service : survey.services) {
    if (!service.report) continue;
    if (role_of(service.node) == Role::meta && service.report->leading() &&
        !service.report->shards().empty()) {
      usage.shards.emplace(service.report->shards(0), *service.report);
      usage.inodes += service.report->inodes();
    }
    for (const pb::TargetReport& target : service.report->targets()) {
      if (pool && std::ranges::count(target.pools(), *pool) == 0) continue;
      const bool draining = survey.map.duty_of(TargetId{target.id()}) == pb::ClusterMap::DRAINING;
      usage.targets[target.id()] = {
          .server = number_of(service.node), .draining = draining, .report = target};
      *shown[service.node].add_targets() = target;
      filesystems.insert(target.filesystem());
    }
  }
  const pb::Usage space = sum_usage(survey.map.message(), shown);
  usage.used_bytes = space.used_bytes();
  usage.free_bytes = space.free_bytes();
  usage.shares_space = filesystems.size() < usage.targets.size();
  return usage;
}

void print_space(const Usage& usage, bool rounded) {
  const auto size = [rounded](uint64_t bytes) {
    return rounded ? format_rounded_size(bytes) : std::to_string(bytes / kib);
  };
  const auto row = [&size](std::string name, uint64_t used, uint64_t free, std::string server) {
    const uint64_t total = used + free;
    const uint64_t percent = total == 0 ? 0 : round_up(used * 100, total) / total;
    return Row{std::move(name),  size(total), size(used), size(free), fmt::format("{}%", percent),
               std::move(server)};
  };
  std::vector<Row> rows{
      {"Target", rounded ? "Size" : "1K-blocks", "Used", "Available", "Use%", "Server"}};
  for (const auto& [id, target] : usage.targets) {
    rows.push_back(
        row(std::to_string(id), target.report.used_bytes(), target.report.free_bytes(),
            fmt::format("storage {}{}", target.server, target.draining ? " (draining)" : "")));
  }
  rows.push_back(row("filesystem_summary:", usage.used_bytes, usage.free_bytes,
                     usage.shares_space ? "(shared free space counts once)" : ""));
  cli::print_table("<>>>><", rows);
}

void print_inodes(const Usage& usage) {
  std::vector<Row> rows{{"Shard", "IUsed", "Entries", "Directories"}};
  for (const auto& [id, report] : usage.shards) {
    rows.push_back({std::to_string(id), std::to_string(report.inodes()),
                    std::to_string(report.entries()), std::to_string(report.directories())});
  }
  rows.push_back({"filesystem_summary:", std::to_string(usage.inodes)});
  cli::print_table("<>>>", rows);
}

void print_as_json(const Usage& usage, bool complete) {
  Json::Array targets;
  for (const auto& [id, target] : usage.targets) {
    targets.emplace_back(Json::Object{{"id", id},
                                      {"server", target.server},
                                      {"pools", Json::list(target.report.pools())},
                                      {"used_bytes", target.report.used_bytes()},
                                      {"free_bytes", target.report.free_bytes()}});
  }
  Json::Array shards;
  for (const auto& [id, report] : usage.shards) {
    shards.emplace_back(Json::Object{{"id", id},
                                     {"inodes", report.inodes()},
                                     {"entries", report.entries()},
                                     {"directories", report.directories()}});
  }
  cli::print_json(Json::Object{{"complete", complete},
                               {"used_bytes", usage.used_bytes},
                               {"free_bytes", usage.free_bytes},
                               {"inodes", usage.inodes},
                               {"targets", targets},
                               {"shards", shards}});
}

Status run(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const Survey found, survey(arguments));
  if (const ServiceState* first = found.troubled(); first != nullptr && found.map.version() == 0) {
    return fail(EHOSTUNREACH, "{}", first->trouble);
  }
  bool complete = true;
  for (const ServiceState& service : found.services) {
    const Role role = role_of(service.node);
    if (service.report || (role != Role::storage && role != Role::meta)) continue;
    complete = false;
    cli::warn(fmt::format("{} is left out: {}", name_of(service.node), service.trouble));
  }

  const std::optional<std::string> pool = arguments.value("--pool");
  const Usage usage = add_up(found, pool);
  if (pool && complete && usage.targets.empty()) return fail(ENOENT, "there is no pool {}", *pool);
  if (arguments.has("--json")) {
    print_as_json(usage, complete);
  } else if (arguments.has("--inodes")) {
    print_inodes(usage);
  } else {
    print_space(usage, arguments.has("--human-readable"));
  }
  if (!complete) return fail(cli::already_reported);
  return {};
}

}  // namespace

cli::Command df() {
  return {.name = "df",
          .operands = "[PATH]",
          .summary = "Show the space on each target, or the inodes on each shard",
          .details = "PATH is on a mount, or is a cluster's folder.",
          .flags = {{"-h,--human-readable", "", "Print sizes with units"},
                    {"-i,--inodes", "", "Show inodes instead of space"},
                    {"-p,--pool", "NAME", "Show only this pool's targets"},
                    cluster_flag,
                    cli::json_flag},
          .examples = {"weft df -h /mnt/weft", "weft df -i --cluster /etc/weft/cluster.toml"},
          .run = run};
}

}  // namespace weft::commands
