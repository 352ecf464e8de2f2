#include "tools/cli/output.h"
#include "tools/cluster/client_list.h"
#include "tools/cluster/survey.h"
#include "tools/commands/commands.h"

namespace weft::commands {
namespace {

using cli::Json;

std::string rounded(Duration time) {
  if (time < 2min) return fmt::format("{}s", time / 1s);
  if (time < 2h) return fmt::format("{}min", time / 1min);
  return time < 48h ? fmt::format("{}h", time / 1h) : fmt::format("{}d", time / 24h);
}

void print_as_text(const ClientList& list) {
  const auto text = [](const std::string& bytes) {
    return bytes.empty() ? "-" : cli::printable(bytes);
  };
  std::vector<std::vector<std::string>> rows{
      {"SESSION", "HOST", "PID", "KEY", "AGE", "SILENT", "OPEN", "LOCKS", "MOUNT POINT"}};
  for (const ListedClient& client : list.clients) {
    rows.push_back(
        {session_text(client), text(client.host_name()), std::to_string(client.pid()),
         text(client.key_name()), rounded(age_of(client)),
         client.ending() ? "ending" : rounded(std::chrono::milliseconds(client.silent_ms())),
         std::to_string(client.open_files()), std::to_string(client.locks()),
         text(client.mount_point())});
  }
  cli::print_table("<<><>>>><", rows);
}

void print_as_json(const ClientList& list) {
  Json::Array clients;
  clients.reserve(list.clients.size());
  for (const ListedClient& client : list.clients) clients.emplace_back(client_json(client));
  cli::print_json(
      Json::Object{{"complete", list.unanswered.empty()}, {"clients", std::move(clients)}});
}

Status run(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const Contact contact, contact_named_by(arguments));
  WEFT_ASSIGN(const auto loop, EventLoop::create());
  WEFT_ASSIGN(const auto node, Node::open_admin(*loop, contact));
  WEFT_ASSIGN(const ClientList list, loop->run(list_clients(&node->view())));
  for (const auto& [shard, error] : list.unanswered) {
    cli::warn(fmt::format("shard {} is left out: {}", raw(shard), error.message()));
  }
  if (arguments.has("--json")) {
    print_as_json(list);
  } else {
    print_as_text(list);
  }
  if (!list.unanswered.empty()) return fail(cli::already_reported);
  return {};
}

}  // namespace

cli::Command clients() {
  return {
      .name = "clients",
      .operands = "[PATH]",
      .summary = "List the mounts and programs that have a session",
      .details =
          "PATH is on a mount, or is a cluster's folder or config. A client with no mount\n"
          "point is a program that uses libweft with no mount. It needs the server key.",
      .flags = {cluster_flag, cli::json_flag},
      .examples = {"weft clients --cluster /etc/weft/cluster.toml", "weft clients ~/demo --json"},
      .run = run};
}

}  // namespace weft::commands
