#include "tools/cli/json.h"
#include "tools/cli/output.h"
#include "tools/cluster/survey.h"
#include "tools/commands/commands.h"
#include "tools/exporter/exporter.h"
#include "tools/exporter/exposition.h"
#include "tools/host/mount_table.h"
#include "tools/host/name.h"
#include "tools/paths/control.h"

namespace weft::commands {
namespace {

using cli::Json;

struct ScrapeTarget {
  NodeId node{};
  std::string name;
  std::string address;
};

void add_services(const Survey& survey, std::vector<ScrapeTarget>& targets) {
  for (const ServiceState& service : survey.services) {
    const std::string name = service_name(service.node);
    if (!service.metrics.empty()) {
      targets.push_back({.node = service.node, .name = name, .address = service.metrics});
    } else if (service.report && !service.report->metrics_trouble().empty()) {
      cli::warn(fmt::format("{} has {}", name, service.report->metrics_trouble()));
    } else if (role_of(service.node) != etcd_role) {
      cli::warn(name + (service.report ? R"( has no "metrics" address in its config)"
                                       : " is left out, since it does not answer"));
    }
  }
}

Status add_mounts(const std::string& cluster, std::vector<ScrapeTarget>& targets) {
  WEFT_ASSIGN(const std::vector<MountEntry> mounts, weft_mounts());
  for (const MountEntry& mount : mounts) {
    if (mount.source != mount_source(cluster)) continue;
    const Result<pb::MountInfo> info = mount_info_of(mount.path);
    if (!info) continue;  // It is dead, or another user's.
    const std::string address = reachable_address(info->metrics(), host_name());
    // A bind mount shows the same process once more.
    if (address.empty() || std::ranges::count(targets, address, &ScrapeTarget::address) > 0)
      continue;
    targets.push_back({.node = node_id(Role::client, 0),
                       .name = "mount " + cli::printable(mount.path),
                       .address = address});
  }
  return {};
}

void print_as_json(const std::string& cluster, const std::vector<ScrapeTarget>& targets) {
  Json::Array groups;
  for (const ScrapeTarget& target : targets) {
    Json::Object labels;
    for (const auto& [name, value] : identity_labels(cluster, target.node)) {
      labels.emplace_back(name, value);
    }
    groups.emplace_back(
        Json::Object{{"targets", Json::list(std::array{target.address})}, {"labels", labels}});
  }
  cli::print_json(groups);
}

Status run(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const Survey found, survey(arguments));
  // A short list would end the alerts for the services that it lacks.
  if (found.map.version() == 0) {
    return fail(ETIMEDOUT, R"(no coordinator gives the list of services; see "weft status")");
  }
  std::vector<ScrapeTarget> targets;
  add_services(found, targets);
  WEFT_TRY(add_mounts(found.cluster, targets));
  if (arguments.has("--json")) {
    print_as_json(found.cluster, targets);
    return {};
  }
  std::vector<std::vector<std::string>> rows{{"SERVICE", "METRICS"}};
  for (const ScrapeTarget& target : targets) {
    rows.push_back({target.name, fmt::format("http://{}/metrics", target.address)});
  }
  cli::print_table("<<", rows);
  return {};
}

}  // namespace

cli::Command metrics() {
  return {.name = "metrics",
          .operands = "[PATH]",
          .summary = "List where Prometheus finds the services, and this machine's mounts",
          .details =
              "PATH is on a mount, or is a cluster's folder. With --json, the list is a file\n"
              "for Prometheus's file_sd_configs.",
          .flags = {cluster_flag, cli::json_flag},
          .examples = {"weft metrics ~/demo", "weft metrics /mnt/weft --json > weft-targets.json"},
          .run = run};
}

}  // namespace weft::commands
