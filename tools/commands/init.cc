#include <algorithm>
#include <cctype>
#include <filesystem>
#include <map>

#include "common/config/ip_network.h"
#include "common/trust/key_file.h"
#include "tools/cli/json.h"
#include "tools/cli/output.h"
#include "tools/cluster/folder.h"
#include "tools/cluster/local_etcd.h"
#include "tools/commands/commands.h"
#include "tools/host/files.h"

namespace weft::commands {
namespace {

namespace fs = std::filesystem;

constexpr uint16_t default_port = 7400;
constexpr uint16_t etcd_ports = 2;  // They follow the coordinator's.
constexpr const char* machine_data = "/var/lib/weft/";

// With or without a port. An IPv6 address without one needs no brackets.
Result<HostPort> parse_coordinator(const std::string& text) {
  Result<HostPort> address = HostPort{.host = text, .port = default_port};
  if (text.ends_with(']')) {
    address = HostPort::parse(fmt::format("{}:{}", text, default_port));
  } else if (text.contains(':') && ip_bytes(text).empty()) {
    address = HostPort::parse(text);
  }
  WEFT_TRY(address);
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
  };
  const std::string& host = address->host;
  const std::string bytes = ip_bytes(host);
  if (bytes.empty() ? host.empty() || !std::ranges::all_of(host, plain)
                    : bytes == std::string(bytes.size(), '\0')) {
    return fail(EINVAL, R"("{}" is not the name or the address of one host)", text);
  }
  if (address->port == 0 || address->port > UINT16_MAX - etcd_ports) {
    return fail(EINVAL, "the port must be from 1 to {}", UINT16_MAX - etcd_ports);
  }
  return address;
}

// Each may also be a list with commas, as etcdctl takes them.
std::vector<std::string> list_of(const cli::Arguments& arguments, std::string_view key) {
  std::vector<std::string> items;
  for (const std::string& value : arguments.values(key)) {
    std::ranges::copy(cli::split(value, ','), std::back_inserter(items));
  }
  return items;
}

Config::Etcd own_etcd(const std::vector<HostPort>& coordinators, const std::string& data) {
  const std::string cert = fmt::format("{}/etcd.pem", keys_name);
  Config::Etcd etcd{.ca = cert, .cert = cert, .key = fmt::format("{}/etcd.key", keys_name)};
  for (uint32_t id = 0; id < coordinators.size(); ++id) {
    HostPort listen = coordinators[id];
    HostPort peer = coordinators[id];
    listen.port += 1;
    peer.port += 2;
    etcd.endpoints.push_back("https://" + listen.text());
    etcd.members.push_back({.id = id,
                            .listen = listen.text(),
                            .peer = peer.text(),
                            .dir = fmt::format("{}etcd{}", data, id)});
  }
  return etcd;
}

// Coordinators that share a host take the ports that follow.
void give_metrics_addresses(Config& config, const std::vector<HostPort>& addresses, int64_t port) {
  std::map<std::string, int64_t> earlier;
  for (Config::Coordinator& each : config.coordinators) {
    each.metrics = fmt::format("{}:{}", any_host, port + earlier[addresses[each.id].host]++);
  }
}

// `data` is empty, for dirs beside the config, or ends in a slash.
Result<Config> lay_out(const cli::Arguments& arguments, const std::string& data) {
  Config config;
  config.cluster = new_cluster_id();
  config.provider = arguments.value("--provider").value_or(config.provider);
  WEFT_ASSIGN(const auto copies, arguments.integer("--copies", 1, max_copies));
  config.settings.copies = copies.value_or(1);
  config.networks = list_of(arguments, "--network");
  for (const std::string& network : config.networks) {
    WEFT_TRY(cli::for_flag("--network", IpNetwork::parse(network)));
  }

  std::vector<HostPort> addresses;
  for (const std::string& text : list_of(arguments, "--coordinator")) {
    const uint32_t id = addresses.size();
    WEFT_ASSIGN(addresses.emplace_back(), cli::for_flag("--coordinator", parse_coordinator(text)));
    config.coordinators.push_back({.id = id,
                                   .listen = addresses.back().text(),
                                   .dir = fmt::format("{}coordinator{}", data, id)});
  }
  if (addresses.empty() || addresses.size() > max_coordinators) {
    return fail(cli::bad_usage, "name 1 to {} hosts with --coordinator", max_coordinators);
  }
  WEFT_ASSIGN(const auto metrics_port, arguments.integer("--metrics-port", 1, UINT16_MAX));
  if (metrics_port) give_metrics_addresses(config, addresses, *metrics_port);
  if (arguments.has("--etcd-endpoint")) {
    config.etcd = Config::Etcd{.endpoints = list_of(arguments, "--etcd-endpoint")};
  } else if (addresses.size() % 2 == 0) {
    return fail(cli::bad_usage, "etcd needs a majority, so name 1, 3, 5 or 7 coordinators");
  } else if (addresses.size() > 1) {
    config.etcd = own_etcd(addresses, data);
  }
  return config;
}

void print(const Config& config, bool as_json) {
  const std::string& keys = config.keys;
  if (as_json) {
    cli::print_json(
        cli::Json::Object{{"cluster", config.cluster}, {"config", config.path}, {"keys", keys}});
    return;
  }
  cli::say("Cluster {} has its config in {}, and its keys in {}.", config.cluster, config.path,
           keys);
  cli::say("Copy both to each host, but of the keys only client.key to a client. Then:\n");
  const std::string file = cli::shell_word(config.path);
  const std::string flag = is_machine_config(config.path) ? "" : " --cluster " + file;
  cli::print_table("<<", {{"  weft join coordinator" + flag, "# on each coordinator's host"},
                          {"  weft join meta DIR" + flag, "# on each metadata host"},
                          {"  weft join storage DIR..." + flag, "# on each storage host"},
                          {"  weft mount " + file + " PATH", "# on each client"}});
}

Status run(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const std::string path,
              resolve_path(arguments.operands.empty() ? machine_config
                                                      : arguments.operands[0] + '/' + config_name));
  const std::string dir = fs::path(path).parent_path();
  const bool beside_config = !path.starts_with("/etc/");
  WEFT_ASSIGN(const Config planned, lay_out(arguments, beside_config ? "" : machine_data));
  const std::string text = format_config(planned);
  const Result<Config> config = parse_config(text, path);
  if (!config) return fail(cli::bad_usage, "the flags make a bad config: {}", config.error().cause);

