#include "common/config/quantity.h"
#include "tools/cli/json.h"
#include "tools/cli/output.h"
#include "tools/cluster/survey.h"
#include "tools/commands/commands.h"

namespace weft::commands {
namespace {

using cli::Json;

uint64_t used_bytes(const pb::ServiceReport& report) {
  uint64_t sum = 0;
  for (const pb::TargetReport& target : report.targets()) sum += target.used_bytes();
  return sum;
}

bool all_direct(const pb::ServiceReport& report) {
  return std::ranges::all_of(report.targets(), &pb::TargetReport::direct_io);
}

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json targets_json(const pb::ServiceReport& report, const ClusterMap& map) {
  Json::Array targets;
  for (const pb::TargetReport& target : report.targets()) {
    targets.emplace_back(Json::Object{{"id", target.id()},
                                      {"dir", target.dir()},
                                      {"reactor", target.reactor()},
                                      {"duty", name_of(map.duty_of(TargetId{target.id()}))},
                                      {"pools", Json::list(target.pools())},
                                      {"used_bytes", target.used_bytes()},
                                      {"free_bytes", target.free_bytes()},
                                      {"healed_bytes", target.healed_bytes()},
                                      {"direct_io", target.direct_io()},
                                      {"fault", text_or_null(target.fault())}});
  }
  return targets;
}

Json service_json(const ServiceState& service, const ClusterMap& map) {
  const Role role = role_of(service.node);
  Json::Object object{
      {"role", role_name(service.node)},         {"id", number_of(service.node)},
      {"state", name_of(service.state)},         {"pid", service.pid},
      {"dir", text_or_null(service.dir)},        {"address", text_or_null(service.address)},
      {"trouble", text_or_null(service.trouble)}};
  const pb::ServiceReport report = service.report.value_or(pb::ServiceReport());
  // What a silent service has not told us is null, not zero.
  const auto add = [&](const char* key, Json figure) {
    object.emplace_back(key, service.report ? std::move(figure) : Json());
  };
  if (role == Role::storage || role == Role::meta)
    object.emplace_back("duty", name_of(map.duty_of(service.node)));
  object.emplace_back("metrics", text_or_null(service.metrics));
  object.emplace_back("metrics_trouble", text_or_null(report.metrics_trouble()));
  if (role == Role::storage) {
    add("reactors", report.other_addresses_size() + 1);
    add("used_bytes", used_bytes(report));
    add("direct_io", all_direct(report));
    object.emplace_back("targets", targets_json(report, map));
  } else if (role == Role::meta) {
    add("shard", report.shards().empty() ? Json() : Json(report.shards(0)));
    add("leading", report.leading());
    add("entries", report.entries());
    add("directories", report.directories());
    add("inodes", report.inodes());
    add("sessions", report.sessions());
  } else {
    add("leading", report.leading());
  }
  object.emplace_back("requests", Json::counts(report.requests()));
  return object;
}

uint64_t healed_bytes(const Survey& survey) {
  uint64_t sum = 0;
  for (const ServiceState& service : survey.services) {
    if (!service.report) continue;
    for (const pb::TargetReport& target : service.report->targets()) sum += target.healed_bytes();
  }
  return sum;
}

size_t groups_moving(const Survey& survey) {
  return std::ranges::count_if(survey.map.message().groups(),
                               [](const auto& group) { return is_moving(group.copies()); });
}

Json copies_json(const Survey& survey) {
  if (survey.map.version() == 0) return {};
  return Json::Object{{"groups", survey.groups().all},
                      {"groups_in_sync", survey.groups().in_sync},
                      {"groups_moving", groups_moving(survey)},
                      {"shards", survey.shards().all},
                      {"shards_in_sync", survey.shards().in_sync},
                      {"healed_bytes", healed_bytes(survey)}};
}

void print_as_json(const Survey& survey) {
  Json::Array services;
  for (const ServiceState& service : survey.services)
    services.push_back(service_json(service, survey.map));
  cli::print_json(Json::Object{{"healthy", survey.healthy()},
                               {"provider", survey.provider},
                               {"cluster", survey.cluster},
                               {"copies", copies_json(survey)},
                               {"services", services}});
}

std::string summary_of(const ServiceState& service) {
  if (!service.report || !service.trouble.empty()) return service.trouble;
  const pb::ServiceReport& report = *service.report;
  if (role_of(service.node) == Role::meta && !report.shards().empty()) {
    if (!report.leading()) return fmt::format("a copy of shard {}", report.shards(0));
    return fmt::format("shard {}, entries: {}, directories: {}, sessions: {}", report.shards(0),
                       report.entries(), report.directories(), report.sessions());
  }
  if (role_of(service.node) != Role::storage) return report.leading() ? "leading" : "";
  return fmt::format("targets: {}, used: {}{}", report.targets_size(),
                     format_rounded_size(used_bytes(report)),
                     all_direct(report) ? "" : ", without O_DIRECT");
}

std::string draining_of(NodeId server, const ClusterMap& map) {
  if (map.duty_of(server) == pb::ClusterMap::DRAINING) return " (draining)";
  std::string text;
  for (const auto& [id, target] : map.targets()) {
    if (target.node == server && target.duty == pb::ClusterMap::DRAINING)
      text += fmt::format(" (target {} is draining)", raw(id));
  }
  return text;
}

void print_as_text(const Survey& survey) {
  cli::say("Cluster {} is {}. Provider: {}.\n", survey.cluster,
           survey.healthy() ? "healthy" : "NOT healthy", survey.provider);
  std::vector<std::vector<std::string>> rows{{"SERVICE", "STATE", "PID", "ADDRESS"}};
  for (const ServiceState& service : survey.services) {
    rows.push_back({service_name(service.node), name_of(service.state),
                    service.pid ? std::to_string(*service.pid) : "-",
                    service.address.empty() ? "-" : service.address,
                    summary_of(service) + draining_of(service.node, survey.map)});
  }
  cli::print_table("<<><<", rows);
  if (survey.in_sync()) return;
  cli::say(
      "\nIn sync: {} of {} groups, and {} of {} shards. The servers have copied {} to heal them.",
      survey.groups().in_sync, survey.groups().all, survey.shards().in_sync, survey.shards().all,
      format_rounded_size(healed_bytes(survey)));
  if (const size_t moving = groups_moving(survey); moving > 0)
    cli::say("Moving to other targets: {} of those groups.", moving);
}

Status run(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const Survey found, survey(arguments));
  if (arguments.has("--json")) {
    print_as_json(found);
  } else {
    print_as_text(found);
  }
  if (!found.healthy()) return fail(cli::already_reported);
  return {};
}

}  // namespace

cli::Command status() {
  return {
      .name = "status",
      .operands = "[PATH]",
      .summary = "Show how each service is doing",
      .details = "PATH is on a mount, or is a cluster's folder. It exits 0 only if all is well.",
      .flags = {cluster_flag, cli::json_flag},
      .examples = {"weft status ~/demo", "weft status /mnt/weft --json",
                   "WEFT_CLUSTER=/etc/weft/cluster.toml weft status"},
      .run = run};
}

}  // namespace weft::commands
