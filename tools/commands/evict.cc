#include <algorithm>
#include <cctype>

#include "tools/cli/output.h"
#include "tools/cluster/client_list.h"
#include "tools/cluster/survey.h"
#include "tools/commands/commands.h"

namespace weft::commands {
namespace {

using cli::Json;

bool is_named(const ListedClient& client, std::string_view name) {
  const auto lower = [](unsigned char c) { return std::tolower(c); };
  const auto is = [&](std::string_view text) {
    return std::ranges::equal(text, name, {}, lower, lower);
  };
  return is(session_text(client)) || is(client.host_name());
}

// A mistyped name evicts nobody.
Result<std::vector<ListedClient>> choose(ClientList list, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    const auto has_name = [&name](const ListedClient& client) { return is_named(client, name); };
    if (std::ranges::any_of(list.clients, has_name)) continue;
    if (!list.unanswered.empty()) return fail(list.unanswered.begin()->second);
    return fail(ENOENT, R"(no client has the session or the host "{}"; see "weft clients")",
                cli::printable(name));
  }
  std::erase_if(list.clients, [&names](const ListedClient& client) {
    return std::ranges::none_of(names, std::bind_front(is_named, std::cref(client)));
  });
  return std::move(list.clients);
}

void report(const std::vector<ListedClient>& clients, bool as_json) {
  Json::Array evicted;
  for (const ListedClient& client : clients) {
    if (as_json) {
      evicted.emplace_back(client_json(client));
    } else {
      cli::say("Evicted {}: process {} on {}.", session_text(client), client.pid(),
               cli::printable(client.host_name()));
    }
  }
  if (as_json) cli::print_json(Json::Object{{"evicted", std::move(evicted)}});
}

Status run(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const Contact contact, contact_named_by({.flags = arguments.flags, .operands = {}}));
  WEFT_ASSIGN(const auto loop, EventLoop::create());
  WEFT_ASSIGN(const auto node, Node::open_admin(*loop, contact));
  WEFT_ASSIGN(ClientList list, loop->run(list_clients(&node->view())));
  WEFT_ASSIGN(const auto clients, choose(std::move(list), arguments.operands));
  if (const Status evicted = loop->run(evict_clients(&node->view(), clients)); !evicted) {
    return fail(evicted.error().code, "the eviction is not complete: {}",
                evicted.error().message());
  }
  report(clients, arguments.has("--json"));
  return {};
}

}  // namespace

cli::Command evict() {
  return {.name = "evict",
          .operands = "CLIENT...",
          .summary = "End clients' sessions, and free their locks and open files",
          .details =
              "CLIENT is a session from \"weft clients\", or a host name for all clients of that\n"
              "host. What they had not published is lost. One that still runs starts a new\n"
              "session. It needs the server key.",
          .flags = {{"--cluster", "CONFIG", "The cluster; else $WEFT_CLUSTER"}, cli::json_flag},
          .examples = {"weft evict node17 --cluster /etc/weft/cluster.toml",
                       "weft evict 5f0c3a9be1d24c77"},
          .run = run};
}

}  // namespace weft::commands