  WEFT_TRY(make_directories(dir));
  WEFT_ASSIGN(const Descriptor turn, lock_folder(dir));
  std::error_code unknown;
  if (fs::symlink_status(path, unknown).type() != fs::file_type::not_found) {
    return fail(EEXIST, "{} is there already, and a new one would not fit that cluster's data",
                path);
  }
  // The config comes last, so that a run which fails can be repeated.
  WEFT_TRY(create_keys(config->keys));
  const Config::Etcd etcd = config->etcd.value_or(Config::Etcd());
  if (!etcd.members.empty()) WEFT_TRY(create_etcd_certificate(config->cluster, etcd));
  if (beside_config) WEFT_TRY(make_directories(beside(*config, logs_name)));
  WEFT_TRY(replace_file(path, text));
  print(*config, arguments.has("--json"));
  return {};
}

}  // namespace

cli::Command init() {
  return {
      .name = "init",
      .operands = "[DIR]",
      .summary = "Write the config and the keys of a cluster of several hosts",
      .details =
          "They go in DIR, or in /etc/weft. One coordinator keeps the cluster map itself.\n"
          "Several keep it in etcd, and each runs a member unless --etcd-endpoint is given.\n"
          "Nothing is started: \"weft join\" does that on each server.",
      .flags = {{"--coordinator", "HOST[:PORT]",
                 "A coordinator's host (port: 7400); may be repeated"},
                {"--copies", "N", "Copies of data and metadata, up to 3 (default: 1)"},
                {"--network", "CIDR", "Hosts use all their interfaces in it; may be repeated"},
                {"--etcd-endpoint", "URL", "A member of an etcd that you run; may be repeated"},
                {"--metrics-port", "N", "Coordinators serve Prometheus there (default: nowhere)"},
                {"--provider", "NAME", "auto (default), tcp, verbs, or a libfabric provider"},
                cli::json_flag},
      .examples = {"weft init --coordinator mgmt1",
                   "weft init --coordinator mgmt1,mgmt2,mgmt3 --copies 2 --network 10.1.0.0/16"},
      .run = run};
}

}  // namespace weft::commands
